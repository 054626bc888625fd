//! The code of the real-time thread. A tick never allocates, frees, locks or waits.
//!
//! Each layer adds one thing to the one before it:
//!
//! 1. [`QueuedController`] is a controller with queues to its model manager.
//! 2. [`ControlLoop`] adds orders, changes of law in flight, and the frames for the log.
//! 3. `link_loop` runs a control loop on the states of a vehicle link. Only the daemon needs this layer.

mod control_loop;
pub(crate) mod link_loop;
mod queued_controller;
mod scheduling;

pub(crate) use control_loop::Frame;
pub use control_loop::{ControlLoop, LoopHandle};
pub(crate) use queued_controller::{BACKLOG, ManagerQueues};
pub use queued_controller::{QueuedController, Record};
pub use scheduling::raise_priority;
pub(crate) use scheduling::request_real_time;
