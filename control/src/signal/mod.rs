//! What goes into a tick and what comes out. Everything has a fixed capacity, so nothing here allocates.

pub(crate) mod clock;
mod command;
mod input;
mod observation;
pub(crate) mod setpoint;

use arrayvec::ArrayVec;
pub use command::{Command, Steering};
pub use input::{Dropped, Input, MultirotorInput, Reference, Situation};
pub use observation::Observation;

/// The most states that a linear plant may have, and the most inputs or outputs of any model.
pub const MAX_STATES: usize = 32;
/// The most control inputs, or reference commands, that a linear plant may have.
pub const MAX_OUTPUTS: usize = 12;

/// A state that is older than this, in seconds, is too old to fly on. It is about two latencies of a usual control loop.
pub const STALE: f64 = 0.1;

/// A vector with room for a state, or for the inputs of the features.
pub type States = ArrayVec<f64, MAX_STATES>;
/// A vector with room for any of the controller's outputs or their like: a command `u`, the residual, the rates, or `r`.
pub type Outputs = ArrayVec<f64, MAX_OUTPUTS>;

/// A vector of `len` zeros.
pub fn zeros<const N: usize>(len: usize) -> ArrayVec<f64, N> {
    let mut zeros = ArrayVec::from([0.0; N]);
    zeros.truncate(len);
    zeros
}

/// The two forms in which a state arrives and a command leaves.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StateForm {
    /// Position, attitude and their rates arrive, and thrust and steering leave.
    Multirotor,
    /// A state vector `x` and a reference command `r` arrive, and an input vector `u` leaves.
    Vector,
}
