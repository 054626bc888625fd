//! Turns the controller's commands, and the link's own setpoints, into messages.
//!
//! PX4 looks at the kind of the setpoints only twice a second. Until then it goes on following the last one of the old
//! kind, however many of a new kind have come. So whatever precedes the controller's commands is of their kind, and the
//! level attitude of a hand-back carries a body rate that is safe to keep for that long.

use dmrac_control::GRAVITY;
use dmrac_control::dynamics::multirotor::airframe::Mode;
use dmrac_control::estimation::agreement::heading_offset;
use dmrac_control::signal::STALE;
use dmrac_control::signal::{MultirotorInput, Steering};
use dmrac_proto::autopilot::dialect::MavMessage;
use dmrac_proto::autopilot::{self, Firmware};
use nalgebra::{UnitQuaternion, Vector3};

use super::session::Session;
use super::{Plan, checklist};

/// The longest that PX4 keeps to the old kind of setpoint, s. A body rate that levels the vehicle in this time cannot
/// tilt it the other way.
const PX4_KIND_DELAY: f64 = 0.5;
/// From a tilt with less than this cosine, 12°, PX4 is righted this many times faster. Should the link then fail, the
/// vehicle ends at the same tilt the other way.
const STEEP: f64 = 0.978;
const RIGHTING: f64 = 2.0;
/// Righting raises the throttle by at most this factor.
const RIGHTING_BOOST: f64 = 1.3;
/// A landing is announced to ArduCopter this often, in seconds, while it sinks faster than this, m/s.
const ANNOUNCE_EVERY: f64 = 0.5;
const SINKING: f64 = 0.15;
/// The thrust of a setpoint that ArduCopter reads as a climb rate of zero.
const NO_CLIMB: f64 = 0.5;

/// A setpoint that the link makes itself.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Setpoint {
    ZeroThrust,
    /// Towards level at the hover throttle, in the kind of the controller's commands.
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
    telemetry.firmware == Firmware::Px4 && is_fresh(session, now) && (telemetry.attitude * Vector3::z()).z < STEEP
}

impl Setpoint {
    pub fn message(self, plan: &Plan, session: &Session, now: f64) -> Option<MavMessage> {
        let Session { telemetry, parameters, sender, .. } = session;
        let (attitude, by_rate) = (telemetry.attitude, plan.airframe.as_ref()?.command == Mode::BodyRate);
        let level = heading_offset(UnitQuaternion::identity(), attitude);
        let to_level =
            if is_fresh(session, now) { (attitude.inverse() * level).scaled_axis() } else { Vector3::zeros() };
        let levelling = to_level / PX4_KIND_DELAY;
        // ArduCopter's angle boost follows the attitude that it aims for, so a level setpoint needs no correction.
        let hover = checklist::throttle(plan, parameters).map(|throttle| throttle.hover);
        let hover = if parameters.takes_throttle() { hover } else { Some(NO_CLIMB) };
        let (throttle, steering) = match self {
            Self::ZeroVelocity => return Some(autopilot::zero_velocity(now, sender.target)),
            Self::Righting => {
                let throttle = (hover? * autopilot::angle_boost(*attitude).min(RIGHTING_BOOST)).min(1.0);
                return Some(autopilot::attitude_or_rate(now, sender.target, throttle, level, levelling * RIGHTING));
            }
            Self::Level if by_rate && telemetry.firmware == Firmware::Px4 => {
                return Some(autopilot::attitude_or_rate(now, sender.target, hover?, level, levelling));
            }
            // ArduCopter integrates body rates to an attitude, which runs away while the ground holds the vehicle. It
            // sees no landing, and its motors strain, until that attitude is the real one again.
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

/// The message for the controller's answer to `state`. `thrust` is in newtons.
pub(super) fn command(
    thrust: f64,
    steering: Steering,
    state: &MultirotorInput,
    plan: &Plan,
    session: &Session,
    now: f64,
) -> Option<MavMessage> {
    let theirs = session.telemetry.attitude;
    // The autopilot must turn from its own attitude by as much as the controller wants to from the feed's.
    let steering = match steering {
        Steering::Attitude(wanted) if plan.has_feed => {
            Steering::Attitude(theirs * UnitQuaternion::new_normalize(state.q_world_body).inverse() * wanted)
        }
        other => other,
    };
    let boost = if session.parameters.boosts_throttle() { autopilot::angle_boost(*theirs) } else { 1.0 };
    let load = thrust / (plan.airframe.as_ref()?.mass * GRAVITY);
    let throttle = checklist::throttle(plan, &session.parameters)?.for_load(load) / boost;
    autopilot::setpoint(now, session.sender.target, throttle, steering)
}

/// Lets ArduCopter see a landing.
///
/// Its land detector works only while its own position controller wants to descend. Under thrust setpoints that
/// controller stands still at the vertical velocity with which it was last started, which at the take-off is zero plus
/// noise. So in its simulator three landings in eight went unseen. A velocity setpoint starts it again, at the present
/// velocity, and the command that follows at once takes control back.
#[derive(Default)]
pub(super) struct Descent {
    next: f64,
}

impl Descent {
    pub fn announcement(&mut self, state: &MultirotorInput, session: &Session, now: f64) -> Option<MavMessage> {
        let due = session.telemetry.firmware == Firmware::ArduCopter && state.velocity.z < -SINKING && now >= self.next;
        due.then(|| {
            self.next = now + ANNOUNCE_EVERY;
            autopilot::zero_velocity(now, session.sender.target)
        })
    }
}
