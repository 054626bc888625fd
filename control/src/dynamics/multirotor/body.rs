//! The nominal multirotor: a rigid body behind lagging motors and, perhaps, an autopilot's loops.

use nalgebra::{Quaternion, UnitQuaternion, Vector3};

use super::airframe::Autopilot;
use crate::GRAVITY;
use crate::dynamics::actuator::{DelayLine, Lag, steps};
use crate::math::rotation::{heading, small_turn};
use crate::signal::Steering;

pub(crate) const UP: Vector3<f64> = Vector3::new(0.0, 0.0, GRAVITY);
/// A faster body rate, in rad/s, is a glitch, and its square would run away with the model.
const MAX_SPIN: f64 = 50.0;

#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) struct Body {
    pub position: Vector3<f64>,
    pub velocity: Vector3<f64>,
    pub q_world_body: UnitQuaternion<f64>,
    pub body_rate: Vector3<f64>,
    /// What the motors give: thrust over mass, and torque over inertia.
    pub thrust: f64,
    pub torque: Vector3<f64>,
}

/// An acceleration in the world frame, and an angular one in the body frame.
#[derive(Clone, Copy, Default)]
pub(crate) struct Accelerations {
    pub force: Vector3<f64>,
    pub rotation: Vector3<f64>,
}

impl Accelerations {
    pub fn from_outputs(outputs: &[f64]) -> Self {
        Self { force: Vector3::from_column_slice(&outputs[..3]), rotation: Vector3::from_column_slice(&outputs[3..]) }
    }

    /// This one moved `share` of the way to `other`.
    pub fn towards(&self, other: &Self, share: f64) -> Self {
        Self { force: self.force.lerp(&other.force, share), rotation: self.rotation.lerp(&other.rotation, share) }
    }

    pub fn outputs(&self) -> crate::signal::Outputs {
        let mut outputs = crate::signal::zeros(6);
        outputs[..3].copy_from_slice(self.force.as_slice());
        outputs[3..].copy_from_slice(self.rotation.as_slice());
        outputs
    }
}

impl Body {
    /// The motion in `state`, with the motors at rest.
    pub fn measured(state: &crate::signal::MultirotorInput) -> Self {
        let (position, velocity, body_rate) = (state.position, state.velocity, state.body_rate);
        let q_world_body = UnitQuaternion::new_normalize(state.q_world_body);
        Self { position, velocity, q_world_body, body_rate, ..Self::default() }
    }

    /// The angle between its z axis and the vertical, rad.
    pub fn tilt(&self) -> f64 {
        self.axis().z.clamp(-1.0, 1.0).acos()
    }

    pub fn axis(&self) -> Vector3<f64> {
        self.q_world_body * Vector3::z()
    }

    pub fn heading(&self) -> f64 {
        heading(self.q_world_body)
    }
}

impl crate::signal::MultirotorInput {
    pub fn heading(&self) -> f64 {
        heading(UnitQuaternion::new_normalize(self.q_world_body))
    }
}

impl Autopilot {
    /// One over the gain of its rate loop, if it has one.
    pub fn rate_lag(&self) -> Option<f64> {
        match *self {
            Self::Torque { .. } => None,
            Self::BodyRate { rate_lag } | Self::Attitude { rate_lag, .. } => Some(rate_lag),
        }
    }

    /// The torque over inertia that the motors are asked for, under the `steering` numbers of a command.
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

    /// The angular acceleration of a free body. Where the inertia is not known it is part of the residual.
    pub fn gyroscopic(&self, body_rate: Vector3<f64>) -> Vector3<f64> {
        let body_rate = body_rate.cap_magnitude(MAX_SPIN);
        match self {
            Self::Torque { inertia } => inertia.component_mul(&body_rate).cross(&body_rate).component_div(inertia),
            _ => Vector3::zeros(),
        }
    }

    /// The inverse of `demand`: the steering that asks the motors for `torque`, if the body then turns at `body_rate`.
    pub fn steer(&self, attitude: UnitQuaternion<f64>, body_rate: Vector3<f64>, torque: Vector3<f64>) -> Steering {
        match *self {
            Self::Torque { inertia } => Steering::Torque(torque.component_mul(&inertia)),
            Self::BodyRate { rate_lag } => Steering::BodyRate(body_rate + torque * rate_lag),
            Self::Attitude { rate_lag, attitude_lag } => {
                let turn = (body_rate + torque * rate_lag) * attitude_lag;
                Steering::Attitude(attitude * UnitQuaternion::from_scaled_axis(turn.cap_magnitude(2.0)))
            }
        }
    }
}

pub(crate) struct MultirotorModel {
    pub autopilot: Autopilot,
    pub mass: f64,
    pub motor_lag: f64,
    pub delay: f64,
    pub sent: DelayLine,
}

impl MultirotorModel {
    /// Runs `body` from `start` for `span` seconds on the commands that were sent, with `residual` added.
    /// Returns the mean accelerations without it.
    pub fn run(&self, body: &mut Body, start: f64, span: f64, residual: &Accelerations) -> Accelerations {
        let longest = self.autopilot.rate_lag().map_or(0.01, |rate_lag| rate_lag.min(0.01));
        let (count, dt) = steps(span, longest);
        let lag = Lag::new(self.motor_lag, dt);
        let (mut mean, share) = (Accelerations::default(), 1.0 / count as f64);
        for step in 0..count {
            let command = self.sent.mean(start + step as f64 * dt - self.delay, dt);
            let midway_rate = body.body_rate + (body.torque + residual.rotation) * (dt / 2.0);
            let half_turn = small_turn((body.body_rate + midway_rate * 2.0) * (dt / 6.0));
            body.q_world_body *= half_turn;

            let demand = self.autopilot.demand(body, midway_rate, &command[1..]);
            let torque = Vector3::from_fn(|axis, _| lag.follow(&mut body.torque[axis], demand[axis]));
            let rotation = torque + self.autopilot.gyroscopic(midway_rate);
            let force = body.axis() * lag.follow(&mut body.thrust, command[0] / self.mass) - UP;

            let gained = (force + residual.force) * dt;
            body.position += (body.velocity + gained / 2.0) * dt;
            body.velocity += gained;
            body.body_rate += (rotation + residual.rotation) * dt;
            body.q_world_body *= small_turn((body.body_rate * 2.0 + midway_rate) * (dt / 6.0));
            mean.force += force * share;
            mean.rotation += rotation * share;
        }
        mean
    }
}
