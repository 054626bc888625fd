//! Incremental nonlinear dynamic inversion (Smeur, Chu and de Croon, 2016).
//!
//! The command is the filtered actuator state plus the wanted acceleration minus the filtered measured one, with the
//! same second-order filter on both. That is the same as cancelling the measured residual after that filter.

use nalgebra::DVector;

use super::{Law, Memory, constant_only};
use crate::adaptation::layers::residual::MeasuredResidual;
use crate::adaptation::layers::{LayerSetup, OutputLayer, Step};
use crate::math::projection::project;

pub(super) const LAW: Law = Law {
    name: "indi",
    about: "incremental nonlinear dynamic inversion",
    memory: Memory::Constant,
    features: constant_only,
    layer: |setup| Box::new(Indi::new(setup)),
};

struct Indi {
    residual: MeasuredResidual,
    cutoff: f64,
    damping: f64,
    bound: f64,
    estimate: DVector<f64>,
    slope: DVector<f64>,
}

impl Indi {
    fn new(setup: &mut LayerSetup) -> Self {
        Self {
            residual: MeasuredResidual::new(setup.outputs()),
            cutoff: setup.gain("cutoff", 2.0 * setup.channel.bandwidth, "natural frequency of the filter, rad/s"),
            damping: setup.gain("filter_damping", 0.8, "damping ratio of the filter"),
            bound: setup.bound(),
            estimate: DVector::zeros(setup.outputs()),
            slope: DVector::zeros(setup.outputs()),
        }
    }
}

impl OutputLayer for Indi {
    fn update(&mut self, step: &Step) {
        if !self.residual.update(step) {
            return;
        }
        // The filter is integrated implicitly, so it is stable at any cutoff.
        let stiffness = self.cutoff * self.cutoff * step.dt;
        let kept = 1.0 / (1.0 + step.dt * (2.0 * self.damping * self.cutoff + stiffness));
        self.slope.axpy(stiffness * kept, &self.residual.value, kept);
        self.slope.axpy(-stiffness * kept, &self.estimate, 1.0);
        self.estimate.axpy(step.dt, &self.slope, 1.0);
        project(self.estimate.as_mut_slice(), self.bound);
    }

    fn weight_norm(&self) -> f64 {
        self.estimate.norm()
    }

    fn predict(&self, _: &DVector<f64>, out: &mut [f64]) {
        out.copy_from_slice(self.estimate.as_slice());
    }
}
