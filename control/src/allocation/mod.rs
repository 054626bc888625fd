//! The last stage: it turns what the tracking stage asks for into the command that the vehicle takes.
//!
//! A linear plant takes its input as it is. A multirotor can only push along its own z axis, so `attitude` finds the
//! thrust and the angular acceleration that give the wanted thrust vector. `multirotor` then inverts the motors' lag and
//! the autopilot's loops, and `slew` keeps the result within the autopilot's slew limit.

pub(crate) mod attitude;
pub(crate) mod multirotor;
pub(crate) mod slew;
