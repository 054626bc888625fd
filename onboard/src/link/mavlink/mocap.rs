//! The pose feed beside the autopilot: checks one against the other, and forwards the poses to its estimator.

use dmrac_control::estimation::agreement::{Agreement, Inertial, Mismatch, heading_offset};
use dmrac_control::estimation::pose::Fix;
use dmrac_control::signal::STALE;
use dmrac_proto::autopilot::dialect::*;
use dmrac_proto::autopilot::{self, Estimate, Firmware};
use nalgebra::{UnitQuaternion, Vector3};

use super::Outbox;
use super::session::Session;

/// Seconds between the poses that are forwarded. ArduCopter drops those that are stamped less than 20 ms apart.
const FORWARD_PERIOD: f64 = 0.025;
/// A fix older than this, in seconds, is neither forwarded nor compared.
const FRESH: f64 = 0.05;
/// After a gap, a pose may differ from the autopilot's dead reckoning by this many metres, plus what this error of its
/// acceleration, in m/s², adds during the gap.
const JUMP: f64 = 0.4;
const DEAD_RECKONING_ERROR: f64 = 0.3;

/// A standing vehicle's fixes show no more than this RMS acceleration, m/s², over this many seconds. At 100 Hz that is
/// about 5 mm of noise, where motion capture has 0.2 mm.
const SHAKING: (f64, f64) = (6.0, 0.5);

/// The feed's and the autopilot's positions at one instant, and the rotation between their worlds.
#[derive(Clone, Copy)]
struct Anchor {
    feed: Vector3<f64>,
    autopilot: Vector3<f64>,
    q_autopilot_feed: UnitQuaternion<f64>,
}

#[derive(Default)]
pub(super) struct Mocap {
    pub fix: Option<Fix>,
    agreement: Agreement,
    anchor: Option<Anchor>,
    /// How far from the vehicle the feed came back after a gap, m.
    jump: Option<f64>,
    /// The mean square of the fixes' acceleration while the vehicle stands, m²/s⁴.
    shaking: f64,
    next_forward: f64,
    /// The clock by which another program answers PX4's TIMESYNC, less ours, s.
    peer_clock: Option<f64>,
}

impl Mocap {
    pub fn mismatch(&self) -> Option<Mismatch> {
        let noise = (self.shaking > SHAKING.0 * SHAKING.0).then_some(Mismatch::Noise);
        self.jump.map(Mismatch::Jump).or(noise).or(self.agreement.mismatch())
    }

    pub fn fresh(&self, now: f64) -> Option<Fix> {
        self.fix.filter(|fix| now - fix.t < FRESH)
    }

    /// Takes the newest fix. One that follows a gap in flight must be where the autopilot reckons the vehicle to be,
    /// or it is another object's, and would lead the autopilot's estimator astray too.
    pub fn take(&mut self, fix: Fix, session: &Session, now: f64) {
        let Some(gap) = self.fix.replace(fix).map(|last| fix.t - last.t).filter(|gap| *gap > 0.0) else { return };
        let telemetry = &session.telemetry;
        // One knock, as when it is set down, counts for little.
        let shaking = if telemetry.has_landed(now) { fix.acceleration.norm().min(2.0 * SHAKING.0) } else { 0.0 };
        self.shaking += dmrac_control::math::low_pass::smoothing_factor(SHAKING.1.recip(), gap.min(STALE))
            * (shaking * shaking - self.shaking);
        let position = telemetry.located().filter(|_| now - telemetry.heard < STALE).map(|estimate| estimate.position);
        let distance = self.anchor.zip(position).map(|(anchor, position)| {
            let moved = anchor.q_autopilot_feed.inverse_transform_vector(&(position - anchor.autopilot));
            (fix.pose.position - anchor.feed - moved).norm()
        });
        if telemetry.has_landed(now) || distance.is_some_and(|distance| distance < JUMP) {
            self.jump = None;
        } else if gap > STALE && self.jump.is_none() {
            self.jump = distance.filter(|distance| *distance > JUMP + DEAD_RECKONING_ERROR * gap * gap / 2.0);
        }
        if self.jump.is_none() {
            let q_autopilot_feed = heading_offset(fix.pose.q_world_body, telemetry.attitude);
            self.anchor = position.map(|autopilot| Anchor { feed: fix.pose.position, autopilot, q_autopilot_feed });
        }
    }

    /// Compares the feed with a new state of the autopilot's.
    pub fn compare(&mut self, estimate: &Estimate, session: &Session, now: f64) {
        let telemetry = &session.telemetry;
        let validity = telemetry.validity.value.filter(|validity| validity.attitude);
        let Some((fix, validity)) = self.fresh(now).zip(validity) else { return };
        let velocity = estimate.position_t.filter(|then| estimate.t - then < STALE).map(|_| estimate.velocity);
        let inertial = Inertial {
            t: estimate.t,
            q_world_body: telemetry.attitude,
            body_rate: estimate.body_rate,
            horizontal_velocity: velocity.filter(|_| validity.position).map(|velocity| velocity.xy()),
            vertical_velocity: velocity.filter(|_| validity.vertical).map(|velocity| velocity.z),
        };
        self.agreement.update(&fix.later(telemetry.clock.local(estimate.t) - fix.t), &inertial);
    }

    /// Once anyone has answered its TIMESYNC, PX4 reads every stamp on that link by the clock of those answers.
    pub fn hear_timesync(&mut self, answer: &TIMESYNC_DATA, now: f64) {
        if answer.tc1 > 0 {
            self.peer_clock = Some(answer.tc1 as f64 * 1e-9 - now);
        }
    }

    /// Sends a pose if one is due. `unix_clock` is the Unix time less `now`, which is the clock that MAVROS and MAVSDK
    /// answer TIMESYNC by, should their answers not be passed on to us.
    pub fn forward(&mut self, session: &mut Session, unix_clock: f64, now: f64, outbox: &mut dyn Outbox) {
        let Some(fix) = self.fresh(now).filter(|_| now >= self.next_forward && self.mismatch().is_none()) else {
            return;
        };
        // The poses keep to their own schedule, although they can be sent only when the link's loop comes round.
        let due = if now - self.next_forward < FORWARD_PERIOD { self.next_forward } else { now };
        self.next_forward = due + FORWARD_PERIOD;
        let firmware = session.telemetry.firmware;
        let clock = if firmware == Firmware::Px4 { self.peer_clock.unwrap_or(unix_clock) } else { 0.0 };
        session.sender.send(&autopilot::motion_capture(firmware, due + clock, &fix.later(due - fix.t)), outbox);
    }
}

/// Gives an origin to an ArduCopter that has no position, since it makes none of poses without one. It keeps the first
/// origin that it gets until it is started again, so one that waits for satellites gets none from us.
pub(super) fn offer_origin(session: &mut Session, [latitude, longitude, altitude]: [f64; 3], outbox: &mut dyn Outbox) {
    let Session { telemetry, parameters, rate, .. } = &*session;
    // By the time that the rate is known, the parameters have had a round in which to come.
    let needs_one = telemetry.firmware == Firmware::ArduCopter && !telemetry.armed && telemetry.located().is_none();
    if needs_one && rate.is_some() && !parameters.has_own_position_source() {
        #[expect(deprecated, reason = "ArduCopter reads the command that replaces this message only from 4.7 on")]
        let origin = MavMessage::SET_GPS_GLOBAL_ORIGIN(SET_GPS_GLOBAL_ORIGIN_DATA {
            latitude: (latitude * 1e7) as i32,
            longitude: (longitude * 1e7) as i32,
            altitude: (altitude * 1e3) as i32,
            target_system: session.sender.target.0,
            time_usec: 0,
        });
        session.sender.send(&origin, outbox);
    }
}
