//! Experiments that run in one process.
//!
//! | Module | Job |
//! |---|---|
//! | [`scenario`] | Reads a scenario: its vehicles, their plants and their controllers |
//! | [`flight`] | Flies a scenario in simulated time, with the daemons' own control loop and learner |
//! | [`compare`] | Flies several laws on several scenarios, and tabulates the results |
//! | [`tune`] | Searches for a law's gains |
//! | [`recorded`] | Replays, exports and learns from recorded flights |
//! | [`report`] | Writes HTML reports on simulated and recorded flights |
//! | [`mod@bench`] | Times the control tick, the network and the learner |

pub mod bench;
pub mod compare;
pub mod flight;
mod outcome;
pub mod recorded;
pub mod report;
pub mod scenario;
pub mod tune;
mod units;

pub use outcome::{Flight, Outcome, Trace};
pub use scenario::Scenario;
pub use units::Units;
