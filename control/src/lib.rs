//! The control laws of dmrac, as pure mathematics: no clock, socket, thread or file.
//!
//! A [`Controller`] joins a vehicle, which knows the nominal dynamics, to a [`Law`], which estimates what those
//! dynamics miss: the *residual*. Units are SI and angles are radians. The world has z up; the body has x forward,
//! y left and z up. `docs/method.md` gives the equations.

pub mod adaptive;
pub mod agreement;
pub mod check;
mod clock;
pub mod config;
mod controller;
pub mod delay;
pub mod features;
pub mod gains;
mod handover;
pub mod label;
mod ladder;
pub mod law;
pub mod lyapunov;
pub mod model;
pub mod network;
pub mod origin;
mod outliers;
pub mod pose;
pub mod projection;
pub mod signal;
pub mod spec;
pub mod supervisor;
pub mod swap;
pub mod trajectory;
mod trial;
pub mod vector;
pub mod vehicle;
pub mod waypoints;

pub use adaptive::{Adaptive, Blueprint};
pub use config::Config;
pub use controller::{Controller, Output};
pub use law::Law;
pub use model::Model;
pub use signal::{Command, Dropped, Input};
pub use spec::Spec;

/// Acceleration of gravity, m/s².
pub const GRAVITY: f64 = 9.81;

/// The share of the way to its input that a first-order filter of `bandwidth` rad/s moves in `dt` seconds.
pub fn blend(bandwidth: f64, dt: f64) -> f64 {
    1.0 - (-bandwidth * dt).exp()
}

/// [`blend`] for one bandwidth. It keeps its last answer, since the period seldom changes by more than rounding.
pub(crate) struct Blend {
    bandwidth: f64,
    last: (f64, f64),
}

impl Blend {
    pub fn new(bandwidth: f64) -> Self {
        Self { bandwidth, last: (0.0, 0.0) }
    }

    pub fn over(&mut self, dt: f64) -> f64 {
        if (dt - self.last.0).abs() > 1e-6 * dt {
            self.last = (dt, blend(self.bandwidth, dt));
        }
        self.last.1
    }
}
