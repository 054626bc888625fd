//! The allocation stage.

pub mod slew;
