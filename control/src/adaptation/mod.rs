//! The third stage: it estimates the residual `f` as `f̂ = W'φ(z)`, for the command to cancel.
//!
//! `φ` is the vector of [`features`] of the inputs `z`, and `W` holds the weights of the output layer, which adapt in
//! every tick. A [law](laws) is a choice of features and of the rule that updates `W`. The deep features are a
//! [`model`] that the service trains on [labels](label). A new model is fitted and checked by the [`validator`], faded in
//! by the `crossfade`, and used only once it has passed a `trial`. `look_ahead` evaluates `f̂` along the reference.

pub(crate) mod context;
pub(crate) mod crossfade;
pub mod estimator;
pub mod factory;
pub mod features;
pub mod label;
pub mod laws;
pub(crate) mod layers;
pub(crate) mod look_ahead;
pub mod model;
pub mod network;
pub mod origin;
pub mod settings;
pub mod spec;
pub(crate) mod trial;
pub mod validator;
