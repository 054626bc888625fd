//! The vehicle's side of dmrac.
//!
//! A [`QueuedController`] runs the tick, and a [`ModelManager`] does everything that the tick must not. They share only wait-free
//! rings. The [`daemon`] gives each a thread; a lock-step simulation calls both in turn.

mod announcer;
mod cockpit;
mod configuration;
pub mod daemon;
mod feed;
mod ground;
mod keeper;
mod link;
pub mod log;
pub mod operator;
pub mod path;
mod pilot;
pub mod probe;
pub mod realtime;
mod settings;
mod shift;
mod source_clock;
mod steward;
mod uplink;
pub mod waypoints;

pub use cockpit::{ControlLoop, LoopHandle};
pub use configuration::Configuration;
pub use link::mavlink;
pub use pilot::{QueuedController, Record, controller_and_manager, controller_and_manager_with_backlog};
pub use settings::Settings;
pub use steward::{Event, ModelManager};
pub use uplink::Uplink;
