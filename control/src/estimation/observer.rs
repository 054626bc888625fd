//! The best estimate of the body and of its residual, tick by tick.

use crate::GRAVITY;
use crate::dynamics::multirotor::body::{Accelerations, Body, MultirotorModel, UP};
use crate::math::low_pass::smoothing_factor;
use crate::math::rotation::{rotation_between, small_turn};
use crate::safety::fallback::FallbackChain;
use crate::signal::clock::Instant;
use crate::signal::{MultirotorInput, Observation};
use crate::status::FallbackLevel;
use crate::vehicles::multirotor::inputs::Inputs;

/// How fast the trim follows the measured residual, rad/s. It is well below the slowest loop that is ever flown, so no
/// error of the model's lags can make it oscillate.
const TRIM_BANDWIDTH: f64 = 1.0;
/// The largest trim, in m/s² and rad/s². A vehicle that is being held would otherwise wind it up without end.
const MAX_TRIM: (f64, f64) = (8.0, 40.0);

pub(crate) struct Observer {
    pub inputs: Inputs,
    /// How fast position and attitude follow their sensors, rad/s, if the law filters the state at all.
    pub fusion: Option<f64>,
    pub body: Body,
    /// The residual that the command cancels.
    pub residual: Accelerations,
    /// The steady part of the measured residual. It stands in for the law's estimate when adaptation is off, so that
    /// low gains still hold the vehicle up under a load or against a wind.
    pub trim: Accelerations,
    /// The velocity and the body rate of the last state.
    last_rates: Accelerations,
    /// The tracking error of the last tick.
    pub error: Accelerations,
}

impl Observer {
    pub fn new(inputs: Inputs, fusion: Option<f64>) -> Self {
        let (body, zero) = (Body::default(), Accelerations::default());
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
    pub fn accelerations(&self, state: &MultirotorInput, dt: f64) -> Accelerations {
        let Accelerations { force: velocity, rotation: body_rate } = self.last_rates;
        Accelerations { force: (state.velocity - velocity) / dt, rotation: (state.body_rate - body_rate) / dt }
    }

    /// Follows the residual over the `dt` seconds up to `state`, unless that is zero.
    pub fn update_trim(&mut self, state: &MultirotorInput, seen: &Observation, dt: f64) {
        if dt > 0.0 {
            let (measured, modelled) = (self.accelerations(state, dt), Accelerations::from_outputs(&seen.modelled));
            let residual = Accelerations {
                force: measured.force - modelled.force,
                rotation: measured.rotation - modelled.rotation,
            };
            let Accelerations { force, rotation } = self.trim.towards(&residual, smoothing_factor(TRIM_BANDWIDTH, dt));
            self.trim =
                Accelerations { force: force.cap_magnitude(MAX_TRIM.0), rotation: rotation.cap_magnitude(MAX_TRIM.1) };
        }
        self.last_rates = Accelerations { force: state.velocity, rotation: state.body_rate };
    }

    /// Runs the model up to `now`, and describes the interval in `seen`, except for the measurement.
    pub fn advance(&mut self, now: Instant, nominal: &MultirotorModel, seen: &mut Observation) {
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
        seen.measured = Accelerations { force: body.velocity, rotation: body.body_rate }.outputs();
        (seen.modelled, seen.error, seen.estimate) =
            (modelled.outputs(), self.error.outputs(), self.residual.outputs());
    }

    /// Shows the law the measurement. If `seen.dt` is zero it learns nothing, and the state is taken as it is.
    pub fn correct(&mut self, state: &MultirotorInput, estimator: &mut FallbackChain, seen: &mut Observation) {
        self.inputs.battery = state.battery.unwrap_or(self.inputs.battery);
        seen.measured = Accelerations { force: state.velocity, rotation: state.body_rate }.outputs();
        estimator.update(seen);
        match self.fusion.filter(|_| seen.dt > 0.0) {
            None => self.adopt(state),
            Some(fusion) => {
                let (body, rates) = (&mut self.body, Accelerations::from_outputs(&estimator.filtered(&seen.measured)));
                let share = smoothing_factor(fusion, seen.dt);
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
        self.residual = if estimator.fallback == FallbackLevel::Baseline {
            self.trim
        } else {
            Accelerations::from_outputs(&seen.estimate)
        };
    }
}
