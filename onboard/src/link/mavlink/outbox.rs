//! Where the protocol's output goes.

use crate::link::notice::Notice;

/// The daemon implements this with a port. Tests implement it with lists.
pub trait Outbox {
    /// Sends one MAVLink frame to the autopilot.
    fn send(&mut self, frame: &[u8]);
    /// Passes a message on to the user.
    fn notify(&mut self, notice: Notice);
}
