//! Simulated plants, and the servers that expose them to a running controller.
//!
//! | Module | Job |
//! |---|---|
//! | `plant` | The two traits that every plant implements |
//! | `plants` | A folder for each plant, and the list of them. To add a plant, start there. |
//! | `parts` | What plants are built from: wind, sensor noise, faults, a reference model and a rate loop |
//! | `setup` | The keys of a scenario that describe one simulated flight |
//! | `simulation` | Steps a plant, delays its states and commands, and keeps the [`score`] |
//! | [`autopilot`] | A model of PX4 and ArduCopter, which flies a simulated multirotor |
//! | [`servers`] | The sockets: the plant protocol, MAVLink and motion capture |
//!
//! Nothing here knows a control law. A [`Simulation`] gives measured states and takes commands.

pub mod autopilot;
mod parts;
mod plant;
mod plants;
pub mod score;
pub mod servers;
mod setup;
mod simulation;

pub use setup::Setup;
pub use simulation::Simulation;
