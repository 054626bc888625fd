//! The measured residual, which is the finite difference of the measured rates less their modelled derivative.

use nalgebra::DVector;

use super::{LayerSetup, Step};
use crate::math::low_pass::smoothing_factor;

/// The mean residual over each interval, without filtering.
pub(crate) struct MeasuredResidual {
    pub value: DVector<f64>,
    last: DVector<f64>,
}

impl MeasuredResidual {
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

/// The residual and the features, each through the same low-pass filter, so that `label = W'phi` holds without lag.
pub(crate) struct FilteredRegression {
    pub label: DVector<f64>,
    pub phi: DVector<f64>,
    raw: MeasuredResidual,
    cutoff: f64,
}

impl FilteredRegression {
    pub fn new(setup: &mut LayerSetup) -> Self {
        Self {
            label: DVector::zeros(setup.outputs()),
            phi: DVector::zeros(setup.layout.terms()),
            raw: MeasuredResidual::new(setup.outputs()),
            cutoff: setup.gain(
                "cutoff",
                30.0,
                "bandwidth of the filter on the measured residual and the features, rad/s",
            ),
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
