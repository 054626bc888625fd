//! Estimates a position, an attitude and their rates from a motion-capture feed, which gives only poses. Some of those
//! are lost, repeated, or belong to another body.
//!
//! The position goes through a constant-acceleration tracker (an α-β-γ filter), and the attitude through a constant-rate
//! one (an α-β filter). Each has all its poles at one bandwidth. Both run on the feed's own time stamps, so frames that
//! arrive in a burst do no harm.

use nalgebra::{UnitQuaternion, Vector3};

use crate::math::low_pass::smoothing_factor;

/// The bandwidths of the trackers, rad/s. Each is about five times that of the loop which uses it.
const POSITION_BANDWIDTH: f64 = 55.0;
const ATTITUDE_BANDWIDTH: f64 = 90.0;
/// The gate for the position, in m and m/s², and for the attitude, in rad and rad/s². The sizes are far above the noise of
/// motion capture, and the accelerations are about the most that a small quadrotor reaches.
const POSITION_GATE: PoseGate = PoseGate { size: 0.04, acceleration: 20.0 };
const ATTITUDE_GATE: PoseGate = PoseGate { size: 0.2, acceleration: 100.0 };
/// An innovation counts in full up to this share of the gate's size. A glitch just inside the gate would otherwise change
/// the rates so much that the good poses after it fell outside.
const FULL_WEIGHT_SHARE: f64 = 0.2;
/// After this many seconds without a pose, the next one restarts the trackers wherever it is. By then the supervisor has
/// long treated the state as stale.
const RESTART_SECONDS: f64 = 0.5;
/// The trackers need this many poses before their rates are usable.
const SETTLING_POSES: u32 = 5;
/// No vehicle in an arena flies faster than this, m/s.
const MAX_SPEED: f64 = 12.0;
/// The trackers continue across a gap of up to this many seconds, which is just over the age at which a state is stale.
const LONGEST_GAP: f64 = 0.12;
/// A pose is extrapolated by at most this many seconds, after which the constant acceleration no longer holds.
const MAX_EXTRAPOLATION: f64 = 0.1;
/// No camera takes frames fewer than this many seconds apart. Stamps that close were given to a bunch of waiting frames
/// when it was sent, so only the last frame of the bunch has the right one.
const LEAST_FRAME_PERIOD: f64 = 4e-4;
/// A bunch is stamped within this many seconds. The limit keeps a feed with very fine stamps from being one endless bunch.
const LONGEST_BUNCH: f64 = 3e-3;
/// Stamps that differ by less than this many seconds are equal.
const RESOLUTION: f64 = 1e-5;

/// A pose may differ from its prediction by `size`, plus what an unknown `acceleration` adds since the last pose.
struct PoseGate {
    size: f64,
    acceleration: f64,
}

impl PoseGate {
    fn width(&self, dt: f64) -> f64 {
        self.size + self.acceleration * dt.min(MAX_EXTRAPOLATION).powi(2) / 2.0
    }

    /// Limits an innovation that is inside the gate to the size that counts.
    fn clip(&self, innovation: Vector3<f64>, dt: f64) -> Vector3<f64> {
        innovation.cap_magnitude(self.width(dt) - (1.0 - FULL_WEIGHT_SHARE) * self.size)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Pose {
    pub position: Vector3<f64>,
    pub q_world_body: UnitQuaternion<f64>,
}

/// A filtered pose with its rates, at the feed's time `t`.
#[derive(Clone, Copy, Debug, Default)]
pub struct Fix {
    pub t: f64,
    pub pose: Pose,
    pub velocity: Vector3<f64>,
    pub acceleration: Vector3<f64>,
    pub body_rate: Vector3<f64>,
}

/// Why a pose gave no fix.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rejected {
    /// It was sent twice, or its time is before the last one's.
    Repeated,
    /// It equals the last pose exactly, although the feed has noise. The system has lost the body.
    Frozen,
    /// No vehicle could have got there. It is a glitch, or another body under this name.
    Jump,
    /// It is one of the first, so the rates are not yet known.
    Settling,
}

impl Fix {
    /// Extrapolates the fix by a short time.
    pub fn later(&self, seconds: f64) -> Self {
        let dt = seconds.clamp(-MAX_EXTRAPOLATION, MAX_EXTRAPOLATION);
        let pose = Pose {
            position: self.pose.position + (self.velocity + self.acceleration * (dt / 2.0)) * dt,
            q_world_body: self.pose.q_world_body * UnitQuaternion::from_scaled_axis(self.body_rate * dt),
        };
        Self { t: self.t + seconds, pose, velocity: self.velocity + self.acceleration * dt, ..*self }
    }
}

/// The state of both trackers.
#[derive(Clone, Copy, Default)]
struct Trackers {
    fix: Fix,
    /// The number of poses since they last started.
    accepted: u32,
}

impl Trackers {
    /// The state after taking in `pose`, or `None` if it is implausible.
    fn updated(&self, t: f64, pose: Pose) -> Option<Self> {
        let (dt, moved) = (t - self.fix.t, (pose.position - self.fix.pose.position).norm());
        // After a gap that is too long to continue across, they restart from the first pose that is within reach.
        let reach = POSITION_GATE.size
            + self.fix.velocity.norm() * dt
            + POSITION_GATE.acceleration * MAX_EXTRAPOLATION * MAX_EXTRAPOLATION;
        if self.accepted == 0 || (dt > LONGEST_GAP && moved < reach) || dt.abs() >= RESTART_SECONDS {
            return Some(Self::starting_at(t, pose));
        }
        let mut fix = self.fix.later(dt);
        let mut innovation = pose.position - fix.pose.position;
        let mut turn = (fix.pose.q_world_body.inverse() * pose.q_world_body).scaled_axis();
        // Until the trackers can predict, only a pose's distance from the last one can be judged.
        let plausible = match self.is_settled() {
            true => innovation.norm() <= POSITION_GATE.width(dt) && turn.norm() <= ATTITUDE_GATE.width(dt),
            false => moved <= POSITION_GATE.size + MAX_SPEED * dt,
        };
        if dt > LONGEST_GAP || !plausible {
            return None;
        }
        if self.is_settled() {
            (innovation, turn) = (POSITION_GATE.clip(innovation, dt), ATTITUDE_GATE.clip(turn, dt));
        }

        let (share, turn_share) = (smoothing_factor(POSITION_BANDWIDTH, dt), smoothing_factor(ATTITUDE_BANDWIDTH, dt));
        let pole = 1.0 - share;
        let ([alpha, beta, gamma], [turn_alpha, turn_beta]) = match self.accepted {
            // The second pose gives the rates by a finite difference.
            1 => ([1.0, 1.0, 0.0], [1.0, 1.0]),
            _ => (
                [1.0 - pole.powi(3), 1.5 * share * share * (1.0 + pole), share.powi(3)],
                [turn_share * (2.0 - turn_share), turn_share * turn_share],
            ),
        };
        fix.pose.position += innovation * alpha;
        fix.velocity += innovation * (beta / dt);
        fix.acceleration += innovation * (gamma / (dt * dt));
        fix.pose.q_world_body *= UnitQuaternion::from_scaled_axis(turn * turn_alpha);
        fix.pose.q_world_body.renormalize_fast();
        fix.body_rate += turn * (turn_beta / dt);
        Some(Self { fix, accepted: self.accepted.saturating_add(1) })
    }

    fn starting_at(t: f64, pose: Pose) -> Self {
        Self { fix: Fix { t, pose, ..Fix::default() }, accepted: 1 }
    }

    fn is_settled(&self) -> bool {
        self.accepted >= SETTLING_POSES
    }
}

#[derive(Default)]
pub struct PoseFilter {
    trackers: Trackers,
    /// The trackers before the last bunch of frames, and that bunch's first stamp. Most bunches have only one frame.
    before_bunch: Trackers,
    bunch_start: f64,
    last: Option<Pose>,
    /// Whether two poses have ever differed. A simulator without noise may repeat a pose that is right.
    noisy: bool,
}

impl PoseFilter {
    /// `t` and `pose` must be finite.
    pub fn update(&mut self, t: f64, pose: Pose) -> Result<Fix, Rejected> {
        let (dt, started, repeats) = (t - self.trackers.fix.t, self.trackers.accepted > 0, self.last == Some(pose));
        let same_bunch =
            started && (-RESOLUTION..LEAST_FRAME_PERIOD).contains(&dt) && t - self.bunch_start < LONGEST_BUNCH;
        if started && (-RESTART_SECONDS..RESOLUTION).contains(&dt) && (repeats || !same_bunch) {
            return Err(Rejected::Repeated);
        }
        if repeats && self.noisy {
            return Err(Rejected::Frozen);
        }
        self.noisy |= self.last.replace(pose).is_some() && !repeats;

        // A later frame of a bunch is used in place of the earlier ones, which would act as a delay.
        let from = if same_bunch { self.before_bunch } else { self.trackers };
        let Some(next) = from.updated(t, pose) else {
            if !from.is_settled() {
                // Either pose may be the wrong one, so the trackers start again from this one.
                (self.trackers, self.before_bunch, self.bunch_start) =
                    (Trackers::starting_at(t, pose), Trackers::default(), t);
            }
            return Err(Rejected::Jump);
        };
        if !same_bunch {
            (self.before_bunch, self.bunch_start) = (from, t);
        }
        self.trackers = next;
        if next.is_settled() { Ok(next.fix) } else { Err(Rejected::Settling) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A circle at 2 m/s, yawing at 3 rad/s, so through ±180° again and again.
    fn circling(t: f64) -> Pose {
        let position = Vector3::new((2.0 * t).cos(), (2.0 * t).sin(), 1.0);
        Pose { position, q_world_body: UnitQuaternion::from_euler_angles(0.0, 0.0, 3.0 * t) }
    }

    fn settled() -> PoseFilter {
        let mut filter = PoseFilter::default();
        let fixes = (0..=100).map(|frame| f64::from(frame) * 0.01).filter_map(|t| filter.update(t, circling(t)).ok());
        assert_eq!(fixes.count(), 97);
        filter
    }

    fn assert_true_to_life(fix: Fix) {
        let velocity = Vector3::new(-(2.0 * fix.t).sin(), (2.0 * fix.t).cos(), 0.0) * 2.0;
        assert!(
            (fix.velocity - velocity).norm() < 0.06 && (fix.body_rate - Vector3::z() * 3.0).norm() < 0.01,
            "{fix:?}"
        );
    }

    #[test]
    fn rates_survive_a_yaw_that_wraps_a_quaternion_that_changes_sign_a_gap_and_a_fall_to_25_hz() {
        let mut filter = settled();
        for frame in (101..600).filter(|frame| !(200..208).contains(frame) && (*frame < 400 || frame % 4 == 0)) {
            let (t, mut pose) = (f64::from(frame) * 0.01, circling(f64::from(frame) * 0.01));
            if frame % 3 == 0 {
                pose.q_world_body = UnitQuaternion::new_unchecked(-pose.q_world_body.into_inner());
            }
            assert_true_to_life(filter.update(t, pose).unwrap());
        }
    }

    #[test]
    fn a_duplicate_a_frozen_body_and_a_glitch_leave_no_mark() {
        let mut filter = settled();
        assert_eq!(filter.update(1.0, circling(1.0)).unwrap_err(), Rejected::Repeated);
        assert_eq!(filter.update(1.01, circling(1.0)).unwrap_err(), Rejected::Frozen);
        assert_eq!(
            filter.update(1.02, Pose { position: circling(1.02).position * 1.2, ..circling(1.02) }).unwrap_err(),
            Rejected::Jump
        );
        let flipped = circling(1.03).q_world_body * UnitQuaternion::from_euler_angles(0.0, 0.0, 3.1);
        assert_eq!(filter.update(1.03, Pose { q_world_body: flipped, ..circling(1.03) }).unwrap_err(), Rejected::Jump);
        assert_true_to_life(filter.update(1.04, circling(1.04)).unwrap());
    }

    #[test]
    fn frames_that_are_stamped_in_bunches_add_no_delay() {
        for spacing in [0.0, 1e-4] {
            let mut filter = settled();
            for t in (1..100).map(|bunch| 1.0 + f64::from(bunch) * 0.02) {
                let frames = [3.0, 2.0, 1.0, 0.0].map(|n| filter.update(t - n * spacing, circling(t - n * 0.005)));
                let fix = frames[3].unwrap();
                assert!((fix.pose.position - circling(t).position).norm() < 1e-3, "at {t} s");
                assert_true_to_life(fix);
            }
        }
    }

    #[test]
    fn the_noise_of_a_feed_in_millimetres_never_gives_a_fix() {
        let mut filter = PoseFilter::default();
        for t in (0..500).map(|frame| f64::from(frame) * 0.01) {
            let position = Vector3::new((170.0 * t).sin(), (230.0 * t).sin(), (290.0 * t).sin()) * 0.25;
            assert!(filter.update(t, Pose { position, ..Pose::default() }).is_err(), "at {t} s");
        }
    }

    #[test]
    fn another_vehicle_under_this_name_is_refused_until_the_state_is_long_stale() {
        let mut filter = settled();
        for t in (101..150).map(|frame| f64::from(frame) * 0.01) {
            assert_eq!(filter.update(t, circling(t + 1.5)).unwrap_err(), Rejected::Jump);
        }
    }
}
