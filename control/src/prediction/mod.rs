//! The second stage: it predicts the state across the delay.
//!
//! A command takes effect one delay after the measurement that it answers. Until then the vehicle follows commands that
//! have already been sent. Integrating the nominal model on those gives the state that the new command will meet, and
//! feedback on that state removes the delay from the loop, as in a Smith predictor.

pub(crate) mod multirotor;

use crate::dynamics::Dynamics;
use crate::dynamics::actuator::{DelayLine, Lag, steps};
use crate::signal::{Outputs, zeros};

/// A state that is expected `horizon` seconds after the last measurement.
pub(crate) struct Prediction<S> {
    pub state: S,
    pub horizon: f64,
}

pub(crate) struct DelayPredictor<D> {
    pub model: D,
    /// The seconds from a measurement until its command reaches the actuators.
    pub delay: f64,
    pub sent: DelayLine,
}

impl<D: Dynamics> DelayPredictor<D> {
    /// A command has `command_values` numbers.
    pub fn new(model: D, delay: f64, command_values: usize) -> Self {
        Self { model, delay, sent: DelayLine::new(zeros(command_values)) }
    }

    /// Integrates `state` over the `span` seconds from `start`, on the commands that reach the actuators in that time and
    /// a constant `residual`. Returns the mean derivative of the rates, less the residual.
    #[inline(always)]
    pub fn propagate(&mut self, state: &mut D::State, start: f64, span: f64, residual: &[f64]) -> Outputs {
        let (count, dt) = steps(span, self.model.longest_step());
        let lag = Lag::new(self.model.actuator_lag(), dt);
        let (mut mean, share): (Outputs, _) = (zeros(residual.len()), 1.0 / count as f64);
        for step in 0..count {
            let command = self.sent.mean(start + step as f64 * dt - self.delay, dt);
            let modelled = self.model.step(state, &command, residual, lag, dt);
            mean.iter_mut().zip(&modelled).for_each(|(mean, modelled)| *mean += modelled * share);
        }
        mean
    }

    /// Predicts the state `horizon` seconds after `state`, which holds at the time `t`.
    pub fn predict(&mut self, state: &D::State, t: f64, horizon: f64, residual: &[f64]) -> Prediction<D::State> {
        let mut state = state.clone();
        self.propagate(&mut state, t, horizon, residual);
        Prediction { state, horizon }
    }
}
