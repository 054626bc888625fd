//! Experiments: scenarios, flights in virtual time, comparisons, tuning and reports.

pub mod bench;
pub mod compare;
pub mod flight;
mod outcome;
pub mod recorded;
pub mod report;
pub mod scenario;
pub mod tune;

pub use outcome::{Flight, Outcome, Trace};
pub use scenario::Scenario;
