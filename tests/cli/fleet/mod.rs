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

struct Lab {
    service: Daemon,
    folder: TempDir,
}

impl Lab {
    fn new() -> Self {
        Self::after(|_| {})
    }

    fn after(prepare: impl FnOnce(&Path)) -> Self {
        let folder = tempfile::tempdir().unwrap();
        std::fs::write(folder.path().join("fan.safetensors"), &FLIGHT.2).unwrap();
        prepare(folder.path());
        Self { service: Daemon::start(folder.path(), OFFBOARD), folder }
    }

    fn path(&self) -> &Path {
        self.folder.path()
    }

    fn stored(&self, file: &str) -> PathBuf {
        self.path().join("dmrac-data/fleets").join(FLEET).join(file)
    }

    fn fleet(&self, arguments: &str) -> Value {
        objects(self.path(), &format!("fleet {arguments} --offboard {}", self.service.url)).pop().unwrap_or_default()
    }

    fn status(&self) -> Value {
        self.fleet("status")
    }

    fn import(&self) -> u64 {
        self.fleet(&format!("import {FLEET} fan.safetensors"))["model_version"].as_u64().unwrap()
    }

    fn kill(&mut self) {
        self.service.child.kill().and_then(|()| self.service.child.wait()).unwrap();
    }

    /// On the same port.
    fn start_again(&mut self) {
        self.service = Daemon::start(self.path(), &format!("offboard --listen {}", self.service.address()));
    }
}
