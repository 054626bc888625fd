//! What dmrac's processes say to each other, and the model file. Whatever is decoded here has been checked.

pub mod address;
pub mod autopilot;
pub mod convert;
pub mod model_file;
pub mod plant;
pub mod vicon;
pub mod vrpn;

use std::time::Duration;

/// The gRPC service and its messages.
pub mod v1 {
    tonic::include_proto!("dmrac.v1");
}

/// Both ends ping this often and wait this long for the answer, so that a frozen link is noticed.
pub const KEEPALIVE: Duration = Duration::from_secs(1);
/// The most samples in one batch.
pub const MAX_BATCH: usize = 256;
