//! Learning for dmrac, with no clock, socket or thread of its own.

pub mod features;
mod matmul;
mod net;
