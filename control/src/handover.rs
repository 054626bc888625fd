//! Changes models without a bump: the old and the new one both run while the estimate fades from one to the other.

use crate::Adaptive;
use crate::signal::{Observation, Outputs};

/// Seconds that the fade takes.
const FADE: f64 = 0.4;

pub(crate) struct Handover {
    current: Box<Adaptive>,
    /// The one being faded out, or waiting to be collected.
    previous: Option<Box<Adaptive>>,
    /// From 0 to 1.
    progress: f64,
}

impl Handover {
    pub fn new(current: Box<Adaptive>) -> Self {
        Self { current, previous: None, progress: 1.0 }
    }

    pub fn version(&self) -> Option<u64> {
        self.current.version
    }

    pub fn current(&mut self) -> &mut Adaptive {
        &mut self.current
    }

    pub fn is_busy(&self) -> bool {
        self.previous.is_some()
    }

    /// Must not be called while busy, or it would free the previous one.
    pub fn begin(&mut self, next: Box<Adaptive>, fade: bool) {
        self.previous = Some(std::mem::replace(&mut self.current, next));
        self.progress = if fade { 0.0 } else { 1.0 };
    }

    pub fn take_retired(&mut self) -> Option<Box<Adaptive>> {
        self.previous.take_if(|_| self.progress >= 1.0)
    }

    pub fn update(&mut self, seen: &Observation, adapt: bool, flown: bool) {
        // A newcomer was fitted to observations that ended some ticks ago, so this one does not follow on for it.
        self.current.learn(seen, if self.progress == 0.0 { 0.0 } else { seen.dt }, adapt, flown);
        if let Some(previous) = self.previous.as_mut().filter(|_| self.progress < 1.0) {
            previous.learn(seen, seen.dt, adapt, flown);
            // Where nothing is being learned there is no flight to disturb.
            self.progress += if seen.dt > 0.0 { seen.dt / FADE } else { 1.0 };
        }
    }

    pub fn mix(&mut self, ask: impl Fn(&mut Adaptive) -> Outputs) -> Outputs {
        let mut answer = ask(&mut self.current);
        if let Some(previous) = self.previous.as_mut().filter(|_| self.progress < 1.0) {
            let old_share = 1.0 - self.progress.powi(2) * (3.0 - 2.0 * self.progress);
            answer.iter_mut().zip(ask(previous)).for_each(|(new, old)| *new += old_share * (old - *new));
        }
        answer
    }
}
