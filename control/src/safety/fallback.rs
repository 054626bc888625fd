//! Chooses which estimate of the residual the command cancels. There are three fallback levels: the law with its model,
//! the law without it, and no adaptation.
//!
//! The estimators of all levels run in every tick, so a fallback takes effect at once. A law that predicts its
//! measurements does so both with its model and without, and comparing the innovations shows when the model does harm.
//! A model is used only after it has passed a [`ModelTrial`] on this flight, or has been validated against one that did.

use arrayvec::ArrayVec;

use crate::adaptation::crossfade::{Flown, ModelCrossfade};
use crate::adaptation::estimator::ResidualEstimator;
use crate::adaptation::factory::EstimatorFactory;
use crate::adaptation::spec::Labels;
use crate::adaptation::trial::ModelTrial;
use crate::math::low_pass::smoothing_factor;
use crate::signal::{MAX_OUTPUTS, Observation, Outputs, zeros};
use crate::status::{Cause, FallbackLevel};

/// A model does harm when its mean squared innovation is this many times the one without it. Both contain the same sensor
/// noise, so chance does not give such a ratio.
const HARMFUL_RATIO: f64 = 2.0;
/// The bandwidth of those means, rad/s. A harmful model is found in a few tenths of a second, before it has moved the
/// vehicle far.
const EVIDENCE_BANDWIDTH: f64 = 4.0;
/// The weights take this many seconds to move from their prior to this flight, so earlier innovations do not count. The
/// means are judged only after as long again.
const CONVERGENCE_SECONDS: f64 = 0.065;
/// A squared innovation counts for at most this, so that the means stay finite.
const MAX_SQUARED_INNOVATION: f64 = 1e12;
/// After this many seconds without a fault, the next higher level is tried again. A fault that keeps returning then costs
/// only a small share of the flight.
const RETRY_SECONDS: f64 = 10.0;
/// The weights are compared with their bound once in this many seconds, since that need not be done in every tick. The
/// alert is raised when they have been at it for this many seconds, which no gust lasts.
const BOUND_CHECK_PERIOD: f64 = 0.05;
const AT_BOUND_SECONDS: f64 = 1.0;

pub(crate) struct FallbackChain {
    pub models: ModelCrossfade,
    pub level: FallbackLevel,
    /// Why the level last changed.
    pub cause: Cause,
    /// Whether the weights may change.
    pub adapt: bool,
    seconds_without_fault: f64,
    seconds_learned: f64,
    /// Each channel's mean squared innovation, with the model and without it.
    mean_squares: ArrayVec<[f64; 2], MAX_OUTPUTS>,
    trial: ModelTrial,
    /// Whether the law learns from the tracking error alone, so that its weights cannot adapt while the model is on trial.
    /// The model's fixed prediction is then compared with zero, and not with an estimate that does adapt.
    adapts_only_when_flown: bool,
    since_bound_check: f64,
    /// It counts up while the weights are at their bound, and down at half that rate while they are not.
    seconds_at_bound: f64,
    /// The last estimate at the present state.
    last: Outputs,
}

impl FallbackChain {
    pub fn new(first: Box<ResidualEstimator>, factory: &EstimatorFactory) -> Self {
        let mut chain = Self {
            mean_squares: first.squared_innovations().map(|_| [0.0; 2]).collect(),
            models: ModelCrossfade::new(first, factory.law.is_deep().then(|| factory.build(None))),
            level: FallbackLevel::Full,
            cause: Cause::Start,
            adapt: true,
            seconds_without_fault: 0.0,
            seconds_learned: 0.0,
            trial: ModelTrial::new(factory.spec.channel_ranges().collect()),
            adapts_only_when_flown: factory.spec.labels == Labels::Estimated,
            since_bound_check: 0.0,
            seconds_at_bound: 0.0,
            last: zeros(factory.spec.outputs()),
        };
        chain.put_model_on_trial();
        chain
    }

    /// Stops using the model until it has passed a new trial. This is done before each flight.
    pub fn put_model_on_trial(&mut self) {
        self.trial.restart();
        if self.level == FallbackLevel::Full && self.models.version().is_some() {
            self.fall_back(Cause::UnprovenModel);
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

    /// Falls back by one level, and returns whether there was a lower one.
    pub fn fall_back(&mut self, cause: Cause) -> bool {
        self.seconds_without_fault = 0.0;
        let has_model = self.models.version().is_some();
        self.level = match (self.level, &mut self.models.feature_free) {
            (FallbackLevel::Baseline, _) => return false,
            (FallbackLevel::Full, Some(feature_free)) if has_model => {
                feature_free.start_from(&self.last);
                FallbackLevel::FeatureFree
            }
            _ => FallbackLevel::Baseline,
        };
        self.cause = cause;
        true
    }

    /// Switches adaptation off. It stays off for as long as this is called in every tick.
    pub fn suspend(&mut self, cause: Cause) {
        (self.level, self.cause, self.seconds_without_fault) = (FallbackLevel::Baseline, cause, 0.0);
    }

    /// Ends a suspension that has this `cause`, if there is one.
    pub fn resume(&mut self, cause: Cause) {
        if (self.level, self.cause) == (FallbackLevel::Baseline, cause) {
            self.seconds_without_fault = f64::INFINITY;
        }
    }

    /// Whether the projection has been holding back the weights in use.
    pub fn is_at_bound(&self) -> bool {
        self.seconds_at_bound > AT_BOUND_SECONDS
    }

    /// Updates the estimators with one interval, and changes the level if the evidence calls for that.
    pub fn update(&mut self, seen: &Observation) {
        use FallbackLevel::{Baseline, FeatureFree, Full};
        let has_model = self.models.version().is_some();
        if self.level == FeatureFree && has_model {
            self.continue_trial(seen);
        }
        let flown = Flown { with_model: self.level == Full, feature_free: self.level == FeatureFree };
        self.models.update(seen, self.adapt, flown);
        self.check_bound(seen.dt);
        let harmful = self.model_does_harm(seen.dt) && has_model;
        self.seconds_without_fault = if harmful { 0.0 } else { self.seconds_without_fault + seen.dt };
        let (on_trial, may_retry) = (self.cause == Cause::UnprovenModel, self.seconds_without_fault > RETRY_SECONDS);
        match self.level {
            Full if harmful => _ = self.fall_back(Cause::HarmfulModel),
            FeatureFree if harmful && on_trial => self.cause = Cause::HarmfulModel,
            FeatureFree if (on_trial || may_retry) && (!has_model || self.trial.is_passed()) => {
                (self.level, self.cause) = (Full, if on_trial { Cause::Start } else { Cause::Recovered });
                self.trial.restart();
            }
            Baseline if may_retry => {
                self.level = if has_model { FeatureFree } else { Full };
                (self.cause, self.seconds_without_fault) = (Cause::Recovered, 0.0);
                self.trial.restart();
            }
            _ => {}
        }
    }

    fn continue_trial(&mut self, seen: &Observation) {
        let mut predictions = [[0.0; MAX_OUTPUTS]; 2];
        let [with, without] = predictions.each_mut().map(|all| &mut all[..self.last.len()]);
        self.models.current().predict(&seen.inputs, with);
        if let Some(feature_free) = self.models.feature_free.as_mut().filter(|_| !self.adapts_only_when_flown) {
            feature_free.predict(&seen.inputs, without);
        }
        self.trial.observe(seen, &predictions);
    }

    /// Updates the mean squared innovations, and returns whether the model's are far larger than those without it.
    fn model_does_harm(&mut self, dt: f64) -> bool {
        self.seconds_learned += dt;
        let converged = self.seconds_learned > CONVERGENCE_SECONDS;
        let share = if converged { smoothing_factor(EVIDENCE_BANDWIDTH, dt) } else { 0.0 };
        for (means, squares) in self.mean_squares.iter_mut().zip(self.models.squared_innovations()) {
            for (mean, square) in means.iter_mut().zip(squares) {
                *mean += share * (square.min(MAX_SQUARED_INNOVATION) - *mean);
            }
        }
        let is_worse = self.mean_squares.iter().any(|[with, without]| *with > HARMFUL_RATIO * without);
        self.adapt && self.seconds_learned > 2.0 * CONVERGENCE_SECONDS && is_worse
    }

    fn check_bound(&mut self, dt: f64) {
        self.since_bound_check += dt;
        if self.since_bound_check >= BOUND_CHECK_PERIOD {
            let at_bound = match (self.level, &self.models.feature_free) {
                (FallbackLevel::Full, _) => self.models.current().is_at_bound(),
                (FallbackLevel::FeatureFree, Some(feature_free)) => feature_free.is_at_bound(),
                _ => false,
            };
            let seconds = std::mem::take(&mut self.since_bound_check);
            let change = if at_bound { seconds } else { -seconds / 2.0 };
            self.seconds_at_bound = (self.seconds_at_bound + change).clamp(0.0, 2.0 * AT_BOUND_SECONDS);
        }
    }

    /// The estimate at the present state, which has these `inputs`. It is always finite.
    pub fn estimate(&mut self, inputs: &[f64]) -> &Outputs {
        let mut estimate = [0.0; MAX_OUTPUTS];
        let estimate = &mut estimate[..self.last.len()];
        self.estimate_at(inputs, estimate);
        self.last.copy_from_slice(estimate);
        &self.last
    }

    /// Writes the estimate at any other state, for as many channels as `residual` has room for. It is always finite.
    pub fn estimate_at(&mut self, inputs: &[f64], residual: &mut [f64]) {
        self.ask(residual, |estimator, out| estimator.predict(inputs, out), &[0.0; MAX_OUTPUTS]);
    }

    /// The law's estimate of the rates. With adaptation off, it is the `measured` ones.
    pub fn filtered_rates(&mut self, measured: &Outputs) -> Outputs {
        let mut rates = measured.clone();
        self.ask(&mut rates, |estimator, out| estimator.filtered_rates(measured, out), measured);
        rates
    }

    /// Writes the answer of the present level, and falls back for as long as that is not finite. `baseline` is the answer
    /// without adaptation.
    fn ask(&mut self, answer: &mut [f64], question: impl Fn(&mut ResidualEstimator, &mut [f64]), baseline: &[f64]) {
        loop {
            match (self.level, &mut self.models.feature_free) {
                (FallbackLevel::Full, _) => self.models.mix(answer, &question),
                (FallbackLevel::FeatureFree, Some(feature_free)) => question(feature_free, answer),
                _ => return answer.copy_from_slice(&baseline[..answer.len()]),
            }
            if answer.iter().all(|value| value.is_finite()) {
                return;
            }
            self.fall_back(Cause::NonFinite);
        }
    }
}
