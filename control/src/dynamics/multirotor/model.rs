//! The nominal model of a multirotor:
//!
//! ```text
//! v' = R e₃ T - g e₃ + f_force        ω' = τ + gyroscopic(ω) + f_rotation        R' = R [ω]×
//! ```
//!
//! `T` is the thrust over the mass and `τ` is the torque over the inertia. Each follows what the autopilot asks of the
//! motors through a first-order lag. The rates `y` are the velocity `v` and the body rate `ω`.

use nalgebra::Vector3;

use super::airframe::Autopilot;
use super::body::{Accelerations, Body, UP};
use super::inputs::FeatureInputs;
use crate::dynamics::actuator::Lag;
use crate::dynamics::{Dynamics, NOMINAL_PERIOD};
use crate::math::rotation::{from_rotation_vector, rotation_between};
use crate::signal::{Outputs, States};

pub(crate) struct MultirotorModel {
    pub autopilot: Autopilot,
    /// In kg.
    pub mass: f64,
    /// The motors' time constant, in seconds.
    pub motor_lag: f64,
    pub inputs: FeatureInputs,
}

impl Dynamics for MultirotorModel {
    type State = Body;

    fn longest_step(&self) -> f64 {
        self.autopilot.rate_lag().map_or(NOMINAL_PERIOD, |rate_lag| rate_lag.min(NOMINAL_PERIOD))
    }

    fn actuator_lag(&self) -> f64 {
        self.motor_lag
    }

    /// The midpoint rule: the body is turned through half the step, and the accelerations are evaluated there.
    #[inline(always)]
    fn step(&mut self, body: &mut Body, command: &[f64], residual: &[f64], lag: Lag, dt: f64) -> Outputs {
        let residual = Accelerations::from_outputs(residual);
        let midway_rate = body.body_rate + (body.torque + residual.rotation) * (dt / 2.0);
        body.q_world_body *= from_rotation_vector((body.body_rate + midway_rate * 2.0) * (dt / 6.0));

        let demand = self.autopilot.demand(body, midway_rate, &command[1..]);
        let torque = Vector3::from_fn(|axis, _| lag.follow(&mut body.torque[axis], demand[axis]));
        let rotation = torque + self.autopilot.gyroscopic(midway_rate);
        let force = body.axis() * lag.follow(&mut body.thrust, command[0] / self.mass) - UP;

        let velocity_change = (force + residual.force) * dt;
        body.position += (body.velocity + velocity_change / 2.0) * dt;
        body.velocity += velocity_change;
        body.body_rate += (rotation + residual.rotation) * dt;
        body.q_world_body *= from_rotation_vector((body.body_rate * 2.0 + midway_rate) * (dt / 6.0));
        Accelerations { force, rotation }.outputs()
    }

    fn rates(&self, body: &Body) -> Outputs {
        Accelerations { force: body.velocity, rotation: body.body_rate }.outputs()
    }

    fn feature_inputs(&self, body: &Body) -> States {
        self.inputs.at(body.position, body.velocity, body.axis() * body.thrust, body.body_rate)
    }

    fn interval_inputs(&self, start: &Body, end: &Body, modelled: &[f64]) -> States {
        self.inputs.at(
            start.position.lerp(&end.position, 0.5),
            start.velocity.lerp(&end.velocity, 0.5),
            Accelerations::from_outputs(modelled).force + UP,
            start.body_rate.lerp(&end.body_rate, 0.5),
        )
    }

    fn adopt(&self, body: &mut Body, measured: &Body) {
        *body = Body { thrust: body.thrust, torque: body.torque, ..*measured };
    }

    fn correct(&self, body: &mut Body, measured: &Body, rates: &[f64], share: f64, dt: f64) {
        let Accelerations { force: velocity, rotation: body_rate } = Accelerations::from_outputs(rates);
        body.position += (measured.position - body.position) * share + (velocity - body.velocity) * (dt / 2.0);
        let attitude_error = rotation_between(body.q_world_body, measured.q_world_body);
        body.q_world_body *= from_rotation_vector(attitude_error * share + (body_rate - body.body_rate) * (dt / 2.0));
        body.q_world_body.renormalize_fast();
        (body.velocity, body.body_rate) = (velocity, body_rate);
    }
}
