//! The state filter, for every vehicle and law.
//!
//! The time update integrates the nominal model, with the estimated residual, up to the new measurement. The measurement
//! update has two parts. The rates come from the Kalman filter that estimates them together with the residual. The
//! states that integrate the rates, such as the position, follow their sensors through a complementary filter.

use crate::dynamics::Dynamics;
use crate::math::low_pass::smoothing_factor;
use crate::prediction::DelayPredictor;
use crate::signal::clock::Instant;
use crate::signal::{Observation, Outputs, zeros};

pub(crate) struct StateFilter<D: Dynamics> {
    /// The estimate of the state.
    pub state: D::State,
    /// The residual with which the model is integrated.
    pub residual: Outputs,
    /// The crossover frequency of the complementary filter in rad/s, or `None` if the state is not filtered.
    bandwidth: Option<f64>,
}

impl<D: Dynamics> StateFilter<D> {
    /// `state` only gives the state its size, and the residual has `outputs` values. `bandwidth` is the crossover of
    /// the complementary filter in rad/s, or `None` if `estimation.filter` is off.
    pub fn new(state: D::State, outputs: usize, bandwidth: Option<f64>) -> Self {
        Self { state, residual: zeros(outputs), bandwidth }
    }

    /// Advances the estimate to `now`, and describes the interval in `seen`. The model's rates stand in for the measured
    /// ones there until the measurement has been accepted.
    pub fn time_update(&mut self, now: Instant, predictor: &mut DelayPredictor<D>, seen: &mut Observation) {
        let start = self.state.clone();
        seen.modelled = predictor.propagate(&mut self.state, now.t - now.dt, now.dt, &self.residual);
        seen.inputs = predictor.model.interval_inputs(&start, &self.state, &seen.modelled);
        seen.measured = predictor.model.rates(&self.state);
    }

    /// Corrects the estimate by the `measured` state and the filtered `rates`. `dt` is the time since the last
    /// measurement. It is zero if the model did not describe that interval, and the measurement is then taken as it is.
    pub fn measurement_update(&mut self, model: &D, measured: &D::State, rates: &[f64], dt: f64) {
        match self.bandwidth.filter(|_| dt > 0.0) {
            Some(bandwidth) => model.correct(&mut self.state, measured, rates, smoothing_factor(bandwidth, dt), dt),
            None => model.adopt(&mut self.state, measured),
        }
    }
}
