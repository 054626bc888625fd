//! The first stage: it estimates the state.
//!
//! `screen` and `outliers` repair a measured state, and `consistency` checks its parts against each other. The
//! `state_filter` then combines it with the nominal model. [`pose`] and [`agreement`] come before the controller: they
//! make a state from a motion-capture feed, and compare that feed with an autopilot's own estimate.

pub mod agreement;
pub(crate) mod consistency;
pub(crate) mod outliers;
pub mod pose;
pub(crate) mod screen;
pub mod settings;
pub(crate) mod state_filter;
pub(crate) mod steady_residual;
