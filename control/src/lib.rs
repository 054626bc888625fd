//! The control laws of dmrac, as pure mathematics: no clock, socket, thread or file.
//!
//! A [`Controller`] joins a vehicle, which knows the nominal dynamics, to a [`Law`], which estimates what those
//! dynamics miss: the *residual*. Units are SI and angles are radians. The world has z up; the body has x forward,
//! y left and z up. `docs/method.md` gives the equations.

pub mod adaptation;
mod allocation;
pub mod check;
pub mod config;
mod controller;
pub mod dynamics;
pub mod estimation;
pub mod gains;
pub mod guidance;
pub mod math;
pub mod safety;
pub mod signal;
pub mod status;
mod tracking;
pub mod vehicles;

pub use adaptation::estimator::{EstimatorFactory, ResidualEstimator};
pub use adaptation::laws::Law;
pub use adaptation::model::Model;
pub use adaptation::spec::Spec;
pub use config::Config;
pub use controller::{Controller, Output};
pub use signal::{Command, Dropped, Input};

/// Acceleration of gravity, m/s².
pub const GRAVITY: f64 = 9.81;
