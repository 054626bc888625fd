//! Watches the distance from the reference. The reference never jumps and never leaves the fence, so nothing excuses a
//! large error.

/// Seconds that each reaction gets to work, before the next.
const GRACE: f64 = 1.0;

#[derive(Clone, Copy, Default)]
pub(crate) struct TrackingMonitor {
    grace: f64,
}

impl TrackingMonitor {
    /// Returns whether a reaction to the error is due.
    pub fn update(&mut self, error: f64, max_error: f64, dt: f64) -> bool {
        self.grace -= dt;
        let due = self.grace <= 0.0 && error > max_error;
        if due {
            self.grace = GRACE;
        }
        due
    }
}
