//! Simulated vehicles: plants, wind, sensors and faults, and the server that shows them to running daemons.
//!
//! Nothing here knows a control law. A [`Simulation`] gives measured states, takes commands, and keeps the score.

pub mod autopilot;
mod linear;
mod plant;
mod quadrotor;
mod random;
pub mod score;
pub mod servers;
mod setup;
mod simulation;
mod wind;

pub use setup::Setup;
pub use simulation::Simulation;
