//! Lowers the bandwidths after an oscillation, and restores them later.
//!
//! A small oscillation only lowers the bandwidths a little. Any other lowers them further and switches adaptation off.
//! Unless the oscillation was violent, both then recover slowly. They recover only part of the way, because its cause
//! is probably still there.

use crate::tracking::geometric_gains::ByDirection;

/// Each oscillation lowers the bandwidth by at least this factor, and to this share of the oscillation's frequency. A
/// loop oscillates where its phase lag is 180°, so that share gives a gain margin of about two.
const STEP_DOWN: f64 = 0.6;
const SHARE_OF_FREQUENCY: f64 = 0.5;
/// A small oscillation lowers the bandwidth by this factor, as long as that leaves it above the second factor. If it
/// would not, poor damping was not the cause, and the oscillation is treated like a large one.
const SMALL_STEP_DOWN: f64 = 0.75;
const LEAST_AFTER_SMALL_STEPS: f64 = 0.5;
/// Below this share of its configured bandwidth, the controller could no longer hold a position.
const LEAST_FACTOR: f64 = 0.15;
/// The recovery begins after this many seconds without an oscillation, and takes this many. An unstable loop shows
/// itself in a fraction of that time.
const CALM_SECONDS: f64 = 2.0;
const RECOVERY_SECONDS: f64 = 6.0;
/// Each oscillation takes this much off the share that may be recovered, so nothing is recovered after the third.
const LOST_RECOVERY: f64 = 0.35;
/// An oscillation is violent if its tilt error has reached this many radians. A second one could overturn the vehicle.
const VIOLENT_TILT: f64 = 0.5;

#[derive(Clone, Copy)]
pub(crate) struct Derating {
    /// The factors on the bandwidths to which large oscillations have lowered them.
    lowered: ByDirection,
    /// The share of the way back that the bandwidths and the adaptation have recovered, and the most that they may.
    recovered: f64,
    max_recovered: f64,
    calm_seconds: f64,
    /// The factor to which small oscillations have lowered the bandwidths.
    after_small: f64,
}

impl Default for Derating {
    fn default() -> Self {
        let lowered = ByDirection { across: 1.0, along: 1.0 };
        Self { lowered, recovered: 1.0, max_recovered: 1.0, calm_seconds: 0.0, after_small: 1.0 }
    }
}

impl Derating {
    /// The largest factors on the bandwidths.
    pub fn factors(&self) -> ByDirection {
        let factor = |lowered: f64| (lowered + self.recovered * (1.0 - lowered)).min(self.after_small);
        ByDirection { across: factor(self.lowered.across), along: factor(self.lowered.along) }
    }

    /// The share of the law's estimate that the command cancels. The steady residual replaces the rest.
    pub fn adaptation(&self) -> f64 {
        self.recovered
    }

    /// Answers a small oscillation, which began while the bandwidth had this `factor`. Returns whether there was room
    /// for a small step.
    pub fn lower_a_little(&mut self, factor: f64) -> bool {
        let next = SMALL_STEP_DOWN * factor.min(self.factors().across);
        let has_room = next >= LEAST_AFTER_SMALL_STEPS;
        self.after_small = if has_room { next } else { self.after_small };
        has_room
    }

    /// Answers an oscillation whose frequency is `relative_frequency` times the position loop's configured bandwidth,
    /// and which began while that bandwidth had this `factor`. A vehicle whose only fault is slow steering keeps more of
    /// its vertical gains. Returns whether the gains were already as low as they go.
    pub fn lower(&mut self, relative_frequency: f64, factor: f64, steering_only: bool) -> bool {
        let ByDirection { across, along } = self.factors();
        let next = (STEP_DOWN * factor.min(across)).min(SHARE_OF_FREQUENCY * relative_frequency).max(LEAST_FACTOR);
        self.lowered.across = next.min(self.lowered.across);
        self.lowered.along = along.min(if steering_only { next.sqrt() } else { next }).min(self.lowered.along);
        self.max_recovered = (self.max_recovered - LOST_RECOVERY).max(0.0);
        (self.recovered, self.calm_seconds) = (0.0, 0.0);
        across <= LEAST_FACTOR
    }

    /// Lowers the gains by one step for the rest of the flight, for a reason other than an oscillation.
    pub fn lower_permanently(&mut self) {
        self.lowered =
            ByDirection { across: self.lowered.across.min(STEP_DOWN), along: self.lowered.along.min(STEP_DOWN) };
        (self.recovered, self.max_recovered) = (0.0, 0.0);
    }

    /// Lets `dt` seconds pass. `tilt_error` is its recent peak in radians. Nothing recovers while `must_wait` holds.
    pub fn update(&mut self, tilt_error: f64, must_wait: bool, dt: f64) {
        if self.recovered == 0.0 && tilt_error > VIOLENT_TILT {
            self.max_recovered = 0.0;
        }
        self.calm_seconds = if must_wait { 0.0 } else { self.calm_seconds + dt };
        if self.calm_seconds > CALM_SECONDS {
            self.recovered = (self.recovered + dt / RECOVERY_SECONDS).min(self.max_recovered);
        }
    }
}
