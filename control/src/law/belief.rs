//! A Gaussian belief about the outer weights, as the composite laws keep it.
//!
//! All outputs of a channel see the same features and noise, so they share one covariance.

use nalgebra::{DMatrix, DMatrixView, DVector};

use super::Setup;
use crate::projection::project;

/// The standard deviations of the weights before any flight, in scales of the residual.
const CONSTANT_SPREAD: f64 = 1.0;
const LINEAR_SPREAD: f64 = 0.3;
const FEATURE_SPREAD: f64 = 1.0;
/// With a fleet's prior, these shares of those are still added to the fleet's own spread: the next flight may be new.
/// The features get little, or a surprise is spread over all of them and comes back as a wrong pattern elsewhere.
const LINEAR_NOVELTY: f64 = 0.3;
const FEATURE_NOVELTY: f64 = 0.03;
/// The standard deviation of the factor between a flight's whole pattern and the fleet's, and the seconds in
/// which it may wander that far.
const STRENGTH_SPREAD: f64 = 0.15;
const STRENGTH_SECONDS: f64 = 2.5;

/// The first rows belong to the weights. Any further ones are states of the law's own.
pub(super) struct Belief {
    /// One column for each output.
    pub mean: DMatrix<f64>,
    pub covariance: DMatrix<f64>,
    /// Drift raises no weight's variance beyond this, however long nothing excites it.
    ceiling: DVector<f64>,
    bound: f64,
    /// One standard deviation of the strongest output's pattern, and its largest feature.
    strength: Option<(DVector<f64>, usize)>,
}

impl Belief {
    pub fn new(setup: &Setup, own_states: usize) -> Self {
        let terms = setup.layout.terms();
        let spread = setup.layout.per_term(CONSTANT_SPREAD, LINEAR_SPREAD, FEATURE_SPREAD) * setup.channel.scale;
        let mut mean = DMatrix::zeros(terms + own_states, setup.outputs());
        let mut covariance = DMatrix::from_diagonal(&spread.component_mul(&spread));
        if let Some((fleet_mean, fleet_covariance)) = setup.prior {
            mean.rows_mut(0, terms).copy_from(&fleet_mean);
            let shares = setup.layout.per_term(1.0, LINEAR_NOVELTY.powi(2), FEATURE_NOVELTY.powi(2));
            covariance = covariance * DMatrix::from_diagonal(&shares) + fleet_covariance;
        }
        let mut belief = Self {
            mean,
            ceiling: covariance.diagonal(),
            covariance: covariance.resize(terms + own_states, terms + own_states, 0.0),
            bound: setup.bound(),
            strength: None,
        };
        belief.project();
        belief
    }

    /// Lets the constant and the features' weights also vary together, in proportion to the fleet's mean head. A wind
    /// that is stronger or weaker than the fleet's is then one number to learn.
    pub fn with_strength(mut self, setup: &Setup) -> Self {
        let (terms, spread) = (self.ceiling.len(), setup.layout.per_term(STRENGTH_SPREAD, 0.0, STRENGTH_SPREAD));
        for head in setup.prior.iter().flat_map(|(fleet_mean, _)| fleet_mean.column_iter()) {
            let pattern = head.component_mul(&spread);
            self.covariance.view_mut((0, 0), (terms, terms)).ger(1.0, &pattern, &pattern, 1.0);
            self.ceiling += pattern.component_mul(&pattern);
            let size = |pattern: &DVector<f64>| pattern.rows_range(1..).norm();
            if self.strength.as_ref().is_none_or(|(strongest, _)| size(strongest) < size(&pattern)) {
                let at = pattern.rows_range(1..).iamax() + 1;
                self.strength = Some((pattern, at));
            }
        }
        self
    }

    /// Lets that strength wander for `dt` seconds, as gusts make it.
    pub fn drift_in_strength(&mut self, dt: f64) {
        let Some((pattern, at)) = &self.strength else { return };
        let room = (self.ceiling[*at] - self.covariance[(*at, *at)]) / pattern[*at].powi(2);
        let variance = (dt / STRENGTH_SECONDS).min(room).max(0.0);
        self.covariance.view_mut((0, 0), (pattern.len(), pattern.len())).ger(variance, pattern, pattern, 1.0);
    }

    /// Lets each weight wander by `variance(term)`.
    pub fn drift(&mut self, variance: impl Fn(usize) -> f64) {
        for (term, ceiling) in self.ceiling.iter().enumerate() {
            let now = &mut self.covariance[(term, term)];
            *now += variance(term).min(ceiling - *now).max(0.0);
        }
    }

    /// The Kalman step for a measurement whose covariance with each row is `spread`, and whose own is `variance`.
    pub fn correct(&mut self, spread: &DVector<f64>, variance: f64, misses: &[f64]) {
        self.shift(spread, 1.0 / variance, misses);
        self.covariance.ger(-1.0 / variance, spread, spread, 1.0);
    }

    /// Moves each output's column along `direction`, by `gain` times its amount.
    pub fn shift(&mut self, direction: &DVector<f64>, gain: f64, amounts: &[f64]) {
        for (mut column, amount) in self.mean.column_iter_mut().zip(amounts) {
            column.rows_mut(0, direction.len()).axpy(gain * amount, direction, 1.0);
        }
    }

    pub fn project(&mut self) {
        let (rows, terms) = (self.mean.nrows(), self.ceiling.len());
        for column in self.mean.as_mut_slice().chunks_exact_mut(rows) {
            project(&mut column[..terms], self.bound);
        }
    }

    pub fn weights(&self) -> DMatrixView<'_, f64> {
        self.mean.rows(0, self.ceiling.len())
    }

    /// `φ'Σφ`.
    pub fn variance(&self, phi: &DVector<f64>) -> f64 {
        self.covariance.column_iter().zip(phi).map(|(column, term)| term * column.rows(0, phi.len()).dot(phi)).sum()
    }

    /// `out = W'φ`.
    pub fn predict(&self, phi: &DVector<f64>, out: &mut [f64]) {
        for (out, column) in out.iter_mut().zip(self.mean.column_iter()) {
            *out = column.rows(0, phi.len()).dot(phi);
        }
    }
}
