//! References.

pub mod departure;
pub(crate) mod generator;
pub mod jet;
pub(crate) mod reference_model;
pub(crate) mod smoother;
pub(crate) mod supplied;
pub mod trajectory;
pub mod waypoints;
