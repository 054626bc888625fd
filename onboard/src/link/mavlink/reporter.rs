//! Tells the user about the link's condition. Each finding is reported once for as long as it lasts.

use super::checklist::Checks;
use super::outbox::Outbox;
use super::session::Session;
use crate::link::check::{Check, Verdict};
use crate::link::notice::Notice;

/// Something that is missing is reported only this many seconds after the autopilot was first heard, which allows for
/// more than two rounds of requests.
const START_UP_SECONDS: f64 = 2.5;
/// PX4's heartbeat can show a change of mode up to this many seconds before CURRENT_MODE shows that the pilot made it.
const MODE_REPORT_DELAY: f64 = 0.6;

/// Holds what has been reported already.
#[derive(Default)]
pub(super) struct Reporter {
    checks: Checks,
    ready: bool,
    simulated: bool,
    awaits_pilot: bool,
    /// The last time at which the link was not waiting for the pilot.
    wait_began: f64,
    handing_back: bool,
}

/// Stores `value` in `last`, and returns whether it has just become true.
fn rising_edge(last: &mut bool, value: bool) -> bool {
    !std::mem::replace(last, value) && value
}

impl Reporter {
    pub fn report_checks(&mut self, checks: &Checks, session: &Session, now: f64, outbox: &mut dyn Outbox) {
        let simulated = session.telemetry.hardware_in_the_loop || session.parameters.is_simulator();
        if simulated && rising_edge(&mut self.simulated, true) {
            outbox.notify(Notice::Simulated);
        }
        // In flight only some subjects are checked, so a finding is forgotten only when another one replaces it.
        let is_replaced =
            |old: &Check| checks.iter().any(|check| check.subject == old.subject && !check.has_same_finding(old));
        self.checks.retain(|old| !is_replaced(old));
        for check in checks {
            let due = match check.verdict {
                Verdict::Pass => false,
                Verdict::Note | Verdict::Missing(_) => now - session.first_heard > START_UP_SECONDS,
                Verdict::Fail(_) => true,
            };
            if due && !self.checks.iter().any(|old| old.has_same_finding(check)) && self.checks.try_push(*check).is_ok()
            {
                outbox.notify(Notice::Check(*check));
            }
        }
        if rising_edge(&mut self.ready, checks.iter().all(|check| check.objection().is_none())) {
            outbox.notify(Notice::Info("the pre-flight check passes"));
        }
    }

    pub fn report_wait_for_pilot(&mut self, awaits_pilot: bool, now: f64, outbox: &mut dyn Outbox) {
        if !awaits_pilot {
            self.wait_began = now;
        }
        if rising_edge(&mut self.awaits_pilot, now - self.wait_began > MODE_REPORT_DELAY) {
            outbox.notify(Notice::Warning(
                "dmrac sends no setpoints until the pilot has switched to another mode, or the vehicle has disarmed",
            ));
        }
    }

    /// `can_hold` says whether the autopilot can hold its position.
    pub fn report_hand_back(
        &mut self,
        handing_back: bool,
        can_hold: bool,
        forwards_poses: bool,
        outbox: &mut dyn Outbox,
    ) {
        if rising_edge(&mut self.handing_back, handing_back) {
            outbox.notify(Notice::Warning(match (can_hold, forwards_poses) {
                (true, false) => "handed back: the autopilot holds its position, and the pilot must take over",
                (true, true) => {
                    "handed back: the autopilot holds its position only while dmrac forwards poses to it, so the pilot \
                     must take over"
                }
                (false, _) => {
                    "handed back: the autopilot cannot hold its position, so the pilot must take over at once"
                }
            }));
        }
    }
}
