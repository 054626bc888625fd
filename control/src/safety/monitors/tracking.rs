//! Detects a position error that is too large.
//!
//! The reference generator never makes the reference jump or leave the fence, so a large error always means a fault.

/// After a fault is reported, the supervisor's reaction gets this many seconds to work before the next report. The time
/// trades an unnecessary further fallback against a slow response.
const REPORT_INTERVAL: f64 = 1.0;

/// Reports a large position error at once, and again at intervals for as long as it lasts.
#[derive(Clone, Copy, Default)]
pub(crate) struct TrackingMonitor {
    seconds_until_next_report: f64,
}

impl TrackingMonitor {
    /// Returns whether to report a fault in this tick. `error` and `max_error` are in metres.
    pub fn update(&mut self, error: f64, max_error: f64, dt: f64) -> bool {
        self.seconds_until_next_report -= dt;
        let report = self.seconds_until_next_report <= 0.0 && error > max_error;
        if report {
            self.seconds_until_next_report = REPORT_INTERVAL;
        }
        report
    }
}
