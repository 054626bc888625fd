//! A quadrotor's physical constants, and the forces and torques of its rotors.

use std::f64::consts::FRAC_1_SQRT_2;

use anyhow::Result;
use dmrac_control::check;
use nalgebra::{Matrix4, Vector3, Vector4};
use serde::Deserialize;

/// The layout of an X frame. Each rotor has the signs of its x position, its y position and its yaw torque on the body.
const ROTORS: [[f64; 3]; 4] = [[1.0, 1.0, 1.0], [1.0, -1.0, -1.0], [-1.0, -1.0, 1.0], [-1.0, 1.0, -1.0]];

/// A scenario's `[quadrotor]` table.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Airframe {
    /// kg.
    pub mass: f64,
    /// The principal moments of inertia, kg·m².
    pub inertia: Vector3<f64>,
    /// The horizontal distance from the centre of mass to each rotor, m.
    pub arm: f64,
    /// The height of the rotors above the centre of mass, m.
    #[serde(default)]
    pub rotor_height: f64,
    /// m. Only ground effect depends on it.
    pub rotor_radius: f64,
    /// A rotor's thrust divided by the square of its speed, N/(rad/s)².
    pub thrust_coefficient: f64,
    /// A rotor's yaw torque divided by the square of its speed, N·m/(rad/s)².
    pub torque_coefficient: f64,
    /// A rotor's drag in its plane and along its axis, divided by its speed and by the airspeed, N/(rad/s · m/s).
    pub rotor_drag: [f64; 2],
    /// A rotor's extra thrust divided by the square of the airspeed in its plane, N/(m/s)².
    #[serde(default)]
    pub translational_lift: f64,
    /// The frame's drag coefficient along each body axis, N/(m/s)².
    pub body_drag: Vector3<f64>,
    /// The motors' time constant, s.
    pub motor_lag: f64,
    /// rad/s.
    pub max_rotor_speed: f64,
    /// The time constant of the autopilot's rate loop, which is one over its gain, s.
    pub rate_lag: f64,
    /// The time constant of the autopilot's attitude loop, s.
    pub attitude_lag: f64,
}

/// A force and a torque in the body frame.
#[derive(Clone, Copy, Default)]
pub(super) struct Wrench {
    pub force: Vector3<f64>,
    pub torque: Vector3<f64>,
}

impl Wrench {
    /// Adds a force that acts at `point`, and its moment about the origin.
    #[inline]
    pub fn add_at(&mut self, point: Vector3<f64>, force: Vector3<f64>) {
        self.force += force;
        self.torque += point.cross(&force);
    }
}

impl Airframe {
    pub(super) fn check_constants(&self) -> Result<()> {
        let positive = [
            ("mass", self.mass),
            ("arm", self.arm),
            ("rotor_radius", self.rotor_radius),
            ("thrust_coefficient", self.thrust_coefficient),
            ("torque_coefficient", self.torque_coefficient),
            ("max_rotor_speed", self.max_rotor_speed),
        ];
        for (key, value) in positive.into_iter().chain(self.inertia.iter().map(|moment| ("inertia", *moment))) {
            check::positive(key, value)?;
        }
        self.rotor_drag.iter().try_for_each(|drag| check::not_negative("rotor_drag", *drag))?;
        self.body_drag.iter().try_for_each(|drag| check::not_negative("body_drag", *drag))?;
        check::not_negative("translational_lift", self.translational_lift)?;
        check::bounded("rotor_height", &[self.rotor_height])?;
        check::within("motor_lag", self.motor_lag, 0.0, 1.0)?;
        check::within("rate_lag", self.rate_lag, 0.004, 1.0)?;
        check::within("attitude_lag", self.attitude_lag, 0.004, 1.0)
    }

    pub(super) fn rotors(&self) -> Rotors {
        let [x, y, yaw] = [0, 1, 2].map(|sign| Vector4::from(ROTORS.map(|rotor| rotor[sign])));
        let (side, ratio) = (self.arm * FRAC_1_SQRT_2, self.thrust_coefficient / self.torque_coefficient);
        let mixer = Matrix4::from_columns(&[Vector4::repeat(1.0), y / side, -x / side, yaw * ratio]);
        Rotors { x: x * side, y: y * side, yaw, mixer: mixer / (4.0 * self.thrust_coefficient), airframe: self.clone() }
    }
}

/// The four rotors. Each vector has one entry for each rotor, so that the compiler can compute all four at once.
pub(super) struct Rotors {
    /// The hubs' coordinates in the body frame, m.
    pub x: Vector4<f64>,
    pub y: Vector4<f64>,
    /// The sign of each rotor's yaw torque.
    yaw: Vector4<f64>,
    /// Maps the total thrust and the three torques to the squares of the rotor speeds.
    mixer: Matrix4<f64>,
    airframe: Airframe,
}

impl Rotors {
    /// The component of each hub's position along `direction`, which is a unit vector in the body frame.
    #[inline]
    pub fn along(&self, direction: Vector3<f64>) -> Vector4<f64> {
        (self.x * direction.x + self.y * direction.y).add_scalar(self.airframe.rotor_height * direction.z)
    }

    /// The rotor speeds that give this thrust and torque in still air. Each is clamped to its range.
    #[inline]
    pub fn mix(&self, thrust: f64, torque: Vector3<f64>) -> Vector4<f64> {
        let mut speeds = self.mixer * Vector4::new(thrust, torque.x, torque.y, torque.z);
        speeds.apply(|speed| *speed = speed.max(0.0).sqrt().min(self.airframe.max_rotor_speed));
        speeds
    }

    /// The total force and torque of the rotors. `air[axis][rotor]` is the body's velocity relative to the wind at that
    /// rotor, in the body frame. `rate` is the body rate, and `efficiency` multiplies each rotor's force and torque.
    #[inline(always)]
    pub fn wrench(
        &self,
        speeds: Vector4<f64>,
        air: [Vector4<f64>; 3],
        rate: Vector3<f64>,
        efficiency: Vector4<f64>,
    ) -> Wrench {
        let Airframe { rotor_drag: [in_plane, axial], rotor_height: height, translational_lift, .. } = self.airframe;
        let mut parts = [[0.0; 4]; 6];
        for rotor in 0..4 {
            let (hub, speed) = (Vector3::new(self.x[rotor], self.y[rotor], height), speeds[rotor]);
            let air = Vector3::new(air[0][rotor], air[1][rotor], air[2][rotor]) + rate.cross(&hub);
            let lift =
                self.airframe.thrust_coefficient * speed * speed + translational_lift * (air.x * air.x + air.y * air.y);
            let force =
                Vector3::new(-in_plane * speed * air.x, -in_plane * speed * air.y, lift - axial * speed * air.z);
            let (torque, yaw) = (hub.cross(&force), self.yaw[rotor] * self.airframe.torque_coefficient * speed * speed);
            for (part, value) in parts.iter_mut().zip([force.x, force.y, force.z, torque.x, torque.y, torque.z + yaw]) {
                part[rotor] = value * efficiency[rotor];
            }
        }
        let sum = |part: usize| (parts[part][0] + parts[part][2]) + (parts[part][1] + parts[part][3]);
        Wrench { force: Vector3::new(sum(0), sum(1), sum(2)), torque: Vector3::new(sum(3), sum(4), sum(5)) }
    }
}
