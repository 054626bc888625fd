//! A Gaussian posterior over the weights of the output layer, for the laws that update it like a Kalman filter.
//!
//! All outputs of a channel have the same features and the same noise, so they share one covariance `Σ`.

use nalgebra::{DMatrix, DMatrixView, DVector};

use super::LayerSetup;
use crate::math::projection::project;
use crate::math::vector::{add_scaled, dot};

/// The prior standard deviations of the weights, in multiples of the residual's typical size. Several linear terms act at
/// once, so each gets less than the constant.
const CONSTANT_DEVIATION: f64 = 1.0;
const LINEAR_DEVIATION: f64 = 0.3;
const FEATURE_DEVIATION: f64 = 1.0;
/// With a fleet's prior, these shares of those deviations are added to the fleet's own, because the next flight may differ
/// from all earlier ones. The deep features get little. Otherwise the first disturbance would be attributed to all of them,
/// and would be predicted again at other states.
const LINEAR_NOVELTY: f64 = 0.3;
const FEATURE_NOVELTY: f64 = 0.03;
/// A scalar gain on the fleet's mean weights follows a random walk, as gusts make a whole flow field stronger or weaker.
/// This is its standard deviation, and the time in seconds in which it changes by that much.
const FLEET_GAIN_DEVIATION: f64 = 0.15;
const FLEET_GAIN_SECONDS: f64 = 2.5;
/// That walk is slow and its update is a full rank-one one, so it is applied only once in this many seconds.
const FLEET_GAIN_PERIOD: f64 = 0.045;

/// The first rows belong to the weights. Any further rows are other states that the law estimates with them.
pub(crate) struct WeightPosterior {
    /// It has one column for each output.
    pub mean: DMatrix<f64>,
    pub covariance: DMatrix<f64>,
    /// Process noise raises no weight's variance above this, which prevents covariance windup without excitation.
    max_variance: DVector<f64>,
    /// The radius of the ball on which the weights are projected.
    bound: f64,
    /// The change of the weights for one standard deviation of the fleet gain, for the output where that is largest, and
    /// the feature whose weight changes most.
    fleet_direction: Option<(DVector<f64>, usize)>,
    /// The seconds since the fleet gain's process noise was last added.
    unapplied_seconds: f64,
}

impl WeightPosterior {
    pub fn new(setup: &LayerSetup, other_states: usize) -> Self {
        let terms = setup.layout.terms();
        let deviations =
            setup.layout.per_term(CONSTANT_DEVIATION, LINEAR_DEVIATION, FEATURE_DEVIATION) * setup.channel.scale;
        let mut mean = DMatrix::zeros(terms + other_states, setup.outputs());
        let mut covariance = DMatrix::from_diagonal(&deviations.component_mul(&deviations));
        if let Some((fleet_mean, fleet_covariance)) = setup.prior {
            mean.rows_mut(0, terms).copy_from(&fleet_mean);
            let shares = setup.layout.per_term(1.0, LINEAR_NOVELTY.powi(2), FEATURE_NOVELTY.powi(2));
            covariance = covariance * DMatrix::from_diagonal(&shares) + fleet_covariance;
        }
        let mut posterior = Self {
            mean,
            max_variance: covariance.diagonal(),
            covariance: covariance.resize(terms + other_states, terms + other_states, 0.0),
            bound: setup.bound(),
            fleet_direction: None,
            unapplied_seconds: 0.0,
        };
        posterior.project();
        posterior
    }

    /// Lets the constant and the deep features' weights also vary together, in proportion to the fleet's mean weights. A
    /// wind that is stronger or weaker than the fleet's is then a single number to learn.
    pub fn with_fleet_gain(mut self, setup: &LayerSetup) -> Self {
        let deviations = setup.layout.per_term(FLEET_GAIN_DEVIATION, 0.0, FLEET_GAIN_DEVIATION);
        for weights in setup.prior.iter().flat_map(|(fleet_mean, _)| fleet_mean.column_iter()) {
            let direction = weights.component_mul(&deviations);
            add_outer(&mut self.covariance, 1.0, &direction);
            self.max_variance += direction.component_mul(&direction);
            let size = |direction: &DVector<f64>| direction.rows_range(1..).norm();
            if self.fleet_direction.as_ref().is_none_or(|(largest, _)| size(largest) < size(&direction)) {
                let feature = direction.rows_range(1..).iamax() + 1;
                self.fleet_direction = Some((direction, feature));
            }
        }
        self
    }

    /// Adds `dt` seconds of the fleet gain's process noise.
    #[inline(always)]
    pub fn add_fleet_gain_noise(&mut self, dt: f64) {
        self.unapplied_seconds += dt;
        let is_due = self.unapplied_seconds >= FLEET_GAIN_PERIOD;
        let Some((direction, feature)) = self.fleet_direction.as_ref().filter(|_| is_due) else { return };
        let room = (self.max_variance[*feature] - self.covariance[(*feature, *feature)]) / direction[*feature].powi(2);
        let variance = std::mem::take(&mut self.unapplied_seconds) / FLEET_GAIN_SECONDS;
        add_outer(&mut self.covariance, variance.min(room).max(0.0), direction);
    }

    /// Adds `variance(term)` to the variance of each weight, up to its largest.
    #[inline(always)]
    pub fn add_process_noise(&mut self, variance: impl Fn(usize) -> f64) {
        let diagonal_stride = self.covariance.nrows() + 1;
        for (term, most) in self.max_variance.as_slice().iter().enumerate() {
            let present = &mut self.covariance.as_mut_slice()[term * diagonal_stride];
            *present += variance(term).min(most - *present).max(0.0);
        }
    }

    /// Sets `out = Σφ`, for every row.
    #[inline(always)]
    pub fn covariance_times(&self, phi: &DVector<f64>, out: &mut DVector<f64>) {
        let columns = self.covariance.as_slice().chunks_exact(self.covariance.nrows());
        for (out, column) in out.as_mut_slice().iter_mut().zip(columns) {
            *out = dot(column, phi.as_slice());
        }
    }

    /// The Kalman measurement update, for `innovations` that have this `variance` and this covariance with each row.
    #[inline(always)]
    pub fn correct(&mut self, cross_covariance: &DVector<f64>, variance: f64, innovations: &[f64]) {
        self.shift(cross_covariance.as_slice(), 1.0 / variance, innovations);
        add_outer(&mut self.covariance, -1.0 / variance, cross_covariance);
    }

    /// Adds `gain · amounts[i] · direction` to the mean of each output `i`.
    #[inline(always)]
    pub fn shift(&mut self, direction: &[f64], gain: f64, amounts: &[f64]) {
        let rows = self.mean.nrows();
        for (column, amount) in self.mean.as_mut_slice().chunks_exact_mut(rows).zip(amounts) {
            add_scaled(column, gain * amount, direction);
        }
    }

    /// Projects the weights of each output on the ball.
    #[inline(always)]
    pub fn project(&mut self) {
        let (rows, terms) = (self.mean.nrows(), self.max_variance.len());
        for column in self.mean.as_mut_slice().chunks_exact_mut(rows) {
            project(&mut column[..terms], self.bound);
        }
    }

    pub fn weights(&self) -> DMatrixView<'_, f64> {
        self.mean.rows(0, self.max_variance.len())
    }

    /// The variance `φ'Σφ` of the estimate.
    pub fn variance(&self, phi: &DVector<f64>) -> f64 {
        self.covariance.column_iter().zip(phi).map(|(column, term)| term * column.rows(0, phi.len()).dot(phi)).sum()
    }

    /// Sets `out = W'φ`.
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
