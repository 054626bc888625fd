//! Tells the user what the supervisor has decided, and what the controller has noticed.

use dmrac_control::status::{Alert, Cause, FallbackLevel, Status};

/// An alert that comes and goes is repeated at most this often, in seconds of the plant's time.
const REPEAT: f64 = 10.0;

#[derive(Default)]
pub(crate) struct Announcer {
    /// Each alert that has been announced, and when it last was.
    announced: Vec<(Alert, f64)>,
}

impl Announcer {
    /// Reports a change of status at the plant's time `t`. Each warning also goes to `note`, for the flight's log.
    pub fn announce(&mut self, t: f64, before: Status, after: Status, mut note: impl FnMut(&'static str)) {
        for alert in after.alerts.since(before.alerts).iter() {
            self.announced.retain(|(_, at)| (t - at).abs() < REPEAT);
            if !self.announced.iter().any(|(announced, _)| *announced == alert) {
                self.announced.push((alert, t));
                tracing::warn!(t, "{}", alert.message());
                note(alert.message());
            }
        }
        if before.phase != after.phase {
            tracing::info!(t, cause = ?after.phase_cause, "phase {:?}", after.phase);
        } else if before.phase_cause != after.phase_cause && before.phase_cause != Cause::Pilot {
            tracing::info!(t, cause = ?after.phase_cause, "still {:?}", after.phase);
        }
        if (before.fallback, before.fallback_cause) != (after.fallback, after.fallback_cause) {
            announce_fallback(t, after.fallback, after.fallback_cause);
        }
    }
}

fn announce_fallback(t: f64, fallback: FallbackLevel, cause: Cause) {
    match cause {
        Cause::UnprovenModel => tracing::info!(t, "the model waits until it predicts this flight better than no model"),
        Cause::Start => tracing::info!(t, "adaptation is {fallback:?}"),
        Cause::Recovered => tracing::info!(t, "adaptation is back to {fallback:?}"),
        _ => tracing::warn!(t, ?cause, "adaptation fell back to {fallback:?}"),
    }
}
