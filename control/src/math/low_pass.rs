//! The first-order low-pass filter `y' = ω (u - y)` in discrete time.
//!
//! For an input `u` that is constant over a step of `dt` seconds, the exact update is
//!
//! ```text
//! y ← y + α (u - y)        α = 1 - exp(-ω·dt)
//! ```
//!
//! `α` is called the smoothing factor. It lies between 0 and 1, so the filter is stable for any step.

/// Steps that differ by less than this fraction use the same cached factor. It covers the rounding of time stamps.
const SAME_STEP_TOLERANCE: f64 = 1e-6;

/// Returns the smoothing factor for a `bandwidth` in rad/s and a step of `dt` seconds.
pub fn smoothing_factor(bandwidth: f64, dt: f64) -> f64 {
    1.0 - (-bandwidth * dt).exp()
}

/// Caches [`smoothing_factor`] for one bandwidth, which saves an exponential in each tick while the step is constant.
pub(crate) struct SmoothingFactor {
    bandwidth: f64,
    cached_dt: f64,
    cached_factor: f64,
}

impl SmoothingFactor {
    /// `bandwidth` is in rad/s.
    pub fn new(bandwidth: f64) -> Self {
        Self { bandwidth, cached_dt: 0.0, cached_factor: 0.0 }
    }

    /// Returns the smoothing factor for a step of `dt` seconds.
    pub fn over(&mut self, dt: f64) -> f64 {
        if (dt - self.cached_dt).abs() > SAME_STEP_TOLERANCE * dt {
            (self.cached_dt, self.cached_factor) = (dt, smoothing_factor(self.bandwidth, dt));
        }
        self.cached_factor
    }
}
