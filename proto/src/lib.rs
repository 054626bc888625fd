//! What dmrac's processes say to each other, and the model file. Whatever is decoded here has been checked.

pub mod address;
pub mod autopilot;
pub mod client;
pub mod convert;
pub mod log;
pub mod model_file;
pub mod plant;
pub mod status;
pub mod vicon;
pub mod vrpn;

use std::time::Duration;

/// The gRPC services and their messages, and those of a log.
#[expect(clippy::large_enum_variant, reason = "it is generated")]
pub mod v1 {
    tonic::include_proto!("dmrac.v1");

    /// Each is an encoded `FileDescriptorSet`.
    pub const SERVICE_SCHEMAS: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/services.bin"));
    pub const LOG_SCHEMAS: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/log.bin"));
}

/// Both ends ping this often, and a client waits this long for the answer, so that a frozen link is noticed.
pub const KEEPALIVE: Duration = Duration::from_secs(1);
/// The most samples, and the most verdicts, in one batch.
pub const MAX_BATCH: usize = 256;
pub const MAX_VERDICTS: usize = 16;
