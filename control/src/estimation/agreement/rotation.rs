//! Compares the feed's attitude with the autopilot's tilt and gyro.
//!
//! Two residuals are formed in the body frame, where neither depends on the heading of the world frame:
//!
//! ```text
//! tilt = | q_feed⁻¹·z - q_autopilot⁻¹·z |
//! drift' = (ω_feed - ω_gyro) - drift / TIME_CONSTANT
//! ```
//!
//! `tilt` compares the two directions of the vertical. `drift` is a leaky integral of the difference between the body
//! rates. The gyro is independent of the feed, so `drift` is valid even when the autopilot fuses the feed's poses.
//!
//! A feed that is correct but late by `d` seconds gives at most `d·|ω|` in each residual, and the tolerance allows for
//! that. Both residuals are computed for the feed as it is given, and again under the correction of each hypothesis.

use std::f64::consts::{FRAC_PI_2, PI};

use nalgebra::{Quaternion, UnitQuaternion, Vector3};

use super::{AutopilotSample, Mismatch};
use crate::math::low_pass::smoothing_factor;

/// The feed disagrees if a residual exceeds this many radians, which is 10°. An autopilot's tilt is good to a few
/// degrees.
const TOLERANCE: f64 = 0.17;
/// The feed may be this many seconds earlier or later than the autopilot, since the two arrive over different links.
const LATENCY_TOLERANCE: f64 = 0.06;
/// The time constant of the drift residual and of the mean squares, in seconds. A gyro bias of 0.05 rad/s then causes a
/// drift of only 0.025 rad.
const TIME_CONSTANT: f64 = 0.5;
/// The difference between the body rates is limited to this, in rad/s, so that one outlier of the gyro stays within the
/// tolerance.
const MAX_RATE_ERROR: f64 = 4.0;
/// A disagreement is reported after this many seconds, which is long enough to ignore single outliers.
const REPORT_SECONDS: f64 = 0.06;
/// It is reported after this many seconds if a hypothesis explains the drift, which chance is unlikely to do.
const CONCLUSIVE_REPORT_SECONDS: f64 = 0.025;
/// A mismatch is cleared after this many seconds of evidence against it, which is one time constant.
const CLEAR_SECONDS: f64 = 0.5;
/// A hypothesis explains the disagreement if its correction leaves less than this fraction of the mean square residual.
/// The rest allows for latency and for the autopilot's own error.
const MAX_UNEXPLAINED: f64 = 0.2;
/// Two hypotheses fit equally well if their mean squares differ by less than this fraction of the uncorrected one.
const TIE_TOLERANCE: f64 = 0.02;
/// A gyro is precise, so a drift of only this many radians is a disagreement if a hypothesis explains it. A wrong body
/// axis makes the control loop unstable, and must be found while the tilt is still small.
const MIN_CONCLUSIVE_DRIFT: f64 = 0.04;
/// To explain the drift alone, a hypothesis must leave less than this fraction of its mean square. This is stricter
/// than [`MAX_UNEXPLAINED`], because it is applied to smaller residuals.
const MAX_UNEXPLAINED_DRIFT: f64 = 0.1;
/// The drift that the gyro's noise causes, in radians. It is added to each hypothesis's, so that none can explain
/// noise.
const GYRO_NOISE: f64 = 0.002;
/// Above this body rate, in rad/s, a feed that does not rotate with the gyro would exceed the tolerance.
const MIN_REVEALING_RATE: f64 = 0.5;

type Attitude = UnitQuaternion<f64>;
/// A mistake, and the correction that undoes it.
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

/// The mistakes that are tested. If several fit equally well, the first of them is reported.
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

/// The step from one sample to the next.
#[derive(Clone, Copy)]
struct Step {
    dt: f64,
    /// The smoothing factor of [`TIME_CONSTANT`] for this step.
    alpha: f64,
}

/// The residuals of the feed, either as given or under one hypothesis's correction.
#[derive(Clone, Copy, Default)]
struct Residuals {
    last_attitude: Attitude,
    /// The distance between the two unit vectors that point up. For small angles it is the angle in radians.
    tilt: f64,
    /// The leaky integral of the difference between the body rates, in radians.
    drift: Vector3<f64>,
    /// The running mean of `tilt² + |drift|²`.
    mean_square: f64,
    /// The running mean of `|drift|²`.
    mean_square_drift: f64,
}

impl Residuals {
    /// `up` is the autopilot's vertical in the body frame. `step` is `None` for the first sample and after a gap.
    fn update(&mut self, feed: Attitude, up: Vector3<f64>, gyro: Vector3<f64>, step: Option<Step>) {
        self.tilt = (feed.inverse_transform_vector(&Vector3::z()) - up).norm();
        if let Some(Step { dt, alpha }) = step {
            // For a small rotation, the rotation vector is twice the quaternion's vector part.
            let rotation = self.last_attitude.inverse() * feed;
            let error = rotation.imag() * 2.0_f64.copysign(rotation.w) - gyro * dt;
            self.drift += error.cap_magnitude(MAX_RATE_ERROR * dt) - self.drift * alpha;
            self.mean_square += alpha * (self.tilt * self.tilt + self.drift.norm_squared() - self.mean_square);
            self.mean_square_drift += alpha * (self.drift.norm_squared() - self.mean_square_drift);
        } else {
            self.drift = Vector3::zeros();
        }
        self.last_attitude = feed;
    }

    fn largest(&self) -> f64 {
        self.tilt.max(self.drift.norm())
    }
}

#[derive(Clone, Copy)]
struct Diagnosis {
    mismatch: Mismatch,
    /// The index in [`HYPOTHESES`] of the one that explains the mismatch, if any does.
    hypothesis: Option<usize>,
}

/// The comparison of the attitudes.
#[derive(Default)]
pub(super) struct RotationCheck {
    as_given: Residuals,
    corrected: [Residuals; HYPOTHESES.len()],
    /// The recent peak of the body rate's magnitude, in rad/s. It decays with [`TIME_CONSTANT`].
    peak_rate: f64,
    /// The body rate's magnitude in the previous sample, in rad/s.
    last_rate: f64,
    /// The seconds that favoured reporting or clearing a mismatch, minus the seconds that did not.
    evidence_seconds: f64,
    diagnosis: Option<Diagnosis>,
}

impl RotationCheck {
    pub fn mismatch(&self) -> Option<Mismatch> {
        self.diagnosis.map(|diagnosis| diagnosis.mismatch)
    }

    /// `dt` is the seconds since the previous sample, or `None` for the first sample and after a gap.
    pub fn update(&mut self, feed: Attitude, autopilot: &AutopilotSample, dt: Option<f64>) {
        let up = autopilot.q_world_body.inverse_transform_vector(&Vector3::z());
        let step = dt.map(|dt| Step { dt, alpha: smoothing_factor(TIME_CONSTANT.recip(), dt) });
        self.as_given.update(feed, up, autopilot.body_rate, step);
        for (residuals, (_, correct)) in self.corrected.iter_mut().zip(HYPOTHESES) {
            residuals.update(correct(feed), up, autopilot.body_rate, step);
        }
        let Some(Step { dt, alpha }) = step else { return };
        // The smaller of two consecutive rates is used, so that one outlier does not widen the tolerance.
        let rate = std::mem::replace(&mut self.last_rate, autopilot.body_rate.norm()).min(self.last_rate);
        self.peak_rate = rate.max(self.peak_rate * (1.0 - alpha));
        self.update_diagnosis(rate, dt);
    }

    /// Reports, revises or clears the mismatch. `rate` is the magnitude of the body rate, in rad/s.
    fn update_diagnosis(&mut self, rate: f64, dt: f64) {
        let tolerance = TOLERANCE + LATENCY_TOLERANCE * self.peak_rate;
        let conclusive = self.as_given.drift.norm() > MIN_CONCLUSIVE_DRIFT
            && (0..HYPOTHESES.len()).any(|index| self.explains_drift(index));
        let disagrees = conclusive || self.as_given.largest() > tolerance;
        let (favours_change, seconds_needed) = match self.diagnosis {
            None => (disagrees, if conclusive { CONCLUSIVE_REPORT_SECONDS } else { REPORT_SECONDS }),
            Some(diagnosis) => (!disagrees && self.would_reveal(diagnosis, rate, tolerance), CLEAR_SECONDS),
        };
        self.evidence_seconds = (self.evidence_seconds + if favours_change { dt } else { -dt }).max(0.0);
        let is_unexplained = |diagnosis: Diagnosis| diagnosis.hypothesis.is_none_or(|index| !self.explains(index));
        if self.evidence_seconds >= seconds_needed {
            self.diagnosis = self.diagnosis.is_none().then(|| self.diagnose());
            self.evidence_seconds = 0.0;
        } else if disagrees && self.diagnosis.is_some_and(is_unexplained) {
            // More motion can refute the first hypothesis, or single one out where none fitted before.
            self.diagnosis = Some(self.diagnose()).filter(|new| new.hypothesis.is_some()).or(self.diagnosis);
        }
    }

    /// Returns whether the present motion would make the feed disagree if `diagnosis` were right.
    fn would_reveal(&self, diagnosis: Diagnosis, rate: f64, tolerance: f64) -> bool {
        match diagnosis {
            Diagnosis { hypothesis: Some(index), .. } => self.corrected[index].largest() > tolerance,
            Diagnosis { mismatch: Mismatch::Rotation, .. } => rate > MIN_REVEALING_RATE,
            _ => true,
        }
    }

    /// Returns whether this hypothesis removes nearly all of the drift, and also lowers both residuals taken together.
    fn explains_drift(&self, index: usize) -> bool {
        let (corrected, as_given) = (&self.corrected[index], &self.as_given);
        corrected.mean_square_drift + GYRO_NOISE * GYRO_NOISE < MAX_UNEXPLAINED_DRIFT * as_given.mean_square_drift
            && corrected.mean_square < as_given.mean_square
    }

    fn explains(&self, index: usize) -> bool {
        self.corrected[index].mean_square < MAX_UNEXPLAINED * self.as_given.mean_square || self.explains_drift(index)
    }

    /// Picks the hypothesis that fits best. If none fits, it names the larger residual.
    fn diagnose(&self) -> Diagnosis {
        let mut candidates = (0..HYPOTHESES.len()).filter(|index| self.explains(*index));
        let mean_square = |index: usize| self.corrected[index].mean_square;
        let best = candidates.clone().map(mean_square).fold(f64::INFINITY, f64::min);
        let hypothesis =
            candidates.find(|index| mean_square(*index) <= best + TIE_TOLERANCE * self.as_given.mean_square);
        let mismatch = match hypothesis {
            Some(index) => HYPOTHESES[index].0,
            None if self.as_given.tilt > self.as_given.drift.norm() => {
                // The residual is a chord of the unit circle, and this is the angle that it spans.
                Mismatch::Tilt(2.0 * (self.as_given.tilt / 2.0).min(1.0).asin())
            }
            None => Mismatch::Rotation,
        };
        Diagnosis { mismatch, hypothesis }
    }
}
