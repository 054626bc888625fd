//! The geofence, as a control-barrier filter on the acceleration.
//!
//! At a distance `d` inside a wall, the barrier is `h = allowed(d) - speed`, where `allowed` is the speed towards the
//! wall from which the vehicle can still stop. The acceleration is cut so that `h' ≥ -GAIN·h`, which keeps `h`
//! positive and so begins to brake before the wall.

use nalgebra::Vector3;
use serde::Deserialize;

/// The barrier stands this far inside the fence, for the lag of the tilt and for gusts. m.
const MARGIN: f64 = 0.25;
/// The braking that is counted on, m/s², and the allowed speed for each metre close to the wall, 1/s.
const BRAKING: f64 = 2.0;
const CREEP: f64 = 2.0;
/// How fast a vehicle that is too quick is slowed, 1/s, and the least to which that comes down in a slow loop.
const GAIN: f64 = 4.0;
const LEAST_GAIN: f64 = 1.0;
/// Beyond the barrier, the speed back towards it stops growing at this depth, m. It is then 0.8 m/s.
const DEEPEST: f64 = 0.4;

/// A box that the vehicle stays in.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Fence {
    pub min: Vector3<f64>,
    pub max: Vector3<f64>,
}

/// The most acceleration towards a wall at this `distance` and `speed`.
fn most_towards(distance: f64, speed: f64, gain: f64) -> f64 {
    let knee = BRAKING / (CREEP * CREEP);
    let allowed =
        if distance < knee { CREEP * distance.max(-DEEPEST) } else { (BRAKING * (2.0 * distance - knee)).sqrt() };
    let slope = if distance < -DEEPEST {
        0.0
    } else if distance < knee {
        CREEP
    } else {
        BRAKING / allowed
    };
    gain * (allowed - speed) - slope * speed
}

impl Fence {
    /// The same box with no floor, for taking off and landing.
    pub(crate) fn floorless(mut self) -> Self {
        self.min.z = -crate::check::HUGE;
        self
    }

    /// `bandwidth` is the highest velocity gain that the loop can stand, 1/s.
    pub(crate) fn filter(
        &self,
        position: Vector3<f64>,
        velocity: Vector3<f64>,
        acceleration: Vector3<f64>,
        bandwidth: f64,
    ) -> Vector3<f64> {
        // Near a wall the barrier is a feedback of its own, with the velocity gain `CREEP + gain`.
        let gain = (bandwidth - CREEP).clamp(LEAST_GAIN, GAIN);
        Vector3::from_fn(|axis, _| {
            let most = most_towards(self.max[axis] - MARGIN - position[axis], velocity[axis], gain);
            let least = -most_towards(position[axis] - self.min[axis] - MARGIN, -velocity[axis], gain);
            acceleration[axis].min(most).max(least)
        })
    }

    /// The smallest box around this one whose barrier also holds `point`.
    pub(crate) fn including(self, point: Vector3<f64>) -> Self {
        Self { min: self.min.inf(&point.add_scalar(-MARGIN)), max: self.max.sup(&point.add_scalar(MARGIN)) }
    }

    pub(crate) fn intersection(self, other: Self) -> Self {
        Self { min: self.min.sup(&other.min), max: self.max.inf(&other.max) }
    }

    pub(crate) fn contains(&self, point: Vector3<f64>) -> bool {
        self.min <= point && point <= self.max
    }
}
