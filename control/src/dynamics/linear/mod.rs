//! The nominal model of a linear plant.

pub mod flow;
pub mod system;
