//! Compares the feed's velocity with the autopilot's.
//!
//! Both velocities are high-pass filtered. That keeps what the autopilot's accelerometers measured, and removes the
//! drift of its barometer or satellite receiver. Let `f` be the feed's filtered velocity, `a` the autopilot's in the
//! feed's world frame, and `M` the signed permutation of the axes that a hypothesis proposes. Then
//!
//! ```text
//! residual(M) = E|M·f - a|² = E|M·f|² - 2·E[M·f · a] + E|a|²
//! ```
//!
//! over the axes that the autopilot measures, so one set of second moments serves all hypotheses. A wrong unit is
//! tested by a least-squares fit of `f ≈ scale · a`.
//!
//! The autopilot's velocity is the less accurate of the two, so a large residual alone is not reported. A mismatch is
//! reported only if one hypothesis removes nearly all of the residual.

use nalgebra::{Matrix3, Vector3};

use super::{AutopilotSample, Mismatch, heading_offset};
use crate::estimation::pose::Fix;
use crate::math::low_pass::smoothing_factor;
use crate::math::timer::Timer;

/// The time constant of the high-pass filter, in seconds. It passes the motion of a carried vehicle, and not slow
/// drift.
const HIGH_PASS_TIME_CONSTANT: f64 = 1.0;
/// The time constant of the second moments, in seconds. It trades their noise against the time to detect a mismatch.
const MOMENTS_TIME_CONSTANT: f64 = 0.5;
/// The velocities agree if the RMS residual is below this, in m/s. It allows for the noise of the autopilot's estimate.
const TOLERANCE: f64 = 0.08;
/// The RMS velocity, in m/s, that is needed to judge the scale or to clear a mismatch. An autopilot that believes the
/// vehicle to be at rest ignores slower motion.
const MIN_REVEALING_SPEED: f64 = 0.2;
/// A hypothesis explains the disagreement if it leaves less than this fraction of the residual. The fraction is small,
/// so that an error of the autopilot is unlikely to fit a hypothesis by chance.
const MAX_UNEXPLAINED: f64 = 0.1;
/// The largest residual that wrong axes can cause, as a multiple of `E|a|²`. It is reached when `f = -a`.
const MAX_AXES_RESIDUAL: f64 = 4.0;
/// The smallest scale error that is reported. The nearest wrong unit, feet, gives 3.28.
const MIN_SCALE_ERROR: f64 = 2.5;
/// In the fit of the scale, the autopilot's RMS velocity counts as at least this, in m/s. Less is mostly noise.
const MIN_AUTOPILOT_SPEED: f64 = 0.03;
/// The autopilot's velocity is rate-limited to this, in m/s², so that one outlier has little effect. It is about 3 g.
const MAX_ACCELERATION: f64 = 30.0;
/// A mismatch is reported or cleared once the evidence has lasted this many seconds, which ignores single samples.
const PERSISTENCE_SECONDS: f64 = 0.06;

/// A signed permutation of the axes. For each true axis, it gives the axis of the feed that holds it, counted from 1
/// and negative if reversed. For example, `[1, -3, 2]` means that the true velocity is the feed's `(x, -z, y)`.
type AxisMap = [i8; 3];

const AS_GIVEN: AxisMap = [1, 2, 3];
/// The mistakes that are tested, each with its correction. The first one that fits is reported.
const HYPOTHESES: [(Mismatch, AxisMap); 11] = [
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

/// The filters on both velocities, and the second moments of their outputs `f` and `a`.
#[derive(Default)]
struct Moments {
    /// Whether the autopilot measures the horizontal velocity as well as the vertical one.
    has_horizontal: bool,
    /// The autopilot's velocity after the limit of [`MAX_ACCELERATION`], in m/s.
    autopilot_limited: Vector3<f64>,
    /// The low-pass filtered velocities, in m/s. Subtracting them gives the high-pass filtered ones.
    feed_trend: Vector3<f64>,
    autopilot_trend: Vector3<f64>,
    /// `E[f²]` for each axis.
    feed_squared: Vector3<f64>,
    /// `E[a²]` for each axis.
    autopilot_squared: Vector3<f64>,
    /// `E[f·aᵀ]`.
    product: Matrix3<f64>,
}

impl Moments {
    /// Starts the filters in the steady state for these velocities.
    fn starting_at(feed: Vector3<f64>, autopilot: Vector3<f64>, has_horizontal: bool) -> Self {
        Self {
            has_horizontal,
            autopilot_limited: autopilot,
            feed_trend: feed,
            autopilot_trend: autopilot,
            ..Self::default()
        }
    }

    /// Adds one sample of each velocity, both in the feed's world frame.
    fn update(&mut self, feed: Vector3<f64>, autopilot: Vector3<f64>, dt: f64) {
        self.autopilot_limited += (autopilot - self.autopilot_limited).cap_magnitude(MAX_ACCELERATION * dt);
        let (f, a) = (feed - self.feed_trend, self.autopilot_limited - self.autopilot_trend);
        let trend_alpha = smoothing_factor(HIGH_PASS_TIME_CONSTANT.recip(), dt);
        self.feed_trend += f * trend_alpha;
        self.autopilot_trend += a * trend_alpha;
        let alpha = smoothing_factor(MOMENTS_TIME_CONSTANT.recip(), dt);
        self.feed_squared += (f.component_mul(&f) - self.feed_squared) * alpha;
        self.autopilot_squared += (a.component_mul(&a) - self.autopilot_squared) * alpha;
        self.product += (f * a.transpose() - self.product) * alpha;
    }

    /// Returns `E|M·f|²`, `E[M·f · a]` and `E|a|²` for the permutation `M`, over the axes that the autopilot measures.
    fn corrected(&self, axes: AxisMap) -> Vector3<f64> {
        let of_axis = |axis: usize| {
            let (from, sign) = (usize::from(axes[axis].unsigned_abs()) - 1, f64::from(axes[axis].signum()));
            Vector3::new(self.feed_squared[from], sign * self.product[(from, axis)], self.autopilot_squared[axis])
        };
        let measured_axes = if self.has_horizontal { 0..3 } else { 2..3 };
        measured_axes.map(of_axis).sum()
    }

    /// Returns `E|M·f - a|²`, in m²/s².
    fn residual(&self, axes: AxisMap) -> f64 {
        self.corrected(axes).dot(&Vector3::new(1.0, -2.0, 1.0))
    }

    /// Returns the mistake that explains the residual, if the residual is large and there is one.
    fn diagnose(&self) -> Option<Mismatch> {
        let residual = Some(self.residual(AS_GIVEN)).filter(|residual| *residual > TOLERANCE * TOLERANCE)?;
        let [feed_squared, product, autopilot_squared]: [f64; 3] = self.corrected(AS_GIVEN).into();
        let scale = product / autopilot_squared.max(MIN_AUTOPILOT_SPEED * MIN_AUTOPILOT_SPEED);
        let scale_fits = feed_squared - scale * product < MAX_UNEXPLAINED * residual;
        if feed_squared > MIN_REVEALING_SPEED * MIN_REVEALING_SPEED && scale > MIN_SCALE_ERROR && scale_fits {
            return Some(Mismatch::Scale(scale));
        }
        // The autopilot must have seen the motion too. Otherwise a hypothesis could fit merely by moving the feed's
        // velocity to an axis that the autopilot does not measure.
        let explainable = residual.min(MAX_AXES_RESIDUAL * autopilot_squared);
        let fits = |axes| self.residual(axes) < MAX_UNEXPLAINED * explainable;
        HYPOTHESES.into_iter().find(|(_, axes)| fits(*axes)).map(|(mismatch, _)| mismatch)
    }

    /// Returns whether the velocities have agreed while the vehicle moved along the axes that would reveal `mismatch`.
    fn refutes(&self, mismatch: Mismatch) -> bool {
        let speed_squared = match mismatch {
            Mismatch::HorizontalAxes if self.has_horizontal => self.autopilot_squared.xy().min(),
            Mismatch::HorizontalAxes => 0.0,
            _ => self.autopilot_squared.z,
        };
        speed_squared > MIN_REVEALING_SPEED * MIN_REVEALING_SPEED
            && self.residual(AS_GIVEN) < MAX_UNEXPLAINED * speed_squared
    }
}

/// The comparison of the velocities.
#[derive(Default)]
pub(super) struct TranslationCheck {
    /// The moments start again after a gap, and when the autopilot gains or loses its horizontal velocity.
    moments: Option<Moments>,
    /// How long the moments have called for reporting a mismatch, or for clearing the reported one.
    change_pending: Timer,
    mismatch: Option<Mismatch>,
}

impl TranslationCheck {
    pub fn mismatch(&self) -> Option<Mismatch> {
        self.mismatch
    }

    /// `dt` is the seconds since the previous sample, or `None` for the first sample and after a gap.
    pub fn update(&mut self, fix: &Fix, autopilot: &AutopilotSample, dt: Option<f64>) {
        let Some((vertical, dt)) = autopilot.vertical_velocity.zip(dt) else {
            self.moments = None;
            return;
        };
        let has_horizontal = autopilot.horizontal_velocity.is_some();
        let autopilot_velocity = heading_offset(fix.pose.q_world_body, autopilot.q_world_body)
            .inverse_transform_vector(&autopilot.horizontal_velocity.unwrap_or_default().push(vertical));
        self.moments.take_if(|moments| moments.has_horizontal != has_horizontal);
        let moments =
            self.moments.get_or_insert_with(|| Moments::starting_at(fix.velocity, autopilot_velocity, has_horizontal));
        moments.update(fix.velocity, autopilot_velocity, dt);

        let latest = moments.diagnose().or(self.mismatch.filter(|mismatch| !moments.refutes(*mismatch)));
        // A reported mismatch is revised at once, since more motion can tell apart two mistakes that looked alike.
        self.mismatch = self.mismatch.map(|reported| latest.unwrap_or(reported));
        if self.change_pending.run(latest.is_some() != self.mismatch.is_some(), dt) >= PERSISTENCE_SECONDS {
            (self.mismatch, self.change_pending) = (latest, Timer::default());
        }
    }
}
