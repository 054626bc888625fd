//! The training service: a synchronous [`Learner`] for each fleet, inside a gRPC server.

pub mod authority;
mod fleet;
mod http;
pub mod learner;
mod server;
mod service;
mod settings;
mod store;

pub use learner::Learner;
pub use server::Server;
pub use settings::Settings;
