//! What the tests of the binary and the benchmarks share. Each uses a part of it.
#![allow(dead_code)]

pub mod binary;
pub mod relay;
pub mod talker;
