//! The nominal models: what the controller is told about a vehicle.

pub mod actuator;
pub mod linear;
pub mod multirotor;

/// Default gains are for a loop with this period, in seconds, or a shorter one.
pub(crate) const NOMINAL_PERIOD: f64 = 0.01;
