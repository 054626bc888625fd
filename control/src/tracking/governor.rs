//! Keeps the RMS change of a command within a limit, by lowering the bandwidth of the loop that drives it.
//!
//! The best gains depend on the sensor noise and the turbulence, which are not known beforehand. With `Δ` the change of
//! the command from one tick to the next, the governor integrates `-(Δ²/limit² - 1)` into a factor on the bandwidth. In
//! the long run either the RMS change equals the limit, or the loop has its full bandwidth. A growing oscillation raises
//! `Δ`, so it lowers the bandwidth too.

/// The gain of the integrator, 1/s. At twice the allowed mean square, the bandwidth falls by 6% in a second, which is
/// far slower than the loop itself.
const GAIN: f64 = 0.06;
/// One tick counts for at most this many squared limits, so that a step of the reference changes little.
const MAX_EXCESS: f64 = 25.0;
/// If the command is still too rough at this factor, the cause is the reference, and lower gains would not help. The
/// factor then falls further only for an oscillation, which has at least `OSCILLATION` times the allowed mean square.
const LOW_FACTOR: f64 = 0.55;
const OSCILLATION: f64 = 6.0;
/// The factor stays above this, so that the loop still rejects gusts.
const MIN_FACTOR: f64 = 0.3;
/// Frozen weights add no noise and cost no stability margin, so the feedback may then exceed its bandwidth by this factor.
const FROZEN_FACTOR: f64 = 1.3;

pub(crate) struct Governor {
    /// The allowed RMS change from one tick to the next.
    limit: f64,
    /// The factor on the loop's bandwidth.
    pub factor: f64,
}

impl Governor {
    pub fn new(limit: f64) -> Self {
        Self { limit, factor: 1.0 }
    }

    /// Takes in one `change` of the command. `other_limit` applies if it is lower than the governor's own.
    pub fn update(&mut self, change: f64, other_limit: f64, dt: f64, frozen: bool) {
        let allowed = if self.factor > LOW_FACTOR { 1.0 } else { OSCILLATION };
        let excess = ((change / self.limit.min(other_limit)).powi(2) - allowed).min(MAX_EXCESS);
        self.factor = (self.factor - GAIN * dt * excess).clamp(MIN_FACTOR, if frozen { FROZEN_FACTOR } else { 1.0 });
    }
}
