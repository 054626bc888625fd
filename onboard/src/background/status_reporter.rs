//! Tells the user about each new alert, and each change of the phase or the fallback level.

use dmrac_control::status::{Alert, Cause, FallbackLevel, Status};

/// An alert that comes and goes is repeated at most this often, so that it does not bury other messages. It is in
/// seconds of the plant's time.
const ALERT_REPEAT_SECONDS: f64 = 10.0;

#[derive(Default)]
pub(super) struct StatusReporter {
    /// The status at the last tick.
    pub status: Status,
    /// Each alert that was reported recently, with the plant's time of that report.
    recent_alerts: Vec<(Alert, f64)>,
}

impl StatusReporter {
    /// Takes the status at the plant's time `t`, and reports what has changed. Each alert's text also goes to `log`.
    pub fn update(&mut self, t: f64, after: Status, mut log: impl FnMut(&'static str)) {
        let before = std::mem::replace(&mut self.status, after);
        for alert in after.alerts.since(before.alerts).iter() {
            self.recent_alerts.retain(|(_, reported_at)| (t - reported_at).abs() < ALERT_REPEAT_SECONDS);
            if !self.recent_alerts.iter().any(|(reported, _)| *reported == alert) {
                self.recent_alerts.push((alert, t));
                tracing::warn!(t, "{}", alert.message());
                log(alert.message());
            }
        }
        if before.phase != after.phase {
            tracing::info!(t, cause = ?after.phase_cause, "phase {:?}", after.phase);
        } else if before.phase_cause != after.phase_cause && before.phase_cause != Cause::Pilot {
            tracing::info!(t, cause = ?after.phase_cause, "still {:?}", after.phase);
        }
        if (before.fallback, before.fallback_cause) != (after.fallback, after.fallback_cause) {
            report_fallback(t, after.fallback, after.fallback_cause);
        }
    }
}

fn report_fallback(t: f64, fallback: FallbackLevel, cause: Cause) {
    match cause {
        Cause::UnprovenModel => {
            tracing::info!(t, "the model is not used until it predicts this flight better than the law does without it")
        }
        Cause::Start => tracing::info!(t, "adaptation is {fallback:?}"),
        Cause::Recovered => tracing::info!(t, "adaptation is back to {fallback:?}"),
        _ => tracing::warn!(t, ?cause, "adaptation fell back to {fallback:?}"),
    }
}
