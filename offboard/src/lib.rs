//! The training service: a synchronous learner for each fleet, inside a gRPC server.

pub mod authority;
mod fleet;
mod http;
mod server;
mod service;
mod settings;
mod store;

pub use server::Server;
pub use settings::Settings;
