//! Checks a measured rate against the change of the quantity that it is the rate of: the velocity against the position,
//! or the body rate against the attitude.
//!
//! Both go through the same low-pass filter, so they agree whatever the motion. When they do not, their second moments
//! show whether the rate has the wrong frame, unit or axes.

use nalgebra::Vector3;

use crate::math::correlation::Correlation;
use crate::math::low_pass::smoothing_factor;
use crate::math::timer::Timer;

/// Of the filter on both signals and of their moments, rad/s. It suppresses the noise of the differences, and still
/// shows a mismatch within a few tenths of a second.
const BANDWIDTH: f64 = 5.0;
/// They may differ by this share of the larger, as when a simulator's clock runs a little slow, and by what one of them
/// changes in this many seconds, as when it is late. In all, that is at most this share of the larger.
const SCALE_TOLERANCE: f64 = 0.2;
const LATENESS: f64 = 0.1;
const MAX_TOLERANCE: f64 = 0.5;
/// A mismatch must last this many seconds to count, and this many to be taken for a mistake in the set-up. Agreement must
/// last this many to end it.
const ONSET: f64 = 0.12;
const CONFIRMATION: f64 = 0.8;
const RECOVERY: f64 = 2.0;
/// One step of the position or attitude, as at an impact, stays in the moments for longer than that. So the time counts
/// only while the difference is also above half its floor through a filter of this bandwidth, rad/s.
const RECENT_BANDWIDTH: f64 = 35.0;
/// A position or attitude that has not changed at all for this many seconds is frozen.
const FROZEN: f64 = 0.1;
/// A difference of over this many floors counts sooner, by up to as many times, since it upsets the loop at once.
const GROSS: f64 = 4.0;
/// Signals with a correlation above this point the same way.
const ALIGNED: f64 = 0.9;
/// Of the filter on the derived rate that stands in for the measured one, rad/s. Its lag must be short against the
/// loop's own, at the cost of noise.
const SUBSTITUTE_BANDWIDTH: f64 = 50.0;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Mismatch {
    /// The rate is in the other of the two frames, body and world.
    Frame,
    Unit,
    Axes,
    /// Only one of the two shows motion, as when the rate is biased or stuck.
    Unexplained,
    /// The position or attitude has stopped changing, so it is the one that is wrong.
    Frozen,
}

impl Mismatch {
    /// Whether it is a mistake in the set-up. That does not show at rest, so only agreement in motion disproves it.
    fn is_lasting(self) -> bool {
        matches!(self, Self::Frame | Self::Unit | Self::Axes)
    }
}

/// One interval of motion.
pub(crate) struct Rates {
    pub measured: Vector3<f64>,
    /// The measured rate as it would be, had it been given in the other frame.
    pub reframed: Vector3<f64>,
    /// The change of the position or attitude, over the time that it took.
    pub derived: Vector3<f64>,
}

#[derive(Clone, Copy, Default)]
pub(crate) struct CrossCheck {
    pub mismatch: Option<Mismatch>,
    /// The derived rate, with little lag.
    pub substitute: Vector3<f64>,
    /// Measured, reframed and derived.
    filtered: [Vector3<f64>; 3],
    /// The mean square of the filtered measured rate's derivative.
    activity: f64,
    as_measured: Correlation,
    as_reframed: Correlation,
    recent_difference: Vector3<f64>,
    /// The first runs faster for a gross difference.
    disagreeing: [Timer; 2],
    confirmed: bool,
    agreeing: Timer,
    unchanged: Timer,
}

impl CrossCheck {
    /// Differences below `floor` never count. While `flying`, a mismatch stays, because the substitute is in use.
    pub fn update(&mut self, rates: &Rates, floor: f64, flying: bool, dt: f64) {
        let share = smoothing_factor(BANDWIDTH, dt);
        for (filtered, rate) in self.filtered.iter_mut().zip([rates.measured, rates.reframed, rates.derived]) {
            *filtered += (rate - *filtered) * share;
        }
        self.substitute += (rates.derived - self.substitute) * smoothing_factor(SUBSTITUTE_BANDWIDTH, dt);
        let [measured, reframed, derived] = self.filtered;
        self.activity += share * (((rates.measured - measured) * BANDWIDTH).norm_squared() - self.activity);
        self.as_measured.add([measured, derived], share);
        self.as_reframed.add([reframed, derived], share);

        let moments = self.as_measured;
        let tolerance = (SCALE_TOLERANCE * moments.larger() + LATENESS * self.activity.sqrt())
            .min(MAX_TOLERANCE * moments.larger());
        let agrees = moments.squared_difference() < floor * floor + tolerance * tolerance;
        let unchanged = rates.derived == Vector3::zeros() && rates.measured != Vector3::zeros();
        let frozen = self.unchanged.run(unchanged, dt) > FROZEN;
        let urgency = (moments.squared_difference().sqrt() / (GROSS * floor)).clamp(1.0, GROSS);
        self.recent_difference +=
            (rates.measured - rates.derived - self.recent_difference) * smoothing_factor(RECENT_BANDWIDTH, dt);
        let counted = if self.recent_difference.norm() > floor / 2.0 { dt } else { 0.0 };
        self.confirmed |= self.disagreeing[1].run(!agrees && !frozen, counted) > CONFIRMATION;
        if self.disagreeing[0].run(!agrees, urgency * counted) > ONSET && !(flying && self.mismatch.is_some()) {
            let found = if frozen { Mismatch::Frozen } else { self.diagnose(floor) };
            self.mismatch = self.mismatch.filter(|known| known.is_lasting() && !found.is_lasting()).or(Some(found));
        }
        let transient = !(self.confirmed && self.mismatch.is_some_and(Mismatch::is_lasting));
        let convincing = transient || (moments.smaller() > floor && moments.coefficient() > ALIGNED);
        if self.agreeing.run(agrees && convincing && !flying, dt) > RECOVERY {
            (self.mismatch, self.confirmed) = (None, false);
        }
    }

    /// Forgets the recent motion, and keeps what has been concluded.
    pub fn forget_motion(&mut self) {
        *self =
            Self { mismatch: self.mismatch, confirmed: self.confirmed, substitute: self.substitute, ..Self::default() };
    }

    fn diagnose(&self, floor: f64) -> Mismatch {
        let moments = &self.as_measured;
        let comparable = moments.smaller() > moments.larger() / 2.0;
        if self.as_reframed.squared_difference() < moments.squared_difference() / 10.0 {
            Mismatch::Frame
        } else if comparable {
            Mismatch::Axes
        } else if moments.coefficient() > ALIGNED && moments.smaller() > floor / 50.0 {
            Mismatch::Unit
        } else {
            Mismatch::Unexplained
        }
    }
}
