//! A Gaussian posterior about the outer weights, as the composite laws keep it.
//!
//! All outputs of a channel see the same features and noise, so they share one covariance.

use nalgebra::{DMatrix, DMatrixView, DVector};

use super::Setup;
use crate::math::projection::project;
use crate::math::vector::{add_scaled, dot};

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
/// That is slow, so it is done once in this many seconds.
const STRENGTH_STEP: f64 = 0.045;

/// The first rows belong to the weights. Any further ones are states of the law's own.
pub(super) struct WeightPosterior {
    /// One column for each output.
    pub mean: DMatrix<f64>,
    pub covariance: DMatrix<f64>,
    /// Drift raises no weight's variance beyond this, however long nothing excites it.
    ceiling: DVector<f64>,
    bound: f64,
    /// One standard deviation of the strongest output's pattern, and its largest feature.
    strength: Option<(DVector<f64>, usize)>,
    owed: f64,
}

impl WeightPosterior {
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
        let mut posterior = Self {
            mean,
            ceiling: covariance.diagonal(),
            covariance: covariance.resize(terms + own_states, terms + own_states, 0.0),
            bound: setup.bound(),
            strength: None,
            owed: 0.0,
        };
        posterior.project();
        posterior
    }

    /// Lets the constant and the features' weights also vary together, in proportion to the fleet's mean head. A wind
    /// that is stronger or weaker than the fleet's is then one number to learn.
    pub fn with_strength(mut self, setup: &Setup) -> Self {
        let spread = setup.layout.per_term(STRENGTH_SPREAD, 0.0, STRENGTH_SPREAD);
        for head in setup.prior.iter().flat_map(|(fleet_mean, _)| fleet_mean.column_iter()) {
            let pattern = head.component_mul(&spread);
            add_outer(&mut self.covariance, 1.0, &pattern);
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
    #[inline(always)]
    pub fn drift_in_strength(&mut self, dt: f64) {
        self.owed += dt;
        let Some((pattern, at)) = self.strength.as_ref().filter(|_| self.owed >= STRENGTH_STEP) else { return };
        let room = (self.ceiling[*at] - self.covariance[(*at, *at)]) / pattern[*at].powi(2);
        add_outer(
            &mut self.covariance,
            (std::mem::take(&mut self.owed) / STRENGTH_SECONDS).min(room).max(0.0),
            pattern,
        );
    }

    /// Lets each weight wander by `variance(term)`.
    #[inline(always)]
    pub fn drift(&mut self, variance: impl Fn(usize) -> f64) {
        let step = self.covariance.nrows() + 1;
        for (term, ceiling) in self.ceiling.as_slice().iter().enumerate() {
            let now = &mut self.covariance.as_mut_slice()[term * step];
            *now += variance(term).min(ceiling - *now).max(0.0);
        }
    }

    /// `out = Σφ`, for every row.
    #[inline(always)]
    pub fn spread(&self, phi: &DVector<f64>, out: &mut DVector<f64>) {
        for (out, column) in
            out.as_mut_slice().iter_mut().zip(self.covariance.as_slice().chunks_exact(self.covariance.nrows()))
        {
            *out = dot(column, phi.as_slice());
        }
    }

    /// The Kalman step for a measurement whose covariance with each row is `spread`, and whose own is `variance`.
    #[inline(always)]
    pub fn correct(&mut self, spread: &DVector<f64>, variance: f64, misses: &[f64]) {
        self.shift(spread.as_slice(), 1.0 / variance, misses);
        add_outer(&mut self.covariance, -1.0 / variance, spread);
    }

    /// Moves each output's column along `direction`, by `gain` times its amount.
    #[inline(always)]
    pub fn shift(&mut self, direction: &[f64], gain: f64, amounts: &[f64]) {
        let rows = self.mean.nrows();
        for (column, amount) in self.mean.as_mut_slice().chunks_exact_mut(rows).zip(amounts) {
            add_scaled(column, gain * amount, direction);
        }
    }

    #[inline(always)]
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
    #[inline(always)]
    pub fn predict(&self, phi: &DVector<f64>, out: &mut [f64]) {
        for (output, out) in out.iter_mut().enumerate() {
            *out = dot(&self.mean.as_slice()[output * self.mean.nrows()..], phi.as_slice());
        }
    }
}

/// Adds `factor · vector · vector'` to the top left of `matrix`.
#[inline(always)]
fn add_outer(matrix: &mut DMatrix<f64>, factor: f64, vector: &DVector<f64>) {
    let rows = matrix.nrows();
    for (column, entry) in matrix.as_mut_slice().chunks_exact_mut(rows).zip(vector.as_slice()) {
        add_scaled(column, factor * entry, vector.as_slice());
    }
}
