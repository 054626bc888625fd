//! How far the gains are lowered after an oscillation, and how they come back.
//!
//! A small oscillation only trims the bandwidths. Any other lowers them and switches adaptation off. Unless it was
//! violent, both then come back slowly, but only part of the way, since its cause is probably still there.

/// Each time, the bandwidth comes down by at least this factor, and to this share of the oscillation's frequency. The
/// loop oscillates where its phase lag is 180°, so that is a gain margin of about two.
const STEP_DOWN: f64 = 0.6;
const SHARE_OF_FREQUENCY: f64 = 0.5;
/// A small oscillation trims the bandwidth by this factor, as long as that leaves it above this share.
const TRIM: (f64, f64) = (0.75, 0.5);
/// Below this share of its configured bandwidth, the controller could no longer hold a position.
const LEAST_SPEED: f64 = 0.15;
/// The gains start to come back after this many calm seconds, and take this many to do so. An unstable loop shows itself
/// in a fraction of that.
const CALM: f64 = 2.0;
const RECOVERY: f64 = 6.0;
/// With each oscillation, they come back by this much less of the whole way. So they do not after the third.
const LOST_RECOVERY: f64 = 0.35;
/// An oscillation is violent if it has tilted the vehicle this many radians from where it should be.
const VIOLENT_TILT: f64 = 0.5;

#[derive(Clone, Copy)]
pub(crate) struct Derating {
    /// The factors on the bandwidths, across the thrust vector and along it, that the oscillations have left.
    lowered: [f64; 2],
    /// How far the gains and the adaptation have come back from there, from 0 to 1, and how far they may.
    recovered: f64,
    ceiling: f64,
    calm: f64,
    /// The factor that small oscillations have left.
    trimmed: f64,
}

impl Default for Derating {
    fn default() -> Self {
        Self { lowered: [1.0; 2], recovered: 1.0, ceiling: 1.0, calm: 0.0, trimmed: 1.0 }
    }
}

impl Derating {
    /// The largest factors on the bandwidths, across the thrust vector and along it.
    pub fn speeds(&self) -> [f64; 2] {
        self.lowered.map(|lowered| (lowered + self.recovered * (1.0 - lowered)).min(self.trimmed))
    }

    /// The share of the law's estimate that the command cancels. The slow trim stands in for the rest.
    pub fn adaptation(&self) -> f64 {
        self.recovered
    }

    /// Answers a small oscillation at this `speed`. Returns whether there was room to do so.
    pub fn trim(&mut self, speed: f64) -> bool {
        let trimmed = TRIM.0 * speed.min(self.speeds()[0]);
        let enough = trimmed >= TRIM.1;
        self.trimmed = if enough { trimmed } else { self.trimmed };
        enough
    }

    /// Answers an oscillation whose frequency is `relative` times the position loop's configured bandwidth, with
    /// `speed` the factor on that which was in force. A vehicle that only steers too slowly keeps more of its vertical
    /// gains. Returns whether the gains were already as low as they go.
    pub fn lower(&mut self, relative: f64, speed: f64, steering_only: bool) -> bool {
        let [across, along] = self.speeds();
        let next = (STEP_DOWN * speed.min(across)).min(SHARE_OF_FREQUENCY * relative).max(LEAST_SPEED);
        self.ceiling = (self.ceiling - LOST_RECOVERY).max(0.0);
        let lowered = [next, along.min(if steering_only { next.sqrt() } else { next })];
        self.lowered = [0, 1].map(|at| lowered[at].min(self.lowered[at]));
        (self.recovered, self.calm) = (0.0, 0.0);
        across <= LEAST_SPEED
    }

    /// Lowers the gains by one step for the rest of the flight, for a reason other than an oscillation.
    pub fn lower_for_good(&mut self) {
        self.lowered = self.lowered.map(|lowered| lowered.min(STEP_DOWN));
        (self.recovered, self.ceiling) = (0.0, 0.0);
    }

    /// `tilt_error` is the recent peak, in radians, and the gains do not come back while it `waits`.
    pub fn update(&mut self, tilt_error: f64, waits: bool, dt: f64) {
        if self.recovered == 0.0 && tilt_error > VIOLENT_TILT {
            self.ceiling = 0.0;
        }
        self.calm = if waits { 0.0 } else { self.calm + dt };
        if self.calm > CALM {
            self.recovered = (self.recovered + dt / RECOVERY).min(self.ceiling);
        }
    }
}
