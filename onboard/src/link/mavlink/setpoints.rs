//! Turns the controller's commands, and the link's own setpoints, into messages.
//!
//! PX4 checks the kind of setpoint (body rate, attitude or velocity) only twice a second. Until it does, it keeps
//! following the last setpoint of the old kind, however many of a new kind have arrived. So the setpoints that precede
//! the controller's commands are of the same kind as those commands. For the same reason, the level attitude of a
//! hand-back also carries a body rate that is safe to follow for that long.

use dmrac_control::GRAVITY;
use dmrac_control::dynamics::multirotor::airframe::Mode;
use dmrac_control::estimation::agreement::heading_offset;
use dmrac_control::signal::STALE;
use dmrac_control::signal::{MultirotorInput, Steering};
use dmrac_proto::autopilot::dialect::MavMessage;
use dmrac_proto::autopilot::{self, Firmware};
use nalgebra::{UnitQuaternion, Vector3};

use super::checklist;
use super::session::Session;
use super::settings::MavlinkConfig;

/// The longest that PX4 keeps following the old kind of setpoint, s. A body rate that levels the vehicle in this time
/// cannot overshoot.
const PX4_KIND_DELAY: f64 = 0.5;
/// The cosine of 12°. From a steeper tilt, a hand-back to PX4 begins by *righting* the vehicle at a faster rate.
const STEEP_TILT_COSINE: f64 = 0.978;
/// Righting is this many times faster than levelling. If the link then fails, the vehicle ends at the same tilt in the
/// other direction, so a larger factor could make matters worse.
const RIGHTING_RATE_FACTOR: f64 = 2.0;
/// Righting raises the throttle by at most this factor, which holds the height up to 40° of tilt.
const RIGHTING_BOOST: f64 = 1.3;
/// Seconds between the hints that let ArduCopter detect a landing. Each one briefly interrupts the controller's
/// commands.
const LANDING_HINT_PERIOD: f64 = 0.5;
/// A hint is sent only while the vehicle sinks faster than this, m/s, so that noise cannot give it the wrong sign.
const MIN_SINK_RATE: f64 = 0.15;
/// The thrust of a setpoint that ArduCopter reads as a climb rate of zero.
const NO_CLIMB: f64 = 0.5;

/// A setpoint that the link makes itself.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Setpoint {
    ZeroThrust,
    /// Levels the vehicle at the hover throttle. It is of the same kind as the controller's commands.
    Neutral,
    /// Like `Level`, with a faster body rate and the thrust that holds the height. A `Level` must follow it.
    Righting,
    /// A level attitude at the hover throttle.
    Level,
    ZeroVelocity,
}

fn is_fresh(Session { telemetry, .. }: &Session, now: f64) -> bool {
    telemetry.estimate.is_some_and(|estimate| now - telemetry.clock.local(estimate.t) < STALE)
}

pub(super) fn needs_righting(session: &Session, now: f64) -> bool {
    let telemetry = &session.telemetry;
    telemetry.firmware == Firmware::Px4
        && is_fresh(session, now)
        && (telemetry.attitude * Vector3::z()).z < STEEP_TILT_COSINE
}

impl Setpoint {
    pub fn message(self, config: &MavlinkConfig, session: &Session, now: f64) -> Option<MavMessage> {
        let Session { telemetry, parameters, sender, .. } = session;
        let (attitude, by_rate) = (telemetry.attitude, config.airframe.as_ref()?.command == Mode::BodyRate);
        let level = heading_offset(UnitQuaternion::identity(), attitude);
        let to_level =
            if is_fresh(session, now) { (attitude.inverse() * level).scaled_axis() } else { Vector3::zeros() };
        let levelling = to_level / PX4_KIND_DELAY;
        // ArduCopter computes its angle boost from the target attitude, so a level setpoint needs no correction for it.
        let hover = checklist::throttle(config, parameters).map(|throttle| throttle.hover);
        let hover = if parameters.takes_throttle() { hover } else { Some(NO_CLIMB) };
        let (throttle, steering) = match self {
            Self::ZeroVelocity => return Some(autopilot::zero_velocity(now, sender.target)),
            Self::Righting => {
                let throttle = (hover? * autopilot::angle_boost(*attitude).min(RIGHTING_BOOST)).min(1.0);
                return Some(autopilot::attitude_or_rate(
                    now,
                    sender.target,
                    throttle,
                    level,
                    levelling * RIGHTING_RATE_FACTOR,
                ));
            }
            Self::Level if by_rate && telemetry.firmware == Firmware::Px4 => {
                return Some(autopilot::attitude_or_rate(now, sender.target, hover?, level, levelling));
            }
            // ArduCopter integrates body rates into a target attitude, which drifts away while the ground holds the
            // vehicle still. Until that target is reset to the real attitude, the motors strain and no landing is
            // detected.
            Self::ZeroThrust if by_rate && (telemetry.firmware == Firmware::Px4 || telemetry.has_landed(now)) => {
                (0.0, Steering::BodyRate(Vector3::zeros()))
            }
            Self::ZeroThrust => (0.0, Steering::Attitude(attitude)),
            Self::Neutral if by_rate => (hover?, Steering::BodyRate(levelling)),
            Self::Neutral | Self::Level => (hover?, Steering::Attitude(level)),
        };
        autopilot::setpoint(now, sender.target, throttle, steering)
    }
}

/// The message for the controller's command at `state`. `thrust` is in newtons.
pub(super) fn command(
    thrust: f64,
    steering: Steering,
    state: &MultirotorInput,
    config: &MavlinkConfig,
    session: &Session,
    now: f64,
) -> Option<MavMessage> {
    let autopilot_attitude = session.telemetry.attitude;
    // The controller works in the feed's frame. The autopilot must make the same rotation, starting from its own
    // attitude estimate.
    let steering = match steering {
        Steering::Attitude(wanted) if config.has_feed => Steering::Attitude(
            autopilot_attitude * UnitQuaternion::new_normalize(state.q_world_body).inverse() * wanted,
        ),
        other => other,
    };
    let boost = if session.parameters.boosts_throttle() { autopilot::angle_boost(*autopilot_attitude) } else { 1.0 };
    let load = thrust / (config.airframe.as_ref()?.mass * GRAVITY);
    let throttle = checklist::throttle(config, &session.parameters)?.for_load(load) / boost;
    autopilot::setpoint(now, session.sender.target, throttle, steering)
}

/// Helps ArduCopter to detect a landing.
///
/// Its land detector works only while its own position controller wants to descend. Under thrust setpoints, that
/// controller is idle, and keeps the vertical velocity that it last started with. At the take-off, that is zero plus
/// noise, so three of eight landings in its simulator went undetected. A velocity setpoint restarts that controller at
/// the present velocity, and dmrac's next command takes control back at once.
#[derive(Default)]
pub(super) struct LandingHint {
    next: f64,
}

impl LandingHint {
    pub fn message(&mut self, state: &MultirotorInput, session: &Session, now: f64) -> Option<MavMessage> {
        let due =
            session.telemetry.firmware == Firmware::ArduCopter && state.velocity.z < -MIN_SINK_RATE && now >= self.next;
        due.then(|| {
            self.next = now + LANDING_HINT_PERIOD;
            autopilot::zero_velocity(now, session.sender.target)
        })
    }
}
