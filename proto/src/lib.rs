//! The protocols between dmrac's processes, and the model file. Every decoder here checks what it decodes.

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

/// The code that is generated from `schema/`: the gRPC services and their messages, and the messages of a log.
#[expect(clippy::large_enum_variant, reason = "it is generated")]
pub mod v1 {
    tonic::include_proto!("dmrac.v1");

    /// Each is an encoded `FileDescriptorSet`.
    pub const SERVICE_SCHEMAS: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/services.bin"));
    pub const LOG_SCHEMAS: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/log.bin"));
}

/// Both ends ping this often, and a client waits this long for the answer. A frozen connection is thus noticed in 2 s.
pub const KEEPALIVE: Duration = Duration::from_secs(1);
/// The most samples and verdicts in one batch. They bound the work that one message can cause the service.
pub const MAX_BATCH: usize = 256;
pub const MAX_VERDICTS: usize = 16;
