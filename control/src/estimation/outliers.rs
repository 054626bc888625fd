//! An innovation gate, which tells a wild sample of a signal from a real change.
//!
//! A sample is an outlier when it is further from its prediction than a floor plus a multiple of the recent prediction
//! errors, so a noisy signal widens its own gate. Outliers that go on are a real jump, and are then accepted.

use crate::math::low_pass::smoothing_factor;

/// The gate's width beyond its floor, in RMS prediction errors. Gaussian noise passes it once in 10⁹ samples.
const WIDTH: f64 = 6.0;
/// How fast the RMS prediction error is followed, rad/s. It spans some tens of samples.
const BANDWIDTH: f64 = 3.0;
/// A jump counts towards that RMS as at most this many gates. A sensor that is slower than the states, and so jumps
/// regularly, is then soon accepted at once, and one huge jump does not open the gate for long.
const MAX_JUMP: f64 = 4.0;
/// The first state fixes where a flight begins. If one of this many after it disagrees, the flight begins again.
pub(crate) const FIRST_STATES: u8 = 3;
/// Outliers are rejected for this many seconds, or for one sample if that is longer. A real change, such as an impact,
/// reaches the controller late by as much, so it is short against the loop's own latency.
const PATIENCE: f64 = 0.025;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) enum Sample {
    Plausible,
    /// Its prediction should be used in its place.
    Outlier,
    /// The outliers have gone on, so the signal has really changed.
    Jump,
    /// There is no trusted sample to compare it with, so it is accepted.
    #[default]
    Unchecked,
}

#[derive(Clone, Copy, Default)]
pub(crate) struct Gate {
    pub last: Sample,
    before_last: Sample,
    /// Of the prediction errors. At first it is their plain mean, so that it is soon right.
    mean_square: f64,
    samples: f64,
    rejected_for: f64,
    /// How many samples in a row have been outside the gate.
    outside: u32,
}

impl Gate {
    /// `error` is the sample's distance from its prediction. `dt` is zero if there is no prediction.
    pub fn judge(&mut self, error: f64, floor: f64, dt: f64) -> Sample {
        let limit = floor + WIDTH * self.mean_square.sqrt();
        let sample = match self.last {
            _ if dt == 0.0 => Sample::Unchecked,
            _ if error <= limit => Sample::Plausible,
            Sample::Jump | Sample::Unchecked => Sample::Unchecked,
            Sample::Outlier if self.rejected_for >= PATIENCE => Sample::Jump,
            Sample::Plausible | Sample::Outlier => Sample::Outlier,
        };
        if sample == Sample::Outlier {
            self.rejected_for += dt;
        } else {
            self.rejected_for = 0.0;
            self.samples += f64::from(dt > 0.0);
            // The first samples are judged by the floor alone, so that a wild one cannot open the gate for itself.
            let counts = dt > 0.0 && self.samples > f64::from(FIRST_STATES);
            let share = if counts { smoothing_factor(BANDWIDTH, dt).max(1.0 / self.samples) } else { 0.0 };
            self.mean_square += share * (error.min(MAX_JUMP * limit).powi(2) - self.mean_square);
        }
        self.outside = if dt > 0.0 && error > limit { self.outside.saturating_add(1) } else { 0 };
        (self.before_last, self.last) = (self.last, sample);
        sample
    }

    /// Whether the change to the last sample that was used may be taken as motion. One jump may not, nor the return
    /// from it, but a signal that never meets its prediction has to be taken as it is.
    pub fn is_continuous(&self) -> bool {
        match [self.before_last, self.last] {
            [Sample::Unchecked, Sample::Unchecked] => self.outside > 2,
            both => both.iter().all(|sample| matches!(sample, Sample::Plausible | Sample::Outlier)),
        }
    }

    /// The last sample of another signal was doubtful, and this one's prediction depends on it.
    pub fn distrust_prediction(&mut self) {
        self.last = Sample::Unchecked;
    }

    /// Whether the signal has just come back after outliers, which shows that they were no real change.
    pub fn has_recovered(&self) -> bool {
        (self.before_last, self.last) == (Sample::Outlier, Sample::Plausible)
    }
}

#[cfg(test)]
mod tests {
    use super::Sample::*;
    use super::*;

    fn settled(noise: f64) -> Gate {
        let mut gate = Gate::default();
        (0..200).for_each(|_| _ = gate.judge(noise, 0.1, 0.01));
        gate
    }

    #[test]
    fn a_glitch_is_rejected_however_often_it_comes_and_a_step_is_accepted() {
        let mut gate = settled(0.01);
        for _ in 0..100 {
            assert_eq!([0.5, 0.01].map(|error| gate.judge(error, 0.1, 0.01)), [Outlier, Plausible]);
            assert!(gate.has_recovered());
        }
        assert_eq!([9.0; 4].map(|error| gate.judge(error, 0.1, 0.01)), [Outlier, Outlier, Outlier, Jump]);
    }

    #[test]
    fn a_noisy_signal_widens_its_own_gate() {
        assert_eq!(settled(1.0).judge(3.0, 0.1, 0.01), Plausible);
    }
}
