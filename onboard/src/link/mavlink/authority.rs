//! A state machine that decides which setpoints may go to the autopilot. Only the pilot can give control to dmrac, and
//! after a hand-back only the pilot can give it again.
//!
//! PX4 enters Offboard only while setpoints are streaming, so it gets harmless ones in standby. But once its failsafe
//! has taken it out of Offboard, it would return there by itself as soon as setpoints stream again. So after a
//! hand-back the stream stays off until the pilot has chosen another mode, or the vehicle has disarmed.

use dmrac_control::status::Phase;
use dmrac_proto::autopilot::Firmware;

use super::session::Session;
use super::setpoints::{self, Setpoint};

/// Seconds between the setpoints of a hand-back, which are sent without the controller. The link polls at least every
/// 10 ms, so they go out at 50 Hz or more.
const REPEAT_PERIOD: f64 = 0.015;
/// On the ground, zero thrust is repeated if the controller has sent nothing for this many seconds. That is well within
/// the shortest time-out that the pre-flight check allows.
const IDLE_REPEAT_PERIOD: f64 = 0.04;
/// A hand-back begins with this many level setpoints, in case one is lost. They cancel the last command even if the
/// autopilot has no position.
const LEVEL_SETPOINTS: u32 = 3;
/// ArduCopter then gets this many setpoints of zero velocity, which take about a second. It keeps the last one.
const ARDUCOPTER_HOLDS: u32 = 50;
/// PX4's hand-back ends this many seconds before its time-out. The fault may have cut the link that much earlier than
/// dmrac knows, and a setpoint that arrived after the failsafe would bring Offboard back.
const PX4_MARGIN: f64 = 0.15;
/// Righting stops this many seconds before the hand-back ends, which leaves time for the level setpoints.
const RIGHTING_RESERVE: f64 = 0.08;
/// A vehicle that has stayed at rest on low thrust for this many seconds is on the ground, although its autopilot needs
/// longer to say so. In the air it would have reached 0.7 m/s.
const STANDING_SECONDS: f64 = 0.15;
/// An autopilot that has been silent for this many seconds may not be receiving either, so setpoints that are sent
/// meanwhile are not counted.
const CONTACT_TIMEOUT: f64 = 0.2;

/// What to send in reply to a state.
pub(super) enum Answer {
    Nothing,
    /// The controller's command.
    Command,
    /// A setpoint that the link makes itself.
    Own(Setpoint),
}

#[derive(Clone, Copy, PartialEq)]
enum Stage {
    /// The autopilot is not following dmrac's setpoints.
    Standby,
    /// The autopilot is following setpoints of zero thrust.
    Idle,
    /// The autopilot is following the controller. `lifted` says whether it has reported leaving the ground.
    Flying { lifted: bool },
    /// The last command went out at `since`, and `sent` setpoints of the hand-back have followed it.
    HandingBack { since: f64, sent: u32 },
    /// The hand-back is over, and nothing more is sent.
    Silent,
}

pub(super) struct Authority {
    stage: Stage,
    /// Whether control was handed back, and the autopilot has not left the external mode since.
    pub handed_back: bool,
    /// Whether the autopilot is in the external mode, or would enter it, although the pilot has not newly chosen that.
    pub awaits_pilot: bool,
    saw_failsafe: bool,
    /// Whether the autopilot has reported both its mode and its landed state.
    status_known: bool,
    /// Whether the autopilot has left the external mode since the last state went to the supervisor, which must learn
    /// of even a brief interruption.
    interrupted: bool,
    last_sent: f64,
    /// The first and the last time of the present spell of rest on low thrust, if there is one.
    rest: Option<(f64, f64)>,
}

impl Authority {
    pub fn new() -> Self {
        Self {
            stage: Stage::Standby,
            handed_back: false,
            awaits_pilot: false,
            saw_failsafe: false,
            status_known: false,
            interrupted: false,
            last_sent: f64::MIN,
            rest: None,
        }
    }

    pub fn is_flying(&self) -> bool {
        matches!(self.stage, Stage::Flying { .. })
    }

    /// Whether the vehicle has left the ground, and depends on dmrac's commands.
    pub fn is_airborne(&self) -> bool {
        self.stage == Stage::Flying { lifted: true }
    }

    pub fn is_handing_back(&self) -> bool {
        matches!(self.stage, Stage::HandingBack { .. })
    }

    fn is_obeyed(&self, session: &Session) -> bool {
        self.status_known && session.telemetry.armed && session.telemetry.in_external_mode() && !self.awaits_pilot
    }

    /// Whether the autopilot has followed dmrac ever since the last call. The answer goes to the supervisor with the
    /// state.
    pub fn report_obeyed(&mut self, session: &Session) -> bool {
        !std::mem::take(&mut self.interrupted) && self.is_obeyed(session)
    }

    /// Updates the stage from the autopilot's reported mode.
    pub fn observe(&mut self, session: &Session, now: f64) {
        let telemetry = &session.telemetry;
        let (px4, external) = (telemetry.firmware == Firmware::Px4, telemetry.in_external_mode());
        if let Some(landed) = telemetry.landed.value.filter(|_| !self.status_known) {
            // If it is already flying in the external mode, the pilot chose that mode for an earlier daemon, and not
            // for this one.
            (self.status_known, self.awaits_pilot) = (true, self.awaits_pilot || (external && !landed));
        }
        if let Stage::Flying { lifted } = &mut self.stage {
            *lifted |= !telemetry.has_landed(now);
            // This process was stalled, or no state came, for so long that the autopilot has timed out.
            if now - self.last_sent > timeout(session) {
                self.hand_back(session, now);
            }
        }
        if !(telemetry.armed && external) && (self.stage != Stage::Standby || self.handed_back) {
            let timed_out = now - self.last_sent > timeout(session);
            self.awaits_pilot |= px4 && (self.handed_back || timed_out);
            (self.stage, self.handed_back, self.interrupted) = (Stage::Standby, false, true);
        }
        if !telemetry.armed || (!px4 && !external) {
            (self.awaits_pilot, self.saw_failsafe) = (false, false);
        } else if !external {
            // An older PX4 does not report the pilot's choice of mode, but its failsafe ends when the pilot makes one.
            let failsafe_ended =
                std::mem::replace(&mut self.saw_failsafe, telemetry.in_failsafe) && !telemetry.in_failsafe;
            self.awaits_pilot = telemetry
                .pilot_chose_external
                .unwrap_or(telemetry.in_failsafe || (self.awaits_pilot && !failsafe_ended));
        }
    }

    /// Notes whether the vehicle is at rest on low thrust.
    pub fn note_rest(&mut self, resting: bool, now: f64) {
        self.rest = resting.then(|| (self.rest.map_or(now, |(since, _)| since), now));
    }

    /// Gives up control. Setpoints follow only if the autopilot was following the controller.
    pub fn hand_back(&mut self, session: &Session, now: f64) {
        self.handed_back = true;
        if let Stage::Flying { lifted } = self.stage {
            self.stage = match session.telemetry.firmware {
                Firmware::Px4 if now - self.last_sent > timeout(session) - PX4_MARGIN => Stage::Silent,
                _ if !lifted || self.rest.is_some_and(|(since, until)| until - since >= STANDING_SECONDS) => {
                    Stage::Idle
                }
                _ => Stage::HandingBack { since: self.last_sent, sent: 0 },
            };
        }
    }

    /// Decides what to send for the supervisor's `phase`. `ready` says whether the pre-flight check passes and the
    /// state is fresh.
    pub fn answer(&mut self, phase: Phase, ready: bool, session: &Session, now: f64) -> Answer {
        self.observe(session, now);
        let telemetry = &session.telemetry;
        let answer = match phase {
            _ if self.handed_back || self.awaits_pilot => Answer::Nothing,
            // ArduCopter needs no setpoints to enter GUIDED, and would take off on one.
            _ if phase == Phase::Standby || !self.is_obeyed(session) => match telemetry.firmware {
                Firmware::Px4 if ready && telemetry.has_landed(now) => Answer::Own(Setpoint::ZeroThrust),
                Firmware::Px4 if ready && telemetry.landed.value.is_some() => Answer::Own(Setpoint::Neutral),
                _ => Answer::Nothing,
            },
            Phase::HandedBack => {
                self.hand_back(session, now);
                return self.repeat(false, session, now).map_or(Answer::Nothing, Answer::Own);
            }
            Phase::Grounded => {
                self.stage = Stage::Idle;
                self.idle(session, now).map_or(Answer::Nothing, Answer::Own)
            }
            _ => {
                if !self.is_flying() {
                    self.stage = Stage::Flying { lifted: !telemetry.has_landed(now) };
                }
                Answer::Command
            }
        };
        if !matches!(answer, Answer::Nothing) {
            self.last_sent = now;
        }
        answer
    }

    /// Zero thrust, if that is safe. It is not safe if the autopilot's mode is unknown, since it may be flying, or if
    /// it would read the thrust as a climb rate.
    fn idle(&self, session: &Session, now: f64) -> Option<Setpoint> {
        let sendable = !session.telemetry.heartbeat_is_lost(now) && session.parameters.takes_throttle();
        sendable.then_some(Setpoint::ZeroThrust)
    }

    /// The setpoint that is due now regardless of the controller, if any. `can_hold` says whether the autopilot can
    /// hold its position.
    pub fn repeat(&mut self, can_hold: bool, session: &Session, now: f64) -> Option<Setpoint> {
        let waited = now - self.last_sent;
        let setpoint = match self.stage {
            Stage::Idle if waited >= IDLE_REPEAT_PERIOD => self.idle(session, now),
            // PX4 may keep following body rates for another half second, so a steep tilt is reduced first.
            Stage::HandingBack { since, sent: 0 }
                if setpoints::needs_righting(session, now)
                    && now - since < timeout(session) - PX4_MARGIN - RIGHTING_RESERVE =>
            {
                (waited >= REPEAT_PERIOD || self.last_sent == since).then_some(Setpoint::Righting)
            }
            Stage::HandingBack { since, sent } if sent == 0 || waited >= REPEAT_PERIOD => {
                let levels = sent < LEVEL_SETPOINTS;
                let (over, counts) = match session.telemetry.firmware {
                    Firmware::Px4 => (now - since > timeout(session) - PX4_MARGIN, true),
                    Firmware::ArduCopter => (
                        sent >= LEVEL_SETPOINTS + ARDUCOPTER_HOLDS,
                        levels || now - session.telemetry.heard < CONTACT_TIMEOUT,
                    ),
                };
                // Without a position it is best to send nothing, because the autopilot holds its height after its
                // time-out.
                if over || !(levels || can_hold) {
                    self.stage = Stage::Silent;
                    return None;
                }
                self.stage = Stage::HandingBack { since, sent: sent + u32::from(counts) };
                Some(if levels { Setpoint::Level } else { Setpoint::ZeroVelocity })
            }
            _ => None,
        };
        setpoint.inspect(|_| self.last_sent = now)
    }

    /// Whether zero thrust must still be sent, because the autopilot has not yet detected the landing.
    pub fn awaits_landing(&self, session: &Session, now: f64) -> bool {
        self.stage == Stage::Idle && self.idle(session, now).is_some() && !session.telemetry.has_landed(now)
    }
}

/// Seconds for which the autopilot follows the last setpoint.
fn timeout(session: &Session) -> f64 {
    let parameters = &session.parameters;
    parameters.get(parameters.timeout_name()).unwrap_or(0.0)
}
