//! The nominal model of a linear plant, `x' = Ax + B(a + f)`, where the actuator state `a` follows the command through a
//! first-order lag. The rates are `y = B⁺x`, with `B⁺` the left inverse of `B`.

use nalgebra::{DMatrix, DVectorView, DVectorViewMut};

use super::flow::{Flow, multiply_add};
use super::system::Matrices;
use crate::dynamics::actuator::Lag;
use crate::dynamics::{Dynamics, NOMINAL_PERIOD};
use crate::signal::{Outputs, States, zeros};

#[derive(Clone)]
pub(crate) struct LinearState {
    pub x: States,
    pub actuator: Outputs,
}

pub(crate) struct LinearModel {
    a: DMatrix<f64>,
    b: DMatrix<f64>,
    b_inverse: DMatrix<f64>,
    /// The actuators' time constant, in seconds.
    lag: f64,
    flow: Flow,
}

/// The element-wise difference `a - b`.
#[inline]
pub(crate) fn difference(a: &[f64], b: &[f64]) -> States {
    a.iter().zip(b).map(|(a, b)| a - b).collect()
}

impl LinearModel {
    pub fn new(Matrices { a, b, b_inverse, .. }: &Matrices, lag: f64) -> Self {
        Self { a: a.clone(), b: b.clone(), b_inverse: b_inverse.clone(), lag, flow: Flow::new(a, b) }
    }

    /// The change of `x`, along the columns of `B`, that would give it these `rates`.
    fn step_to_rates(&self, x: &[f64], rates: &[f64]) -> States {
        let (mut rate_error, mut step): (Outputs, States) = (rates.iter().copied().collect(), zeros(x.len()));
        multiply_add(&mut rate_error, -1.0, &self.b_inverse, x, 1.0);
        multiply_add(&mut step, 1.0, &self.b, &rate_error, 0.0);
        step
    }
}

impl Dynamics for LinearModel {
    type State = LinearState;

    fn longest_step(&self) -> f64 {
        NOMINAL_PERIOD
    }

    fn actuator_lag(&self) -> f64 {
        self.lag
    }

    fn step(&mut self, state: &mut LinearState, command: &[f64], residual: &[f64], lag: Lag, dt: f64) -> Outputs {
        let (start, mut input): (_, Outputs) = (state.x.clone(), zeros(command.len()));
        for (at, actuator) in state.actuator.iter_mut().enumerate() {
            input[at] = lag.follow(actuator, command[at]) + residual[at];
        }
        self.flow.advance(&mut state.x, &input, dt);
        let mut modelled = input;
        multiply_add(&mut modelled, 1.0 / dt, &self.b_inverse, &difference(&state.x, &start), 0.0);
        modelled.iter_mut().zip(residual).for_each(|(modelled, residual)| *modelled -= residual);
        modelled
    }

    fn rates(&self, state: &LinearState) -> Outputs {
        let mut rates = zeros(state.actuator.len());
        multiply_add(&mut rates, 1.0, &self.b_inverse, &state.x, 0.0);
        rates
    }

    fn feature_inputs(&self, state: &LinearState) -> States {
        state.x.clone()
    }

    fn interval_inputs(&self, start: &LinearState, end: &LinearState, _: &[f64]) -> States {
        start.x.iter().zip(&end.x).map(|(start, end)| (start + end) / 2.0).collect()
    }

    fn adopt(&self, state: &mut LinearState, measured: &LinearState) {
        state.x.copy_from_slice(&measured.x);
    }

    fn correct(&self, state: &mut LinearState, measured: &LinearState, rates: &[f64], share: f64, dt: f64) {
        let step = self.step_to_rates(&state.x, rates);
        multiply_add(&mut state.x, dt / 2.0, &self.a, &step, 1.0);
        DVectorViewMut::from(&mut state.x[..]).axpy(share, &DVectorView::from(&measured.x[..]), 1.0 - share);
        let step = self.step_to_rates(&state.x, rates);
        state.x.iter_mut().zip(step).for_each(|(x, step)| *x += step);
    }
}
