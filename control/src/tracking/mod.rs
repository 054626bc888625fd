//! The tracking stage.

pub mod anti_windup;
pub mod geometric;
pub mod geometric_gains;
pub mod governor;
pub mod period;
