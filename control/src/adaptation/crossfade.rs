//! Changes models without a bump: the old and the new one both run while the estimate fades from one to the other.

use super::estimator::ResidualEstimator;
use crate::math::crossfade::crossfade_weight;
use crate::signal::{MAX_OUTPUTS, Observation};

/// Seconds that the fade takes.
const FADE: f64 = 0.4;

pub(crate) struct ModelCrossfade {
    current: Box<ResidualEstimator>,
    /// The one being faded out, or waiting to be collected.
    previous: Option<Box<ResidualEstimator>>,
    /// A deep law without a model. It runs all the time, and stands in for either of the others that has no model.
    pub plain: Option<Box<ResidualEstimator>>,
    /// From 0 to 1.
    progress: f64,
}

fn or_plain<'a>(
    adaptive: &'a mut ResidualEstimator,
    plain: &'a mut Option<Box<ResidualEstimator>>,
) -> &'a mut ResidualEstimator {
    plain.as_deref_mut().filter(|_| adaptive.version.is_none()).unwrap_or(adaptive)
}

impl ModelCrossfade {
    pub fn new(current: Box<ResidualEstimator>, plain: Option<Box<ResidualEstimator>>) -> Self {
        Self { current, previous: None, plain, progress: 1.0 }
    }

    pub fn version(&self) -> Option<u64> {
        self.current.version
    }

    pub fn current(&mut self) -> &mut ResidualEstimator {
        or_plain(&mut self.current, &mut self.plain)
    }

    /// Each channel's squared miss with the model and without. Until there is a model the two are the same, so that
    /// the first one is not judged by a single tick.
    pub fn misses(&self) -> impl Iterator<Item = [f64; 2]> {
        let with = self.version().map(|_| &self.current);
        self.plain.iter().flat_map(move |plain| with.unwrap_or(plain).misses().zip(plain.misses())).map(Into::into)
    }

    pub fn is_busy(&self) -> bool {
        self.previous.is_some()
    }

    /// Must not be called while busy, or it would free the previous one.
    pub fn begin(&mut self, next: Box<ResidualEstimator>, fade: bool) {
        self.previous = Some(std::mem::replace(&mut self.current, next));
        self.progress = if fade { 0.0 } else { 1.0 };
    }

    pub fn take_retired(&mut self) -> Option<Box<ResidualEstimator>> {
        self.previous.take_if(|_| self.progress >= 1.0)
    }

    /// `flown` says whether the command cancels the mix, and whether it cancels the plain one's estimate.
    pub fn update(&mut self, seen: &Observation, adapt: bool, [flown, mut plain_flown]: [bool; 2]) {
        let fading = self.previous.as_mut().filter(|_| self.progress < 1.0);
        // A newcomer was fitted to observations that ended some ticks ago, so this one does not follow on for it.
        let first = if self.progress == 0.0 { 0.0 } else { seen.dt };
        for (adaptive, dt) in [(&mut self.current, first)].into_iter().chain(fading.map(|previous| (previous, seen.dt)))
        {
            if adaptive.version.is_some() || self.plain.is_none() {
                adaptive.learn(seen, dt, adapt, flown);
            } else {
                plain_flown |= flown;
            }
        }
        self.plain.iter_mut().for_each(|plain| plain.learn(seen, seen.dt, adapt, plain_flown));
        // Where nothing is being learned there is no flight to disturb.
        self.progress = (self.progress + if seen.dt > 0.0 { seen.dt / FADE } else { 1.0 }).min(1.0);
    }

    /// `ask` writes one element's answer.
    pub fn mix(&mut self, answer: &mut [f64], ask: impl Fn(&mut ResidualEstimator, &mut [f64])) {
        ask(self.current(), answer);
        if let Some(previous) = self.previous.as_mut().filter(|_| self.progress < 1.0) {
            let (mut old, old_share) = ([0.0; MAX_OUTPUTS], 1.0 - crossfade_weight(self.progress));
            ask(or_plain(previous, &mut self.plain), &mut old[..answer.len()]);
            answer.iter_mut().zip(old).for_each(|(new, old)| *new += old_share * (old - *new));
        }
    }
}
