//! The ladder of estimates: the law with its model, the law without it, and none.
//!
//! Every rung runs all the time, so a step down takes effect in the tick that asks for it. Both versions of a law that
//! measures its residual predict each measurement, and their misses show when the model does harm.

use arrayvec::ArrayVec;

use crate::handover::Handover;
use crate::signal::{MAX_OUTPUTS, Observation, Outputs, zeros};
use crate::supervisor::{Cause, Rung};
use crate::{Adaptive, blend};

/// A model does harm when its squared misses are this many times those without it, averaged at this rate, rad/s.
const HARM: f64 = 2.0;
const EVIDENCE_BANDWIDTH: f64 = 4.0;
/// A prior takes this many seconds to meet the flight, and its misses as many again to mean something.
const SETTLING: f64 = 0.065;
/// Seconds without a fault before a step back up.
const CALM: f64 = 10.0;

pub(crate) struct Estimator {
    pub models: Handover,
    pub rung: Rung,
    pub cause: Cause,
    pub adapt: bool,
    calm: f64,
    /// Seconds of learning so far.
    learned: f64,
    /// For each channel, with the model and without.
    misses: ArrayVec<[f64; 2], MAX_OUTPUTS>,
    last: Outputs,
}

impl Estimator {
    pub fn new(first: Box<Adaptive>, plain: Option<Box<Adaptive>>, outputs: usize) -> Self {
        let misses = first.misses().map(|_| [0.0; 2]).collect();
        Self {
            models: Handover::new(first, plain),
            rung: Rung::Full,
            cause: Cause::Start,
            adapt: true,
            calm: 0.0,
            learned: 0.0,
            misses,
            last: zeros(outputs),
        }
    }

    /// Takes a step down. Returns whether there was one to take.
    pub fn demote(&mut self, cause: Cause) -> bool {
        self.calm = 0.0;
        let has_model = self.models.version().is_some();
        let rung = match (self.rung, &mut self.models.plain) {
            (Rung::Baseline, _) => return false,
            (Rung::Full, Some(plain)) if has_model => {
                plain.start_from(&self.last);
                Rung::FeatureFree
            }
            _ => Rung::Baseline,
        };
        (self.rung, self.cause) = (rung, cause);
        true
    }

    pub fn update(&mut self, seen: &Observation) {
        self.models.update(seen, self.adapt, [Rung::Full, Rung::FeatureFree].map(|rung| self.rung == rung));
        self.learned += seen.dt;
        for (channel, misses) in self.models.misses().enumerate() {
            let share = if self.learned > SETTLING { blend(EVIDENCE_BANDWIDTH, seen.dt) } else { 0.0 };
            for (mean, miss) in self.misses[channel].iter_mut().zip(misses) {
                *mean += share * (miss.min(1e12) - *mean);
            }
        }
        let harmful = self.adapt
            && self.learned > 2.0 * SETTLING
            && self.misses.iter().any(|[with, without]| *with > HARM * without);
        self.calm = if harmful { 0.0 } else { self.calm + seen.dt };
        if harmful && self.rung == Rung::Full && self.models.version().is_some() {
            self.demote(Cause::HarmfulModel);
        } else if self.calm > CALM && self.rung != Rung::Full {
            let via_plain = self.rung == Rung::Baseline && self.models.version().is_some();
            (self.rung, self.cause, self.calm) =
                (if via_plain { Rung::FeatureFree } else { Rung::Full }, Cause::Recovered, 0.0);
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
    fn ask(&mut self, answer: &mut [f64], question: impl Fn(&mut Adaptive, &mut [f64]), baseline: &[f64]) {
        loop {
            match (self.rung, &mut self.models.plain) {
                (Rung::Full, _) => self.models.mix(answer, &question),
                (Rung::FeatureFree, Some(plain)) => question(plain, answer),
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
        let blueprint = config.check().unwrap();
        let mut estimator = Estimator::new(blueprint.build(None), Some(blueprint.build(None)), 1);
        assert_eq!((estimator.predict(&[1.0])[0], estimator.rung), (0.0, Rung::Full));
        assert_eq!(estimator.predict(&[f64::NAN])[0], 0.0);
        assert_eq!((estimator.rung, estimator.cause), (Rung::Baseline, Cause::NonFinite));
    }
}
