//! The command that answers a state.

use nalgebra::{UnitQuaternion, Vector3};

use super::{Outputs, zeros};

/// The answer to one state.
#[derive(Clone, Debug, PartialEq)]
pub enum Command {
    /// `thrust` is in newtons.
    Multirotor {
        thrust: f64,
        steering: Steering,
    },
    Vector {
        u: Outputs,
    },
}

/// The part of a multirotor's command that turns it. A torque, in N·m, and a body rate are in the body frame.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Steering {
    Torque(Vector3<f64>),
    BodyRate(Vector3<f64>),
    Attitude(UnitQuaternion<f64>),
}

impl Command {
    /// Interpolates from this command, at a `share` of 0, to `other`, at 1. Both must be of the same kind.
    pub fn towards(&self, other: &Self, share: f64) -> Self {
        let mix = |from: f64, to: f64| from + share * (to - from);
        match (self, other) {
            (Self::Vector { u }, Self::Vector { u: to }) => {
                Self::Vector { u: u.iter().zip(to).map(|(u, to)| mix(*u, *to)).collect() }
            }
            (Self::Multirotor { thrust, steering }, Self::Multirotor { thrust: to_thrust, steering: to }) => {
                let steering = match (*steering, *to) {
                    (Steering::Torque(from), Steering::Torque(to)) => Steering::Torque(from.lerp(&to, share)),
                    (Steering::BodyRate(from), Steering::BodyRate(to)) => Steering::BodyRate(from.lerp(&to, share)),
                    (Steering::Attitude(from), Steering::Attitude(to)) => {
                        Steering::Attitude(from.try_slerp(&to, share, 1e-9).unwrap_or(to))
                    }
                    (_, to) => to,
                };
                Self::Multirotor { thrust: mix(*thrust, *to_thrust), steering }
            }
            _ => other.clone(),
        }
    }

    /// The command's numbers: `u`, or the thrust and then the steering (a quaternion as x, y, z, w).
    pub fn values(&self) -> Outputs {
        match self {
            Self::Vector { u } => u.clone(),
            Self::Multirotor { thrust, steering } => {
                let steering = match steering {
                    Steering::Torque(vector) | Steering::BodyRate(vector) => vector.as_slice(),
                    Steering::Attitude(attitude) => attitude.coords.as_slice(),
                };
                let mut values = zeros(1 + steering.len());
                values[0] = *thrust;
                values[1..].copy_from_slice(steering);
                values
            }
        }
    }
}
