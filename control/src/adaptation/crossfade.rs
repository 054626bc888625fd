//! Changes models without a jump in the command. The old estimator and the new one both run for a short time, while the
//! estimate fades from one to the other.

use super::estimator::ResidualEstimator;
use crate::math::crossfade::crossfade_weight;
use crate::signal::{MAX_OUTPUTS, Observation};

/// The duration of the crossfade, in seconds. It is several time constants of the position loop, and less than the
/// shortest dwell time between two models.
const FADE_SECONDS: f64 = 0.4;

/// Says whose estimate the command cancels.
#[derive(Clone, Copy)]
pub(crate) struct Flown {
    /// That of the law with its model, or during a crossfade the mixture of two.
    pub with_model: bool,
    pub feature_free: bool,
}

pub(crate) struct ModelCrossfade {
    current: Box<ResidualEstimator>,
    /// The estimator that is being faded out, or that waits to be collected.
    previous: Option<Box<ResidualEstimator>>,
    /// For a law with deep features, the same law without them. It runs all the time, so that the fallback can use it at
    /// once. It also takes the place of `current` or `previous` when that has no model.
    pub feature_free: Option<Box<ResidualEstimator>>,
    /// How far the crossfade has gone, from 0 to 1.
    progress: f64,
}

/// Returns `estimator` if it has a model or the law has no deep features, and otherwise the feature-free one.
fn acting<'a>(
    estimator: &'a mut ResidualEstimator,
    feature_free: &'a mut Option<Box<ResidualEstimator>>,
) -> &'a mut ResidualEstimator {
    feature_free.as_deref_mut().filter(|_| estimator.version.is_none()).unwrap_or(estimator)
}

impl ModelCrossfade {
    pub fn new(current: Box<ResidualEstimator>, feature_free: Option<Box<ResidualEstimator>>) -> Self {
        Self { current, previous: None, feature_free, progress: 1.0 }
    }

    /// The version of the newest model.
    pub fn version(&self) -> Option<u64> {
        self.current.version
    }

    pub fn current(&mut self) -> &mut ResidualEstimator {
        acting(&mut self.current, &mut self.feature_free)
    }

    /// Each channel's squared innovation, with the model and without it. Until there is a model the two are equal, so
    /// their averages are equal when the first one arrives, and no single tick can condemn it.
    pub fn squared_innovations(&self) -> impl Iterator<Item = [f64; 2]> {
        let with_model = self.version().map(|_| &self.current);
        let pairs = self.feature_free.iter().flat_map(move |without| {
            with_model.unwrap_or(without).squared_innovations().zip(without.squared_innovations())
        });
        pairs.map(Into::into)
    }

    /// Whether a crossfade is under way, or the estimator that it replaced has not yet been collected.
    pub fn is_busy(&self) -> bool {
        self.previous.is_some()
    }

    /// Changes to `next`, gradually if `fade` is true. It must not be called while busy, because it would then free the
    /// previous estimator inside the tick.
    pub fn begin(&mut self, next: Box<ResidualEstimator>, fade: bool) {
        self.previous = Some(std::mem::replace(&mut self.current, next));
        self.progress = if fade { 0.0 } else { 1.0 };
    }

    /// The estimator that a finished crossfade replaced.
    pub fn take_retired(&mut self) -> Option<Box<ResidualEstimator>> {
        self.previous.take_if(|_| self.progress >= 1.0)
    }

    /// Updates every estimator that is running, and advances the crossfade.
    pub fn update(&mut self, seen: &Observation, adapt: bool, mut flown: Flown) {
        let fading = self.previous.as_mut().filter(|_| self.progress < 1.0).map(|previous| (previous, seen.dt));
        // A new estimator was fitted to observations that ended some ticks ago, so this one does not continue from its last.
        let current_dt = if self.progress == 0.0 { 0.0 } else { seen.dt };
        for (estimator, dt) in [(&mut self.current, current_dt)].into_iter().chain(fading) {
            if estimator.version.is_some() || self.feature_free.is_none() {
                estimator.learn(seen, dt, adapt, flown.with_model);
            } else {
                flown.feature_free |= flown.with_model;
            }
        }
        if let Some(feature_free) = &mut self.feature_free {
            feature_free.learn(seen, seen.dt, adapt, flown.feature_free);
        }
        // `dt` is zero when the vehicle is not in free flight. A jump then does no harm, so the crossfade ends at once.
        self.progress = (self.progress + if seen.dt > 0.0 { seen.dt / FADE_SECONDS } else { 1.0 }).min(1.0);
    }

    /// Writes the weighted mean of the two estimators' answers. `ask` writes the answer of one.
    pub fn mix(&mut self, answer: &mut [f64], ask: impl Fn(&mut ResidualEstimator, &mut [f64])) {
        ask(self.current(), answer);
        if let Some(previous) = self.previous.as_mut().filter(|_| self.progress < 1.0) {
            let (mut old, old_weight) = ([0.0; MAX_OUTPUTS], 1.0 - crossfade_weight(self.progress));
            ask(acting(previous, &mut self.feature_free), &mut old[..answer.len()]);
            answer.iter_mut().zip(old).for_each(|(new, old)| *new += old_weight * (old - *new));
        }
    }
}
