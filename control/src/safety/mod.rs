//! The safety stage.

pub(crate) mod derating;
pub(crate) mod fallback;
pub mod fence;
pub(crate) mod monitors;
pub mod settings;
pub(crate) mod supervisor;
