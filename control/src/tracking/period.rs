//! Measures the period of the control loop, and lowers the bandwidths if it is longer than the gains assume.

/// The smoothing factor of the average over the periods. About ten of them count, so one late state changes little.
const AVERAGING: f64 = 0.1;
/// An interval is a gap if it is this many average periods long, and also this many seconds. A shorter one is jitter.
const GAP_PERIODS: f64 = 3.5;
const GAP_SECONDS: f64 = 0.03;

/// All times are in seconds.
pub(crate) struct LoopPeriod {
    /// The average time between states.
    pub seconds: f64,
    /// Whether the last interval was a gap. Its time stamp may then be wrong, so nothing should be learned from it.
    pub was_gap: bool,
    /// The period that the gains assume, and the whole latency of the loop at that period.
    expected: f64,
    latency: f64,
    is_measured: bool,
}

impl LoopPeriod {
    /// The gains are designed for the period `expected`, at which the delay, the lag and the sampling add up to `latency`.
    pub fn new(latency: f64, expected: f64) -> Self {
        Self { seconds: expected, was_gap: false, expected, latency, is_measured: false }
    }

    pub fn update(&mut self, dt: f64) {
        self.was_gap = self.is_measured && dt > GAP_SECONDS.max(GAP_PERIODS * self.seconds);
        if dt > 0.0 {
            self.seconds += if self.is_measured { AVERAGING } else { 1.0 } * (dt - self.seconds);
            self.is_measured = true;
        }
    }

    /// The factor on every bandwidth that keeps its product with the latency as designed. It is at most 1.
    pub fn bandwidth_factor(&self) -> f64 {
        self.latency / (self.latency + (self.seconds - self.expected).max(0.0))
    }
}
