//! The binary, as users run it. Everything is on loopback, and no test depends on how fast the computer is.
#![cfg(feature = "ground")]

mod commands;
mod daemons;
mod demo;
mod endings;
mod fleet;
mod logs;
mod paths;
#[path = "../support/mod.rs"]
mod support;
mod vehicle;

use support::binary::*;
