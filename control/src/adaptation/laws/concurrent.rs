//! Concurrent learning (Chowdhary and Johnson, 2011): the gradient law, plus descent on a stack of recorded points.
//!
//! `W' = Γ φ e'PB - γ Σ φⱼ (φⱼ'W - yⱼ')`. The weights converge once the stack has full rank, with no persistent
//! excitation. A point is recorded when it differs enough from the last one, in place of the oldest.

use nalgebra::{DMatrix, DVector};

use super::gradient::Gradient;
use super::residual::Regression;
use super::{OutputLayer, Setup, Step};
use crate::math::projection::project_columns;

/// Points in the stack for each entry of `φ`.
const DEPTH: usize = 3;

pub(super) struct Concurrent {
    gradient: Gradient,
    regression: Regression,
    rate: f64,
    novelty: f64,
    /// One column for each recorded point.
    phis: DMatrix<f64>,
    labels: DMatrix<f64>,
    newest: usize,
    misses: DMatrix<f64>,
}

impl Concurrent {
    pub fn new(setup: &mut Setup) -> Self {
        let (terms, outputs) = (setup.layout.terms(), setup.outputs());
        Self {
            gradient: Gradient::new(setup, terms).leaky(setup),
            regression: Regression::new(setup),
            rate: setup.gain("stack_rate", 0.3, "gain γ on the recorded points, 1/s"),
            novelty: setup.gain("novelty", 0.01, "squared change of the features at which a point is recorded"),
            phis: DMatrix::zeros(terms, DEPTH * terms),
            labels: DMatrix::zeros(outputs, DEPTH * terms),
            newest: 0,
            misses: DMatrix::zeros(DEPTH * terms, outputs),
        }
    }

    fn record(&mut self) {
        let Regression { phi, label, .. } = &self.regression;
        let change: f64 = phi.iter().zip(&self.phis.column(self.newest)).map(|(a, b)| (a - b).powi(2)).sum();
        if change > self.novelty * phi.norm() {
            self.newest = (self.newest + 1) % self.phis.ncols();
            self.phis.set_column(self.newest, phi);
            self.labels.set_column(self.newest, label);
        }
    }
}

impl OutputLayer for Concurrent {
    fn update(&mut self, step: &Step) {
        if !self.regression.update(step) || !step.adapt {
            return;
        }
        self.record();
        self.gradient.update(step);
        // Dividing by the stack's size keeps the step short of the minimum at any gain.
        let stride = self.rate * step.dt / (1.0 + self.rate * step.dt * self.phis.norm_squared());
        self.labels.transpose_to(&mut self.misses);
        for (mut weights, mut misses) in self.gradient.weights.column_iter_mut().zip(self.misses.column_iter_mut()) {
            misses.gemv_tr(-1.0, &self.phis, &weights, 1.0);
            weights.gemv(stride, &self.phis, &misses, 1.0);
        }
        project_columns(&mut self.gradient.weights, self.gradient.bound);
    }

    fn start_from(&mut self, estimate: &[f64]) {
        self.gradient.start_from(estimate);
    }

    fn size(&self) -> f64 {
        self.gradient.size()
    }

    fn predict(&self, phi: &DVector<f64>, out: &mut [f64]) {
        self.gradient.predict(phi, out);
    }
}
