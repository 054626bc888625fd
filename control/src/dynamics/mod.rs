//! The nominal models, which say how the controller expects a vehicle to move.
//!
//! Every model has some *rates* `y` that its commands drive directly, such as a velocity and a body rate. They obey
//! `y' = modelled + f`, where `f` is the residual. The state filter and the delay predictor need only [`Dynamics`].

pub mod actuator;
pub mod linear;
pub mod multirotor;

use self::actuator::Lag;
use crate::signal::{Outputs, States};

/// The default gains suit a loop with this period or a shorter one, in seconds. It is the usual 100 Hz of motion capture.
pub(crate) const NOMINAL_PERIOD: f64 = 0.01;

/// A nominal model. No method may allocate. A method takes `&mut self` where it may need scratch memory.
pub(crate) trait Dynamics: Send {
    /// The state, including that of the actuators, which is not measured.
    type State: Clone + Send;

    /// The longest time step that [`Self::step`] integrates accurately, in seconds.
    fn longest_step(&self) -> f64;

    /// The time constant of the actuators, in seconds.
    fn actuator_lag(&self) -> f64;

    /// Advances `state` by `dt` seconds under a constant `command` and `residual`. Call `lag.follow` once for each
    /// actuator, to get its mean output over the step. The residual has the unit of `y'`, and is added to it. Returns the
    /// mean of `y'` over the step, less the residual.
    fn step(&mut self, state: &mut Self::State, command: &[f64], residual: &[f64], lag: Lag, dt: f64) -> Outputs;

    /// The rates `y` in this state.
    fn rates(&self, state: &Self::State) -> Outputs;

    /// The inputs `z` of the features in this state.
    fn feature_inputs(&self, state: &Self::State) -> States;

    /// The inputs of the features in the middle of an interval, over which the mean of `y'` less the residual was
    /// `modelled`.
    fn interval_inputs(&self, start: &Self::State, end: &Self::State, modelled: &[f64]) -> States;

    /// Copies the measured part of `measured` into `state`, and leaves the actuators as they are.
    fn adopt(&self, state: &mut Self::State, measured: &Self::State);

    /// Gives `state` the filtered `rates`, and moves its other measured parts `share` of the way to `measured`. The
    /// error of the rates built up over the last `dt` seconds, so the states that integrate them are corrected for it.
    ///
    /// For a position `p` and its velocity `v`, that is `p += share·(p_measured - p) + (y - v)·dt/2`, and then `v = y`.
    fn correct(&self, state: &mut Self::State, measured: &Self::State, rates: &[f64], share: f64, dt: f64);
}
