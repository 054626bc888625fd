//! A multirotor's reference at one instant, with its derivatives.

use nalgebra::Vector3;

/// `1/n` for `n` from 1 to 4, from which Horner's rule builds the factorials of a Taylor series.
const RECIPROCALS: [f64; 4] = [1.0, 1.0 / 2.0, 1.0 / 3.0, 1.0 / 4.0];

/// The position and the heading that a multirotor should have, with their derivatives.
#[derive(Clone, Copy, Default)]
pub(crate) struct Setpoint {
    /// Position, velocity, acceleration, jerk and snap in the world frame, in SI units. The index is the order of the
    /// derivative.
    pub motion: [Vector3<f64>; 5],
    /// The heading, in radians.
    pub yaw: f64,
    /// The rate of change of the heading, in rad/s.
    pub yaw_rate: f64,
}

impl Setpoint {
    /// Returns a setpoint whose derivatives are all zero.
    pub fn at_rest(position: Vector3<f64>, yaw: f64) -> Self {
        let mut setpoint = Self { yaw, ..Self::default() };
        setpoint.motion[0] = position;
        setpoint
    }

    /// Extrapolates the derivative of this `order` by `seconds`, with a Taylor series that holds the snap constant.
    #[inline(always)]
    pub fn derivative_after(&self, order: usize, seconds: f64) -> Vector3<f64> {
        (order..4).rev().fold(self.motion[4], |sum, n| self.motion[n] + sum * (seconds * RECIPROCALS[n - order]))
    }

    /// Extrapolates the whole setpoint by `seconds`, which may be negative.
    pub fn advanced(&self, seconds: f64) -> Self {
        if seconds == 0.0 {
            return *self;
        }
        let motion = std::array::from_fn(|order| self.derivative_after(order, seconds));
        Self { motion, yaw: self.yaw + self.yaw_rate * seconds, yaw_rate: self.yaw_rate }
    }
}
