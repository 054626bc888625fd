//! Checks that a measured rate is the derivative of the measured pose: the velocity of the position, or the body rate
//! of the attitude.
//!
//! The *derived* rate is the change of the pose divided by the step. The measured rate `m` and the derived rate `d`
//! pass through the same low-pass filter, so correct signals agree whatever the motion. With `s` the larger of their
//! RMS values, they count as agreeing while
//!
//! ```text
//! E|m - d|² < floor² + tolerance²
//! tolerance = min(SCALE_TOLERANCE · s + LATENCY_TOLERANCE · rms(m'), MAX_RELATIVE_TOLERANCE · s)
//! ```
//!
//! When they disagree, their second moments show whether the rate has the wrong frame, unit or axes. The check assumes
//! that the pose is the correct one of the two, unless it has stopped changing.

use nalgebra::Vector3;

use crate::math::correlation::Correlation;
use crate::math::low_pass::smoothing_factor;
use crate::math::timer::Timer;

/// The bandwidth of the filter on both rates and on their moments, in rad/s. It suppresses the noise of the
/// differences, and still shows a mismatch within a few tenths of a second.
const BANDWIDTH: f64 = 5.0;
/// The rates may differ in scale by this fraction, as they do when a simulator's clock runs a little slow.
const SCALE_TOLERANCE: f64 = 0.2;
/// One rate may lag the other by this many seconds, as it does when the two come from different sensors or filters.
const LATENCY_TOLERANCE: f64 = 0.1;
/// Both tolerances together are at most this fraction of the larger rate, so that fast motion cannot hide a mismatch.
const MAX_RELATIVE_TOLERANCE: f64 = 0.5;

/// A disagreement is reported after this many seconds. The time trades false alarms against flying on a wrong signal.
const REPORT_SECONDS: f64 = 0.12;
/// A disagreement that lasts this many seconds is confirmed as a mistake in the set-up, and is not a passing
/// disturbance.
const CONFIRM_SECONDS: f64 = 0.8;
/// A mismatch is cleared after this many seconds of agreement, which is ten time constants of the filter.
const CLEAR_SECONDS: f64 = 2.0;
/// A single step of the pose, as at an impact, stays in the moments for longer than [`REPORT_SECONDS`]. So time counts
/// only while the difference also exceeds half the floor after a filter of this bandwidth, in rad/s, which forgets
/// sooner.
const FAST_BANDWIDTH: f64 = 35.0;
/// A difference of more than this many floors upsets the loop at once, so it is reported sooner in proportion.
const GROSS_DIFFERENCE: f64 = 4.0;
/// It is reported at most this many times sooner, which still takes several samples at 100 Hz.
const MAX_REPORT_SPEED_UP: f64 = 4.0;
/// A pose is frozen when it has repeated exactly for this many seconds although its rate is not zero. A working sensor
/// of 10 Hz or more repeats for less.
const FROZEN_SECONDS: f64 = 0.1;

/// Two rates point the same way if their correlation coefficient is above this, which is the cosine of 26°.
const MIN_ALIGNED_CORRELATION: f64 = 0.9;
/// The rate is in the wrong frame if changing its frame divides the mean square difference by more than this.
const MIN_FRAME_IMPROVEMENT: f64 = 10.0;
/// Rates whose sizes are within this ratio have the same unit. The nearest wrong unit, feet, gives 3.28.
const MAX_SAME_UNIT_RATIO: f64 = 2.0;
/// A wrong unit is named only if the smaller rate exceeds the floor divided by this. Otherwise that rate is practically
/// zero, and so is more likely to be stuck.
const FLOOR_TO_SMALLEST_RATE: f64 = 50.0;

/// The bandwidth of the filter on the derived rate that replaces a wrong measured one, in rad/s. The controller feeds
/// it back, so its lag must be short compared with the loop's own, at the cost of noise.
const SUBSTITUTE_BANDWIDTH: f64 = 50.0;

/// How a measured rate contradicts its pose.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Mismatch {
    /// The rate is in the body frame and should be in the world frame, or the reverse.
    Frame,
    /// The rates point the same way, but differ greatly in size.
    Unit,
    /// The rates have similar sizes, but point in different directions.
    Axes,
    /// Only one of the two shows motion, as when the measured rate is biased or stuck.
    Unexplained,
    /// The pose has stopped changing, so the pose is wrong and the rate is not.
    Frozen,
}

impl Mismatch {
    /// Returns whether this is a mistake in the set-up, which cannot be seen while the vehicle is at rest.
    fn is_set_up_mistake(self) -> bool {
        matches!(self, Self::Frame | Self::Unit | Self::Axes)
    }
}

/// The mean rates over one step, in m/s or rad/s.
#[derive(Clone, Copy, Default)]
pub(crate) struct Rates {
    pub measured: Vector3<f64>,
    /// The measured rate, converted on the hypothesis that it was given in the wrong frame.
    pub reframed: Vector3<f64>,
    /// The change of the pose divided by the step.
    pub derived: Vector3<f64>,
}

/// The consistency check of one pose and its rate.
#[derive(Clone, Copy, Default)]
pub(crate) struct ConsistencyCheck {
    /// The mismatch that is currently reported.
    pub mismatch: Option<Mismatch>,
    /// The derived rate with little lag, for use in place of a measured rate that is wrong.
    pub substitute: Vector3<f64>,
    /// Whether a disagreement has lasted for [`CONFIRM_SECONDS`].
    confirmed: bool,
    filtered: Rates,
    /// The mean square of the derivative of the filtered measured rate.
    mean_square_derivative: f64,
    /// The moments of the measured rate with the derived one.
    as_measured: Correlation,
    /// The moments of the reframed rate with the derived one.
    as_reframed: Correlation,
    /// The measured rate minus the derived one, filtered at [`FAST_BANDWIDTH`].
    recent_difference: Vector3<f64>,
    time_for_report: Timer,
    time_for_confirmation: Timer,
    agreeing: Timer,
    pose_unchanged: Timer,
}

impl ConsistencyCheck {
    /// Takes the rates over the last `dt` seconds. Differences below `floor`, in the rates' unit, are always tolerated.
    ///
    /// While the vehicle is `flying`, a mismatch is neither changed nor cleared, because the controller depends on the
    /// substitute that was chosen for it.
    pub fn update(&mut self, rates: &Rates, floor: f64, flying: bool, dt: f64) {
        self.filter(rates, dt);
        let moments = self.as_measured;
        let tolerance = self.tolerance();
        let agrees = moments.mean_square_difference() < floor * floor + tolerance * tolerance;
        let unchanged = rates.derived == Vector3::zeros() && rates.measured != Vector3::zeros();
        let frozen = self.pose_unchanged.run(unchanged, dt) > FROZEN_SECONDS;

        let counted_dt = if self.recent_difference.norm() > floor / 2.0 { dt } else { 0.0 };
        self.confirmed |= self.time_for_confirmation.run(!agrees && !frozen, counted_dt) > CONFIRM_SECONDS;
        let rms_difference = moments.mean_square_difference().sqrt();
        let speed_up = (rms_difference / (GROSS_DIFFERENCE * floor)).clamp(1.0, MAX_REPORT_SPEED_UP);
        let is_due = self.time_for_report.run(!agrees, speed_up * counted_dt) > REPORT_SECONDS;
        if is_due && !(flying && self.mismatch.is_some()) {
            let found = if frozen { Mismatch::Frozen } else { self.diagnose(floor) };
            // A mistake in the set-up is the more specific diagnosis, so only another such mistake replaces it.
            let kept = self.mismatch.filter(|known| known.is_set_up_mistake() && !found.is_set_up_mistake());
            self.mismatch = kept.or(Some(found));
        }

        // Wrong signals also agree at rest, so only agreement in motion disproves a confirmed mistake in the set-up.
        let needs_motion = self.confirmed && self.mismatch.is_some_and(Mismatch::is_set_up_mistake);
        let move_together = moments.smaller_rms() > floor && moments.coefficient() > MIN_ALIGNED_CORRELATION;
        if self.agreeing.run(agrees && (!needs_motion || move_together) && !flying, dt) > CLEAR_SECONDS {
            (self.mismatch, self.confirmed) = (None, false);
        }
    }

    /// Resets the moments and the timers, and keeps the diagnosis and the substitute.
    pub fn reset_filters(&mut self) {
        *self =
            Self { mismatch: self.mismatch, confirmed: self.confirmed, substitute: self.substitute, ..Self::default() };
    }

    /// Advances the low-pass filters and the moments by `dt` seconds.
    fn filter(&mut self, rates: &Rates, dt: f64) {
        let alpha = smoothing_factor(BANDWIDTH, dt);
        let Rates { measured, reframed, derived } = &mut self.filtered;
        *measured += (rates.measured - *measured) * alpha;
        *reframed += (rates.reframed - *reframed) * alpha;
        *derived += (rates.derived - *derived) * alpha;
        let derivative = (rates.measured - *measured) * BANDWIDTH;
        self.mean_square_derivative += alpha * (derivative.norm_squared() - self.mean_square_derivative);
        self.as_measured.add([*measured, *derived], alpha);
        self.as_reframed.add([*reframed, *derived], alpha);
        self.substitute += (rates.derived - self.substitute) * smoothing_factor(SUBSTITUTE_BANDWIDTH, dt);
        self.recent_difference +=
            (rates.measured - rates.derived - self.recent_difference) * smoothing_factor(FAST_BANDWIDTH, dt);
    }

    /// Returns the RMS difference that a small error of scale and a small latency can explain.
    fn tolerance(&self) -> f64 {
        let size = self.as_measured.larger_rms();
        (SCALE_TOLERANCE * size + LATENCY_TOLERANCE * self.mean_square_derivative.sqrt())
            .min(MAX_RELATIVE_TOLERANCE * size)
    }

    /// Names the most likely cause of a disagreement.
    fn diagnose(&self, floor: f64) -> Mismatch {
        let moments = &self.as_measured;
        let aligned = moments.coefficient() > MIN_ALIGNED_CORRELATION;
        if self.as_reframed.mean_square_difference() < moments.mean_square_difference() / MIN_FRAME_IMPROVEMENT {
            Mismatch::Frame
        } else if moments.smaller_rms() > moments.larger_rms() / MAX_SAME_UNIT_RATIO {
            Mismatch::Axes
        } else if aligned && moments.smaller_rms() > floor / FLOOR_TO_SMALLEST_RATE {
            Mismatch::Unit
        } else {
            Mismatch::Unexplained
        }
    }
}
