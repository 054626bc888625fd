//! Detects a vehicle that has overturned or is stuck at an angle. Its thrust could then only do harm.

use crate::math::timer::Timer;

/// A tilt beyond the configured limit by this much, in radians, is no overshoot.
const BEYOND_LIMIT: f64 = 0.3;
/// Nor is a vehicle overturned at less than this tilt, in radians, whatever its limit.
const LEAST_OVERTURNED: f64 = 1.2;
/// Seconds that an overturned vehicle gets to right itself in the air. A half turn takes about half of that.
const RECOVERY: f64 = 1.0;
/// Seconds at rest which show that it is not in the air, where it would gain over 1 m/s in that time.
const LYING_SECONDS: f64 = 0.15;
/// A vehicle that leans on something is at rest beyond this tilt, in radians, although it is told to turn with this
/// angular acceleration, in rad/s², for this many seconds. One that hovers in a strong wind is tilted too, but is not told to turn.
const LEANING: f64 = 0.6;
const IGNORED_EFFORT: f64 = 15.0;
const STUCK_SECONDS: f64 = 0.5;

#[derive(Clone, Copy, Default)]
pub(crate) struct TumbleMonitor {
    /// It runs down at half speed while the vehicle is upright, so that one which keeps turning over is caught too.
    overturned_for: f64,
    lying: Timer,
    stuck: Timer,
}

impl TumbleMonitor {
    /// `effort` is the angular acceleration of the tilt that the last command asked for, rad/s².
    pub fn update(&mut self, tilt: f64, max_tilt: f64, at_rest: bool, effort: f64, dt: f64) -> bool {
        let overturned = tilt > (max_tilt + BEYOND_LIMIT).max(LEAST_OVERTURNED);
        self.overturned_for = (self.overturned_for + if overturned { dt } else { -dt / 2.0 }).max(0.0);
        let stuck = self.stuck.run(at_rest && tilt > LEANING && effort > IGNORED_EFFORT, dt) > STUCK_SECONDS;
        let lying = self.lying.run(at_rest && overturned, dt) > LYING_SECONDS;
        let tumbled = stuck || lying || self.overturned_for > RECOVERY;
        if tumbled {
            *self = Self::default();
        }
        tumbled
    }
}
