//! The nominal model of a linear plant.

pub mod flow;
pub(crate) mod model;
pub mod system;
