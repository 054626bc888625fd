//! Compares the feed's velocity with the autopilot's.
//!
//! Both are high-passed, which leaves what the autopilot's accelerometers measured and removes the drift of its
//! barometer or satellite receiver. With `f` the feed's velocity, `a` the autopilot's in the feed's world, and `M` a
//! hypothesis's correction, the residual is the mean of `|M·f - a|²` over the axes that the autopilot knows.
//!
//! Here the autopilot is the less accurate of the two. So a large residual alone raises nothing: a mismatch is raised
//! only if one hypothesis removes nearly all of it.

use nalgebra::{Matrix3, Vector3};

use super::{Inertial, Mismatch, heading_offset};
use crate::estimation::pose::Fix;
use crate::math::low_pass::smoothing_factor;

/// The time constants of the high-pass filter and of the means, s.
const HIGH_PASS: f64 = 1.0;
const MEMORY: f64 = 0.5;
/// The RMS residual, in m/s, below which the two agree.
const TOLERANCE: f64 = 0.08;
/// The RMS velocity, in m/s, that the feed must show before its scale is judged, or a mismatch is refuted. An estimator
/// that takes the vehicle to be at rest ignores slow motion.
const BRISK: f64 = 0.2;
/// A hypothesis explains the disagreement if it leaves less than this share of the squared residual.
const EXPLAINED: f64 = 0.1;
/// The smallest wrong scale that is named. Feet give 3.28.
const SMALLEST_SCALE: f64 = 2.5;
/// The autopilot's RMS velocity, in m/s, below which it is too noisy to measure a scale by.
const SLOWEST: f64 = 0.03;
/// The autopilot's velocity changes by at most this, in m/s², so that one wild sample counts for little.
const LARGEST_ACCELERATION: f64 = 30.0;
/// Seconds for which the evidence must last.
const PERSISTENCE: f64 = 0.06;

/// Each mistake, and for each axis of the true velocity the feed's axis that holds it, counted from 1 and signed.
const HYPOTHESES: [(Mismatch, [i8; 3]); 11] = [
    (Mismatch::UpsideDown, [1, 2, -3]),
    (Mismatch::UpsideDown, [1, -2, -3]),
    (Mismatch::UpAxis, [1, -3, 2]),
    (Mismatch::UpAxis, [1, 3, -2]),
    (Mismatch::HorizontalAxes, [1, -2, 3]),
    (Mismatch::HorizontalAxes, [-1, 2, 3]),
    (Mismatch::HorizontalAxes, [-1, -2, 3]),
    (Mismatch::HorizontalAxes, [2, 1, 3]),
    (Mismatch::HorizontalAxes, [2, -1, 3]),
    (Mismatch::HorizontalAxes, [-2, 1, 3]),
    (Mismatch::HorizontalAxes, [-2, -1, 3]),
];
const AS_GIVEN: [i8; 3] = [1, 2, 3];

#[derive(Default)]
struct Moments {
    /// The low-passed velocities of the feed and of the autopilot, and the autopilot's last one.
    slow: [Vector3<f64>; 2],
    autopilot: Vector3<f64>,
    /// The means of `f²` and `a²` by axis, and of `f·aᵀ`.
    feed_squared: Vector3<f64>,
    autopilot_squared: Vector3<f64>,
    product: Matrix3<f64>,
    /// The first axis that the autopilot knows: 0, or 2 if it knows only the vertical.
    first_axis: usize,
}

impl Moments {
    /// The means of `|M·f|²`, `M·f · a` and `|a|²`.
    fn under(&self, axes: [i8; 3]) -> Vector3<f64> {
        let of_axis = |axis: usize| {
            let (from, sign) = (usize::from(axes[axis].unsigned_abs()) - 1, f64::from(axes[axis].signum()));
            Vector3::new(self.feed_squared[from], sign * self.product[(from, axis)], self.autopilot_squared[axis])
        };
        (self.first_axis..3).map(of_axis).sum()
    }

    fn residual(&self, axes: [i8; 3]) -> f64 {
        self.under(axes).dot(&Vector3::new(1.0, -2.0, 1.0))
    }

    fn diagnose(&self) -> Option<Mismatch> {
        let residual = Some(self.residual(AS_GIVEN)).filter(|residual| *residual > TOLERANCE * TOLERANCE)?;
        let [feed, product, autopilot]: [f64; 3] = self.under(AS_GIVEN).into();
        let scale = product / autopilot.max(SLOWEST * SLOWEST);
        if feed > BRISK * BRISK && scale > SMALLEST_SCALE && feed - scale * product < EXPLAINED * residual {
            return Some(Mismatch::Scale(scale));
        }
        // The autopilot must have seen the motion too, or a hypothesis could fit by moving it to an unknown axis.
        let fits = |axes| self.residual(axes) < EXPLAINED * residual.min(4.0 * autopilot);
        HYPOTHESES.into_iter().find(|(_, axes)| fits(*axes)).map(|(mismatch, _)| mismatch)
    }

    /// Whether the vehicle has moved along the axes that would show this mismatch, and the two have agreed.
    fn refutes(&self, mismatch: Mismatch) -> bool {
        let moved = match mismatch {
            Mismatch::HorizontalAxes if self.first_axis > 0 => 0.0,
            Mismatch::HorizontalAxes => self.autopilot_squared.xy().min(),
            _ => self.autopilot_squared.z,
        };
        moved > BRISK * BRISK && self.residual(AS_GIVEN) < EXPLAINED * moved
    }
}

#[derive(Default)]
pub(super) struct TranslationCheck {
    moments: Option<Moments>,
    /// Seconds of evidence for a change of `found`.
    evidence: f64,
    found: Option<Mismatch>,
}

impl TranslationCheck {
    pub fn mismatch(&self) -> Option<Mismatch> {
        self.found
    }

    pub fn update(&mut self, fix: &Fix, inertial: &Inertial, dt: Option<f64>) {
        let Some((vertical, dt)) = inertial.vertical_velocity.zip(dt) else {
            self.moments = None;
            return;
        };
        let first_axis = if inertial.horizontal_velocity.is_some() { 0 } else { 2 };
        let measured = heading_offset(fix.pose.q_world_body, inertial.q_world_body)
            .inverse_transform_vector(&inertial.horizontal_velocity.unwrap_or_default().push(vertical));
        self.moments.take_if(|moments| moments.first_axis != first_axis);
        let moments = self.moments.get_or_insert_with(|| Moments {
            slow: [fix.velocity, measured],
            autopilot: measured,
            first_axis,
            ..Moments::default()
        });
        moments.autopilot += (measured - moments.autopilot).cap_magnitude(LARGEST_ACCELERATION * dt);
        let [feed, autopilot] = [fix.velocity - moments.slow[0], moments.autopilot - moments.slow[1]];
        let [slow_share, share] = [HIGH_PASS, MEMORY].map(|seconds| smoothing_factor(seconds.recip(), dt));
        moments.slow = [moments.slow[0] + feed * slow_share, moments.slow[1] + autopilot * slow_share];
        moments.feed_squared += (feed.component_mul(&feed) - moments.feed_squared) * share;
        moments.autopilot_squared += (autopilot.component_mul(&autopilot) - moments.autopilot_squared) * share;
        moments.product += (feed * autopilot.transpose() - moments.product) * share;

        let next = moments.diagnose().or(self.found.filter(|found| !moments.refutes(*found)));
        // More motion can tell apart two mistakes that looked alike at first.
        self.found = self.found.map(|found| next.unwrap_or(found));
        self.evidence = if next.is_some() == self.found.is_some() { 0.0 } else { self.evidence + dt };
        if self.evidence >= PERSISTENCE {
            (self.found, self.evidence) = (next, 0.0);
        }
    }
}
