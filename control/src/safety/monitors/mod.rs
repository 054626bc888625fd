//! The monitors that give the supervisor its facts. Each is handed signals and time, and nothing else.

pub mod ground;
pub mod linear;
pub mod motion;
pub mod oscillation;
pub mod response;
pub mod slew;
pub mod swings;
pub mod tracking;
pub mod tumble;
