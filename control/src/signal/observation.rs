//! What the laws and the learner are shown of each tick.

use super::{Outputs, States};

/// The interval that one tick observed, in the form that every vehicle shares. The derivative of `measured` is `modelled`
/// plus the residual, which is a function of `inputs`.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Observation {
    /// Seconds of flight.
    pub t: f64,
    /// Seconds since the previous observation, or zero if this one does not continue from it or must not be learned from.
    pub dt: f64,
    /// The inputs of the features, in the middle of the interval.
    pub inputs: States,
    /// The rates that the residual drives, at the end of the interval.
    pub measured: Outputs,
    /// The mean derivative of `measured` that the nominal model gives for the commands really applied.
    pub modelled: Outputs,
    /// The tracking error `B'Pe`, without the parts that would wind up against a limit.
    pub error: Outputs,
    /// The law's estimate of the residual, after it has learned from this interval.
    pub estimate: Outputs,
}
