//! Detects an oscillation in one signal by counting its swings.
//!
//! A *swing* is a half cycle, from one zero crossing to the next. The caller removes the signal's mean and divides it
//! by a threshold, so a swing is *large* when its peak exceeds one. A stable loop answers a disturbance with two or
//! three swings that decay, and an unstable loop goes on. So an oscillation is reported for
//!
//! - four large swings in a row that do not decay, where moderate ones count in part;
//! - three swings that grow quickly; or
//! - fewer swings, if the caller sets a higher [`Sensitivity`].

use std::f64::consts::PI;

/// A large swing must also exceed this many standard deviations of the filtered noise. Gaussian noise does so in about
/// one sample in 2,000.
const NOISE_DEVIATIONS: f64 = 3.5;
/// The bandwidth of the estimate of the noise's variance, in rad/s. At 100 Hz it averages about ten samples.
const NOISE_BANDWIDTH: f64 = 10.0;
/// The second difference of white noise has this many times the noise's variance: 1² + 2² + 1².
const SECOND_DIFFERENCE_VARIANCE: f64 = 6.0;
/// A swing ends only when the signal has passed zero by this much, so that noise does not split it in two.
const HYSTERESIS: f64 = 0.4;
/// A swing that lasts this many seconds or more is a manoeuvre. It would be an oscillation of only 2 rad/s.
const MAX_SWING_SECONDS: f64 = 1.5;
/// An oscillation whose swings are shorter than this many seconds can grow from nothing to a tumble within a second.
const FAST_SWING_SECONDS: f64 = 0.11;
/// A swing is decaying if its peak is below this fraction of the peak one cycle earlier. That decay corresponds to a
/// damping ratio of 0.035, and anything less damped counts as an oscillation.
const DECAY_PER_CYCLE: f64 = 0.8;
/// A peak above this is *violent*. Decay is measured from at most this level, so violent swings count even as they
/// shrink.
const VIOLENT_PEAK: f64 = 2.0;
/// This many large swings in a row are an oscillation. It is one more than a disturbance causes.
const OSCILLATION_SWINGS: f64 = 4.0;
/// After this many large swings in a row, there is a full cycle to compare the next one with.
const SWINGS_PER_CYCLE: f64 = 2.0;
/// Swings grow quickly if each peak is this many times the one before. The amplitude then doubles within three swings.
const GROWTH_PER_SWING: f64 = 1.3;
/// A swing whose peak is between this and one is *moderate*, and counts as this fraction of a large swing. A slowly
/// growing oscillation is then reported at its first large swing.
const MODERATE_PEAK: f64 = 0.6;

/// How few swings are enough to report an oscillation. The caller raises it when waiting would be dangerous.
#[derive(Clone, Copy)]
pub(super) enum Sensitivity {
    Normal,
    /// Three large swings in a row are enough.
    ThreeLarge,
    /// Two violent swings in a row are enough.
    TwoViolent,
}

/// An oscillation in one signal.
pub(super) struct Detection {
    /// The angular frequency, in rad/s.
    pub frequency: f64,
    /// Whether the oscillation is fast or growing quickly, or was reported early because of the [`Sensitivity`].
    pub dangerous: bool,
}

/// Counts the swings of one signal.
#[derive(Clone, Copy, Default)]
pub(super) struct SwingCounter {
    /// The two previous samples, the older one first.
    previous_samples: [f64; 2],
    noise_variance: f64,
    /// The signal after it has been scaled for noise and low-pass filtered.
    filtered: f64,
    /// The side of zero that the present swing is on.
    is_positive: bool,
    /// How long the present swing has lasted.
    swing_seconds: f64,
    /// The peak of the present swing so far.
    peak: f64,
    /// The peaks of the two previous swings, the older one first. A manoeuvre has a peak of zero.
    previous_peaks: [f64; 2],
    /// How long the previous swing lasted, in seconds.
    half_period: f64,
    /// How many large swings in a row came before the present one. Moderate swings count in part.
    count: f64,
}

impl SwingCounter {
    /// Takes the next sample, and reports an oscillation as soon as the present swing completes one.
    ///
    /// `alpha` is the smoothing factor of the low-pass filter for this step of `dt` seconds.
    pub fn update(&mut self, signal: f64, alpha: f64, sensitivity: Sensitivity, dt: f64) -> Option<Detection> {
        self.filter(signal, alpha, dt);
        let excursion = if self.is_positive { self.filtered } else { -self.filtered };
        (self.swing_seconds, self.peak) = (self.swing_seconds + dt, self.peak.max(excursion));
        let peak = if self.swing_seconds < MAX_SWING_SECONDS { self.peak } else { 0.0 };
        let count = self.count_including(peak);
        let urgent = self.is_urgent(peak, sensitivity);
        let detection = (urgent || (count >= OSCILLATION_SWINGS && peak > 1.0)).then(|| Detection {
            frequency: PI / self.half_period,
            dangerous: urgent || self.half_period < FAST_SWING_SECONDS,
        });
        let swing_has_ended = excursion < -HYSTERESIS;
        if swing_has_ended {
            self.is_positive = !self.is_positive;
            (self.previous_peaks, self.count) = ([self.previous_peaks[1], peak], count);
            (self.half_period, self.swing_seconds, self.peak) = (self.swing_seconds, 0.0, 0.0);
        }
        detection
    }

    /// Low-pass filters the signal, and scales it down if its noise alone could make large swings.
    fn filter(&mut self, signal: f64, alpha: f64, dt: f64) {
        // The noise is estimated from the second difference, to which a well-sampled oscillation hardly contributes.
        let [before_last, last] = self.previous_samples;
        self.previous_samples = [last, signal];
        let variance = (signal - 2.0 * last + before_last).powi(2) / SECOND_DIFFERENCE_VARIANCE;
        self.noise_variance += (NOISE_BANDWIDTH * dt).min(1.0) * (variance - self.noise_variance);
        let filtered_noise_variance = self.noise_variance * alpha / (2.0 - alpha);
        let threshold = 1.0_f64.max(NOISE_DEVIATIONS * filtered_noise_variance.sqrt());
        self.filtered += alpha * (signal / threshold - self.filtered);
    }

    /// Returns what the count would be if the present swing ended with this `peak`.
    fn count_including(&self, peak: f64) -> f64 {
        let one_cycle_ago = self.previous_peaks[0];
        let decaying = self.count >= SWINGS_PER_CYCLE && peak < DECAY_PER_CYCLE * one_cycle_ago.min(VIOLENT_PEAK);
        if decaying || peak < MODERATE_PEAK {
            0.0
        } else if peak < 1.0 {
            self.count + MODERATE_PEAK
        } else {
            self.count + 1.0
        }
    }

    /// Returns whether the present swing and the two before it must be reported without waiting for the full count.
    fn is_urgent(&self, peak: f64, sensitivity: Sensitivity) -> bool {
        let [first, second] = self.previous_peaks;
        let grows_quickly = first > 0.0
            && second > (GROWTH_PER_SWING * first).max(1.0)
            && peak > VIOLENT_PEAK.max(GROWTH_PER_SWING * second);
        grows_quickly
            || match sensitivity {
                Sensitivity::Normal => false,
                Sensitivity::ThreeLarge => first.min(second).min(peak) > 1.0,
                Sensitivity::TwoViolent => second.min(peak) > VIOLENT_PEAK,
            }
    }

    /// Returns whether the swings just before the present one add up to at least one large swing.
    pub fn has_swung(&self) -> bool {
        self.count >= 1.0
    }

    /// Returns whether the signal has completed a large cycle and is still swinging.
    pub fn is_swinging(&self) -> bool {
        self.count >= SWINGS_PER_CYCLE && self.swing_seconds < MAX_SWING_SECONDS
    }

    /// Discards the swings that have been counted so far.
    pub fn reset_count(&mut self) {
        (self.count, self.previous_peaks) = (0.0, [0.0; 2]);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Returns the frequency that is first reported in 10 s of `amplitude · e^(growth·t) · sin(8t)`.
    fn detected(amplitude: f64, growth: f64) -> Option<f64> {
        let mut counter = SwingCounter::default();
        let signal = |t: f64| amplitude * (growth * t).exp() * (8.0 * t).sin();
        (0..1000)
            .find_map(|tick| counter.update(signal(f64::from(tick) * 0.01), 1.0, Sensitivity::Normal, 0.01))
            .map(|detection| detection.frequency)
    }

    #[test]
    fn only_a_large_oscillation_that_does_not_decay_is_detected() {
        assert!((detected(1.2, 0.0).unwrap() - 8.0).abs() < 0.3 && (detected(0.1, 2.0).unwrap() - 8.0).abs() < 1.5);
        assert_eq!([detected(0.9, 0.0), detected(3.0, -1.0)], [None, None]);
    }
}
