//! Concurrent learning (Chowdhary and Johnson, 2011): the gradient law, plus gradient descent on a history stack.
//!
//! `W' = Γ φ e'PB - γ Σ φⱼ (φⱼ'W - yⱼ')`. The weights converge once the stack has full rank, with no persistent
//! excitation. When a point differs enough from the last one recorded, it replaces the oldest.

use nalgebra::{DMatrix, DVector};

use super::gradient::Gradient;
use super::residual::FilteredRegression;
use super::{LayerSetup, OutputLayer, Step};
use crate::math::projection::project_columns;

/// The stack holds this many points for each feature. One would be the least for full rank, and more average the noise.
const DEPTH: usize = 3;

pub(crate) struct Concurrent {
    gradient: Gradient,
    regression: FilteredRegression,
    rate: f64,
    novelty: f64,
    /// The features and the measured residuals of the stack, with one column for each point.
    phis: DMatrix<f64>,
    labels: DMatrix<f64>,
    newest: usize,
    errors: DMatrix<f64>,
}

impl Concurrent {
    pub fn new(setup: &mut LayerSetup) -> Self {
        let (terms, outputs) = (setup.layout.terms(), setup.outputs());
        Self {
            gradient: Gradient::new(setup, terms).leaky(setup),
            regression: FilteredRegression::new(setup),
            rate: setup.gain("stack_rate", 0.3, "gain γ on the recorded points, 1/s"),
            novelty: setup.gain("novelty", 0.01, "squared change of the features at which a point is recorded"),
            phis: DMatrix::zeros(terms, DEPTH * terms),
            labels: DMatrix::zeros(outputs, DEPTH * terms),
            newest: 0,
            errors: DMatrix::zeros(DEPTH * terms, outputs),
        }
    }

    fn record(&mut self) {
        let FilteredRegression { phi, label, .. } = &self.regression;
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
        // Dividing by the stack's squared norm keeps the step from overshooting the minimum, at any gain.
        let step_size = self.rate * step.dt / (1.0 + self.rate * step.dt * self.phis.norm_squared());
        self.labels.transpose_to(&mut self.errors);
        for (mut weights, mut errors) in self.gradient.weights.column_iter_mut().zip(self.errors.column_iter_mut()) {
            errors.gemv_tr(-1.0, &self.phis, &weights, 1.0);
            weights.gemv(step_size, &self.phis, &errors, 1.0);
        }
        project_columns(&mut self.gradient.weights, self.gradient.bound);
    }

    fn start_from(&mut self, estimate: &[f64]) {
        self.gradient.start_from(estimate);
    }

    fn weight_norm(&self) -> f64 {
        self.gradient.weight_norm()
    }

    fn predict(&self, phi: &DVector<f64>, out: &mut [f64]) {
        self.gradient.predict(phi, out);
    }
}
