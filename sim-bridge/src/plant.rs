//! What a simulation needs of a plant.

use dmrac_control::signal::Outputs;
use dmrac_control::{Command, Input};
use nalgebra::UnitQuaternion;

use crate::quadrotor::RateTuning;

/// The plant as it really is. No controller sees this.
#[derive(Clone, Debug, serde::Serialize, serde::Deserialize)]
pub struct Truth {
    pub t: f64,
    /// The position, or the tracked states.
    pub output: Vec<f64>,
    pub reference: Vec<f64>,
    /// What the controller's nominal model misses: the force over mass, or `f`.
    pub residual: Vec<f64>,
}

impl Truth {
    /// The distance from the reference.
    pub fn error(&self) -> f64 {
        self.output
            .iter()
            .zip(&self.reference)
            .map(|(output, reference)| (output - reference).powi(2))
            .sum::<f64>()
            .sqrt()
    }
}

pub(crate) trait Plant: Send {
    /// The command that holds before the first one arrives. Every later one must be of its kind.
    fn neutral(&self) -> Command;

    /// The state with the sensors' noise, and the reference if the plant supplies it.
    fn measure(&mut self, t: f64) -> Input;

    /// Runs from `t` for `dt` seconds on the numbers of a command.
    fn advance(&mut self, t: f64, dt: f64, command: &Outputs);

    /// The distance from the reference.
    fn error(&self, t: f64) -> f64;

    /// From now on it is commanded by body rate, through this loop. Returns whether it can be.
    fn use_rate_loop(&mut self, _: RateTuning) -> bool {
        false
    }

    /// The attitude that its rate loop aims for, if it keeps one.
    fn aimed_attitude(&self) -> Option<UnitQuaternion<f64>> {
        None
    }

    fn is_landed(&self) -> bool {
        false
    }

    fn is_wrecked(&self) -> bool {
        false
    }

    fn truth(&self, t: f64) -> Truth;
}
