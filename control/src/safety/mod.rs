//! The fifth stage, and the supervision of the flight.
//!
//! `thrust_filter` and [`fence`] keep what the tracking stage asks for within the limits. The `monitors` look for faults,
//! and the `supervisor` chooses the phase of flight from their findings. `fallback` switches to a simpler estimate of the
//! residual when the law does harm, and `derating` lowers the gains after an oscillation.

pub(crate) mod derating;
pub(crate) mod fallback;
pub mod fence;
pub(crate) mod monitors;
pub mod settings;
pub(crate) mod supervisor;
pub(crate) mod thrust_filter;
