//! GP-MRGeN (Joshi, 2020, chapter 6): a budgeted Gaussian process over the labels of a generative network.
//!
//! The generative network is the gradient law on the kernels at the process's own basis points. Its output labels the
//! present state, and the command uses the process's mean `α'k(z)`. The process is Csató and Opper's sparse online
//! one: a state that passes the kernel-independence test, `k(z,z) - k'K⁻¹k ≥ tolerance`, takes the place of the
//! oldest basis point, and any other updates the posterior through its projection on the basis. The thesis's
//! Algorithm 3 ignores those other states, so it stops adapting once it has seen the flight envelope.

use nalgebra::{DMatrix, DVector};

use super::{Law, hidden_layer};
use crate::adaptation::features::Radial;
use crate::adaptation::layers::gradient::Gradient;
use crate::adaptation::layers::{LayerSetup, OutputLayer, Step};
use crate::math::projection::project_columns;
use crate::signal::{Outputs, zeros};

pub(super) const LAW: Law = Law {
    name: "gp-mrgen",
    about: "a budgeted Gaussian process over the labels of a generative network",
    layer: |setup| Box::new(GaussianProcess::new(setup)),
    ..hidden_layer::LAW
};

/// The kernel is this constant plus a Gaussian, so that a bias which is learned at one state also applies at the others.
const OFFSET: f64 = 1.0;

/// An empty slot of the basis has zero rows and columns in `alpha`, `shrinkage` and `inverse_gram`.
struct GaussianProcess {
    generator: Gradient,
    points: DMatrix<f64>,
    filled: usize,
    oldest: usize,
    alpha: DMatrix<f64>,
    /// The posterior variance is `k(z,z) + k'·shrinkage·k`.
    shrinkage: DMatrix<f64>,
    inverse_gram: DMatrix<f64>,
    width: f64,
    tolerance: f64,
    noise: f64,
    forgetting: f64,
    radial: DVector<f64>,
    kernels: DVector<f64>,
    projection: DVector<f64>,
    direction: DVector<f64>,
}

impl GaussianProcess {
    fn new(setup: &mut LayerSetup) -> Self {
        let (inputs, budget) = (setup.layout.terms(), setup.context.nodes);
        Self {
            generator: Gradient::new(setup, 1 + budget),
            points: DMatrix::zeros(inputs, budget),
            filled: 0,
            oldest: 0,
            alpha: DMatrix::zeros(budget, setup.outputs()),
            shrinkage: DMatrix::zeros(budget, budget),
            inverse_gram: DMatrix::zeros(budget, budget),
            width: setup.gains.get("width", 0.5, "width of the kernel, in input scales"),
            tolerance: setup.gains.get("tolerance", 0.1, "threshold of the kernel-independence test").max(1e-4),
            noise: setup.gain("label_noise", 0.01, "variance of a label, relative to the kernel's").max(1e-8),
            forgetting: setup.gain("forgetting", 1.0, "rate at which the posterior variance returns to the prior, 1/s"),
            radial: DVector::zeros(1 + budget),
            kernels: DVector::zeros(budget),
            projection: DVector::zeros(budget),
            direction: DVector::zeros(budget),
        }
    }

    fn gaussian(&self, slot: usize, z: &DVector<f64>) -> f64 {
        Radial::gaussian(self.points.column(slot).as_slice(), z.as_slice(), self.width)
    }

    /// Fills the kernels at `z` and their projection, and returns the part of `k(z,z)` that the basis does not span.
    fn novelty(&mut self, z: &DVector<f64>) -> f64 {
        self.radial[0] = 1.0;
        for slot in 0..self.filled {
            self.radial[1 + slot] = self.gaussian(slot, z);
            self.kernels[slot] = OFFSET + self.radial[1 + slot];
        }
        self.projection.gemv(1.0, &self.inverse_gram, &self.kernels, 0.0);
        OFFSET + 1.0 - self.kernels.dot(&self.projection)
    }

    /// Removes a basis point, and projects its contribution on the remaining ones.
    fn evict(&mut self, slot: usize) {
        let (q, c) = (self.inverse_gram[(slot, slot)], self.shrinkage[(slot, slot)]);
        self.projection.copy_from(&self.inverse_gram.column(slot));
        self.direction.copy_from(&self.shrinkage.column(slot));
        for mut alpha in self.alpha.column_iter_mut() {
            let share = alpha[slot] / q;
            alpha.axpy(-share, &self.projection, 1.0);
        }
        self.shrinkage.ger(c / (q * q), &self.projection, &self.projection, 1.0);
        self.shrinkage.ger(-1.0 / q, &self.projection, &self.direction, 1.0);
        self.shrinkage.ger(-1.0 / q, &self.direction, &self.projection, 1.0);
        self.inverse_gram.ger(-1.0 / q, &self.projection, &self.projection, 1.0);
        for matrix in [&mut self.shrinkage, &mut self.inverse_gram] {
            matrix.fill_row(slot, 0.0);
            matrix.fill_column(slot, 0.0);
        }
        for mut weights in self.generator.weights.column_iter_mut() {
            weights[0] += std::mem::take(&mut weights[1 + slot]) * self.radial[1 + slot];
        }
    }

    /// Makes `z` a basis point. The posterior does not change.
    fn admit(&mut self, z: &DVector<f64>) {
        let slot = self.oldest;
        if self.filled > slot {
            self.evict(slot);
        }
        (self.filled, self.oldest) = (self.filled.max(slot + 1), (slot + 1) % self.points.ncols());
        self.points.set_column(slot, z);
        let novelty = self.novelty(z).max(self.tolerance);
        self.projection[slot] = -1.0;
        self.inverse_gram.ger(1.0 / novelty, &self.projection, &self.projection, 1.0);
        self.projection.fill(0.0);
        self.projection[slot] = 1.0;
    }
}

impl OutputLayer for GaussianProcess {
    fn update(&mut self, step: &Step) {
        if !step.adapt {
            return;
        }
        if self.novelty(step.phi) >= self.tolerance {
            self.admit(step.phi);
        }
        self.generator.descend(&self.radial, step);
        let mut labels: Outputs = zeros(self.alpha.ncols());
        self.generator.predict(&self.radial, &mut labels);

        self.shrinkage *= (-self.forgetting * step.dt).exp();
        self.direction.gemv(1.0, &self.shrinkage, &self.kernels, 0.0);
        let variance = self.noise + (OFFSET + 1.0 + self.kernels.dot(&self.direction)).max(0.0);
        self.direction += &self.projection;
        for (mut alpha, label) in self.alpha.column_iter_mut().zip(labels) {
            let innovation = label - alpha.dot(&self.kernels);
            alpha.axpy(innovation / variance, &self.direction, 1.0);
        }
        self.shrinkage.ger(-1.0 / variance, &self.direction, &self.direction, 1.0);
        project_columns(&mut self.alpha, self.generator.bound / self.tolerance.min(1.0));
    }

    fn start_from(&mut self, estimate: &[f64]) {
        self.generator.start_from(estimate);
    }

    fn weight_norm(&self) -> f64 {
        self.generator.weight_norm()
    }

    fn predict(&self, z: &DVector<f64>, out: &mut [f64]) {
        out.fill(0.0);
        for slot in 0..self.filled {
            let kernel = OFFSET + self.gaussian(slot, z);
            out.iter_mut().zip(&self.alpha.row(slot)).for_each(|(out, alpha)| *out += kernel * alpha);
        }
    }
}
