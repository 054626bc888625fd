//! A reference at one instant, with its derivatives.

use nalgebra::Vector3;

#[derive(Clone, Copy, Default)]
pub(crate) struct Setpoint {
    /// Position, velocity, acceleration, jerk and snap.
    pub motion: [Vector3<f64>; 5],
    pub yaw: f64,
    pub yaw_rate: f64,
}

impl Setpoint {
    pub fn at_rest(position: Vector3<f64>, yaw: f64) -> Self {
        let mut setpoint = Self { yaw, ..Self::default() };
        setpoint.motion[0] = position;
        setpoint
    }

    /// The derivative of this `order`, `seconds` later, by Taylor's series.
    #[inline(always)]
    pub fn later(&self, order: usize, seconds: f64) -> Vector3<f64> {
        let rest = (order..4).rev();
        rest.fold(self.motion[4], |sum, n| {
            self.motion[n] + sum * (seconds * [1.0, 1.0 / 2.0, 1.0 / 3.0, 1.0 / 4.0][n - order])
        })
    }

    /// The whole setpoint `seconds` later.
    pub fn advanced(&self, seconds: f64) -> Self {
        if seconds == 0.0 {
            return *self;
        }
        let motion = std::array::from_fn(|order| self.later(order, seconds));
        Self { motion, yaw: self.yaw + self.yaw_rate * seconds, yaw_rate: self.yaw_rate }
    }
}
