//! The nominal model of a multirotor.

pub mod airframe;
pub(crate) mod body;
