//! Counts the swings of one signal, which are its half cycles. A disturbance gives two or three that die down, and an
//! unstable loop gives more that do not. The signal is scaled so that a swing is large when its peak exceeds one.

use std::f64::consts::PI;

/// Noise seldom passes this many standard deviations. Its variance is followed at this rate, rad/s.
const NOISE_PEAK: f64 = 3.5;
const NOISE_BANDWIDTH: f64 = 10.0;
/// A swing ends when the signal has passed this level on the other side, so that noise ends none.
const HYSTERESIS: f64 = 0.4;
/// A swing that lasts longer than this many seconds is a manoeuvre.
const LONGEST_SWING: f64 = 1.5;
/// An oscillation whose swings take less than this many seconds can grow from nothing to a tumble within a second.
const FAST_SWING: f64 = 0.11;
/// A swing that is below this share of the one a whole cycle earlier is dying down, unless its peak is still violent.
const DECAY: f64 = 0.8;
const VIOLENT: f64 = 2.0;
/// This many large swings in a row are an oscillation. So are three that each grow by this factor, to a violent one.
const SWINGS: f64 = 4.0;
const GROWTH: f64 = 1.3;
/// A swing above this peak counts as this share of a large one, so a fast oscillation is found while it is still small.
const MODERATE: f64 = 0.6;

/// How few swings are enough, when waiting for more would be dangerous.
#[derive(Clone, Copy)]
pub(crate) enum Urgency {
    Usual,
    ThreeLarge,
    TwoViolent,
}

pub(crate) struct Found {
    /// rad/s.
    pub frequency: f64,
    /// Whether it is fast or growing quickly.
    pub dangerous: bool,
}

#[derive(Clone, Copy, Default)]
pub(crate) struct Swings {
    /// The last two samples, and the variance of their noise.
    recent: [f64; 2],
    noise: f64,
    filtered: f64,
    positive: bool,
    seconds: f64,
    peak: f64,
    /// The peaks of the last two swings, or zero for one that was a manoeuvre, and the seconds that the last one took.
    earlier: [f64; 2],
    half_period: f64,
    /// How many large swings came in a row before this one.
    pub count: f64,
}

impl Swings {
    /// `share` is the step of the low-pass filter. Returns an oscillation as soon as the present swing shows one.
    pub fn update(&mut self, signal: f64, share: f64, urgency: Urgency, dt: f64) -> Option<Found> {
        // White noise shows in the second difference, where an oscillation hardly does. A swing must stand
        // out from that noise too.
        let [before, last] = self.recent;
        self.recent = [last, signal];
        self.noise += (NOISE_BANDWIDTH * dt).min(1.0) * ((signal - 2.0 * last + before).powi(2) / 6.0 - self.noise);
        let large = 1.0_f64.max(NOISE_PEAK * (self.noise * share / (2.0 - share)).sqrt());
        self.filtered += share * (signal / large - self.filtered);
        let along = if self.positive { self.filtered } else { -self.filtered };
        (self.seconds, self.peak) = (self.seconds + dt, self.peak.max(along));
        let (size, [older, old]) = (if self.seconds < LONGEST_SWING { self.peak } else { 0.0 }, self.earlier);
        let dying = self.count >= 2.0 && size < DECAY * older.min(VIOLENT);
        let count = match size {
            _ if dying || size < MODERATE => 0.0,
            ..1.0 => self.count + MODERATE,
            _ => self.count + 1.0,
        };
        let growing = older > 0.0 && old > (GROWTH * older).max(1.0) && size > VIOLENT.max(GROWTH * old);
        let runaway = growing
            || match urgency {
                Urgency::Usual => false,
                Urgency::ThreeLarge => older.min(old).min(size) > 1.0,
                Urgency::TwoViolent => old.min(size) > VIOLENT,
            };
        let found = (runaway || (count >= SWINGS && size > 1.0))
            .then(|| Found { frequency: PI / self.half_period, dangerous: runaway || self.half_period < FAST_SWING });
        if along < -HYSTERESIS {
            (self.positive, self.earlier, self.count) = (!self.positive, [old, size], count);
            (self.half_period, self.seconds, self.peak) = (self.seconds, 0.0, 0.0);
        }
        found
    }

    pub fn is_swinging(&self) -> bool {
        self.count >= 2.0 && self.seconds < LONGEST_SWING
    }

    /// Counts only the swings from here on.
    pub fn forget(&mut self) {
        (self.count, self.earlier) = (0.0, [0.0; 2]);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The frequency that is found in 10 s of `amplitude · e^(growth·t) · sin(8t)`.
    fn found(amplitude: f64, growth: f64) -> Option<f64> {
        let mut swings = Swings::default();
        let signal = |t: f64| amplitude * (growth * t).exp() * (8.0 * t).sin();
        (0..1000)
            .find_map(|tick| swings.update(signal(f64::from(tick) * 0.01), 1.0, Urgency::Usual, 0.01))
            .map(|found| found.frequency)
    }

    #[test]
    fn only_a_large_oscillation_that_does_not_die_down_is_found() {
        assert!((found(1.2, 0.0).unwrap() - 8.0).abs() < 0.3 && (found(0.1, 2.0).unwrap() - 8.0).abs() < 1.5);
        assert_eq!([found(0.9, 0.0), found(3.0, -1.0)], [None, None]);
    }
}
