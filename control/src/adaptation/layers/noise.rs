//! Estimates a Kalman filter's noise levels from its own innovations, so that the user need not state them.
//!
//! With the right levels, the innovations are white noise of the variance that the filter expects. Each departure from
//! that has its own cause:
//! - If they change more than expected from one tick to the next, the sensor is noisier than assumed.
//! - If they are positively correlated in time, the process noise is too low. If negatively, it is too high.
//! - If their short-term mean is far from zero, the residual has jumped, as when a payload is dropped.

use super::LayerSetup;
use crate::math::low_pass::SmoothingFactor;
use crate::signal::{Outputs, zeros};

/// An innovation counts for at most this many standard deviations, so that one outlier changes little.
const CLIP: f64 = 4.0;
/// The bandwidth with which the sensor's variance is followed, rad/s. It averages over about 50 ticks at 100 Hz.
const SENSOR_BANDWIDTH: f64 = 2.0;
/// The bandwidth of the short-term mean, rad/s. It averages over a few ticks, so a jump is seen within the loop's latency.
const MEAN_BANDWIDTH: f64 = 25.0;
/// A short-term mean whose square is this many times its variance is a jump. Noise exceeds that once in 2,000 samples.
const JUMP_THRESHOLD: f64 = 12.0;
/// In these first seconds, innovations that alternate by this many standard deviations show that the configured sensor
/// noise is far too small. That cannot be chance, and the vehicle would shake before the usual estimate had caught up.
const FIRST_SECONDS: f64 = 0.3;
const FAR_NOISIER: f64 = 4.0;
/// The sensor's variance stays below this multiple of the configured one, so the filter never ignores the sensor.
const MAX_SENSOR_FACTOR: f64 = 1e6;
/// The process noise stays within these multiples of the configured one. The lower limit keeps the filter adapting in calm
/// air, and the upper one keeps an unmodelled lag from being chased as if it were a gust.
const MIN_PROCESS_FACTOR: f64 = 0.02;
const MAX_PROCESS_FACTOR: f64 = 10.0;

pub(super) struct NoiseLevels {
    /// The estimated variance of one measurement, and the configured one, below which it never falls.
    pub sensor_variance: f64,
    least_sensor_variance: f64,
    /// The factor on the configured process noise, and what a jump adds to it for one tick.
    process_factor: f64,
    jump_factor: f64,
    learning_rate: f64,
    jump_gain: f64,
    /// The last innovations and their short-term means, in standard deviations.
    last: Outputs,
    means: Outputs,
    /// The seconds of learning so far, and the last innovations in their own unit while that is below `FIRST_SECONDS`.
    seconds: f64,
    early_innovations: Outputs,
    mean_smoothing: SmoothingFactor,
    sensor_smoothing: SmoothingFactor,
}

impl NoiseLevels {
    pub fn new(setup: &mut LayerSetup) -> Self {
        let sensor_variance = setup.channel.noise.powi(2);
        Self {
            sensor_variance,
            least_sensor_variance: sensor_variance,
            process_factor: 1.0,
            jump_factor: 0.0,
            learning_rate: setup.gain("drift_learning", 4.0, "rate at which the process noise is estimated, 1/s"),
            jump_gain: setup.gain("jump", 5.0, "extra process noise after a jump, in multiples of the configured one"),
            last: zeros(setup.outputs()),
            means: zeros(setup.outputs()),
            seconds: 0.0,
            early_innovations: Outputs::new(),
            mean_smoothing: SmoothingFactor::new(MEAN_BANDWIDTH),
            sensor_smoothing: SmoothingFactor::new(SENSOR_BANDWIDTH),
        }
    }

    /// The factor on the configured process noise.
    pub fn process_factor(&self) -> f64 {
        self.process_factor + self.jump_factor
    }

    /// Returns whether the first innovations show that the sensor is far noisier than configured. If they do, it corrects
    /// the sensor's variance at once.
    pub fn is_far_noisier(&mut self, innovations: &Outputs, variance: f64, dt: f64) -> bool {
        self.seconds += dt;
        if self.seconds > FIRST_SECONDS {
            return false;
        }
        let last = std::mem::replace(&mut self.early_innovations, innovations.clone());
        // Sensor noise makes successive innovations alternate in sign, and a wrong residual does not.
        let products = innovations.iter().zip(&last).map(|(now, last)| now * last);
        let alternation = -products.sum::<f64>() / innovations.len() as f64;
        let far_noisier = alternation > FAR_NOISIER * FAR_NOISIER * variance;
        if far_noisier {
            self.sensor_variance = alternation.min(MAX_SENSOR_FACTOR * self.least_sensor_variance);
            (self.process_factor, self.jump_factor, self.means) = (1.0, 0.0, zeros(innovations.len()));
            self.early_innovations.clear();
        }
        far_noisier
    }

    /// Takes in one tick's innovations, which the filter expected to have this `variance`.
    pub fn learn(&mut self, innovations: &[f64], variance: f64, dt: f64) {
        let (mean_share, sensor_share) = (self.mean_smoothing.over(dt), self.sensor_smoothing.over(dt));
        let (deviation, mean_deviation) = (variance.sqrt(), (mean_share / (2.0 - mean_share)).sqrt());
        let (mut change, mut correlation, mut largest_mean) = (0.0, 0.0, 0.0_f64);
        for ((innovation, last), mean) in innovations.iter().zip(&mut self.last).zip(&mut self.means) {
            let innovation = (innovation / deviation).clamp(-CLIP, CLIP);
            change += (innovation - *last).powi(2) / 2.0;
            correlation += innovation * *mean / mean_deviation;
            *mean += mean_share * (innovation - *mean);
            largest_mean = largest_mean.max((*mean / mean_deviation).powi(2));
            *last = innovation;
        }
        let (outputs, least) = (innovations.len() as f64, self.least_sensor_variance);
        self.sensor_variance *= 1.0 + sensor_share * (change / outputs - 1.0);
        self.sensor_variance = self.sensor_variance.clamp(least, MAX_SENSOR_FACTOR * least);
        self.process_factor *= (self.learning_rate * dt * correlation / outputs).exp();
        self.process_factor = self.process_factor.clamp(MIN_PROCESS_FACTOR, MAX_PROCESS_FACTOR);
        self.jump_factor = self.jump_gain * (largest_mean - JUMP_THRESHOLD).max(0.0);
    }
}
