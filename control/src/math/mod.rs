//! Mathematics that several stages share.

pub(crate) mod correlation;
pub mod crossfade;
pub(crate) mod differentiator;
pub mod low_pass;
pub mod lyapunov;
pub mod projection;
pub mod ridge;
pub(crate) mod rotation;
pub(crate) mod timer;
pub mod vector;
