//! The adaptive stage.

pub(crate) mod crossfade;
pub mod estimator;
pub mod features;
pub mod label;
pub mod laws;
pub(crate) mod look_ahead;
pub mod model;
pub mod network;
pub mod origin;
pub mod settings;
pub mod spec;
pub(crate) mod trial;
pub mod validator;
