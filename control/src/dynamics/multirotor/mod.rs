//! The nominal model of a multirotor.

pub mod airframe;
mod autopilot;
pub(crate) mod body;
pub(crate) mod inputs;
pub(crate) mod limits;
pub(crate) mod model;
