//! The autopilot's own position loop, which flies whenever the controller does not. It is a plain PID controller that
//! stands in for those of both firmwares.

use dmrac_control::GRAVITY;
use dmrac_control::signal::{MultirotorInput, Steering};
use dmrac_proto::autopilot::angle_boost;
use nalgebra::{UnitQuaternion, Vector3};

/// The PID gains, in 1/s², 1/s and 1/s³. The first two give a natural frequency of 1.4 rad/s and a damping ratio of
/// 0.9, which is well below the bandwidth of the attitude loop.
const POSITION_GAIN: f64 = 2.0;
pub(super) const VELOCITY_GAIN: f64 = 2.5;
const INTEGRAL_GAIN: f64 = 0.6;
/// The limit on the horizontal and on the vertical acceleration, m/s². It allows a tilt of about 14° in a hover.
const MAX_ACCELERATION: f64 = 2.5;
/// The limit on the factor by which the thrust is raised to make up for the tilt. It is reached at 60°.
const MAX_ANGLE_BOOST: f64 = 2.0;

pub(super) struct PositionHold {
    target: Vector3<f64>,
    integral: Vector3<f64>,
}

/// Where the vehicle would stop under the velocity feedback alone.
fn stopping_point(state: &MultirotorInput) -> Vector3<f64> {
    state.position + state.velocity / VELOCITY_GAIN
}

impl PositionHold {
    /// Begins to brake, and then to hold the position at which the vehicle stops.
    pub fn new(state: &MultirotorInput) -> Self {
        Self { target: stopping_point(state), integral: Vector3::zeros() }
    }

    /// Returns the thrust divided by the weight, and the attitude to fly. Unless it holds `horizontally`, the vehicle
    /// keeps only its height and stays upright.
    pub fn step(&mut self, state: &MultirotorInput, horizontally: bool, dt: f64) -> (f64, Steering) {
        if !horizontally {
            self.target = stopping_point(state).xy().push(self.target.z);
            self.integral = Vector3::z() * self.integral.z;
        }
        let error = self.target - state.position;
        self.integral += error * (INTEGRAL_GAIN * dt);
        let acceleration = error * POSITION_GAIN - state.velocity * VELOCITY_GAIN + self.integral;
        let horizontal = acceleration.xy().cap_magnitude(if horizontally { MAX_ACCELERATION } else { 0.0 });
        let thrust = horizontal.push(GRAVITY + acceleration.z.clamp(-MAX_ACCELERATION, MAX_ACCELERATION));
        let attitude = UnitQuaternion::new_normalize(state.q_world_body);
        let turn = UnitQuaternion::rotation_between(&(attitude * Vector3::z()), &thrust).unwrap_or_default();
        let load = thrust.z / GRAVITY * angle_boost(state.q_world_body).min(MAX_ANGLE_BOOST);
        (load, Steering::Attitude(turn * attitude))
    }
}
