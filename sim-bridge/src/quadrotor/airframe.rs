//! A quadrotor's physical constants, and the forces of its rotors and frame.

use std::f64::consts::FRAC_1_SQRT_2;

use anyhow::Result;
use dmrac_control::check;
use nalgebra::{Matrix4, Vector3, Vector4};
use serde::Deserialize;

/// An X frame: for each rotor, the signs of its x, its y, and the torque with which it yaws the body.
const ROTORS: [[f64; 3]; 4] = [[1.0, 1.0, 1.0], [1.0, -1.0, -1.0], [-1.0, -1.0, 1.0], [-1.0, 1.0, -1.0]];

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Airframe {
    pub mass: f64,
    pub inertia: Vector3<f64>,
    /// From the centre to a rotor, and the rotors' height above the centre of mass, m.
    pub arm: f64,
    #[serde(default)]
    pub rotor_height: f64,
    pub rotor_radius: f64,
    /// Thrust and yaw torque for each squared rad/s.
    pub thrust_coefficient: f64,
    pub torque_coefficient: f64,
    /// Of each rotor, in its plane and along its axis, for each rad/s and m/s of airspeed.
    pub rotor_drag: [f64; 2],
    /// Extra thrust of each rotor for each squared m/s of airspeed in its plane.
    #[serde(default)]
    pub translational_lift: f64,
    /// Along each body axis, for each squared m/s.
    pub body_drag: Vector3<f64>,
    pub motor_lag: f64,
    pub max_rotor_speed: f64,
    /// One over the gains of the autopilot's rate and attitude loops, s.
    pub rate_lag: f64,
    pub attitude_lag: f64,
}

/// A force and a torque in the body frame.
#[derive(Clone, Copy, Default)]
pub(super) struct Wrench {
    pub force: Vector3<f64>,
    pub torque: Vector3<f64>,
}

impl Wrench {
    #[inline]
    pub fn add_at(&mut self, point: Vector3<f64>, force: Vector3<f64>) {
        self.force += force;
        self.torque += point.cross(&force);
    }
}

impl Airframe {
    pub(super) fn check(&self) -> Result<()> {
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

/// The four rotors, side by side.
pub(super) struct Rotors {
    pub x: Vector4<f64>,
    pub y: Vector4<f64>,
    yaw: Vector4<f64>,
    /// From the thrust and the torque to the squared speeds.
    mixer: Matrix4<f64>,
    airframe: Airframe,
}

impl Rotors {
    /// Each hub's distance along `direction` of the body frame.
    #[inline]
    pub fn along(&self, direction: Vector3<f64>) -> Vector4<f64> {
        (self.x * direction.x + self.y * direction.y).add_scalar(self.airframe.rotor_height * direction.z)
    }

    /// The speeds that give this thrust and torque in still air, each cut to its limits.
    #[inline]
    pub fn mix(&self, thrust: f64, torque: Vector3<f64>) -> Vector4<f64> {
        let mut speeds = self.mixer * Vector4::new(thrust, torque.x, torque.y, torque.z);
        speeds.apply(|speed| *speed = speed.max(0.0).sqrt().min(self.airframe.max_rotor_speed));
        speeds
    }

    /// Each rotor gives its `efficiency` times what it should. `air` has the body's velocity through each one's air, by
    /// axis of the body.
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
