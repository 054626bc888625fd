//! Checks the pose feed against the autopilot's own estimate, and forwards the poses to the autopilot's estimator.

use dmrac_control::estimation::agreement::{Agreement, AutopilotSample, Mismatch, heading_offset};
use dmrac_control::estimation::pose::Fix;
use dmrac_control::signal::STALE;
use dmrac_proto::autopilot::dialect::*;
use dmrac_proto::autopilot::{self, Estimate, Firmware};
use nalgebra::{UnitQuaternion, Vector3};

use super::outbox::Outbox;
use super::session::Session;

/// Seconds between the poses that are forwarded. ArduCopter drops those that are stamped less than 20 ms apart.
const FORWARD_PERIOD: f64 = 0.025;
/// A fix that is older than this many seconds is neither forwarded nor compared, since it would have to be extrapolated
/// too far.
const MAX_FIX_AGE: f64 = 0.05;
/// After a gap in the feed, a pose may differ from the autopilot's dead reckoning by this many metres, plus the drift
/// during the gap. A smaller value catches a nearer wrong object, and raises more false alarms.
const JUMP_TOLERANCE: f64 = 0.4;
/// The error of the autopilot's acceleration from which that drift is computed, m/s². It is that of a 1.75° error in
/// tilt.
const DEAD_RECKONING_ERROR: f64 = 0.3;
/// The largest RMS acceleration that the fixes of a standing vehicle may show, m/s². At 100 Hz it corresponds to about
/// 5 mm of noise, whereas motion capture has 0.2 mm.
const MAX_NOISE: f64 = 6.0;
/// The time constant of that RMS, s. It is long enough that one knock does not count as noise.
const NOISE_TIME_CONSTANT: f64 = 0.5;

/// The feed's and the autopilot's positions at one instant, and the rotation between their worlds.
#[derive(Clone, Copy)]
struct Anchor {
    feed: Vector3<f64>,
    autopilot: Vector3<f64>,
    q_autopilot_feed: UnitQuaternion<f64>,
}

#[derive(Default)]
pub(super) struct PoseMonitor {
    pub fix: Option<Fix>,
    agreement: Agreement,
    anchor: Option<Anchor>,
    /// If the feed came back from a gap too far from the vehicle, that distance, m.
    jump: Option<f64>,
    /// The mean square of the fixes' acceleration while the vehicle stands, m²/s⁴.
    noise_mean_square: f64,
    next_forward: f64,
    /// The offset from this clock to that of another program which answers PX4's TIMESYNC messages, s.
    peer_clock: Option<f64>,
}

impl PoseMonitor {
    pub fn mismatch(&self) -> Option<Mismatch> {
        let noise = (self.noise_mean_square > MAX_NOISE * MAX_NOISE).then_some(Mismatch::Noise);
        self.jump.map(Mismatch::Jump).or(noise).or(self.agreement.mismatch())
    }

    pub fn fresh(&self, now: f64) -> Option<Fix> {
        self.fix.filter(|fix| now - fix.t < MAX_FIX_AGE)
    }

    /// Takes the newest fix. After a gap in flight, the fix must be near where the autopilot estimates the vehicle to
    /// be. Otherwise it belongs to another object, and would mislead the autopilot's estimator too.
    pub fn update(&mut self, fix: Fix, session: &Session, now: f64) {
        let Some(gap) = self.fix.replace(fix).map(|last| fix.t - last.t).filter(|gap| *gap > 0.0) else { return };
        let telemetry = &session.telemetry;
        // The acceleration is clipped, so that one knock, as when the vehicle is set down, has little effect.
        let acceleration = if telemetry.has_landed(now) { fix.acceleration.norm().min(2.0 * MAX_NOISE) } else { 0.0 };
        self.noise_mean_square +=
            dmrac_control::math::low_pass::smoothing_factor(NOISE_TIME_CONSTANT.recip(), gap.min(STALE))
                * (acceleration * acceleration - self.noise_mean_square);
        let position = telemetry
            .estimate_with_position()
            .filter(|_| now - telemetry.heard < STALE)
            .map(|estimate| estimate.position);
        let distance = self.anchor.zip(position).map(|(anchor, position)| {
            let moved = anchor.q_autopilot_feed.inverse_transform_vector(&(position - anchor.autopilot));
            (fix.pose.position - anchor.feed - moved).norm()
        });
        if telemetry.has_landed(now) || distance.is_some_and(|distance| distance < JUMP_TOLERANCE) {
            self.jump = None;
        } else if gap > STALE && self.jump.is_none() {
            self.jump = distance.filter(|distance| *distance > JUMP_TOLERANCE + DEAD_RECKONING_ERROR * gap * gap / 2.0);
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
        let sample = AutopilotSample {
            t: estimate.t,
            q_world_body: telemetry.attitude,
            body_rate: estimate.body_rate,
            horizontal_velocity: velocity.filter(|_| validity.position).map(|velocity| velocity.xy()),
            vertical_velocity: velocity.filter(|_| validity.vertical).map(|velocity| velocity.z),
        };
        self.agreement.update(&fix.later(telemetry.clock.local(estimate.t) - fix.t), &sample);
    }

    /// Notes another program's answer to PX4's TIMESYNC. From then on, PX4 reads every stamp on the link by that
    /// program's clock.
    pub fn receive_timesync(&mut self, answer: &TIMESYNC_DATA, now: f64) {
        if answer.tc1 > 0 {
            self.peer_clock = Some(answer.tc1 as f64 * 1e-9 - now);
        }
    }

    /// Sends a pose if one is due. `unix_clock` is the Unix time minus `now`. MAVROS and MAVSDK answer TIMESYNC in Unix
    /// time, so that clock is assumed when no answers are overheard.
    pub fn forward(&mut self, session: &mut Session, unix_clock: f64, now: f64, outbox: &mut dyn Outbox) {
        let Some(fix) = self.fresh(now).filter(|_| now >= self.next_forward && self.mismatch().is_none()) else {
            return;
        };
        // The stamps stay evenly spaced, although a pose can be sent only when the link is polled.
        let due = if now - self.next_forward < FORWARD_PERIOD { self.next_forward } else { now };
        self.next_forward = due + FORWARD_PERIOD;
        let firmware = session.telemetry.firmware;
        let clock = if firmware == Firmware::Px4 { self.peer_clock.unwrap_or(unix_clock) } else { 0.0 };
        session.sender.send(&autopilot::motion_capture(firmware, due + clock, &fix.later(due - fix.t)), outbox);
    }
}

/// Sends an origin to an ArduCopter that has no position, since it cannot use poses without one. ArduCopter keeps its
/// first origin until it reboots, so none is sent if it is waiting for satellites.
pub(super) fn offer_origin(session: &mut Session, [latitude, longitude, altitude]: [f64; 3], outbox: &mut dyn Outbox) {
    let Session { telemetry, parameters, rate, .. } = &*session;
    // The rate is known after one round of requests, by which time the parameters should have arrived too.
    let needs_one =
        telemetry.firmware == Firmware::ArduCopter && !telemetry.armed && telemetry.estimate_with_position().is_none();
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
