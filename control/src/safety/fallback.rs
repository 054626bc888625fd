//! The ladder of estimates: the law with its model, the law without it, and none.
//!
//! Every rung runs all the time, so a step down takes effect in the tick that asks for it. Both versions of a law that
//! measures its residual predict each measurement, and their misses show when the model does harm. A model
//! acts only after it has passed a [`ModelTrial`] on this flight, or has been validated against one that did.

use arrayvec::ArrayVec;

use crate::adaptation::crossfade::ModelCrossfade;
use crate::adaptation::estimator::{EstimatorFactory, ResidualEstimator};
use crate::adaptation::spec::Labels;
use crate::adaptation::trial::ModelTrial;
use crate::math::low_pass::smoothing_factor;
use crate::signal::{MAX_OUTPUTS, Observation, Outputs, zeros};
use crate::status::{Cause, FallbackLevel};

/// A model does harm when its squared misses are this many times those without it, averaged at this rate, rad/s.
const HARM: f64 = 2.0;
const EVIDENCE_BANDWIDTH: f64 = 4.0;
/// A prior takes this many seconds to meet the flight, and its misses as many again to mean something.
const SETTLING: f64 = 0.065;
/// Seconds without a fault before a step back up.
const CALM: f64 = 10.0;
/// The weights are compared with their bound this often, and have stayed there after this long, in seconds.
const BOUND_PERIOD: f64 = 0.05;
const BOUND_PATIENCE: f64 = 1.0;

pub(crate) struct FallbackChain {
    pub models: ModelCrossfade,
    pub fallback: FallbackLevel,
    pub cause: Cause,
    pub adapt: bool,
    calm: f64,
    /// Seconds of learning so far.
    learned: f64,
    /// For each channel, with the model and without.
    misses: ArrayVec<[f64; 2], MAX_OUTPUTS>,
    trial: ModelTrial,
    /// Whether the law learns from the tracking error alone, so that a model on trial cannot adapt. Its fixed
    /// prediction is then compared with zero, and not with an estimate that does adapt.
    adapts_only_when_flown: bool,
    /// Seconds since the weights were compared with their bound, and the balance of the time that they were at it.
    bound_checked: f64,
    at_bound: f64,
    last: Outputs,
}

impl FallbackChain {
    pub fn new(first: Box<ResidualEstimator>, factory: &EstimatorFactory) -> Self {
        let misses = first.misses().map(|_| [0.0; 2]).collect();
        let mut estimator = Self {
            models: ModelCrossfade::new(first, factory.law.is_deep().then(|| factory.build(None))),
            fallback: FallbackLevel::Full,
            cause: Cause::Start,
            adapt: true,
            calm: 0.0,
            learned: 0.0,
            misses,
            trial: ModelTrial::new(factory.spec.ranges().collect()),
            adapts_only_when_flown: factory.spec.labels == Labels::Estimated,
            bound_checked: 0.0,
            at_bound: 0.0,
            last: zeros(factory.spec.outputs()),
        };
        estimator.put_model_on_trial();
        estimator
    }

    /// Forgets the evidence for the model, as at the start of each flight.
    pub fn put_model_on_trial(&mut self) {
        self.trial.restart();
        if self.fallback == FallbackLevel::Full && self.models.version().is_some() {
            self.demote(Cause::UnprovenModel);
        }
    }

    /// Begins the change to `next`, as [`ModelCrossfade::begin`] does.
    pub fn swap(&mut self, next: Box<ResidualEstimator>, fade: bool) {
        let proven = next.validated || (next.version == self.models.version() && !self.adapt);
        self.models.begin(next, fade);
        if !proven {
            self.put_model_on_trial();
        }
    }

    /// Takes a step down. Returns whether there was one to take.
    pub fn demote(&mut self, cause: Cause) -> bool {
        self.calm = 0.0;
        let has_model = self.models.version().is_some();
        let fallback = match (self.fallback, &mut self.models.plain) {
            (FallbackLevel::Baseline, _) => return false,
            (FallbackLevel::Full, Some(plain)) if has_model => {
                plain.start_from(&self.last);
                FallbackLevel::FeatureFree
            }
            _ => FallbackLevel::Baseline,
        };
        (self.fallback, self.cause) = (fallback, cause);
        true
    }

    /// Switches adaptation off. It stays off for as long as this is called in every tick.
    pub fn suspend(&mut self, cause: Cause) {
        (self.fallback, self.cause, self.calm) = (FallbackLevel::Baseline, cause, 0.0);
    }

    /// Ends a suspension for this `cause`, if there is one.
    pub fn resume(&mut self, cause: Cause) {
        if (self.fallback, self.cause) == (FallbackLevel::Baseline, cause) {
            self.calm = f64::INFINITY;
        }
    }

    pub fn is_at_bound(&self) -> bool {
        self.at_bound > BOUND_PATIENCE
    }

    pub fn update(&mut self, seen: &Observation) {
        let has_model = self.models.version().is_some();
        if self.fallback == FallbackLevel::FeatureFree && has_model {
            self.continue_trial(seen);
        }
        self.models.update(
            seen,
            self.adapt,
            [FallbackLevel::Full, FallbackLevel::FeatureFree].map(|fallback| self.fallback == fallback),
        );
        self.watch_bound(seen.dt);
        let harmful = self.weigh_harm(seen.dt) && has_model;
        self.calm = if harmful { 0.0 } else { self.calm + seen.dt };
        let (on_trial, calm) = (self.cause == Cause::UnprovenModel, self.calm > CALM);
        match self.fallback {
            FallbackLevel::Full if harmful => _ = self.demote(Cause::HarmfulModel),
            FallbackLevel::FeatureFree if harmful && on_trial => self.cause = Cause::HarmfulModel,
            FallbackLevel::FeatureFree if (on_trial || calm) && (!has_model || self.trial.is_passed()) => {
                (self.fallback, self.cause) =
                    (FallbackLevel::Full, if on_trial { Cause::Start } else { Cause::Recovered });
                self.trial.restart();
            }
            FallbackLevel::Baseline if calm => {
                let fallback = if has_model { FallbackLevel::FeatureFree } else { FallbackLevel::Full };
                (self.fallback, self.cause, self.calm) = (fallback, Cause::Recovered, 0.0);
                self.trial.restart();
            }
            _ => {}
        }
    }

    fn continue_trial(&mut self, seen: &Observation) {
        let mut predictions = [[0.0; MAX_OUTPUTS]; 2];
        let [with, without] = predictions.each_mut().map(|all| &mut all[..self.last.len()]);
        self.models.current().predict(&seen.inputs, with);
        if let Some(plain) = self.models.plain.as_mut().filter(|_| !self.adapts_only_when_flown) {
            plain.predict(&seen.inputs, without);
        }
        self.trial.observe(seen, &predictions);
    }

    /// Returns whether the model has lately missed far more than the law without it.
    fn weigh_harm(&mut self, dt: f64) -> bool {
        self.learned += dt;
        let share = if self.learned > SETTLING { smoothing_factor(EVIDENCE_BANDWIDTH, dt) } else { 0.0 };
        for (means, misses) in self.misses.iter_mut().zip(self.models.misses()) {
            means.iter_mut().zip(misses).for_each(|(mean, miss)| *mean += share * (miss.min(1e12) - *mean));
        }
        self.adapt && self.learned > 2.0 * SETTLING && self.misses.iter().any(|[with, without]| *with > HARM * without)
    }

    fn watch_bound(&mut self, dt: f64) {
        self.bound_checked += dt;
        if self.bound_checked >= BOUND_PERIOD {
            let binds = match (self.fallback, &self.models.plain) {
                (FallbackLevel::Full, _) => self.models.current().is_at_bound(),
                (FallbackLevel::FeatureFree, Some(plain)) => plain.is_at_bound(),
                _ => false,
            };
            let seconds = std::mem::take(&mut self.bound_checked);
            self.at_bound =
                (self.at_bound + if binds { seconds } else { -seconds / 2.0 }).clamp(0.0, 2.0 * BOUND_PATIENCE);
        }
    }

    /// Always finite.
    pub fn predict(&mut self, inputs: &[f64]) -> &Outputs {
        let mut estimate = [0.0; MAX_OUTPUTS];
        let estimate = &mut estimate[..self.last.len()];
        self.foresee(inputs, estimate);
        self.last.copy_from_slice(estimate);
        &self.last
    }

    /// The same for a state that is yet to come, and for as many channels as `residual` has room for.
    pub fn foresee(&mut self, inputs: &[f64], residual: &mut [f64]) {
        self.ask(residual, |adaptive, out| adaptive.predict(inputs, out), &[0.0; MAX_OUTPUTS]);
    }

    pub fn filtered(&mut self, measured: &Outputs) -> Outputs {
        let mut rates = measured.clone();
        self.ask(&mut rates, |adaptive, out| adaptive.filtered(measured, out), measured);
        rates
    }

    /// Gives the answer of the highest rung that has a finite one.
    fn ask(&mut self, answer: &mut [f64], question: impl Fn(&mut ResidualEstimator, &mut [f64]), baseline: &[f64]) {
        loop {
            match (self.fallback, &mut self.models.plain) {
                (FallbackLevel::Full, _) => self.models.mix(answer, &question),
                (FallbackLevel::FeatureFree, Some(plain)) => question(plain, answer),
                _ => return answer.copy_from_slice(&baseline[..answer.len()]),
            }
            if answer.iter().all(|value| value.is_finite()) {
                return;
            }
            self.demote(Cause::NonFinite);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_non_finite_estimate_is_replaced_in_the_same_call() {
        let linear = serde_json::json!({"a": [[0]], "b": [[1]], "reference_a": [[-1]], "reference_b": [[1]]});
        let config: crate::Config = serde_json::from_value(serde_json::json!({"linear": linear})).unwrap();
        let factory = config.check().unwrap();
        let mut estimator = FallbackChain::new(factory.build(None), &factory);
        assert_eq!((estimator.predict(&[1.0])[0], estimator.fallback), (0.0, FallbackLevel::Full));
        assert_eq!(estimator.predict(&[f64::NAN])[0], 0.0);
        assert_eq!((estimator.fallback, estimator.cause), (FallbackLevel::Baseline, Cause::NonFinite));
    }
}
