//! Estimates the derivative of a reference signal that is supplied without one.
//!
//! The estimate is the median of the last three difference quotients, passed through a first-order low-pass filter.
//! A step in the signal makes only one quotient large, so the median ignores it and the step is not read as a velocity.

use super::low_pass::smoothing_factor;

/// The bandwidth of the low-pass filter, in rad/s. It trades the noise of the differences against a lag of 25 ms.
const BANDWIDTH: f64 = 40.0;

/// A filtered differentiator for one scalar signal.
#[derive(Clone, Copy, Default)]
pub(crate) struct Differentiator {
    /// The two previous difference quotients, the older one first.
    previous_quotients: [f64; 2],
    /// The estimated derivative, in the signal's unit per second.
    pub value: f64,
}

impl Differentiator {
    /// Starts in the steady state in which the derivative is `value`.
    pub fn starting_at(value: f64) -> Self {
        Self { previous_quotients: [value; 2], value }
    }

    /// Takes the signal's `change` over the last `dt` seconds, and returns the new estimate.
    pub fn update(&mut self, change: f64, dt: f64) -> f64 {
        let ([oldest, middle], newest) = (self.previous_quotients, change / dt);
        self.previous_quotients = [middle, newest];
        let median = oldest.min(middle).max(oldest.max(middle).min(newest));
        self.value += smoothing_factor(BANDWIDTH, dt) * (median - self.value);
        self.value
    }
}
