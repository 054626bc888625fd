//! The MAVLink link against both simulated autopilots, in simulated time.

#[path = "../../../tests/support/allocator.rs"]
mod allocator;
mod captures;
mod feeds;
mod flights;
mod handing_back;
mod preflight;
mod rig;
