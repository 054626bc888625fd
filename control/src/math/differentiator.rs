//! The derivative of a reference that comes without one.

use super::low_pass::smoothing_factor;

/// Of the filter on the differences, rad/s.
const BANDWIDTH: f64 = 40.0;

/// The median of three differences leaves out a jump, which is not motion.
#[derive(Clone, Copy, Default)]
pub(crate) struct Differentiator {
    recent: [f64; 2],
    pub value: f64,
}

impl Differentiator {
    pub fn starting_at(value: f64) -> Self {
        Self { recent: [value; 2], value }
    }

    /// The signal has changed by `change` in `dt` seconds.
    pub fn update(&mut self, change: f64, dt: f64) -> f64 {
        let ([a, b], c) = (self.recent, change / dt);
        self.recent = [b, c];
        self.value += smoothing_factor(BANDWIDTH, dt) * (a.min(b).max(a.max(b).min(c)) - self.value);
        self.value
    }
}
