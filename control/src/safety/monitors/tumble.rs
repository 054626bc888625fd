//! Detects a multirotor that has crashed, so that the supervisor can stop its motors.
//!
//! There are three signs: the vehicle lies overturned and at rest; it stays overturned in the air; or it leans at rest
//! against something, although it is commanded to rotate.

use crate::math::timer::Timer;

/// The vehicle is overturned when its tilt exceeds the configured limit by this many radians. That is 17°, which is
/// more than the attitude loop overshoots.
const MAX_TILT_OVERSHOOT: f64 = 0.3;
/// Whatever the configured limit is, a tilt below this many radians, or 69°, does not count as overturned.
const MIN_OVERTURNED_TILT: f64 = 1.2;
/// An overturned vehicle gets this many seconds to right itself in the air. Half a roll takes about half as long.
const RECOVERY_SECONDS: f64 = 1.0;
/// An overturned vehicle that is at rest for this many seconds is on the ground. In the air it would gain over 1 m/s.
const LYING_SECONDS: f64 = 0.15;
/// A vehicle that is at rest beyond this tilt, in radians, may be leaning on something. It is 34°.
const MIN_STUCK_TILT: f64 = 0.6;
/// It is stuck only if it ignores a commanded angular acceleration of this many rad/s². A vehicle that hovers in a
/// strong wind is also tilted and at rest, but is not commanded to rotate.
const MIN_IGNORED_COMMAND: f64 = 15.0;
/// It must ignore the command for this many seconds, in which a free vehicle would rotate by over 100°.
const STUCK_SECONDS: f64 = 0.5;

/// The timers of the three signs of a crash.
#[derive(Clone, Copy, Default)]
pub(crate) struct TumbleMonitor {
    /// The seconds spent overturned. The count runs down at half speed while the vehicle is upright, so that a vehicle
    /// which keeps rolling over is detected too.
    overturned_seconds: f64,
    lying: Timer,
    stuck: Timer,
}

impl TumbleMonitor {
    /// Returns whether the vehicle has crashed, and then resets the monitor.
    ///
    /// The tilts are in radians. `commanded` is the magnitude of the roll and pitch acceleration that the last command
    /// asked for, in rad/s².
    pub fn update(&mut self, tilt: f64, max_tilt: f64, at_rest: bool, commanded: f64, dt: f64) -> bool {
        let overturned = tilt > (max_tilt + MAX_TILT_OVERSHOOT).max(MIN_OVERTURNED_TILT);
        self.overturned_seconds = (self.overturned_seconds + if overturned { dt } else { -dt / 2.0 }).max(0.0);
        let ignores_command = at_rest && tilt > MIN_STUCK_TILT && commanded > MIN_IGNORED_COMMAND;
        let stuck = self.stuck.run(ignores_command, dt) > STUCK_SECONDS;
        let lying = self.lying.run(at_rest && overturned, dt) > LYING_SECONDS;
        let tumbled = stuck || lying || self.overturned_seconds > RECOVERY_SECONDS;
        if tumbled {
            *self = Self::default();
        }
        tumbled
    }
}
