//! The MAVLink link without its port and its clock: it is handed the time, messages, poses and commands, and puts frames
//! and notices in an [`Outbox`]. Tests therefore fly it in simulated time. Nothing here allocates.

use dmrac_control::dynamics::multirotor::airframe::Airframe;
use dmrac_control::estimation::pose::Fix;
use dmrac_control::signal::STALE;
use dmrac_control::signal::{MultirotorInput, Situation};
use dmrac_control::status::{Cause, Phase};
use dmrac_control::{Command, GRAVITY};
use dmrac_proto::autopilot::dialect::*;
use dmrac_proto::autopilot::{Estimate, Firmware, MavHeader};

use super::authority::{Answer, Authority};
use super::check::{Check, Verdict};
use super::checklist::{Checklist, Checks};
use super::mocap::{self, Mocap};
use super::session::{Sender, Session};
use super::{Notice, Settings, setpoints};
use crate::feed;

/// Seconds between our heartbeats.
const HEARTBEAT_PERIOD: f64 = 1.0;
/// Seconds between runs of the checklist. It also runs when a flight begins or ends, and when the feed is found wrong.
const REVIEW_PERIOD: f64 = 0.05;
/// What is missing is reported once the autopilot has had this many seconds to give it.
const GRACE: f64 = 2.5;
/// PX4's heartbeat can show a change of mode up to this many seconds before CURRENT_MODE shows that the pilot made it.
const MODE_REPORT: f64 = 0.6;
/// Little thrust is less than this share of the weight, and rest is slower than this, m/s.
const LITTLE_THRUST: f64 = 0.5;
const AT_REST: f64 = 0.2;
/// The rate of states without an airframe to say, Hz.
const DEFAULT_RATE: f64 = 100.0;
/// Leaving takes at most this many seconds in the air, and this many on the ground, where the firmwares need one to
/// three seconds of zero thrust to report a landing.
const LEAVE_AIRBORNE: f64 = 0.5;
const LEAVE_LANDED: f64 = 5.0;

/// Where the link's output goes.
pub trait Outbox {
    fn send(&mut self, frame: &[u8]);
    fn tell(&mut self, notice: Notice);
}

/// What the user wants to fly. A probe of a bare URL has the default.
#[derive(Clone, Default)]
pub struct Plan {
    pub settings: Settings,
    pub airframe: Option<Airframe>,
    /// Whether a pose feed gives the position and the attitude.
    pub has_feed: bool,
}

pub struct Protocol {
    plan: Plan,
    /// The Unix time less the time that is handed in, s.
    pub unix_clock: f64,
    next_heartbeat: f64,
    /// From the autopilot's first heartbeat on.
    session: Option<Session>,
    authority: Authority,
    mocap: Mocap,
    descent: setpoints::Descent,
    has_new_state: bool,
    /// The last state that went to the tick, and whether its going stale has been reported too.
    last: Option<(f64, MultirotorInput)>,
    reported_stale: bool,
    /// The outcome of the checklist, when that ran, and whether the vehicle was airborne on our commands then.
    objection: Option<Cause>,
    reviewed: (f64, bool),
    told: Told,
    leaving_since: Option<f64>,
}

/// What the user has been told, and need not be told again while it lasts.
#[derive(Default)]
struct Told {
    checks: Checks,
    ready: bool,
    simulated: bool,
    awaits_pilot: bool,
    /// When the link was last not waiting for the pilot.
    free: f64,
    handing_back: bool,
}

/// Sets `told` to `holds`, and returns whether that has just begun to hold.
fn begins(told: &mut bool, holds: bool) -> bool {
    !std::mem::replace(told, holds) && holds
}

impl Protocol {
    pub fn new(plan: Plan) -> Self {
        Self {
            plan,
            unix_clock: 0.0,
            next_heartbeat: f64::MIN,
            session: None,
            authority: Authority::new(),
            mocap: Mocap::default(),
            descent: setpoints::Descent::default(),
            has_new_state: false,
            last: None,
            reported_stale: false,
            objection: Some(Cause::UnsafeParameter),
            reviewed: (f64::MIN, false),
            told: Told::default(),
            leaving_since: None,
        }
    }

    /// The firmware and system id of the autopilot, once it has been heard.
    pub fn autopilot(&self) -> Option<(Firmware, u8)> {
        self.session.as_ref().map(|session| (session.telemetry.firmware, session.sender.target.0))
    }

    /// The autopilot's last state, which has a `position_t` only if it vouches for the position.
    pub fn estimate(&self) -> Option<Estimate> {
        let telemetry = &self.session.as_ref()?.telemetry;
        let doubted = telemetry.validity.value.is_some_and(|validity| !validity.position);
        telemetry.estimate.map(|estimate| Estimate { position_t: estimate.position_t.filter(|_| !doubted), ..estimate })
    }

    pub fn checks(&self, now: f64) -> impl Iterator<Item = Check> + use<> {
        let (plan, mocap, airborne) = (&self.plan, &self.mocap, self.authority.is_airborne());
        let checks = self.session.as_ref().map(|session| Checklist { plan, session, mocap, airborne, now }.run());
        checks.unwrap_or_default().into_iter()
    }

    /// Takes one message, and returns whether it is the autopilot's.
    pub fn take(&mut self, header: MavHeader, message: &MavMessage, now: f64, outbox: &mut dyn Outbox) -> bool {
        let Ok(system) = u8::try_from(header.system_id) else { return false };
        let source = (system, header.component_id);
        if let (None, MavMessage::HEARTBEAT(heartbeat)) = (&self.session, message)
            && self.plan.settings.system.is_none_or(|wanted| wanted == system)
            && let Some(firmware) = Firmware::of(heartbeat)
        {
            let rate = self.plan.airframe.as_ref().map_or(DEFAULT_RATE, |airframe| airframe.period.recip());
            self.session = Some(Session::new(firmware, source, rate, now));
            outbox.tell(Notice::Text(match firmware {
                Firmware::Px4 => "found PX4; it follows us when armed in Offboard",
                Firmware::ArduCopter => "found ArduCopter; it follows us when armed in GUIDED",
            }));
        }
        let Some(session) = self.session.as_mut().filter(|session| session.sender.target == source) else {
            if let MavMessage::TIMESYNC(answer) = message {
                self.mocap.hear_timesync(answer, now);
            }
            return false;
        };
        self.has_new_state |= session.take(message, self.authority.is_flying(), now, outbox);
        self.authority.observe(session, now);
        true
    }

    /// Sends whatever is due, and returns the state that is to be answered, if there is one. Call it after each
    /// message and at least every 10 ms, with the feed's newest fix.
    pub fn poll(&mut self, fix: Option<Fix>, now: f64, outbox: &mut dyn Outbox) -> Option<(f64, MultirotorInput)> {
        self.beat(now, outbox);
        let session = self.session.as_mut()?;
        let estimate = session.telemetry.estimate.filter(|_| std::mem::take(&mut self.has_new_state));
        fix.into_iter().for_each(|fix| self.mocap.take(fix, session, now));
        estimate.iter().for_each(|estimate| self.mocap.compare(estimate, session, now));
        let round_began = session.keep_up(self.authority.is_flying(), now, outbox);
        if self.plan.settings.forward_pose {
            self.mocap.forward(session, self.unix_clock, now, outbox);
            if round_began {
                mocap::offer_origin(session, self.plan.settings.origin, outbox);
            }
        }
        self.authority.observe(session, now);
        let has_new_mismatch = self.objection.is_none() && self.mocap.mismatch().is_some();
        if now - self.reviewed.0 >= REVIEW_PERIOD || has_new_mismatch || self.reviewed.1 != self.authority.is_airborne()
        {
            self.review(now, outbox);
        }
        self.repeat(now, outbox);
        let fresh = estimate.and_then(|estimate| self.state(&estimate, now));
        if fresh.is_some() {
            (self.last, self.reported_stale) = (fresh.clone(), false);
        }
        let (t, mut state) = fresh.or_else(|| self.stale_state(now))?;
        let session = self.session.as_ref()?;
        state.situation = Situation {
            obeyed: Some(self.authority.report_obeyed(session)),
            landed: session.telemetry.landed.value,
            objection: self.objection.or(self.authority.handed_back.then_some(Cause::StaleState)),
            slew_limit: session.parameters.slew_limit(),
            ..state.situation
        };
        Some((t, state))
    }

    fn beat(&mut self, now: f64, outbox: &mut dyn Outbox) {
        if now >= self.next_heartbeat {
            self.next_heartbeat = now + HEARTBEAT_PERIOD;
            let heartbeat = MavMessage::HEARTBEAT(HEARTBEAT_DATA {
                mavtype: MavType::MAV_TYPE_ONBOARD_CONTROLLER,
                autopilot: MavAutopilot::MAV_AUTOPILOT_INVALID,
                base_mode: MavModeFlag::empty(),
                system_status: MavState::MAV_STATE_ACTIVE,
                ..HEARTBEAT_DATA::DEFAULT
            });
            let mut to_anyone = Sender::new((self.plan.settings.system.unwrap_or(1), 0));
            self.session.as_mut().map_or(&mut to_anyone, |session| &mut session.sender).send(&heartbeat, outbox);
        }
    }

    /// Runs the checklist, and tells the user what has changed.
    fn review(&mut self, now: f64, outbox: &mut dyn Outbox) {
        let checks: Checks = self.checks(now).collect();
        let Some(session) = &self.session else { return };
        self.reviewed = (now, self.authority.is_airborne());
        self.objection = checks.iter().find_map(Check::objection);
        let told = &mut self.told;
        let simulated = session.telemetry.hardware_in_the_loop || session.parameters.are_a_simulators();
        if simulated && begins(&mut told.simulated, true) {
            outbox.tell(Notice::Simulated);
        }
        // In flight only some subjects are checked. What was told of the others stands.
        let is_gone =
            |old: &Check| checks.iter().any(|check| check.subject == old.subject && !check.says_the_same_as(old));
        told.checks.retain(|old| !is_gone(old));
        for check in &checks {
            let due = match check.verdict {
                Verdict::Pass => false,
                Verdict::Note | Verdict::Missing(_) => now - session.met > GRACE,
                Verdict::Fail(_) => true,
            };
            if due && !told.checks.iter().any(|old| old.says_the_same_as(check)) && told.checks.try_push(*check).is_ok()
            {
                outbox.tell(Notice::Check(*check));
            }
        }
        if begins(&mut told.ready, self.objection.is_none()) {
            outbox.tell(Notice::Text("the pre-flight check passes"));
        }
        told.free = if self.authority.awaits_pilot { told.free } else { now };
        if begins(&mut told.awaits_pilot, now - told.free > MODE_REPORT) {
            outbox.tell(Notice::Warning(
                "dmrac sends no setpoints until the pilot has switched to another mode, or the vehicle has disarmed",
            ));
        }
    }

    /// The newest state, if there is a position to go with it.
    fn state(&self, estimate: &Estimate, now: f64) -> Option<(f64, MultirotorInput)> {
        let Estimate { t, position_t, position, velocity, q_world_body, body_rate, resets } = *estimate;
        let measured = self.session.as_ref()?.telemetry.clock.local(t);
        let situation = Situation { age: now - measured, resets, ..Situation::default() };
        let mut state =
            MultirotorInput { position, velocity, q_world_body, body_rate, battery: None, reference: None, situation };
        if self.plan.has_feed {
            feed::overrule(&mut state, &self.mocap.fix?, measured, now);
        } else {
            let older_by = t - position_t?;
            state.position += velocity * older_by.min(STALE);
            state.situation.age += older_by.max(0.0);
        }
        Some((t, state))
    }

    /// The last state once more, when it has gone stale, so that the supervisor acts without waiting for another.
    fn stale_state(&mut self, now: f64) -> Option<(f64, MultirotorInput)> {
        let (t, state) = self.last.as_ref().filter(|_| !self.reported_stale)?;
        let age = now - self.session.as_ref()?.telemetry.clock.local(*t);
        self.reported_stale = age > STALE;
        self.reported_stale
            .then(|| (t + 1e-4, MultirotorInput { situation: Situation { age, ..state.situation }, ..state.clone() }))
    }

    /// Answers the last state.
    pub fn command(&mut self, command: &Command, phase: Phase, now: f64, outbox: &mut dyn Outbox) {
        let (Command::Multirotor { thrust, steering }, Some(session), Some((_, state))) =
            (command, &mut self.session, &self.last)
        else {
            return;
        };
        let ready = self.objection.is_none() && !self.reported_stale && state.situation.age <= STALE;
        let message = match self.authority.answer(phase, ready, session, now) {
            Answer::Nothing => None,
            Answer::Own(setpoint) => setpoint.message(&self.plan, session, now),
            Answer::Command => {
                if let Some(airframe) = self.plan.airframe.as_ref().filter(|_| state.situation.age < STALE / 2.0) {
                    let light = *thrust < LITTLE_THRUST * airframe.mass * GRAVITY;
                    self.authority.note_rest(light && state.velocity.norm() < AT_REST, now);
                }
                if phase == Phase::Landing
                    && let Some(message) = self.descent.announcement(state, session, now)
                {
                    session.sender.send(&message, outbox);
                }
                setpoints::command(*thrust, *steering, state, &self.plan, session, now)
            }
        };
        message.iter().for_each(|message| session.sender.send(message, outbox));
    }

    fn repeat(&mut self, now: f64, outbox: &mut dyn Outbox) {
        let Some(session) = &mut self.session else { return };
        let telemetry = &session.telemetry;
        // An estimator that was given wrong poses is wrong too, whatever it reports.
        let misled = self.plan.settings.forward_pose && self.mocap.mismatch().is_some();
        let can_hold = telemetry.located().is_some() && telemetry.firmware.follows_velocity(telemetry.mode) && !misled;
        if begins(&mut self.told.handing_back, self.authority.is_handing_back()) {
            outbox.tell(Notice::Warning(match (can_hold, self.plan.settings.forward_pose) {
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
        let message = self
            .authority
            .repeat(can_hold, session, now)
            .and_then(|setpoint| setpoint.message(&self.plan, session, now));
        message.iter().for_each(|message| session.sender.send(message, outbox));
    }

    /// Gives up control for good. Go on calling [`Self::take`] and [`Self::poll`] until this returns `true`: by then the
    /// vehicle has been handed back, or the autopilot has reported its landing.
    pub fn leave(&mut self, now: f64) -> bool {
        let Some(session) = &self.session else { return true };
        let waited = now - *self.leaving_since.get_or_insert(now);
        self.authority.hand_back(session, now);
        let airborne = self.authority.is_handing_back() && waited < LEAVE_AIRBORNE;
        !(airborne || (self.authority.awaits_landing(session, now) && waited < LEAVE_LANDED))
    }
}
