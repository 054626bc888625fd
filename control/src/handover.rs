//! Changes models without a bump: the old and the new one both run while the estimate fades from one to the other.

use crate::Adaptive;
use crate::signal::{Observation, Outputs};

/// Seconds that the fade takes.
const FADE: f64 = 0.4;

pub struct Estimator {
    current: Box<Adaptive>,
    /// The one being faded out, or waiting to be collected.
    previous: Option<Box<Adaptive>>,
    /// From 0 to 1.
    progress: f64,
    adapt: bool,
}

impl Estimator {
    pub(crate) fn new(current: Box<Adaptive>) -> Self {
        Self { current, previous: None, progress: 1.0, adapt: true }
    }

    pub(crate) fn version(&self) -> Option<u64> {
        self.current.version
    }

    pub(crate) fn set_adapting(&mut self, adapt: bool) {
        self.adapt = adapt;
    }

    pub(crate) fn is_busy(&self) -> bool {
        self.previous.is_some()
    }

    /// Must not be called while busy, or it would free the previous one.
    pub(crate) fn begin(&mut self, next: Box<Adaptive>, fade: bool) {
        self.previous = Some(std::mem::replace(&mut self.current, next));
        self.progress = if fade { 0.0 } else { 1.0 };
    }

    pub(crate) fn take_retired(&mut self) -> Option<Box<Adaptive>> {
        self.previous.take_if(|_| self.progress >= 1.0)
    }

    pub fn update(&mut self, seen: &Observation) {
        // A newcomer was fitted to observations that ended some ticks ago, so this one does not follow on for it.
        self.current.update(seen, if self.progress == 0.0 { 0.0 } else { seen.dt }, self.adapt);
        if let Some(previous) = self.previous.as_mut().filter(|_| self.progress < 1.0) {
            previous.update(seen, seen.dt, self.adapt);
            self.progress += seen.dt / FADE;
        }
    }

    pub fn predict(&mut self, inputs: &[f64]) -> Outputs {
        self.mix(|adaptive| adaptive.predict(inputs))
    }

    pub fn filtered(&mut self, measured: &Outputs) -> Outputs {
        self.mix(|adaptive| adaptive.filtered(measured))
    }

    fn mix(&mut self, ask: impl Fn(&mut Adaptive) -> Outputs) -> Outputs {
        let mut answer = ask(&mut self.current);
        if let Some(previous) = self.previous.as_mut().filter(|_| self.progress < 1.0) {
            let old_share = 1.0 - self.progress.powi(2) * (3.0 - 2.0 * self.progress);
            answer.iter_mut().zip(ask(previous)).for_each(|(new, old)| *new += old_share * (old - *new));
        }
        answer
    }
}
