//! The autopilot's loops, which lie between our command and the motors. Each is modelled as a proportional controller.

use nalgebra::{Quaternion, UnitQuaternion, Vector3};

use super::airframe::Autopilot;
use super::body::Body;
use crate::signal::Steering;

/// The gyroscopic torque is computed for a body rate of at most this many rad/s. Gyros saturate below that, so a higher
/// rate is a wrong measurement, and its square would make the model diverge.
const MAX_SPIN: f64 = 50.0;
/// An attitude command is at most this many radians from the present attitude. Near π the autopilot might turn the other
/// way round.
const MAX_ATTITUDE_STEP: f64 = 2.0;

impl Autopilot {
    /// The time constant of its rate loop in seconds, if it has one.
    pub fn rate_lag(&self) -> Option<f64> {
        match *self {
            Self::Torque { .. } => None,
            Self::BodyRate { rate_lag } | Self::Attitude { rate_lag, .. } => Some(rate_lag),
        }
    }

    /// The angular acceleration that the autopilot asks of the motors, when the command has these `steering` values.
    #[inline(always)]
    pub fn demand(&self, body: &Body, body_rate: Vector3<f64>, steering: &[f64]) -> Vector3<f64> {
        let vector = Vector3::from_column_slice(&steering[..3]);
        match *self {
            Self::Torque { inertia } => vector.component_div(&inertia),
            Self::BodyRate { rate_lag } => (vector - body_rate) / rate_lag,
            Self::Attitude { rate_lag, attitude_lag } => {
                let wanted = UnitQuaternion::new_normalize(Quaternion::from_parts(steering[3], vector));
                ((body.q_world_body.inverse() * wanted).scaled_axis() / attitude_lag - body_rate) / rate_lag
            }
        }
    }

    /// The gyroscopic angular acceleration of a free body. If the inertia is not known, this is left to the residual.
    pub fn gyroscopic(&self, body_rate: Vector3<f64>) -> Vector3<f64> {
        let body_rate = body_rate.cap_magnitude(MAX_SPIN);
        match self {
            Self::Torque { inertia } => inertia.component_mul(&body_rate).cross(&body_rate).component_div(inertia),
            _ => Vector3::zeros(),
        }
    }

    /// The inverse of [`Self::demand`]. It returns the steering command for which the autopilot asks the motors for the
    /// angular acceleration `torque`, when the body has this `attitude` and `body_rate`.
    pub fn steer(&self, attitude: UnitQuaternion<f64>, body_rate: Vector3<f64>, torque: Vector3<f64>) -> Steering {
        match *self {
            Self::Torque { inertia } => Steering::Torque(torque.component_mul(&inertia)),
            Self::BodyRate { rate_lag } => Steering::BodyRate(body_rate + torque * rate_lag),
            Self::Attitude { rate_lag, attitude_lag } => {
                let turn = (body_rate + torque * rate_lag) * attitude_lag;
                Steering::Attitude(attitude * UnitQuaternion::from_scaled_axis(turn.cap_magnitude(MAX_ATTITUDE_STEP)))
            }
        }
    }
}
