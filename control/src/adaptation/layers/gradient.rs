//! The gradient law of model reference adaptive control, `W' = Γ Proj(W, φ e'PB - (σ + ν|e'PB|) W)`.
//!
//! With `V = e'Pe + tr(W̃'Γ⁻¹W̃)` and a residual that the features span, `V' ≤ -e'Qe` for `σ = ν = 0`.
//!
//! The weights and the error together oscillate, at the squared frequency `φ'Γφ B'PB`. Euler's method diverges once that
//! frequency exceeds the sampling rate. So each step is divided by `1 + dt²·frequency²`, and the leakage is integrated
//! implicitly. Both changes vanish as `dt` goes to zero, and they keep any gain stable on a plant without lag.

use nalgebra::{DMatrix, DMatrixView, DVector, DVectorView};

use super::{LayerSetup, OutputLayer, Step};
use crate::math::projection::project_columns;

pub(crate) struct Gradient {
    pub weights: DMatrix<f64>,
    /// The radius of the ball on which the weights are projected.
    pub bound: f64,
    /// `Γ` is diagonal: `rate` for the constant, and `basis_rate` times that for the rest.
    rate: f64,
    pub basis_rate: f64,
    /// `Γσ` and `Γν`.
    leakage: f64,
    error_leakage: f64,
    /// The norm of `B'PB`.
    error_gain: f64,
}

impl Gradient {
    pub fn new(setup: &mut LayerSetup, terms: usize) -> Self {
        let channel = setup.channel;
        // By default the weights oscillate at a third of the loop's bandwidth, so the feedback damps them well.
        let default = 0.1 * channel.bandwidth.powi(2) / channel.error_gain;
        Self {
            weights: DMatrix::zeros(terms, setup.outputs()),
            bound: setup.bound(),
            rate: setup.gain("rate", default, "adaptation gain Γ of the constant"),
            basis_rate: if terms > 1 { setup.gain("basis_rate", 0.1, "factor on Γ for the other terms") } else { 0.0 },
            leakage: 0.0,
            error_leakage: 0.0,
            error_gain: channel.error_gain,
        }
    }

    /// Adds σ- and e-modification.
    pub fn leaky(self, setup: &mut LayerSetup) -> Self {
        Self {
            leakage: setup.gain("leakage", 0.01, "σ-modification: decay of the weights, Γσ in 1/s"),
            error_leakage: setup.gain("error_leakage", 0.01, "e-modification: decay per unit of error, Γν"),
            ..self
        }
    }

    /// The factor by which leakage multiplies the weights in this step.
    pub fn retained(&self, step: &Step) -> f64 {
        let error = DVectorView::from(step.error).norm();
        1.0 / (1.0 + step.dt * (self.leakage + self.error_leakage * error))
    }

    /// The step size `Γ dt`, reduced as stability needs for features whose squared norm is `size`.
    pub fn step_size(&self, rate: f64, size: f64, dt: f64) -> f64 {
        rate * dt / (1.0 + dt * dt * rate * size * self.error_gain)
    }

    /// Takes one gradient step with the features `phi`. They begin with the constant, and may differ from those in `step`.
    pub fn descend(&mut self, phi: &DVector<f64>, step: &Step) {
        let step_size = self.step_size(self.rate, 1.0 + self.basis_rate * (phi.norm_squared() - 1.0), step.dt);
        let retained = self.retained(step);
        for (mut column, error) in self.weights.column_iter_mut().zip(step.error) {
            let constant = retained * (column[0] + step_size * error);
            column.axpy(retained * step_size * self.basis_rate * error, phi, retained);
            column[0] = constant;
        }
        project_columns(&mut self.weights, self.bound);
    }
}

impl OutputLayer for Gradient {
    fn update(&mut self, step: &Step) {
        if step.adapt {
            self.descend(step.phi, step);
        }
    }

    fn predict(&self, phi: &DVector<f64>, out: &mut [f64]) {
        for (out, column) in out.iter_mut().zip(self.weights.column_iter()) {
            *out = column.dot(phi);
        }
    }

    fn start_from(&mut self, estimate: &[f64]) {
        self.weights.fill(0.0);
        self.weights.row_mut(0).copy_from_slice(estimate);
        project_columns(&mut self.weights, self.bound);
    }

    fn weights(&self) -> Option<DMatrixView<'_, f64>> {
        Some(self.weights.as_view())
    }

    fn set_weights(&mut self, weights: DMatrixView<f64>) {
        self.weights.copy_from(&weights);
        project_columns(&mut self.weights, self.bound);
    }
}
