//! The training service: a gRPC server that holds a `dmrac_learn` learner for each fleet.
//!
//! `service` answers the vehicles' and the operators' calls. Each `fleet` has a thread that trains, publishes models
//! and writes them to the `store`. [`authority`] decides who may connect, and `http` serves the dashboard and the
//! metrics.

pub mod authority;
mod fleet;
mod http;
mod server;
mod service;
mod settings;
mod store;

pub use server::Server;
pub use settings::Settings;
