//! The best estimate of the body and of its residual, tick by tick.

use super::body::{Body, Nominal, Twist, UP, rotation_between, small_turn};
use super::inputs::Inputs;
use crate::clock::Instant;
use crate::ladder::Estimator;
use crate::signal::{MultirotorInput, Observation};
use crate::supervisor::Rung;
use crate::{GRAVITY, blend};

/// How fast the trim follows the measured residual, rad/s. It is well below the slowest loop that is ever flown, so no
/// error of the model's lags can make it oscillate.
const TRIM_BANDWIDTH: f64 = 1.0;
/// The largest trim, in m/s² and rad/s². A vehicle that is being held would otherwise wind it up without end.
const MAX_TRIM: (f64, f64) = (8.0, 40.0);

pub(super) struct Observer {
    pub inputs: Inputs,
    /// How fast position and attitude follow their sensors, rad/s, if the law filters the state at all.
    pub fusion: Option<f64>,
    pub body: Body,
    /// The residual that the command cancels.
    pub residual: Twist,
    /// The steady part of the measured residual. It stands in for the law's estimate when adaptation is off, so that
    /// low gains still hold the vehicle up under a load or against a wind.
    pub trim: Twist,
    /// The velocity and the body rate of the last state.
    last_rates: Twist,
    /// The tracking error of the last tick.
    pub error: Twist,
}

impl Observer {
    pub fn new(inputs: Inputs, fusion: Option<f64>) -> Self {
        let (body, zero) = (Body::default(), Twist::default());
        Self { inputs, fusion, body, residual: zero, trim: zero, last_rates: zero, error: zero }
    }

    /// Takes the vehicle to have been hovering in `state`.
    pub fn start_at(&mut self, state: &MultirotorInput) {
        self.body = Body { thrust: GRAVITY, ..Body::measured(state) };
    }

    /// Takes `state` as it is, and keeps only the model of the motors.
    fn adopt(&mut self, state: &MultirotorInput) {
        self.body = Body { thrust: self.body.thrust, torque: self.body.torque, ..Body::measured(state) };
    }

    /// The mean accelerations from the last state to this one, `dt` seconds later.
    pub fn accelerations(&self, state: &MultirotorInput, dt: f64) -> Twist {
        let Twist { force: velocity, rotation: body_rate } = self.last_rates;
        Twist { force: (state.velocity - velocity) / dt, rotation: (state.body_rate - body_rate) / dt }
    }

    /// Follows the residual over the `dt` seconds up to `state`, unless that is zero.
    pub fn update_trim(&mut self, state: &MultirotorInput, seen: &Observation, dt: f64) {
        if dt > 0.0 {
            let (measured, modelled) = (self.accelerations(state, dt), Twist::from_outputs(&seen.modelled));
            let residual =
                Twist { force: measured.force - modelled.force, rotation: measured.rotation - modelled.rotation };
            let Twist { force, rotation } = self.trim.towards(&residual, blend(TRIM_BANDWIDTH, dt));
            self.trim = Twist { force: force.cap_magnitude(MAX_TRIM.0), rotation: rotation.cap_magnitude(MAX_TRIM.1) };
        }
        self.last_rates = Twist { force: state.velocity, rotation: state.body_rate };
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
                let miss = rotation_between(body.q_world_body, Body::measured(state).q_world_body);
                body.q_world_body *= small_turn(miss * share + (rates.rotation - body.body_rate) * (seen.dt / 2.0));
                body.q_world_body.renormalize_fast();
                (body.velocity, body.body_rate) = (rates.force, rates.rotation);
            }
        }
        let body = &self.body;
        let inputs = self.inputs.at(body.position, body.velocity, body.axis() * body.thrust, body.body_rate);
        seen.estimate.clone_from(estimator.predict(&inputs));
        self.residual = if estimator.rung == Rung::Baseline { self.trim } else { Twist::from_outputs(&seen.estimate) };
    }
}
