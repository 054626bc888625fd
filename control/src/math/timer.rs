//! Measures how long a condition has been true, so that a monitor can ignore brief events.

/// The time for which a condition has been true without a break.
#[derive(Clone, Copy, Default)]
pub(crate) struct Timer {
    seconds: f64,
}

impl Timer {
    /// A timer whose condition is assumed to have always been true.
    pub const ALWAYS_TRUE: Self = Self { seconds: f64::INFINITY };

    /// Adds `dt` seconds if `condition` is true, and otherwise resets the timer. Returns the new time in seconds.
    pub fn run(&mut self, condition: bool, dt: f64) -> f64 {
        self.seconds = if condition { self.seconds + dt } else { 0.0 };
        self.seconds
    }

    /// Returns the seconds for which the condition has been true.
    pub fn seconds(self) -> f64 {
        self.seconds
    }
}
