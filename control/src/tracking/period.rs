//! The period of the control loop, as measured.

/// The time between states, smoothed, and how far the gains must come down for it.
pub(crate) struct LoopPeriod {
    pub(crate) period: f64,
    /// The period that the gains are for, and the loop's whole latency at that period, in seconds.
    expected: f64,
    latency: f64,
    measured: bool,
}

impl LoopPeriod {
    pub(crate) fn new(latency: f64, expected: f64) -> Self {
        Self { period: expected, expected, latency, measured: false }
    }

    pub(crate) fn update(&mut self, dt: f64) {
        if dt > 0.0 {
            self.period += if self.measured { 0.1 } else { 1.0 } * (dt - self.period);
            self.measured = true;
        }
    }

    /// The factor on every bandwidth: 1, unless the loop is slower than the gains assume.
    pub(crate) fn speed(&self) -> f64 {
        self.latency / (self.latency + (self.period - self.expected).max(0.0))
    }
}
