//! References.

pub(crate) mod command;
pub mod departure;
pub(crate) mod generator;
pub mod jet;
pub(crate) mod smoother;
pub(crate) mod supplied;
pub mod trajectory;
pub mod waypoints;
