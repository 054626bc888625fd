//! The trial that a model must pass before it acts: it has to predict this flight better than no model does.
//!
//! Both predictions of the residual are compared with the measured one, `Δmeasured/dt - modelled`. Each error goes
//! through a low-pass filter, which removes most of the noise of the differences, and its square is averaged.

use std::ops::Range;

use crate::math::low_pass::smoothing_factor;
use crate::signal::{MAX_OUTPUTS, Observation, Outputs};

/// Of the filter on the errors, rad/s. Faster errors hardly move a vehicle.
const ERROR_BANDWIDTH: f64 = 10.0;
/// How fast old evidence is forgotten, rad/s, so that a model which starts badly can still pass.
const EVIDENCE_BANDWIDTH: f64 = 2.0;
/// The least seconds of free flight to judge by: a few time constants of the filter on the errors.
const SHORTEST: f64 = 0.25;
/// The model's squared error must be below this share of the other's, so that it does not pass by chance.
const MARGIN: f64 = 0.97;

pub(crate) struct ModelTrial {
    channels: Vec<Range<usize>>,
    last_measured: Outputs,
    /// For each output, with the model and without it.
    errors: [[f64; 2]; MAX_OUTPUTS],
    mean_squares: [[f64; 2]; MAX_OUTPUTS],
    seconds: f64,
}

impl ModelTrial {
    pub fn new(channels: Vec<Range<usize>>) -> Self {
        let nothing = Default::default();
        Self { channels, last_measured: Outputs::new(), errors: nothing, mean_squares: nothing, seconds: 0.0 }
    }

    pub fn restart(&mut self) {
        (self.last_measured, self.errors, self.mean_squares, self.seconds) = Default::default();
    }

    /// `predictions` are those with the model and without it, made before either has learned from `seen`.
    pub fn observe(&mut self, seen: &Observation, predictions: &[[f64; MAX_OUTPUTS]; 2]) {
        let last = std::mem::replace(&mut self.last_measured, seen.measured.clone());
        if seen.dt == 0.0 || last.is_empty() {
            return;
        }
        self.seconds += seen.dt;
        let (error_share, evidence_share) =
            (smoothing_factor(ERROR_BANDWIDTH, seen.dt), smoothing_factor(EVIDENCE_BANDWIDTH, seen.dt));
        for (output, last) in last.iter().enumerate() {
            let residual = (seen.measured[output] - last) / seen.dt - seen.modelled[output];
            for (side, prediction) in predictions.iter().enumerate() {
                let (error, mean_square) = (&mut self.errors[output][side], &mut self.mean_squares[output][side]);
                *error += error_share * (residual - prediction[output] - *error);
                *mean_square += evidence_share * (*error * *error - *mean_square);
            }
        }
    }

    /// Whether the geometric mean, over the channels, of the ratio of the squared errors is below the margin.
    pub fn is_passed(&self) -> bool {
        let ratio = |outputs: &Range<usize>| {
            let total = |side: usize| self.mean_squares[outputs.clone()].iter().map(|both| both[side]).sum::<f64>();
            total(0) / total(1)
        };
        self.seconds >= SHORTEST
            && self.channels.iter().map(ratio).product::<f64>() < MARGIN.powi(self.channels.len() as i32)
    }
}
