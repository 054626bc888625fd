//! The default law's outer layer: one Kalman filter over the weights and the rates that they drive.
//!
//! For each output, with `y` the rate and `w` its column of `W`:
//!
//! ```text
//! y⁺ = y + dt (modelled + w'φ)      w⁺ = w + drift      measured = y + noise
//! ```
//!
//! The filter's miss on `y` is the prediction error of the residual, integrated, with the same filter on both sides
//! and no derivative taken. It also gives the vehicle rates with less noise than the sensor's and no lag. The Lyapunov
//! term `dt·γ·Σφ·e'PB` is added, with the weights' covariance `Σ` as its gain, and the weights are projected.

use nalgebra::{DMatrix, DMatrixView, DVector};

use super::noise::NoiseLevels;
use super::posterior::WeightPosterior;
use super::{Law, Memory, OutputLayer, Setup, Step};
use crate::adaptation::features::Deep;
use crate::adaptation::spec::Labels;
use crate::math::vector::dot;
use crate::signal::{Outputs, zeros};
use crate::vectorised;

pub(super) const LAW: Law = Law {
    name: "predictive",
    about: "a composite law on Bayesian features that looks ahead (the default)",
    memory: Memory::Deep { labels: Labels::Measured, bayesian: true, keeps_head: true },
    anticipates: true,
    features: |factory, model, _| match model.map(Deep::new) {
        Some(deep) if factory.adaptation.posterior => factory.linear_features().with_basis(deep.guarded()),
        Some(deep) => factory.linear_features().with_basis(deep),
        None => factory.linear_features(),
    },
    layer: |setup| Box::new(Filter::new(setup)),
};

/// Where the features are not trusted at all, the constant and linear terms drift this many times faster.
const UNFAMILIAR_DRIFT: f64 = 2.0;
/// What a miss has beyond this many standard deviations is a jump of the measurement, and teaches the weights nothing.
const MAX_MISS: f64 = 25.0;
/// With frozen weights, the rates follow the sensor at this many times the channel's bandwidth.
const FROZEN_BANDWIDTH: f64 = 8.0;

struct Filter {
    /// The weights, and in the last row the rates.
    posterior: WeightPosterior,
    /// The mean and the covariance that it began with.
    prior: (DMatrix<f64>, DMatrix<f64>),
    levels: NoiseLevels,
    drift: DVector<f64>,
    /// The constant and the linear terms.
    plain_terms: usize,
    tracking: f64,
    bandwidth: f64,
    /// `Σφ`, and then a column of the covariance.
    pull: Vec<f64>,
    spread: DVector<f64>,
    miss: f64,
}

impl Filter {
    fn new(setup: &mut Setup) -> Self {
        let scale = setup.channel.scale.powi(2);
        let constant = setup.gain("drift", 0.005, "variance that the constant gains, in squared scales a second");
        let linear = setup.gain("linear_drift", 0.0004, "the same for the linear terms");
        let deep = setup.gain("feature_drift", 0.0004, "the same for the features");
        let tracking = setup.gain("tracking", 1.0, "weight γ of the tracking error");
        let posterior = WeightPosterior::new(setup, 1).with_strength(setup);
        Self {
            prior: (posterior.mean.clone(), posterior.covariance.clone()),
            posterior,
            levels: NoiseLevels::new(setup),
            drift: setup.layout.per_term(constant, linear, deep) * scale,
            plain_terms: 1 + setup.layout.linear,
            tracking: tracking / setup.channel.error_gain / scale,
            bandwidth: setup.channel.bandwidth,
            pull: vec![0.0; setup.layout.terms()],
            spread: DVector::zeros(setup.layout.terms() + 1),
            miss: 0.0,
        }
    }

    fn rates(&self) -> usize {
        self.pull.len()
    }

    /// Moves the rates `share` of the way to the measurement, and unties them from the weights.
    fn follow(&mut self, measured: &[f64], share: f64) {
        let rates = self.rates();
        for (rate, measured) in self.posterior.mean.row_mut(rates).iter_mut().zip(measured) {
            *rate = if share < 1.0 { *rate + share * (measured - *rate) } else { *measured };
        }
        self.posterior.covariance.fill_row(rates, 0.0);
        self.posterior.covariance.fill_column(rates, 0.0);
        self.posterior.covariance[(rates, rates)] = self.levels.sensor;
    }

    /// Carries the covariance across the step, and leaves its column for the rates in `spread`.
    #[inline(always)]
    fn propagate(&mut self, step: &Step) {
        let rates = self.rates();
        let drift = self.levels.drift() * step.dt;
        self.posterior.drift_in_strength(step.dt);
        let plain_drift = drift * (1.0 + UNFAMILIAR_DRIFT * (1.0 - step.trust));
        self.posterior.drift(|term| self.drift[term] * if term < self.plain_terms { plain_drift } else { drift });

        self.posterior.spread(step.phi, &mut self.spread);
        let (spread, covariance) = (self.spread.as_mut_slice(), self.posterior.covariance.as_mut_slice());
        self.pull.copy_from_slice(&spread[..rates]);
        spread[rates] = 2.0 * spread[rates] + step.dt * dot(&self.pull, step.phi.as_slice());
        for (term, spread) in spread.iter_mut().enumerate() {
            let (in_column, in_row) = (rates * (rates + 1) + term, term * (rates + 1) + rates);
            *spread = covariance[in_column] + step.dt * *spread;
            (covariance[in_column], covariance[in_row]) = (*spread, *spread);
        }
    }

    #[inline(always)]
    fn learn(&mut self, step: &Step, misses: &mut [f64]) {
        let rates = self.rates();
        self.propagate(step);
        let variance = self.spread[rates].max(0.0) + self.levels.sensor;
        let most = MAX_MISS * variance.sqrt();
        for (output, miss) in misses.iter_mut().enumerate() {
            self.posterior.mean[(rates, output)] += *miss - miss.clamp(-most, most);
            *miss = miss.clamp(-most, most);
        }
        self.posterior.correct(&self.spread, variance, misses);
        self.posterior.shift(&self.pull, self.tracking * step.dt, step.error);
        self.posterior.project();
        self.levels.learn(misses, variance, step.dt);
    }
}

impl OutputLayer for Filter {
    fn update(&mut self, step: &Step) {
        if step.dt == 0.0 {
            return self.follow(step.measured, 1.0);
        }
        let rates = self.rates();
        let mut misses: Outputs = zeros(step.measured.len());
        self.posterior.predict(step.phi, &mut misses);
        for (output, miss) in misses.iter_mut().enumerate() {
            let rate = &mut self.posterior.mean[(rates, output)];
            *rate += step.dt * (step.modelled[output] + *miss);
            *miss = step.measured[output] - *rate;
        }
        self.miss = misses.iter().map(|miss| miss * miss).sum();
        if !self.miss.is_finite() {
            return self.follow(step.measured, 1.0);
        }
        if !step.adapt {
            return self.follow(
                step.measured,
                crate::math::low_pass::smoothing_factor(FROZEN_BANDWIDTH * self.bandwidth, step.dt),
            );
        }
        let variance = self.posterior.covariance[(rates, rates)] + self.levels.sensor;
        if self.levels.is_far_noisier(&misses, variance, step.dt) {
            // What it has learned so far was noise.
            self.posterior.mean.copy_from(&self.prior.0);
            self.posterior.covariance.copy_from(&self.prior.1);
            return self.follow(step.measured, 1.0);
        }
        vectorised!(self.learn(step, &mut misses));
    }

    fn weights(&self) -> Option<DMatrixView<'_, f64>> {
        Some(self.posterior.weights())
    }

    fn variance(&self, phi: &DVector<f64>) -> f64 {
        self.posterior.variance(phi)
    }

    fn predict(&self, phi: &DVector<f64>, out: &mut [f64]) {
        self.posterior.predict(phi, out);
    }

    fn filtered(&self, out: &mut [f64]) {
        out.iter_mut().zip(&self.posterior.mean.row(self.rates())).for_each(|(out, rate)| *out = *rate);
    }

    fn miss(&self) -> f64 {
        self.miss
    }
}
