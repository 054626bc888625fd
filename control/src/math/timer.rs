//! Measures how long a condition has held.

/// How long a condition has held without a break.
#[derive(Clone, Copy, Default)]
pub(crate) struct Timer(f64);

impl Timer {
    /// Returns the seconds for which `condition` has now held.
    pub fn run(&mut self, condition: bool, dt: f64) -> f64 {
        self.0 = if condition { self.0 + dt } else { 0.0 };
        self.0
    }

    pub fn seconds(self) -> f64 {
        self.0
    }
}
