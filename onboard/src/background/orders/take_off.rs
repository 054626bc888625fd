//! Finds out whether an ordered take-off begins.
//!
//! The supervisor does not refuse a take-off at once. It waits up to 3 s for the vehicle to become fit, and then cancels
//! the order. So the reply to the operator must wait too.

use anyhow::{Result, anyhow};
use dmrac_control::status::{Alerts, Order, Phase, Status, TAKE_OFF_TIMEOUT};
use dmrac_proto::status::word;

use super::protocol::MAX_TAKE_OFF_WAIT;
use crate::realtime::Record;

/// A vehicle that is still on the ground this many seconds of flight after the order has had it cancelled. This is the
/// supervisor's time-out and a margin of a few slow ticks.
const CANCELLED_AFTER: f64 = TAKE_OFF_TIMEOUT + 0.25;
/// The wait ends without an outcome if no state arrives for this many seconds, as when a simulator is paused. It is far
/// longer than any control period, and short enough for a person to wait.
const STATE_TIMEOUT: f64 = 2.0;

/// How the wait for a take-off ended, if it was not refused.
#[derive(Debug, PartialEq)]
pub(crate) enum TakeOff {
    Began,
    /// The plant's time is not advancing, or only very slowly. The order stands.
    Pending,
}

pub(crate) struct TakeOffWatch {
    /// When the order was queued, and when the last tick was seen, on this computer's clock.
    queued_at: f64,
    last_tick_at: f64,
    /// The flight time of the tick that applied the order.
    applied_at: Option<f64>,
    /// Every alert since then. Some of them disappear when the take-off is cancelled.
    alerts: Alerts,
    outcome: Option<Result<TakeOff>>,
}

impl TakeOffWatch {
    pub fn new(now: f64) -> Self {
        Self { queued_at: now, last_tick_at: now, applied_at: None, alerts: Alerts::default(), outcome: None }
    }

    pub fn observe(&mut self, record: &Record, now: f64) {
        self.last_tick_at = now;
        if self.outcome.is_none() {
            self.outcome = self.judge(record.observation.t, record.order, record.status);
        }
    }

    fn judge(&mut self, t: f64, order: Option<Order>, status: Status) -> Option<Result<TakeOff>> {
        if matches!(status.phase, Phase::TakeOff | Phase::Mission | Phase::Hold) {
            return Some(Ok(TakeOff::Began));
        }
        if matches!(order, Some(Order::TakeOff | Order::Mission)) {
            self.applied_at = Some(t);
        }
        let waited = t - self.applied_at?;
        self.alerts.extend(status.alerts.iter());
        let cause = word(status.phase_cause);
        let reason = match status.phase {
            _ if order == Some(Order::Land) => "was cancelled by the order to land".into(),
            Phase::Grounded if waited < CANCELLED_AFTER => return None,
            Phase::Grounded => format!("was refused, with the cause {cause}"),
            phase => format!("was cancelled, because the phase became {} with the cause {cause}", word(phase)),
        };
        let alerts: String = self.alerts.iter().map(|alert| format!("\n  {}", alert.message())).collect();
        Some(Err(anyhow!("the take-off {reason}{alerts}")))
    }

    /// Returns the outcome once the wait is over. An error says why the take-off was refused.
    pub fn take_outcome(&mut self, now: f64) -> Option<Result<TakeOff>> {
        let timed_out =
            now - self.last_tick_at > STATE_TIMEOUT || now - self.queued_at > MAX_TAKE_OFF_WAIT.as_secs_f64();
        self.outcome.take().or(timed_out.then_some(Ok(TakeOff::Pending)))
    }
}

#[cfg(test)]
mod tests {
    use dmrac_control::status::Cause;

    use super::*;

    fn status(phase: Phase, phase_cause: Cause) -> Status {
        Status { phase, phase_cause, ..Status::default() }
    }

    #[test]
    fn the_pilots_switch_or_a_later_order_to_land_cancels_the_take_off() {
        let grounded = status(Phase::Grounded, Cause::Start);
        for (order, later, reason) in [
            (Some(Order::Land), grounded, "the order to land"),
            (None, status(Phase::Standby, Cause::Pilot), "standby with the cause pilot"),
        ] {
            let mut watch = TakeOffWatch::new(0.0);
            // An order to land that was queued before the take-off does not cancel it.
            assert!(watch.judge(0.0, Some(Order::Land), grounded).is_none());
            assert!(watch.judge(0.01, Some(Order::TakeOff), grounded).is_none());
            assert!(watch.judge(0.02, order, later).unwrap().unwrap_err().to_string().contains(reason));
        }
    }

    #[test]
    fn the_cause_of_an_earlier_refusal_does_not_end_the_wait() {
        let (mut watch, refused) = (TakeOffWatch::new(0.0), status(Phase::Grounded, Cause::TakeOffRefused));
        assert!(
            watch.judge(10.0, Some(Order::Mission), refused).is_none() && watch.judge(12.9, None, refused).is_none()
        );
        assert_eq!(watch.judge(13.0, None, status(Phase::TakeOff, Cause::Operator)).unwrap().unwrap(), TakeOff::Began);
    }
}
