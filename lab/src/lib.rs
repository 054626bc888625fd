//! Experiments: scenarios, flights in virtual time, comparisons, tuning and reports.

pub mod bench;
pub mod compare;
pub mod flight;
pub mod report;
pub mod scenario;
pub mod tune;

pub use flight::{Flight, Outcome, Trace};
pub use scenario::Scenario;
