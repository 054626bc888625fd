//! Helpers that the binary's tests and the benchmarks share. Each of them uses only some, hence `dead_code`.
#![allow(dead_code)]

pub mod binary;
pub mod relay;
pub mod talker;
