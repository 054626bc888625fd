//! Makes a state of a motion-capture feed, which has only poses, and loses, repeats and confuses some.
//!
//! Position goes through a constant-acceleration tracker and attitude through a constant-rate one, each with all its
//! poles at one bandwidth. Both run on the feed's own time, so frames that arrive in a burst do no harm.

use nalgebra::{UnitQuaternion, Vector3};

use crate::math::low_pass::smoothing_factor;

/// Of the trackers, rad/s.
const POSITION_BANDWIDTH: f64 = 55.0;
const ATTITUDE_BANDWIDTH: f64 = 90.0;
/// A pose may miss its prediction by this much in metres and radians, plus what these accelerations would add.
const GATE: [f64; 2] = [0.04, 0.2];
const GATE_ACCELERATION: [f64; 2] = [20.0, 100.0];
/// The share of the gate up to which a miss counts in full.
const PULL: f64 = 0.2;
/// After this many seconds without a pose, the next one starts the trackers afresh.
const FORGET: f64 = 0.5;
/// Poses that the trackers need before their rates mean anything.
const SETTLING: u32 = 5;
/// No vehicle in an arena flies faster than this, m/s.
const FASTEST: f64 = 12.0;
/// The longest time between poses, in seconds, across which the trackers go on.
const LONGEST_GAP: f64 = 0.12;
/// A prediction reaches no further than this, in seconds.
const HORIZON: f64 = 0.1;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Pose {
    pub position: Vector3<f64>,
    pub q_world_body: UnitQuaternion<f64>,
}

/// A pose with its rates, at the feed's time `t`.
#[derive(Clone, Copy, Debug, Default)]
pub struct Fix {
    pub t: f64,
    pub pose: Pose,
    pub velocity: Vector3<f64>,
    pub acceleration: Vector3<f64>,
    pub body_rate: Vector3<f64>,
}

/// Why a pose was not used.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rejected {
    /// Its time is not after the last one's.
    Repeated,
    /// It is the last pose to the bit, from a feed that has noise: the tracker has lost the body.
    Frozen,
    /// No vehicle could have got there: a glitch, or another body under this name.
    Jump,
    /// It is one of the first.
    Settling,
}

impl Fix {
    /// Bridges a short gap.
    pub fn later(&self, seconds: f64) -> Self {
        let dt = seconds.clamp(-HORIZON, HORIZON);
        let pose = Pose {
            position: self.pose.position + (self.velocity + self.acceleration * (dt / 2.0)) * dt,
            q_world_body: self.pose.q_world_body * UnitQuaternion::from_scaled_axis(self.body_rate * dt),
        };
        Self { t: self.t + seconds, pose, velocity: self.velocity + self.acceleration * dt, ..*self }
    }
}

#[derive(Default)]
pub struct PoseFilter {
    fix: Fix,
    accepted: u32,
    last: Option<Pose>,
    noisy: bool,
}

impl PoseFilter {
    /// `t` and `pose` must be finite.
    pub fn update(&mut self, t: f64, pose: Pose) -> Result<Fix, Rejected> {
        let dt = t - self.fix.t;
        if self.accepted > 0 && (-FORGET..1e-5).contains(&dt) {
            return Err(Rejected::Repeated);
        }
        match self.last.replace(pose) {
            Some(last) if last == pose && self.noisy => return Err(Rejected::Frozen),
            Some(last) => self.noisy |= last != pose,
            None => {}
        }
        // After a gap that cannot be bridged, the trackers start afresh from the first pose that is within reach.
        let reach = GATE[0] + self.fix.velocity.norm() * dt + GATE_ACCELERATION[0] * HORIZON * HORIZON;
        let resumes = dt > LONGEST_GAP && (pose.position - self.fix.pose.position).norm() < reach;
        if self.accepted == 0 || resumes || dt.abs() >= FORGET {
            (self.fix, self.accepted) = (Fix { t, pose, ..Fix::default() }, 1);
            return Err(Rejected::Settling);
        }
        // Until the trackers can predict, only a pose's distance from the last can be judged.
        let moved = (pose.position - self.fix.pose.position).norm();
        if self.accepted < SETTLING && moved > GATE[0] + FASTEST * dt {
            (self.fix, self.accepted) = (Fix { t, pose, ..Fix::default() }, 1);
            return Err(Rejected::Jump);
        }
        let mut fix = self.fix.later(dt);
        let miss = pose.position - fix.pose.position;
        let turn = (fix.pose.q_world_body.inverse() * pose.q_world_body).scaled_axis();
        let allowed = |part: usize| GATE[part] + GATE_ACCELERATION[part] * dt.min(HORIZON).powi(2) / 2.0;
        let outside = miss.norm() > allowed(0) || turn.norm() > allowed(1);
        if dt > LONGEST_GAP || (self.accepted >= SETTLING && outside) {
            return Err(Rejected::Jump);
        }

        // A glitch inside the gate must not throw the rates so far that the good poses after it fall outside.
        let pull =
            |part: usize| if self.accepted < SETTLING { f64::MAX } else { allowed(part) - (1.0 - PULL) * GATE[part] };
        let (miss, turn) = (miss.cap_magnitude(pull(0)), turn.cap_magnitude(pull(1)));

        // The second pose gives the rates outright.
        let [share, turn_share] =
            [POSITION_BANDWIDTH, ATTITUDE_BANDWIDTH].map(|bandwidth| smoothing_factor(bandwidth, dt));
        let kept = 1.0 - share;
        let [position, velocity, acceleration, attitude, rate] = match self.accepted {
            1 => [1.0, 1.0, 0.0, 1.0, 1.0],
            _ => [
                1.0 - kept.powi(3),
                1.5 * share * share * (1.0 + kept),
                share.powi(3),
                turn_share * (2.0 - turn_share),
                turn_share * turn_share,
            ],
        };
        fix.pose.position += miss * position;
        fix.velocity += miss * (velocity / dt);
        fix.acceleration += miss * (acceleration / (dt * dt));
        fix.pose.q_world_body *= UnitQuaternion::from_scaled_axis(turn * attitude);
        fix.pose.q_world_body.renormalize_fast();
        fix.body_rate += turn * (rate / dt);
        (self.fix, self.accepted) = (fix, self.accepted.saturating_add(1));
        if self.accepted < SETTLING { Err(Rejected::Settling) } else { Ok(fix) }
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
