//! Flies through PX4 or ArduCopter. It never arms and never changes a mode, so the pilot's switch always wins.

use anyhow::{Context, Result, ensure};
use dmrac_control::signal::{MultirotorInput, Situation, Steering};
use dmrac_control::supervisor::{Phase, STALE, Status};
use dmrac_control::vehicle::multirotor::Mode;
use dmrac_control::{Command, Config, GRAVITY, Input, check};
use dmrac_proto::address::Transport;
use dmrac_proto::autopilot::{self, Estimate, Firmware, Throttle};
use nalgebra::{UnitQuaternion, Vector3};
use rtrb::Producer;
use serde::Deserialize;

use super::session::{News, Session};
use super::{Link, Notice, Received};
use crate::Configuration;
use crate::feed::Follower;
use crate::source_clock::now;

/// Seconds between the poses that are forwarded.
const FORWARD_PERIOD: f64 = 0.025;
pub(crate) const CLIMB_RATE: &str =
    "this ArduCopter would read thrust as a climb rate: add 8 to its parameter GUID_OPTIONS";

/// The `[onboard.mavlink]` table.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Settings {
    pub throttle: Throttle,
    /// The autopilot's system id. Without it, the first that is heard.
    pub system: Option<u8>,
    /// Whether the pose feed also goes to the autopilot's estimator.
    #[serde(default)]
    pub forward_pose: bool,
}

impl Settings {
    /// Errors begin with the whole key.
    pub(crate) fn check(&self, control: &Config) -> Result<()> {
        check::within("onboard.mavlink.throttle.hover", self.throttle.hover, 0.05, 0.95)?;
        check::within("onboard.mavlink.throttle.curve", self.throttle.curve, 0.0, 1.0)?;
        let airframe = control.multirotor.as_ref().context("onboard.link: MAVLink needs a multirotor")?;
        ensure!(
            airframe.command != Mode::Torque,
            "multirotor.command: MAVLink carries a body rate or an attitude, not a torque"
        );
        let full = self.throttle.load(1.0) * airframe.mass * GRAVITY;
        ensure!(
            airframe.max_thrust <= 1.02 * full,
            "multirotor.max_thrust: by onboard.mavlink.throttle, full throttle gives only {full:.2} N"
        );
        Ok(())
    }
}

pub(super) struct Mavlink {
    session: Session,
    settings: Settings,
    rate: f64,
    weight: f64,
    feed: Option<Follower>,
    forwarded: f64,
    /// The last state that went to the tick, and whether its going stale has been reported too.
    last: Option<(f64, MultirotorInput)>,
    reported: bool,
    /// From the frame that we fly in to that of the autopilot's estimate.
    q_autopilot_world: UnitQuaternion<f64>,
    handed_back: bool,
    notices: Producer<Notice>,
}

impl Mavlink {
    pub fn open(
        transport: &Transport,
        configuration: &Configuration,
        feed: Option<Follower>,
        notices: Producer<Notice>,
    ) -> Result<Self> {
        let airframe = configuration.control.multirotor.as_ref().context("MAVLink needs a multirotor")?;
        let settings = configuration.onboard.mavlink.clone().context("onboard.mavlink: missing")?;
        let rate = 1.0 / airframe.period;
        Ok(Self {
            session: Session::open(transport, rate, settings.system)?,
            settings,
            rate,
            weight: airframe.mass * GRAVITY,
            feed,
            forwarded: 0.0,
            last: None,
            reported: false,
            q_autopilot_world: UnitQuaternion::identity(),
            handed_back: false,
            notices,
        })
    }

    /// The newest state, if there is a position to go with it.
    fn state(&mut self) -> Option<(f64, MultirotorInput)> {
        let Estimate { t, position_t, position, velocity, q_world_body, body_rate, resets } = self.session.estimate;
        let measured = self.session.clock.local(t);
        let situation = Situation {
            age: now() - measured,
            obeyed: Some(self.session.obeys()),
            landed: self.session.landed,
            resets,
            ..Situation::default()
        };
        let mut state =
            MultirotorInput { position, velocity, q_world_body, body_rate, battery: None, reference: None, situation };
        if let Some(feed) = &mut self.feed {
            feed.overrule(&mut state, measured).then_some(())?;
            let [theirs, ours] = [q_world_body, state.q_world_body].map(UnitQuaternion::new_normalize);
            self.q_autopilot_world = theirs * ours.inverse();
        } else {
            let older_by = t - position_t?;
            state.position += velocity * older_by.min(STALE);
            state.situation.age += older_by.max(0.0);
        }
        Some((t, state))
    }

    /// The last state once more, when it has gone stale, so that the supervisor acts without waiting for another.
    fn stale_state(&mut self) -> Option<(f64, MultirotorInput)> {
        let (t, state) = self.last.as_ref().filter(|_| !self.reported)?;
        let age = now() - self.session.clock.local(*t);
        self.reported = age > STALE;
        self.reported
            .then(|| (t + 1e-4, MultirotorInput { situation: Situation { age, ..state.situation }, ..state.clone() }))
    }

    fn forward_pose(&mut self) {
        if self.settings.forward_pose && now() - self.forwarded >= FORWARD_PERIOD {
            let fresh = self.feed.as_mut().and_then(Follower::fix).filter(|fix| now() - fix.t < FORWARD_PERIOD * 2.0);
            fresh.inspect(|fix| self.session.send(&autopilot::motion_capture(fix.t, fix)));
            self.forwarded = now();
        }
    }
}

impl Link for Mavlink {
    fn url(&self) -> String {
        self.session.url()
    }

    fn receive(&mut self) -> Received {
        self.forward_pose();
        let known = self.session.autopilot.is_some();
        let news = self.session.poll();
        let mut tell = |notice| self.notices.push(notice).ok();
        match (self.session.autopilot, &news) {
            (Some((Firmware::Px4, _)), _) if !known => {
                tell(Notice::Text("found PX4; it follows us when armed in Offboard"))
            }
            (Some(_), _) if !known => tell(Notice::Text("found ArduCopter; it follows us when armed in GUIDED")),
            (_, News::Slow(hertz)) => tell(Notice::SlowStream { hertz: *hertz, asked: self.rate }),
            _ => None,
        };
        if self.session.thrust_as_thrust == Some(false) {
            return Received::Refusal(CLIMB_RATE);
        }
        let cleared = self
            .session
            .autopilot
            .is_some_and(|(firmware, _)| firmware == Firmware::Px4 || self.session.thrust_as_thrust.is_some());
        let fresh = (matches!(news, News::State) && cleared).then(|| self.state()).flatten();
        if fresh.is_some() {
            (self.last, self.reported) = (fresh.clone(), false);
        }
        fresh
            .or_else(|| self.stale_state())
            .map_or(Received::Nothing, |(t, state)| Received::State(t, Input::Multirotor(state)))
    }

    fn send(&mut self, stamp: f64, command: &Command, Status { phase, .. }: Status) {
        let (Command::Multirotor { thrust, steering }, Some((firmware, target))) = (command, self.session.autopilot)
        else {
            return;
        };
        let was_handed_back = std::mem::replace(&mut self.handed_back, phase == Phase::HandedBack);
        let stale = self.last.as_ref().is_none_or(|(_, state)| self.reported || state.situation.age > STALE);
        let steering = match (phase, *steering) {
            (Phase::HandedBack, _) if was_handed_back => return,
            // ArduCopter holds the last setpoint for seconds, so that one must be harmless: level, at hover thrust.
            (Phase::HandedBack, _) => {
                let heading = UnitQuaternion::new_normalize(self.session.estimate.q_world_body).euler_angles().2;
                Steering::Attitude(UnitQuaternion::from_scaled_axis(Vector3::z() * heading))
            }
            // PX4 enters Offboard only while setpoints stream, so it cannot while we have no state. ArduCopter needs
            // none, and would take off on one.
            (Phase::Standby, _) if firmware == Firmware::ArduCopter || stale => return,
            (_, Steering::Attitude(attitude)) => Steering::Attitude(self.q_autopilot_world * attitude),
            (_, other) => other,
        };
        let boosted = self.session.angle_boost == Some(true);
        let boost = if boosted { autopilot::angle_boost(self.session.estimate.q_world_body) } else { 1.0 };
        let throttle = self.settings.throttle.for_load(thrust / self.weight) / boost;
        autopilot::setpoint(stamp, target, throttle, steering).inspect(|message| self.session.send(message));
    }
}
