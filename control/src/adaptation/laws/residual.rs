//! The measured residual: the derivative of the rates minus the modelled one, with the same filter on both.

use nalgebra::DVector;

use super::Step;
use crate::math::low_pass::smoothing_factor;

/// The residual over each interval, unfiltered.
pub(super) struct Raw {
    pub value: DVector<f64>,
    last: DVector<f64>,
}

impl Raw {
    pub fn new(outputs: usize) -> Self {
        Self { value: DVector::zeros(outputs), last: DVector::zeros(outputs) }
    }

    /// Returns whether there was an interval to measure.
    pub fn update(&mut self, step: &Step) -> bool {
        if step.dt > 0.0 {
            for (output, value) in self.value.iter_mut().enumerate() {
                *value = (step.measured[output] - self.last[output]) / step.dt - step.modelled[output];
            }
        }
        self.last.copy_from_slice(step.measured);
        step.dt > 0.0
    }
}

/// The residual and the features through one low-pass filter, so that `label = W'phi` holds without lag.
pub(super) struct Regression {
    pub label: DVector<f64>,
    pub phi: DVector<f64>,
    raw: Raw,
    cutoff: f64,
}

impl Regression {
    pub fn new(setup: &mut super::Setup) -> Self {
        Self {
            label: DVector::zeros(setup.outputs()),
            phi: DVector::zeros(setup.layout.terms()),
            raw: Raw::new(setup.outputs()),
            cutoff: setup.gain("cutoff", 30.0, "filter on the measured residual and the features, rad/s"),
        }
    }

    /// Returns whether there was an interval to measure.
    pub fn update(&mut self, step: &Step) -> bool {
        let measured = self.raw.update(step);
        let share = smoothing_factor(self.cutoff, step.dt);
        self.label.axpy(share, &self.raw.value, 1.0 - share);
        self.phi.axpy(share, step.phi, 1.0 - share);
        measured
    }
}
