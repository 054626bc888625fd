//! The logic of the MAVLink link, without a port or a clock. It is given the time, messages, poses and commands, and
//! puts frames and notices in an [`Outbox`]. Tests can therefore fly it in simulated time. Nothing here allocates.

use dmrac_control::estimation::pose::Fix;
use dmrac_control::signal::STALE;
use dmrac_control::signal::{MultirotorInput, Situation};
use dmrac_control::status::{Cause, Phase};
use dmrac_control::{Command, GRAVITY};
use dmrac_proto::autopilot::dialect::*;
use dmrac_proto::autopilot::{Estimate, Firmware, MavHeader};

use super::authority::{Answer, Authority};
use super::checklist::{Checklist, Checks};
use super::outbox::Outbox;
use super::pose_monitor::{self, PoseMonitor};
use super::reporter::Reporter;
use super::session::{Sender, Session};
use super::setpoints;
use super::settings::MavlinkConfig;
use crate::link::check::Check;
use crate::link::notice::Notice;
use crate::mocap::apply_fix;

/// Seconds between dmrac's own heartbeats. MAVLink components usually send one a second.
const HEARTBEAT_PERIOD: f64 = 1.0;
/// Seconds between runs of the checklist, which is too much work for every message. It also runs at once when the
/// vehicle lifts off or lands, and when the feed is found to be wrong.
const CHECKLIST_PERIOD: f64 = 0.05;
/// A thrust below this fraction of the weight counts as low. A vehicle in the air then falls at 0.5 g or more.
const LOW_THRUST_FRACTION: f64 = 0.5;
/// A speed below this counts as rest, m/s. It is above the noise of an estimated velocity, and below that of a landing.
const REST_SPEED: f64 = 0.2;
/// The rate of states that is requested when no airframe gives a period, Hz.
const DEFAULT_RATE: f64 = 100.0;
/// The longest that a stopping daemon spends handing back in the air, s. It is the longest safe setpoint time-out.
const LEAVE_TIMEOUT_AIRBORNE: f64 = 0.5;
/// The same on the ground, where the firmwares need one to three seconds of zero thrust to report a landing.
const LEAVE_TIMEOUT_LANDED: f64 = 5.0;

pub struct Protocol {
    config: MavlinkConfig,
    /// The Unix time minus the time `now` that the methods are given, s.
    pub unix_clock: f64,
    next_heartbeat: f64,
    /// This exists from the autopilot's first heartbeat on.
    session: Option<Session>,
    authority: Authority,
    poses: PoseMonitor,
    landing_hint: setpoints::LandingHint,
    has_new_state: bool,
    /// The last state that went to the controller, and whether it has been sent again as stale.
    last: Option<(f64, MultirotorInput)>,
    reported_stale: bool,
    /// Why the checklist forbids flying, if it does.
    objection: Option<Cause>,
    /// When the checklist last ran, and whether the vehicle was airborne then.
    checked_at: f64,
    checked_airborne: bool,
    reporter: Reporter,
    leaving_since: Option<f64>,
}

impl Protocol {
    pub fn new(config: MavlinkConfig) -> Self {
        Self {
            config,
            unix_clock: 0.0,
            next_heartbeat: f64::MIN,
            session: None,
            authority: Authority::new(),
            poses: PoseMonitor::default(),
            landing_hint: setpoints::LandingHint::default(),
            has_new_state: false,
            last: None,
            reported_stale: false,
            objection: Some(Cause::UnsafeParameter),
            checked_at: f64::MIN,
            checked_airborne: false,
            reporter: Reporter::default(),
            leaving_since: None,
        }
    }

    /// The firmware and system id of the autopilot, once it has been heard.
    pub fn autopilot(&self) -> Option<(Firmware, u8)> {
        self.session.as_ref().map(|session| (session.telemetry.firmware, session.sender.target.0))
    }

    /// The autopilot's last state. It has no `position_t` if the autopilot reports that its position is invalid.
    pub fn estimate(&self) -> Option<Estimate> {
        let telemetry = &self.session.as_ref()?.telemetry;
        let invalid = telemetry.validity.value.is_some_and(|validity| !validity.position);
        telemetry.estimate.map(|estimate| Estimate { position_t: estimate.position_t.filter(|_| !invalid), ..estimate })
    }

    pub fn checks(&self, now: f64) -> impl Iterator<Item = Check> + use<> {
        let (config, poses, airborne) = (&self.config, &self.poses, self.authority.is_airborne());
        let checks = self.session.as_ref().map(|session| Checklist { config, session, poses, airborne, now }.run());
        checks.unwrap_or_default().into_iter()
    }

    /// Processes one message, and returns whether it came from the autopilot.
    pub fn receive(&mut self, header: MavHeader, message: &MavMessage, now: f64, outbox: &mut dyn Outbox) -> bool {
        let Ok(system) = u8::try_from(header.system_id) else { return false };
        let source = (system, header.component_id);
        if let (None, MavMessage::HEARTBEAT(heartbeat)) = (&self.session, message)
            && self.config.settings.system.is_none_or(|wanted| wanted == system)
            && let Some(firmware) = Firmware::of(heartbeat)
        {
            let rate = self.config.airframe.as_ref().map_or(DEFAULT_RATE, |airframe| airframe.period.recip());
            self.session = Some(Session::new(firmware, source, rate, now));
            outbox.notify(Notice::Info(match firmware {
                Firmware::Px4 => "found PX4; it follows dmrac when armed in Offboard",
                Firmware::ArduCopter => "found ArduCopter; it follows dmrac when armed in GUIDED",
            }));
        }
        let Some(session) = self.session.as_mut().filter(|session| session.sender.target == source) else {
            if let MavMessage::TIMESYNC(answer) = message {
                self.poses.receive_timesync(answer, now);
            }
            return false;
        };
        self.has_new_state |= session.receive(message, self.authority.is_flying(), now, outbox);
        self.authority.observe(session, now);
        true
    }

    /// Sends whatever is due, and returns a state if one needs a command. Call it after each message and at least every
    /// 10 ms, with the feed's newest fix.
    pub fn poll(&mut self, fix: Option<Fix>, now: f64, outbox: &mut dyn Outbox) -> Option<(f64, MultirotorInput)> {
        self.send_heartbeat(now, outbox);
        let session = self.session.as_mut()?;
        let estimate = session.telemetry.estimate.filter(|_| std::mem::take(&mut self.has_new_state));
        fix.into_iter().for_each(|fix| self.poses.update(fix, session, now));
        estimate.iter().for_each(|estimate| self.poses.compare(estimate, session, now));
        let round_began = session.request_missing(self.authority.is_flying(), now, outbox);
        if self.config.settings.forward_pose {
            self.poses.forward(session, self.unix_clock, now, outbox);
            if round_began {
                pose_monitor::offer_origin(session, self.config.settings.origin, outbox);
            }
        }
        self.authority.observe(session, now);
        let has_new_mismatch = self.objection.is_none() && self.poses.mismatch().is_some();
        if now - self.checked_at >= CHECKLIST_PERIOD
            || has_new_mismatch
            || self.checked_airborne != self.authority.is_airborne()
        {
            self.run_checklist(now, outbox);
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

    fn send_heartbeat(&mut self, now: f64, outbox: &mut dyn Outbox) {
        if now >= self.next_heartbeat {
            self.next_heartbeat = now + HEARTBEAT_PERIOD;
            let heartbeat = MavMessage::HEARTBEAT(HEARTBEAT_DATA {
                mavtype: MavType::MAV_TYPE_ONBOARD_CONTROLLER,
                autopilot: MavAutopilot::MAV_AUTOPILOT_INVALID,
                base_mode: MavModeFlag::empty(),
                system_status: MavState::MAV_STATE_ACTIVE,
                ..HEARTBEAT_DATA::DEFAULT
            });
            let mut to_anyone = Sender::new((self.config.settings.system.unwrap_or(1), 0));
            self.session.as_mut().map_or(&mut to_anyone, |session| &mut session.sender).send(&heartbeat, outbox);
        }
    }

    /// Runs the checklist, and tells the user what has changed.
    fn run_checklist(&mut self, now: f64, outbox: &mut dyn Outbox) {
        let checks: Checks = self.checks(now).collect();
        let Some(session) = &self.session else { return };
        (self.checked_at, self.checked_airborne) = (now, self.authority.is_airborne());
        self.objection = checks.iter().find_map(Check::objection);
        self.reporter.report_checks(&checks, session, now, outbox);
        self.reporter.report_wait_for_pilot(self.authority.awaits_pilot, now, outbox);
    }

    /// The controller's input for this estimate, or `None` if there is no position to go with it.
    fn state(&self, estimate: &Estimate, now: f64) -> Option<(f64, MultirotorInput)> {
        let Estimate { t, position_t, position, velocity, q_world_body, body_rate, resets } = *estimate;
        let measured = self.session.as_ref()?.telemetry.clock.local(t);
        let situation = Situation { age: now - measured, resets, ..Situation::default() };
        let mut state =
            MultirotorInput { position, velocity, q_world_body, body_rate, battery: None, reference: None, situation };
        if self.config.has_feed {
            apply_fix(&mut state, &self.poses.fix?, measured, now);
        } else {
            let older_by = t - position_t?;
            state.position += velocity * older_by.min(STALE);
            state.situation.age += older_by.max(0.0);
        }
        Some((t, state))
    }

    /// Returns the last state once more when it has become stale, so that the supervisor can react even if no other
    /// state ever arrives. Its time is advanced a little, or the controller would drop it as a repeat.
    fn stale_state(&mut self, now: f64) -> Option<(f64, MultirotorInput)> {
        let (t, state) = self.last.as_ref().filter(|_| !self.reported_stale)?;
        let age = now - self.session.as_ref()?.telemetry.clock.local(*t);
        self.reported_stale = age > STALE;
        self.reported_stale
            .then(|| (t + 1e-4, MultirotorInput { situation: Situation { age, ..state.situation }, ..state.clone() }))
    }

    /// Sends the controller's command for the last state, or whatever may be sent in its place.
    pub fn command(&mut self, command: &Command, phase: Phase, now: f64, outbox: &mut dyn Outbox) {
        let (Command::Multirotor { thrust, steering }, Some(session), Some((_, state))) =
            (command, &mut self.session, &self.last)
        else {
            return;
        };
        let ready = self.objection.is_none() && !self.reported_stale && state.situation.age <= STALE;
        let message = match self.authority.answer(phase, ready, session, now) {
            Answer::Nothing => None,
            Answer::Own(setpoint) => setpoint.message(&self.config, session, now),
            Answer::Command => {
                if let Some(airframe) = self.config.airframe.as_ref().filter(|_| state.situation.age < STALE / 2.0) {
                    let light = *thrust < LOW_THRUST_FRACTION * airframe.mass * GRAVITY;
                    self.authority.note_rest(light && state.velocity.norm() < REST_SPEED, now);
                }
                if phase == Phase::Landing
                    && let Some(message) = self.landing_hint.message(state, session, now)
                {
                    session.sender.send(&message, outbox);
                }
                setpoints::command(*thrust, *steering, state, &self.config, session, now)
            }
        };
        message.iter().for_each(|message| session.sender.send(message, outbox));
    }

    /// Sends the link's own setpoint, if one is due.
    fn repeat(&mut self, now: f64, outbox: &mut dyn Outbox) {
        let Some(session) = &mut self.session else { return };
        let telemetry = &session.telemetry;
        // An estimator that was given wrong poses is wrong too, whatever it reports.
        let got_wrong_poses = self.config.settings.forward_pose && self.poses.mismatch().is_some();
        let can_hold = telemetry.estimate_with_position().is_some()
            && telemetry.firmware.follows_velocity(telemetry.mode)
            && !got_wrong_poses;
        let forwards_poses = self.config.settings.forward_pose;
        self.reporter.report_hand_back(self.authority.is_handing_back(), can_hold, forwards_poses, outbox);
        let message = self
            .authority
            .repeat(can_hold, session, now)
            .and_then(|setpoint| setpoint.message(&self.config, session, now));
        message.iter().for_each(|message| session.sender.send(message, outbox));
    }

    /// Gives up control permanently. Keep calling [`Self::receive`] and [`Self::poll`] until this returns `true`. By
    /// then the vehicle has been handed back, or the autopilot has reported its landing.
    pub fn leave(&mut self, now: f64) -> bool {
        let Some(session) = &self.session else { return true };
        let waited = now - *self.leaving_since.get_or_insert(now);
        self.authority.hand_back(session, now);
        let airborne = self.authority.is_handing_back() && waited < LEAVE_TIMEOUT_AIRBORNE;
        !(airborne || (self.authority.awaits_landing(session, now) && waited < LEAVE_TIMEOUT_LANDED))
    }
}
