//! The work that may allocate or wait, and so must stay off the real-time thread.
//!
//! [`ModelManager`] needs no network. The rest belongs to the daemon: a `TrainingSession` connects a manager to the
//! training service through an [`Uplink`], and `Housekeeping` runs that session, the log and the operator's orders.

mod dropped_states;
mod events;
mod flight_logs;
mod housekeeping;
mod model_cache;
mod model_manager;
pub mod orders;
mod status_reporter;
mod training_session;
mod uplink;

pub use events::{Decision, Event, Offer, Opinion, Outcome, Verdict};
pub(crate) use housekeeping::Housekeeping;
pub use housekeeping::Summary;
pub use model_manager::{ModelManager, controller_and_manager, controller_and_manager_with_backlog};
pub use uplink::Uplink;
