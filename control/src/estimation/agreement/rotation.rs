//! Compares the feed's attitude with the autopilot's tilt and gyro.
//!
//! Two residuals are formed in the body frame, where neither depends on the world's heading:
//!
//! ```text
//! tilt = | q_feed⁻¹·z - q_autopilot⁻¹·z |
//! turn' = (ω_feed - ω_gyro) - turn / MEMORY
//! ```
//!
//! A feed that is only late by `d` gives at most `d·|ω|` in each, which is allowed for. The gyro is independent of
//! the feed even when the autopilot's estimator fuses the feed's poses.

use std::f64::consts::{FRAC_PI_2, PI};

use nalgebra::{Quaternion, UnitQuaternion, Vector3};

use super::{Inertial, Mismatch};
use crate::math::low_pass::smoothing_factor;

/// The residual, in radians, beyond which the two disagree. An autopilot's tilt is good to a few degrees.
const TOLERANCE: f64 = 0.17;
/// The difference in latency that is allowed for, s.
const LATENCY: f64 = 0.06;
/// The time constant of the turn residual and of each hypothesis's score, s. A gyro bias of 0.05 rad/s adds 0.025 rad.
const MEMORY: f64 = 0.5;
/// The difference of rates counts up to this, in rad/s, so that one wild sample of the gyro stays within the tolerance.
const LARGEST_RATE_ERROR: f64 = 4.0;
/// Seconds of disagreement that raise a mismatch, the same if a hypothesis is conclusive, and seconds of
/// evidence against it that clear it.
const RAISE: f64 = 0.06;
const RAISE_CONCLUSIVE: f64 = 0.025;
const CLEAR: f64 = 0.5;
/// A hypothesis explains the disagreement if it leaves less than this share of the squared residual.
const EXPLAINED: f64 = 0.2;
/// Two hypotheses fit alike if they differ by less than this share of it.
const ALIKE: f64 = 0.02;
/// A gyro is precise, so a turn residual of only this many radians counts if a hypothesis leaves less than this share
/// of its square. A wrong body axis makes the control loop unstable, and must be found while the tilt is small.
const CONCLUSIVE: (f64, f64) = (0.04, 0.1);
/// No hypothesis is credited with a smaller turn residual than this, rad.
const GYRO_NOISE: f64 = 0.002;
/// A body rate, in rad/s, at which a feed that turns wrongly would show it.
const TURNING: f64 = 0.5;

type Attitude = UnitQuaternion<f64>;
/// A mistake, and the function that undoes it.
type Hypothesis = (Mismatch, fn(Attitude) -> Attitude);

fn about_x(angle: f64) -> Attitude {
    Attitude::from_axis_angle(&Vector3::x_axis(), angle)
}

fn about_z(angle: f64) -> Attitude {
    Attitude::from_axis_angle(&Vector3::z_axis(), angle)
}

const fn body_yaw<const DEGREES: i16>() -> Hypothesis {
    (Mismatch::BodyYaw((DEGREES as f64).to_radians()), |q| q * about_z(-f64::from(DEGREES).to_radians()))
}

/// Where several fit alike, the first is named.
const HYPOTHESES: [Hypothesis; 20] = [
    (Mismatch::UpAxis, |q| about_x(FRAC_PI_2) * q * about_x(-FRAC_PI_2)),
    (Mismatch::UpAxis, |q| about_x(-FRAC_PI_2) * q * about_x(FRAC_PI_2)),
    (Mismatch::UpAxis, |q| about_x(FRAC_PI_2) * q),
    (Mismatch::UpAxis, |q| about_x(-FRAC_PI_2) * q),
    (Mismatch::UpsideDown, |q| about_x(PI) * q),
    (Mismatch::UpsideDown, |q| q * about_x(PI)),
    body_yaw::<90>(),
    body_yaw::<-90>(),
    body_yaw::<180>(),
    body_yaw::<45>(),
    body_yaw::<-45>(),
    body_yaw::<65>(),
    body_yaw::<-65>(),
    body_yaw::<135>(),
    body_yaw::<-135>(),
    (Mismatch::UpsideDown, |q| about_x(PI) * q * about_x(PI)),
    // Angles that were meant as Rz·Ry·Rx have been composed as Rx·Ry·Rz, or the reverse.
    (Mismatch::RotationOrder, |q| {
        let (roll, pitch, yaw) = q.inverse().euler_angles();
        Attitude::from_euler_angles(-roll, -pitch, -yaw)
    }),
    (Mismatch::RotationOrder, |q| {
        let (roll, pitch, yaw) = q.euler_angles();
        Attitude::from_euler_angles(-roll, -pitch, -yaw).inverse()
    }),
    (Mismatch::Inverted, |q| q.inverse()),
    (Mismatch::QuaternionOrder, |q| Attitude::new_unchecked(Quaternion::new(q.i, q.j, q.k, q.w))),
];

/// The residuals of the feed under one hypothesis.
#[derive(Clone, Copy, Default)]
struct Residuals {
    last: Attitude,
    tilt: f64,
    turn: Vector3<f64>,
    /// The means of the sum of both squared residuals, and of the turn's alone.
    score: f64,
    turn_score: f64,
}

impl Residuals {
    /// `step` holds the seconds since the last sample, and the share of the memory that they replace.
    fn update(&mut self, feed: Attitude, up: Vector3<f64>, gyro: Vector3<f64>, step: Option<(f64, f64)>) {
        self.tilt = (feed.inverse_transform_vector(&Vector3::z()) - up).norm();
        if let Some((dt, share)) = step {
            // For a small turn, the rotation vector is twice the quaternion's vector part.
            let turned = self.last.inverse() * feed;
            let error = turned.imag() * 2.0_f64.copysign(turned.w) - gyro * dt;
            self.turn += error.cap_magnitude(LARGEST_RATE_ERROR * dt) - self.turn * share;
            self.score += share * (self.tilt * self.tilt + self.turn.norm_squared() - self.score);
            self.turn_score += share * (self.turn.norm_squared() - self.turn_score);
        } else {
            self.turn = Vector3::zeros();
        }
        self.last = feed;
    }

    fn largest(&self) -> f64 {
        self.tilt.max(self.turn.norm())
    }
}

#[derive(Default)]
pub(super) struct RotationCheck {
    as_given: Residuals,
    corrected: [Residuals; HYPOTHESES.len()],
    /// The recent peak of the body rate, rad/s, and the last sample of it.
    peak_rate: f64,
    last_rate: f64,
    /// Seconds of evidence for a change of `found`.
    evidence: f64,
    /// The mismatch, and the index of the hypothesis that explains it.
    found: Option<(Mismatch, Option<usize>)>,
}

impl RotationCheck {
    pub fn mismatch(&self) -> Option<Mismatch> {
        self.found.map(|(mismatch, _)| mismatch)
    }

    pub fn update(&mut self, feed: Attitude, inertial: &Inertial, dt: Option<f64>) {
        let up = inertial.q_world_body.inverse_transform_vector(&Vector3::z());
        let step = dt.map(|dt| (dt, smoothing_factor(MEMORY.recip(), dt)));
        self.as_given.update(feed, up, inertial.body_rate, step);
        for (residuals, (_, correct)) in self.corrected.iter_mut().zip(HYPOTHESES) {
            residuals.update(correct(feed), up, inertial.body_rate, step);
        }
        let Some((dt, share)) = step else { return };
        // The lesser of two samples, so that one wild sample does not widen the tolerance.
        let rate = std::mem::replace(&mut self.last_rate, inertial.body_rate.norm()).min(self.last_rate);
        self.peak_rate = rate.max(self.peak_rate * (1.0 - share));
        let tolerance = TOLERANCE + LATENCY * self.peak_rate;
        let conclusive =
            self.as_given.turn.norm() > CONCLUSIVE.0 && (0..HYPOTHESES.len()).any(|index| self.explains_turn(index));
        let disagrees = conclusive || self.as_given.largest() > tolerance;
        let (counts, needed) = match self.found {
            None => (disagrees, if conclusive { RAISE_CONCLUSIVE } else { RAISE }),
            Some((_, Some(index))) => (!disagrees && self.corrected[index].largest() > tolerance, CLEAR),
            Some((Mismatch::Rotation, None)) => (!disagrees && rate > TURNING, CLEAR),
            Some((_, None)) => (!disagrees, CLEAR),
        };
        self.evidence = (self.evidence + if counts { dt } else { -dt }).max(0.0);
        if self.evidence >= needed {
            (self.found, self.evidence) = (self.found.is_none().then(|| self.diagnose()), 0.0);
        } else if disagrees && self.found.is_some_and(|(_, index)| index.is_none_or(|index| !self.explains(index))) {
            // More motion can refute the first diagnosis, or give one where there was none.
            self.found = Some(self.diagnose()).filter(|(_, index)| index.is_some()).or(self.found);
        }
    }

    fn explains_turn(&self, index: usize) -> bool {
        let (corrected, as_given) = (&self.corrected[index], &self.as_given);
        corrected.turn_score + GYRO_NOISE * GYRO_NOISE < CONCLUSIVE.1 * as_given.turn_score
            && corrected.score < as_given.score
    }

    fn explains(&self, index: usize) -> bool {
        self.corrected[index].score < EXPLAINED * self.as_given.score || self.explains_turn(index)
    }

    fn diagnose(&self) -> (Mismatch, Option<usize>) {
        let explaining = (0..HYPOTHESES.len()).filter(|index| self.explains(*index));
        let best = explaining.clone().map(|index| self.corrected[index].score).fold(f64::INFINITY, f64::min);
        let fits = |index: &usize| self.corrected[*index].score <= best + ALIKE * self.as_given.score;
        match explaining.clone().find(fits) {
            Some(index) => (HYPOTHESES[index].0, Some(index)),
            None if self.as_given.tilt > self.as_given.turn.norm() => {
                (Mismatch::Tilt(2.0 * (self.as_given.tilt / 2.0).min(1.0).asin()), None)
            }
            None => (Mismatch::Rotation, None),
        }
    }
}
