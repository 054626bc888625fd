//! Decides which setpoints may go to the autopilot. The pilot gives control to dmrac, and only the pilot gives it again.
//!
//! PX4 enters Offboard only while setpoints stream, so it gets harmless ones in standby. But when its failsafe has taken
//! it out of Offboard, it returns there by itself as soon as they stream again. So the stream stays off until the pilot
//! has chosen another mode, or the vehicle has disarmed.

use dmrac_control::status::Phase;
use dmrac_proto::autopilot::Firmware;

use super::session::Session;
use super::setpoints::{self, Setpoint};

/// Seconds between the setpoints that are repeated without a tick.
const REPEAT: f64 = 0.015;
/// Seconds without a tick after which zero thrust is repeated.
const IDLE_REPEAT: f64 = 0.04;
/// A hand-back begins with this many level setpoints, which end the last command whatever the autopilot knows.
const LEVEL_SETPOINTS: u32 = 3;
/// ArduCopter then gets this many setpoints of zero velocity, about a second's worth, and keeps the last for good.
const ARDUCOPTER_HOLDS: u32 = 50;
/// PX4's hand-back ends this many seconds short of its time-out. The fault may have cut the link that much earlier, and
/// a setpoint that came after the failsafe would bring Offboard back.
const PX4_MARGIN: f64 = 0.15;
/// Seconds of that time that are kept for the level setpoints.
const RIGHTING_RESERVE: f64 = 0.08;
/// A vehicle that has stayed at rest on little thrust for this many seconds is standing, although its autopilot needs
/// longer to say so. In the air it would have gathered 0.7 m/s.
const STANDING: f64 = 0.15;
/// An autopilot that has been silent for this many seconds may not hear us either.
const CONTACT: f64 = 0.2;

/// What answers a state.
pub(super) enum Answer {
    Nothing,
    /// The controller's command.
    Command,
    Own(Setpoint),
}

#[derive(Clone, Copy, PartialEq)]
enum Stage {
    /// The autopilot is not following us.
    Standby,
    /// It follows zero thrust.
    Idle,
    /// It follows the controller. `lifted` says whether it has reported leaving the ground.
    Flying {
        lifted: bool,
    },
    /// Since this time, with this many setpoints so far.
    HandingBack {
        since: f64,
        sent: u32,
    },
    Silent,
}

pub(super) struct Authority {
    stage: Stage,
    /// Whether control was given back, and the autopilot has not left our mode since.
    pub handed_back: bool,
    /// Whether the autopilot is in our mode, or would enter it, without the pilot's having chosen that afresh.
    pub awaits_pilot: bool,
    saw_failsafe: bool,
    /// Whether its mode and its landed state have both been known.
    acquainted: bool,
    /// Whether it has left our mode since the last state went to the supervisor, which must learn of that.
    interrupted: bool,
    last_sent: f64,
    /// From when until when the vehicle has been at rest on little thrust, if it was at the last fresh state.
    rest: Option<(f64, f64)>,
}

impl Authority {
    pub fn new() -> Self {
        Self {
            stage: Stage::Standby,
            handed_back: false,
            awaits_pilot: false,
            saw_failsafe: false,
            acquainted: false,
            interrupted: false,
            last_sent: f64::MIN,
            rest: None,
        }
    }

    pub fn is_flying(&self) -> bool {
        matches!(self.stage, Stage::Flying { .. })
    }

    /// Whether the vehicle depends on our commands, as it does not while it is still on the ground.
    pub fn is_airborne(&self) -> bool {
        self.stage == Stage::Flying { lifted: true }
    }

    pub fn is_handing_back(&self) -> bool {
        matches!(self.stage, Stage::HandingBack { .. })
    }

    fn is_obeyed(&self, session: &Session) -> bool {
        self.acquainted && session.telemetry.armed && session.telemetry.in_our_mode() && !self.awaits_pilot
    }

    /// Whether the autopilot follows us, for the state that goes to the supervisor now.
    pub fn report_obeyed(&mut self, session: &Session) -> bool {
        !std::mem::take(&mut self.interrupted) && self.is_obeyed(session)
    }

    /// Follows the autopilot's mode.
    pub fn observe(&mut self, session: &Session, now: f64) {
        let telemetry = &session.telemetry;
        let (px4, ours) = (telemetry.firmware == Firmware::Px4, telemetry.in_our_mode());
        if let Some(landed) = telemetry.landed.value.filter(|_| !self.acquainted) {
            // It was already flying in our mode, so whoever chose that mode did not choose it for this daemon.
            (self.acquainted, self.awaits_pilot) = (true, self.awaits_pilot || (ours && !landed));
        }
        if let Stage::Flying { lifted } = &mut self.stage {
            *lifted |= !telemetry.has_landed(now);
            // This process was not run, or no state came, for so long that the autopilot has stopped following it.
            if now - self.last_sent > timeout(session) {
                self.hand_back(session, now);
            }
        }
        if !(telemetry.armed && ours) && (self.stage != Stage::Standby || self.handed_back) {
            let timed_out = now - self.last_sent > timeout(session);
            self.awaits_pilot |= px4 && (self.handed_back || timed_out);
            (self.stage, self.handed_back, self.interrupted) = (Stage::Standby, false, true);
        }
        if !telemetry.armed || (!px4 && !ours) {
            (self.awaits_pilot, self.saw_failsafe) = (false, false);
        } else if !ours {
            // An older PX4 does not report the pilot's choice, but its failsafe ends when the pilot makes one.
            let failsafe_ended =
                std::mem::replace(&mut self.saw_failsafe, telemetry.in_failsafe) && !telemetry.in_failsafe;
            self.awaits_pilot =
                telemetry.pilot_chose_ours.unwrap_or(telemetry.in_failsafe || (self.awaits_pilot && !failsafe_ended));
        }
    }

    /// Says whether the vehicle is at rest on little thrust.
    pub fn note_rest(&mut self, resting: bool, now: f64) {
        self.rest = resting.then(|| (self.rest.map_or(now, |(since, _)| since), now));
    }

    /// Gives up control. Only a vehicle that flies on our commands needs anything sent for that.
    pub fn hand_back(&mut self, session: &Session, now: f64) {
        self.handed_back = true;
        if let Stage::Flying { lifted } = self.stage {
            self.stage = match session.telemetry.firmware {
                Firmware::Px4 if now - self.last_sent > timeout(session) - PX4_MARGIN => Stage::Silent,
                _ if !lifted || self.rest.is_some_and(|(since, until)| until - since >= STANDING) => Stage::Idle,
                _ => Stage::HandingBack { since: self.last_sent, sent: 0 },
            };
        }
    }

    /// `ready` says whether the link and its state are fit to fly on.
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

    /// Zero thrust, unless the autopilot may have left the ground in another mode unseen, or would misread it.
    fn idle(&self, session: &Session, now: f64) -> Option<Setpoint> {
        let sendable = !session.telemetry.heartbeat_is_lost(now) && session.parameters.takes_throttle();
        sendable.then_some(Setpoint::ZeroThrust)
    }

    /// The setpoint that is due without a tick. `can_hold` says whether the autopilot can hold its position.
    pub fn repeat(&mut self, can_hold: bool, session: &Session, now: f64) -> Option<Setpoint> {
        let waited = now - self.last_sent;
        let setpoint = match self.stage {
            Stage::Idle if waited >= IDLE_REPEAT => self.idle(session, now),
            // PX4 may keep to body rates for half a second yet, so from a steep tilt it is first brought upright.
            Stage::HandingBack { since, sent: 0 }
                if setpoints::needs_righting(session, now)
                    && now - since < timeout(session) - PX4_MARGIN - RIGHTING_RESERVE =>
            {
                (waited >= REPEAT || self.last_sent == since).then_some(Setpoint::Righting)
            }
            Stage::HandingBack { since, sent } if sent == 0 || waited >= REPEAT => {
                let levels = sent < LEVEL_SETPOINTS;
                let (over, counts) = match session.telemetry.firmware {
                    Firmware::Px4 => (now - since > timeout(session) - PX4_MARGIN, true),
                    Firmware::ArduCopter => {
                        (sent >= LEVEL_SETPOINTS + ARDUCOPTER_HOLDS, levels || now - session.telemetry.heard < CONTACT)
                    }
                };
                // Without a position, silence is best: after its time-out the autopilot holds its height.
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

    /// Whether zero thrust must go on, since the autopilot has not yet seen the landing.
    pub fn awaits_landing(&self, session: &Session, now: f64) -> bool {
        self.stage == Stage::Idle && self.idle(session, now).is_some() && !session.telemetry.has_landed(now)
    }
}

/// Seconds for which the autopilot follows the last setpoint.
fn timeout(session: &Session) -> f64 {
    let parameters = &session.parameters;
    parameters.get(parameters.timeout_name()).unwrap_or(0.0)
}
