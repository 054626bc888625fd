//! The trial that a learned model must pass before the command uses it.
//!
//! A model from another flight may describe a wind that is no longer there. So the law first runs both with the model
//! and without it, and each prediction is compared with the measured residual:
//!
//! ```text
//! error = low_pass(Δmeasured/dt - modelled - prediction)
//! ```
//!
//! The filter removes most of the noise of the difference quotient. The model passes once its mean square error is
//! the smaller of the two.

use std::ops::Range;

use crate::math::low_pass::smoothing_factor;
use crate::signal::{MAX_OUTPUTS, Observation, Outputs};

/// The bandwidth of the filter on the errors, in rad/s. Faster errors hardly move a vehicle.
const ERROR_BANDWIDTH: f64 = 10.0;
/// The bandwidth of the running mean squares, in rad/s. Old errors are forgotten, so a model that starts badly can
/// still pass.
const MEAN_SQUARE_BANDWIDTH: f64 = 2.0;
/// The trial lasts for at least this many seconds of free flight, which is 2.5 time constants of the filter on the
/// errors.
const MIN_SECONDS: f64 = 0.25;
/// The ratio of the mean square errors, with the model to without it, must be below this. The margin keeps a model that
/// makes no difference from passing by chance.
const MAX_ERROR_RATIO: f64 = 0.97;

/// The prediction error of one output.
#[derive(Clone, Copy, Default)]
struct PredictionError {
    filtered: f64,
    mean_square: f64,
}

/// Compares the prediction errors with and without a model.
pub(crate) struct ModelTrial {
    /// The indices of each channel's outputs.
    channels: Vec<Range<usize>>,
    last_measured: Outputs,
    with_model: [PredictionError; MAX_OUTPUTS],
    without_model: [PredictionError; MAX_OUTPUTS],
    /// The seconds of flight that have been compared.
    seconds: f64,
}

impl ModelTrial {
    /// `channels` holds the indices of each channel's outputs.
    pub fn new(channels: Vec<Range<usize>>) -> Self {
        let zero = Default::default();
        Self { channels, last_measured: Outputs::new(), with_model: zero, without_model: zero, seconds: 0.0 }
    }

    /// Discards everything that has been observed.
    pub fn restart(&mut self) {
        (self.last_measured, self.with_model, self.without_model, self.seconds) = Default::default();
    }

    /// Scores two `predictions` of the residual, the first with the model and the second without it. Both must have
    /// been made before the law learned from `observation`.
    pub fn observe(&mut self, observation: &Observation, predictions: &[[f64; MAX_OUTPUTS]; 2]) {
        let Observation { dt, ref measured, ref modelled, .. } = *observation;
        let last_measured = std::mem::replace(&mut self.last_measured, measured.clone());
        if dt == 0.0 || last_measured.is_empty() {
            return;
        }
        self.seconds += dt;
        let error_alpha = smoothing_factor(ERROR_BANDWIDTH, dt);
        let mean_square_alpha = smoothing_factor(MEAN_SQUARE_BANDWIDTH, dt);
        for (output, last) in last_measured.iter().enumerate() {
            let residual = (measured[output] - last) / dt - modelled[output];
            let errors = [&mut self.with_model[output], &mut self.without_model[output]];
            for (PredictionError { filtered, mean_square }, prediction) in errors.into_iter().zip(predictions) {
                *filtered += error_alpha * (residual - prediction[output] - *filtered);
                *mean_square += mean_square_alpha * (*filtered * *filtered - *mean_square);
            }
        }
    }

    /// Returns whether the model has passed.
    ///
    /// The channels have different units, so each gives its own ratio of errors, and their geometric mean decides.
    pub fn is_passed(&self) -> bool {
        let total = |errors: &[PredictionError]| errors.iter().map(|error| error.mean_square).sum::<f64>();
        let ratio = |outputs: &Range<usize>| {
            total(&self.with_model[outputs.clone()]) / total(&self.without_model[outputs.clone()])
        };
        self.seconds >= MIN_SECONDS
            && self.channels.iter().map(ratio).product::<f64>() < MAX_ERROR_RATIO.powi(self.channels.len() as i32)
    }
}
