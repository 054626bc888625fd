//! L1 adaptive control with the piecewise-constant law (Hovakimyan and Cao, 2010; Wu et al., 2023).
//!
//! A predictor follows `ŷ' = modelled + σ̂ - a(ŷ - y)`. Each tick, `σ̂ = -a (ŷ - y) / (exp(a·dt) - 1)` is the constant
//! that would take the predictor's error to zero in one more tick. The command uses `σ̂` through two low-pass filters.

use nalgebra::DVector;

use super::{Law, Memory, constant_only};
use crate::adaptation::layers::residual::MeasuredResidual;
use crate::adaptation::layers::{LayerSetup, OutputLayer, Step};
use crate::math::low_pass::smoothing_factor;
use crate::math::projection::project;

pub(super) const LAW: Law = Law {
    name: "l1",
    about: "L1 adaptive control, piecewise constant",
    memory: Memory::Constant,
    features: constant_only,
    layer: |setup| Box::new(L1::new(setup)),
};

struct L1 {
    residual: MeasuredResidual,
    pole: f64,
    cutoffs: [f64; 2],
    bound: f64,
    /// `ŷ - y`.
    predictor_error: DVector<f64>,
    sigma: DVector<f64>,
    filtered: [DVector<f64>; 2],
}

impl L1 {
    fn new(setup: &mut LayerSetup) -> Self {
        let zeros = DVector::zeros(setup.outputs());
        let cutoff = 1.5 * setup.channel.bandwidth;
        Self {
            residual: MeasuredResidual::new(setup.outputs()),
            pole: setup.gain("pole", 1.0, "the predictor's pole a, rad/s").max(1e-6),
            cutoffs: [
                setup.gain("cutoff", cutoff, "first low-pass filter, rad/s"),
                setup.gain("smoothing", 2.0 * cutoff, "second low-pass filter, rad/s"),
            ],
            bound: setup.bound(),
            predictor_error: zeros.clone(),
            sigma: zeros.clone(),
            filtered: [zeros.clone(), zeros],
        }
    }
}

impl OutputLayer for L1 {
    fn update(&mut self, step: &Step) {
        if !self.residual.update(step) {
            return;
        }
        // The predictor's error obeys ỹ' = -aỹ + σ̂ - residual, which has an exact solution over the tick.
        let settled = smoothing_factor(self.pole, step.dt);
        self.sigma -= &self.residual.value;
        self.predictor_error.axpy(settled / self.pole, &self.sigma, 1.0 - settled);
        self.sigma.axpy(-self.pole * (1.0 - settled) / settled, &self.predictor_error, 0.0);

        let [first, second] = &mut self.filtered;
        let [a, b] = self.cutoffs.map(|cutoff| smoothing_factor(cutoff, step.dt));
        first.axpy(a, &self.sigma, 1.0 - a);
        second.axpy(b, first, 1.0 - b);
        project(second.as_mut_slice(), self.bound);
    }

    fn weight_norm(&self) -> f64 {
        self.filtered[1].norm()
    }

    fn predict(&self, _: &DVector<f64>, out: &mut [f64]) {
        out.copy_from_slice(self.filtered[1].as_slice());
    }
}
