//! The training service: a synchronous [`Learner`] for each fleet, inside a gRPC server.

mod fleet;
pub mod learner;
mod service;
mod store;

pub use learner::Learner;
pub use service::{Server, Settings};
