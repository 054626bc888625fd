//! Learns a Kalman filter's noise levels from its own misses, so that nobody has to state them.
//!
//! A filter with the right levels misses by white noise of the variance that it expects. So:
//! - misses that change more than expected from tick to tick mean a noisier sensor;
//! - misses that keep their sign mean a residual that drifts faster than assumed, and the reverse;
//! - a run of misses far on one side means a jump, such as a dropped payload.

use super::Setup;
use crate::math::low_pass::SmoothingFactor;
use crate::signal::{Outputs, zeros};

/// Misses count for at most this many standard deviations, so that one glitch changes little.
const CLIP: f64 = 4.0;
/// How fast the sensor's variance is followed, rad/s.
const SENSOR_BANDWIDTH: f64 = 2.0;
/// The filter on the misses that shows whether they keep their sign, rad/s.
const RUN_BANDWIDTH: f64 = 25.0;
/// A run whose square is this many times the expected one is a jump.
const JUMP: f64 = 12.0;
/// In its first seconds, a filter whose misses alternate by this many standard deviations has been told a
/// sensor noise that is far too small. That is too large to be chance, and too urgent to learn at the usual rate.
const FIRST_SECONDS: f64 = 0.3;
const FAR_NOISIER: f64 = 4.0;
/// The sensor's variance stays below this multiple of the configured one.
const MAX_SENSOR: f64 = 1e6;
/// The drift stays within these multiples of the configured one.
const DRIFT_RANGE: (f64, f64) = (0.02, 10.0);

pub(super) struct NoiseLevels {
    /// The variance of one measurement.
    pub sensor: f64,
    least_sensor: f64,
    drift: f64,
    jump: f64,
    learning_rate: f64,
    jump_gain: f64,
    last: Outputs,
    run: Outputs,
    /// Seconds of learning, and the last misses as they were, while that is below `FIRST_SECONDS`.
    seconds: f64,
    first_misses: Outputs,
    blends: [SmoothingFactor; 2],
}

impl NoiseLevels {
    pub fn new(setup: &mut Setup) -> Self {
        let sensor = setup.channel.noise.powi(2);
        Self {
            sensor,
            least_sensor: sensor,
            drift: 1.0,
            jump: 0.0,
            learning_rate: setup.gain("drift_learning", 4.0, "how fast the drift follows the misses, 1/s"),
            jump_gain: setup.gain("jump", 5.0, "extra drift after a jump, in multiples of the drift"),
            last: zeros(setup.outputs()),
            run: zeros(setup.outputs()),
            seconds: 0.0,
            first_misses: Outputs::new(),
            blends: [RUN_BANDWIDTH, SENSOR_BANDWIDTH].map(SmoothingFactor::new),
        }
    }

    /// The factor on the configured drift.
    pub fn drift(&self) -> f64 {
        self.drift + self.jump
    }

    /// Returns whether these early misses show that the sensor is far noisier than assumed, and if so corrects that.
    pub fn is_far_noisier(&mut self, misses: &Outputs, variance: f64, dt: f64) -> bool {
        self.seconds += dt;
        if self.seconds > FIRST_SECONDS {
            return false;
        }
        let last = std::mem::replace(&mut self.first_misses, misses.clone());
        // Noise makes misses alternate, and a wrong residual does not.
        let alternation = -misses.iter().zip(&last).map(|(now, last)| now * last).sum::<f64>() / misses.len() as f64;
        let far_noisier = alternation > FAR_NOISIER * FAR_NOISIER * variance;
        if far_noisier {
            self.sensor = alternation.min(MAX_SENSOR * self.least_sensor);
            (self.drift, self.jump, self.run) = (1.0, 0.0, zeros(misses.len()));
            self.first_misses.clear();
        }
        far_noisier
    }

    /// Takes in one tick's misses, which the filter expected to have this `variance`.
    pub fn learn(&mut self, misses: &[f64], variance: f64, dt: f64) {
        let (share, sensor_share) = (self.blends[0].over(dt), self.blends[1].over(dt));
        let (deviation, run_deviation) = (variance.sqrt(), (share / (2.0 - share)).sqrt());
        let (mut change, mut persistence, mut longest) = (0.0, 0.0, 0.0_f64);
        for ((miss, last), run) in misses.iter().zip(&mut self.last).zip(&mut self.run) {
            let miss = (miss / deviation).clamp(-CLIP, CLIP);
            change += (miss - *last).powi(2) / 2.0;
            persistence += miss * *run / run_deviation;
            *run += share * (miss - *run);
            longest = longest.max((*run / run_deviation).powi(2));
            *last = miss;
        }
        let outputs = misses.len() as f64;
        self.sensor *= 1.0 + sensor_share * (change / outputs - 1.0);
        self.sensor = self.sensor.clamp(self.least_sensor, MAX_SENSOR * self.least_sensor);
        self.drift *= (self.learning_rate * dt * persistence / outputs).exp();
        self.drift = self.drift.clamp(DRIFT_RANGE.0, DRIFT_RANGE.1);
        self.jump = self.jump_gain * (longest - JUMP).max(0.0);
    }
}
