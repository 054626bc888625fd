//! The geofence, as a control-barrier filter on the acceleration.
//!
//! At a distance `d` inside a wall, the barrier is `h = allowed(d) - speed`, where `allowed` is the speed towards the
//! wall from which the vehicle can still stop. The acceleration is cut so that `h' ≥ -GAIN·h`, which keeps `h`
//! positive and so begins to brake before the wall.

use nalgebra::Vector3;

use super::guidance::Setpoint;
use crate::supervisor::Fence;

/// The barrier stands this far inside the fence, for the lag of the tilt and for gusts. m.
const MARGIN: f64 = 0.25;
/// The braking that is counted on, m/s², and the allowed speed for each metre close to the wall, 1/s.
const BRAKING: f64 = 2.0;
const CREEP: f64 = 2.0;
const GAIN: f64 = 4.0;

/// The most acceleration towards a wall at this `distance` and `speed`.
fn most_towards(distance: f64, speed: f64) -> f64 {
    let knee = BRAKING / (CREEP * CREEP);
    let allowed = if distance < knee { CREEP * distance.max(-1.0) } else { (BRAKING * (2.0 * distance - knee)).sqrt() };
    let slope = if distance < knee { CREEP } else { BRAKING / allowed };
    GAIN * (allowed - speed) - slope * speed
}

impl Fence {
    /// The same box with no floor, for taking off and landing.
    pub(super) fn floorless(mut self) -> Self {
        self.min.z = -crate::check::HUGE;
        self
    }

    pub(super) fn filter(
        &self,
        position: Vector3<f64>,
        velocity: Vector3<f64>,
        acceleration: Vector3<f64>,
    ) -> Vector3<f64> {
        Vector3::from_fn(|axis, _| {
            let most = most_towards(self.max[axis] - MARGIN - position[axis], velocity[axis]);
            let least = -most_towards(position[axis] - self.min[axis] - MARGIN, -velocity[axis]);
            acceleration[axis].min(most).max(least)
        })
    }

    /// Stops a reference at the barrier, so that the law does not fight the fence.
    pub(super) fn confine(&self, setpoint: &mut Setpoint) {
        for axis in 0..3 {
            let inside = setpoint.motion[0][axis].min(self.max[axis] - MARGIN).max(self.min[axis] + MARGIN);
            if inside != setpoint.motion[0][axis] {
                setpoint.motion.iter_mut().for_each(|derivative| derivative[axis] = 0.0);
                setpoint.motion[0][axis] = inside;
            }
        }
    }
}
