//! How `dmrac order` reaches a running daemon.
//!
//! Each daemon listens on a Unix socket called `NAME@PID`, in a folder that only its user can enter. A client sends one
//! [`Request`] as a line of JSON, and gets back a [`Report`] or the reason for a refusal. If the request orders a
//! take-off, the reply comes only when the take-off has begun or has been refused.

mod client;
mod protocol;
mod server;
mod take_off;

pub use client::send;
pub use protocol::{Report, Request};
pub(crate) use server::{Answer, CommandServer, RequestHandler};
pub(crate) use take_off::{TakeOff, TakeOffWatch};
