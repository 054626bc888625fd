//! The smoothing factor of a first-order low-pass filter in discrete time.

/// The share of the way to its input that a first-order filter of `bandwidth` rad/s moves in `dt` seconds.
pub fn smoothing_factor(bandwidth: f64, dt: f64) -> f64 {
    1.0 - (-bandwidth * dt).exp()
}

/// [`smoothing_factor`] for one bandwidth. It keeps its last answer, since the period seldom changes by more than rounding.
pub(crate) struct SmoothingFactor {
    bandwidth: f64,
    last: (f64, f64),
}

impl SmoothingFactor {
    pub fn new(bandwidth: f64) -> Self {
        Self { bandwidth, last: (0.0, 0.0) }
    }

    pub fn over(&mut self, dt: f64) -> f64 {
        if (dt - self.last.0).abs() > 1e-6 * dt {
            self.last = (dt, smoothing_factor(self.bandwidth, dt));
        }
        self.last.1
    }
}
