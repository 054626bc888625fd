//! Guidance produces the reference that the tracking stage follows.
//!
//! A reference comes from the plant (`supplied`, or `command` for a linear plant) or from the configuration
//! ([`trajectory`] and [`waypoints`]). For a multirotor, `generator` picks the target for each phase of flight, and
//! `smoother` turns that target into a reference that is continuous and stays inside the fence.

pub mod derivatives;
pub mod entry;
pub(crate) mod generator;
pub(crate) mod reference_model;
pub(crate) mod smoother;
pub(crate) mod supplied;
pub mod trajectory;
pub mod waypoints;
