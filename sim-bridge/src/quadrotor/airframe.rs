//! A quadrotor's physical constants, and the forces of its rotors and frame.

use std::f64::consts::FRAC_1_SQRT_2;

use anyhow::Result;
use dmrac_control::check;
use nalgebra::Vector3;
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

    pub(super) fn hubs(&self) -> [Vector3<f64>; 4] {
        let side = self.arm * FRAC_1_SQRT_2;
        ROTORS.map(|[x, y, _]| Vector3::new(x * side, y * side, self.rotor_height))
    }

    /// The rotor speeds that give this thrust and torque in still air, each cut to its limits.
    pub(super) fn mix(&self, thrust: f64, torque: Vector3<f64>) -> [f64; 4] {
        let side = self.arm * FRAC_1_SQRT_2;
        ROTORS.map(|[x, y, yaw]| {
            let share = thrust
                + (y * torque.x - x * torque.y) / side
                + yaw * torque.z * self.thrust_coefficient / self.torque_coefficient;
            (share / (4.0 * self.thrust_coefficient)).max(0.0).sqrt().min(self.max_rotor_speed)
        })
    }

    /// Adds one rotor, which moves through the air at `airspeed` and gives `efficiency` times what it should.
    pub(super) fn add_rotor(
        &self,
        wrench: &mut Wrench,
        rotor: usize,
        speed: f64,
        airspeed: Vector3<f64>,
        efficiency: f64,
    ) {
        let [in_plane, axial] = self.rotor_drag;
        let lift = self.thrust_coefficient * speed * speed + self.translational_lift * airspeed.xy().norm_squared();
        let force = (airspeed.xy() * (-in_plane * speed)).push(lift - axial * speed * airspeed.z);
        wrench.add_at(self.hubs()[rotor], force * efficiency);
        wrench.torque.z += ROTORS[rotor][2] * self.torque_coefficient * speed * speed * efficiency;
    }
}
