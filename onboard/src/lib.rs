//! The vehicle's side of dmrac.
//!
//! A [`Pilot`] runs the tick, and a [`Steward`] does everything that the tick must not. They share only wait-free
//! rings. The [`daemon`] gives each a thread; a lock-step simulation calls both in turn.

mod configuration;
pub mod daemon;
pub mod flight_log;
mod link;
mod pilot;
mod realtime;
mod settings;
mod steward;
mod uplink;

pub use configuration::Configuration;
pub use pilot::{Pilot, Record, crew};
pub use settings::Settings;
pub use steward::{Event, Steward};
