//! The training service, over real sockets.

mod durability;
mod limits;
mod network;
mod origins;
mod security;
mod sharing;

use std::path::{Path, PathBuf};

use serde_json::Value;
use tempfile::TempDir;

use crate::support::talker::{FLEET, FLIGHT};
use crate::{Daemon, objects};

const OFFBOARD: &str = "offboard --listen 127.0.0.1:0";

/// A running service in a temporary folder, which also holds a trained model as `fan.safetensors`.
struct Site {
    service: Daemon,
    folder: TempDir,
}

impl Site {
    fn new() -> Self {
        Self::prepared(|_| {})
    }

    /// Calls `prepare` on the folder before the service starts.
    fn prepared(prepare: impl FnOnce(&Path)) -> Self {
        let folder = tempfile::tempdir().unwrap();
        std::fs::write(folder.path().join("fan.safetensors"), &FLIGHT.2).unwrap();
        prepare(folder.path());
        Self { service: Daemon::start(folder.path(), OFFBOARD), folder }
    }

    fn path(&self) -> &Path {
        self.folder.path()
    }

    /// The path of a file in the fleet's folder.
    fn stored(&self, file: &str) -> PathBuf {
        self.path().join("dmrac-data/fleets").join(FLEET).join(file)
    }

    /// Runs `dmrac fleet` against the service, and returns its last JSON line.
    fn fleet(&self, arguments: &str) -> Value {
        objects(self.path(), &format!("fleet {arguments} --offboard {}", self.service.url)).pop().unwrap_or_default()
    }

    fn status(&self) -> Value {
        self.fleet("status")
    }

    /// Imports the trained model, and returns the version that is then served.
    fn import(&self) -> u64 {
        self.fleet(&format!("import {FLEET} fan.safetensors"))["model_version"].as_u64().unwrap()
    }

    fn kill(&mut self) {
        self.service.child.kill().and_then(|()| self.service.child.wait()).unwrap();
    }

    /// Starts the service again, on the same port.
    fn restart(&mut self) {
        self.service = Daemon::start(self.path(), &format!("offboard --listen {}", self.service.address()));
    }
}
