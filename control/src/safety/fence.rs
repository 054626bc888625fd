//! The geofence, enforced by a control barrier function on the commanded acceleration.
//!
//! Each wall of the box is treated separately, and the vehicle as a double integrator. Let `d` be the distance to a
//! plane that lies [`MARGIN`] inside the wall, and `v` the speed towards it. The vehicle can still stop from the speed
//!
//! ```text
//! v_max(d) = APPROACH_GAIN · d                  for d < d₀ = BRAKING / APPROACH_GAIN²
//! v_max(d) = √(BRAKING · (2d - d₀))             otherwise
//! ```
//!
//! The two pieces meet at `d₀` with the same slope. The linear one avoids the infinite slope of the root at zero.
//! The barrier function is `h = v_max(d) - v`. Requiring `h' ≥ -gain·h` keeps it from becoming negative, and limits the
//! acceleration towards the wall to
//!
//! ```text
//! a ≤ gain · (v_max(d) - v) - v_max'(d) · v
//! ```

use nalgebra::Vector3;
use serde::Deserialize;

/// The vehicle aims to stop this many metres inside the fence. The margin covers gusts and the time that it takes to
/// tilt.
const MARGIN: f64 = 0.25;
/// The deceleration that the vehicle is assumed to be capable of, in m/s². It needs a tilt of only 12°.
const BRAKING: f64 = 2.0;
/// Close to the wall, the allowed speed is this gain, in 1/s, times the distance. It takes over in the last 0.5 m.
const APPROACH_GAIN: f64 = 2.0;
/// The largest rate at which an excess of speed is removed, in 1/s. A higher gain brakes later and harder.
const MAX_BARRIER_GAIN: f64 = 4.0;
/// The lowest such rate, in 1/s. A slow control loop gets a lower gain, but the fence must still act.
const MIN_BARRIER_GAIN: f64 = 1.0;
/// A vehicle that has passed the margin must return, at a speed that grows with the distance up to this many metres.
/// That limits the speed of the return to 0.8 m/s.
const MAX_PENETRATION: f64 = 0.4;

/// A box that the vehicle must stay in. Its sides are parallel to the axes of the world frame.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Fence {
    /// The lowest x, y and z, in metres.
    pub min: Vector3<f64>,
    /// The highest x, y and z, in metres.
    pub max: Vector3<f64>,
}

/// Returns the largest acceleration towards a wall that the barrier allows, given `d`, `v` and the gain.
fn max_acceleration_towards_wall(distance: f64, speed: f64, gain: f64) -> f64 {
    let linear_range = BRAKING / (APPROACH_GAIN * APPROACH_GAIN);
    let (max_speed, slope) = if distance < linear_range {
        let slope = if distance < -MAX_PENETRATION { 0.0 } else { APPROACH_GAIN };
        (APPROACH_GAIN * distance.max(-MAX_PENETRATION), slope)
    } else {
        let max_speed = (BRAKING * (2.0 * distance - linear_range)).sqrt();
        (max_speed, BRAKING / max_speed)
    };
    gain * (max_speed - speed) - slope * speed
}

impl Fence {
    /// Returns the same box without a floor, for take-off and landing.
    pub(crate) fn without_floor(mut self) -> Self {
        self.min.z = -crate::check::HUGE;
        self
    }

    /// Returns the acceleration nearest to `acceleration` that the barriers of all six walls allow.
    ///
    /// `bandwidth` is the highest velocity gain that the control loop tolerates, in 1/s.
    pub(crate) fn filter(
        &self,
        position: Vector3<f64>,
        velocity: Vector3<f64>,
        acceleration: Vector3<f64>,
        bandwidth: f64,
    ) -> Vector3<f64> {
        // Near a wall the barrier acts as a PD controller, whose velocity gain is `APPROACH_GAIN + gain`.
        let gain = (bandwidth - APPROACH_GAIN).clamp(MIN_BARRIER_GAIN, MAX_BARRIER_GAIN);
        Vector3::from_fn(|axis, _| {
            let upper = max_acceleration_towards_wall(self.max[axis] - MARGIN - position[axis], velocity[axis], gain);
            let lower = -max_acceleration_towards_wall(position[axis] - self.min[axis] - MARGIN, -velocity[axis], gain);
            acceleration[axis].min(upper).max(lower)
        })
    }

    /// Enlarges the box just enough for `point` to lie at least [`MARGIN`] inside it.
    pub(crate) fn including(self, point: Vector3<f64>) -> Self {
        Self { min: self.min.inf(&point.add_scalar(-MARGIN)), max: self.max.sup(&point.add_scalar(MARGIN)) }
    }

    /// Returns the box that lies inside both.
    pub(crate) fn intersection(self, other: Self) -> Self {
        Self { min: self.min.sup(&other.min), max: self.max.inf(&other.max) }
    }

    /// Returns whether `point` is inside the box. The margin counts as inside.
    pub(crate) fn contains(&self, point: Vector3<f64>) -> bool {
        self.min <= point && point <= self.max
    }
}
