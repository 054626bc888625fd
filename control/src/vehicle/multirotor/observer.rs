//! The best estimate of the body and of its residual, tick by tick.

use nalgebra::UnitQuaternion;

use super::body::{Body, Nominal, Twist, UP, angle_of, small_turn};
use super::inputs::Inputs;
use crate::blend;
use crate::clock::Instant;
use crate::ladder::Estimator;
use crate::signal::{MultirotorInput, Observation};

pub(super) struct Observer {
    pub inputs: Inputs,
    /// How fast position and attitude follow their sensors, rad/s, if the law filters the state at all.
    pub fusion: Option<f64>,
    pub body: Body,
    pub residual: Twist,
    /// The tracking error of the last tick.
    pub error: Twist,
}

impl Observer {
    /// Takes `state` as it is, and keeps only the model of the motors.
    pub fn adopt(&mut self, state: &MultirotorInput) {
        let MultirotorInput { position, velocity, body_rate, .. } = *state;
        self.body = Body {
            position,
            velocity,
            q_world_body: UnitQuaternion::new_normalize(state.q_world_body),
            body_rate,
            ..self.body
        };
    }

    /// Runs the model up to `now`, and describes the interval in `seen`, except for the measurement.
    pub fn advance(&mut self, now: Instant, nominal: &Nominal, seen: &mut Observation) {
        let (before, body) = (self.body, &mut self.body);
        let modelled = nominal.run(body, now.t - now.dt, now.dt, &self.residual);
        let inputs = self.inputs.at(
            before.position.lerp(&body.position, 0.5),
            before.velocity.lerp(&body.velocity, 0.5),
            modelled.force + UP,
            before.body_rate.lerp(&body.body_rate, 0.5),
        );
        seen.inputs.clear();
        seen.inputs.extend(inputs.iter().copied());
        seen.measured = Twist { force: body.velocity, rotation: body.body_rate }.outputs();
        (seen.modelled, seen.error, seen.estimate) =
            (modelled.outputs(), self.error.outputs(), self.residual.outputs());
    }

    /// Shows the law the measurement. If `seen.dt` is zero it learns nothing, and the state is taken as it is.
    pub fn correct(&mut self, state: &MultirotorInput, estimator: &mut Estimator, seen: &mut Observation) {
        self.inputs.battery = state.battery.unwrap_or(self.inputs.battery);
        seen.measured = Twist { force: state.velocity, rotation: state.body_rate }.outputs();
        estimator.update(seen);
        match self.fusion.filter(|_| seen.dt > 0.0) {
            None => self.adopt(state),
            Some(fusion) => {
                let (body, rates) = (&mut self.body, Twist::from_outputs(&estimator.filtered(&seen.measured)));
                let share = blend(fusion, seen.dt);
                body.position +=
                    (state.position - body.position) * share + (rates.force - body.velocity) * (seen.dt / 2.0);
                let off = body.q_world_body.inverse() * UnitQuaternion::new_normalize(state.q_world_body);
                let miss = angle_of(off.imag() * off.w.signum(), off.w.abs()) * 2.0;
                body.q_world_body *= small_turn(miss * share + (rates.rotation - body.body_rate) * (seen.dt / 2.0));
                body.q_world_body.renormalize_fast();
                (body.velocity, body.body_rate) = (rates.force, rates.rotation);
            }
        }
        let body = &self.body;
        let inputs = self.inputs.at(body.position, body.velocity, body.axis() * body.thrust, body.body_rate);
        seen.estimate.clone_from(estimator.predict(&inputs));
        self.residual = Twist::from_outputs(&seen.estimate);
    }
}
