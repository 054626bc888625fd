//! An innovation gate, which tells an outlier in a measured signal from a real change.
//!
//! The innovation is the distance of a sample from its prediction. A sample is inside the gate if
//!
//! ```text
//! innovation ≤ floor + WIDTH · (RMS of the recent innovations)
//! ```
//!
//! so a noisy signal widens its own gate. A sample outside the gate is rejected as an outlier. If the samples stay
//! outside, the signal has really jumped, and they are accepted.

use crate::math::low_pass::smoothing_factor;
use crate::math::timer::Timer;

/// The width of the gate beyond its floor, in RMS innovations. Gaussian noise exceeds it about twice in 10⁹ samples.
const WIDTH: f64 = 6.0;
/// The bandwidth of the running mean of the squared innovations, in rad/s. At 100 Hz it averages about 30 samples.
const RMS_BANDWIDTH: f64 = 3.0;
/// An accepted jump adds to the RMS as if it were at most this many times the gate's limit. One huge jump therefore
/// does not open the gate for long. A sensor that updates less often than the states arrive jumps regularly, and still
/// widens the gate until its samples pass.
const MAX_COUNTED_JUMP: f64 = 4.0;
/// The first state has no prediction to be checked against. If one of this many states after it disagrees, the first
/// may have been the outlier, and the caller starts again from the newer one.
pub(crate) const FIRST_STATES: u8 = 3;
/// Samples outside the gate are rejected for this many seconds, and at least once. A real change, such as an impact,
/// reaches the controller late by this much, so the time is short compared with the loop's own latency.
const MAX_REJECTION_SECONDS: f64 = 0.025;
/// After more than this many samples in a row outside the gate, the prediction is taken to be at fault. An outlier and
/// the return from it make only two.
const MAX_SAMPLES_OUTSIDE: u32 = 2;

/// How the gate has classified a sample.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) enum SampleClass {
    /// The sample is inside the gate.
    Plausible,
    /// The sample is rejected, and the caller should use the prediction in its place.
    Outlier,
    /// The samples have stayed outside the gate, so this one is accepted as a real change.
    Jump,
    /// There is no trustworthy prediction to compare the sample with, so it is accepted.
    #[default]
    Unchecked,
}

/// The gate of one scalar or vector signal.
#[derive(Clone, Copy, Default)]
pub(crate) struct InnovationGate {
    /// The class of the latest sample.
    pub last: SampleClass,
    before_last: SampleClass,
    /// The running mean of the squared innovations of the accepted samples.
    mean_square: f64,
    /// How many samples that had a prediction have been accepted.
    accepted_samples: f64,
    /// How long the current run of outliers has lasted.
    rejecting: Timer,
    /// How many samples in a row have been outside the gate.
    samples_outside: u32,
}

impl InnovationGate {
    /// Classifies the sample that comes `dt` seconds after the previous one. `dt` is zero if there is no prediction.
    ///
    /// `innovation` and `floor` are in the signal's unit. The floor is the width of the gate for a noiseless signal.
    pub fn classify(&mut self, innovation: f64, floor: f64, dt: f64) -> SampleClass {
        let limit = floor + WIDTH * self.mean_square.sqrt();
        let class = match self.last {
            _ if dt == 0.0 => SampleClass::Unchecked,
            _ if innovation <= limit => SampleClass::Plausible,
            SampleClass::Jump | SampleClass::Unchecked => SampleClass::Unchecked,
            SampleClass::Outlier if self.rejecting.seconds() >= MAX_REJECTION_SECONDS => SampleClass::Jump,
            SampleClass::Plausible | SampleClass::Outlier => SampleClass::Outlier,
        };
        self.rejecting.run(class == SampleClass::Outlier, dt);
        if class != SampleClass::Outlier {
            self.update_mean_square(innovation.min(MAX_COUNTED_JUMP * limit), dt);
        }
        let is_outside = dt > 0.0 && innovation > limit;
        self.samples_outside = if is_outside { self.samples_outside.saturating_add(1) } else { 0 };
        (self.before_last, self.last) = (self.last, class);
        class
    }

    fn update_mean_square(&mut self, innovation: f64, dt: f64) {
        self.accepted_samples += f64::from(dt > 0.0);
        // The first samples are left out, so that an outlier among them cannot widen the gate. The next ones get the
        // weight of an ordinary mean, which converges sooner than the low-pass filter would.
        let counts = dt > 0.0 && self.accepted_samples > f64::from(FIRST_STATES);
        let weight = if counts { smoothing_factor(RMS_BANDWIDTH, dt).max(1.0 / self.accepted_samples) } else { 0.0 };
        self.mean_square += weight * (innovation.powi(2) - self.mean_square);
    }

    /// Returns whether the difference between the last two values that were used is real motion.
    ///
    /// It is not across a jump, nor across the return from one. A signal that never meets its prediction counts as
    /// continuous, because there is nothing better to use.
    pub fn is_continuous(&self) -> bool {
        match [self.before_last, self.last] {
            [SampleClass::Unchecked, SampleClass::Unchecked] => self.samples_outside > MAX_SAMPLES_OUTSIDE,
            both => both.iter().all(|sample| matches!(sample, SampleClass::Plausible | SampleClass::Outlier)),
        }
    }

    /// Makes the gate accept the next sample. Call this when the prediction depends on another signal that is in doubt.
    pub fn distrust_prediction(&mut self) {
        self.last = SampleClass::Unchecked;
    }

    /// Returns whether the signal has just come back inside the gate, which confirms that outliers were rejected.
    pub fn has_recovered(&self) -> bool {
        (self.before_last, self.last) == (SampleClass::Outlier, SampleClass::Plausible)
    }
}

#[cfg(test)]
mod tests {
    use super::SampleClass::*;
    use super::*;

    /// Returns a gate that has seen 2 s of innovations of this size.
    fn settled(innovation: f64) -> InnovationGate {
        let mut gate = InnovationGate::default();
        (0..200).for_each(|_| _ = gate.classify(innovation, 0.1, 0.01));
        gate
    }

    #[test]
    fn a_glitch_is_rejected_however_often_it_comes_and_a_step_is_accepted() {
        let mut gate = settled(0.01);
        for _ in 0..100 {
            assert_eq!([0.5, 0.01].map(|error| gate.classify(error, 0.1, 0.01)), [Outlier, Plausible]);
            assert!(gate.has_recovered());
        }
        assert_eq!([9.0; 4].map(|error| gate.classify(error, 0.1, 0.01)), [Outlier, Outlier, Outlier, Jump]);
    }

    #[test]
    fn a_noisy_signal_widens_its_own_gate() {
        assert_eq!(settled(1.0).classify(3.0, 0.1, 0.01), Plausible);
    }
}
