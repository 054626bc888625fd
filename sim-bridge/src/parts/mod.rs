//! Building blocks that plants share.

pub mod faults;
pub mod random;
pub mod rate_loop;
pub mod reference_model;
pub mod sensors;
pub mod wind;
