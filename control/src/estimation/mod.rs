//! The first stage: estimates the state.

pub mod agreement;
pub(crate) mod consistency;
pub(crate) mod observer;
pub(crate) mod outliers;
pub mod pose;
pub(crate) mod screen;
