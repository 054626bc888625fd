//! The controller of dmrac, as pure mathematics: it uses no clock, socket, thread or file.
//!
//! A [`Controller`] answers each measured state with a command. It runs six stages in order, and each is a module:
//!
//! | Stage | Module | What it does |
//! |---|---|---|
//! | Estimate | [`estimation`] | Rejects outliers and filters the state |
//! | Predict | `prediction` | Predicts the state across the delay |
//! | Adapt | [`adaptation`] | Estimates the *residual*, which is the part of the dynamics that the nominal model lacks |
//! | Track | `tracking` | Computes what would follow the reference and cancel the residual |
//! | Filter for safety | [`safety`] | Keeps that within the limits and the fence, and supervises the flight |
//! | Allocate | `allocation` | Turns it into the command that the vehicle takes |
//!
//! [`dynamics`] has the nominal models, [`guidance`] the references, and [`vehicles`] says which parts of each stage a
//! kind of vehicle uses. Units are SI and angles are radians. The world frame has z up, and the body frame has x
//! forward, y left and z up. `docs/method.md` gives the notation and the equations.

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
mod prediction;
pub mod safety;
pub mod signal;
pub mod status;
mod tracking;
pub mod vehicles;

pub use adaptation::estimator::ResidualEstimator;
pub use adaptation::factory::EstimatorFactory;
pub use adaptation::laws::Law;
pub use adaptation::model::Model;
pub use adaptation::spec::Spec;
pub use config::Config;
pub use controller::{Controller, Output};
pub use signal::{Command, Dropped, Input};

/// The acceleration of gravity, m/s².
pub const GRAVITY: f64 = 9.81;
