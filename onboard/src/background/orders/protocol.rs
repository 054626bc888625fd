//! What the client and the server share: the messages, and the folder of the sockets.

use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use dmrac_control::status::Status;
use serde::{Deserialize, Serialize};

/// How long either end waits for the other. On a busy computer, a process may not run for a second or two.
pub(super) const TIMEOUT: Duration = Duration::from_secs(5);
/// The longest that the daemon waits for the outcome of a take-off. It allows for a simulator that runs at a tenth of
/// real time.
pub(super) const MAX_TAKE_OFF_WAIT: Duration = Duration::from_secs(35);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Request {
    Status,
    TakeOff,
    Mission,
    Hold,
    Land,
    Law(String),
}

/// The daemon's state at the time of its answer.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Report {
    pub name: String,
    pub law: String,
    #[serde(flatten)]
    pub status: Status,
    /// The version of the model in use.
    pub model: Option<u64>,
    pub ticks: u64,
    /// Whether the ordered take-off has neither begun nor been refused, because too few states arrived.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub take_off_pending: bool,
}

/// Creates this user's folder for sockets if it is missing, and checks that nobody else can enter it. Under systemd it
/// is in the service's `$RUNTIME_DIRECTORY`.
pub(super) fn socket_folder() -> Result<PathBuf> {
    let user = rustix::process::geteuid().as_raw();
    let base = ["RUNTIME_DIRECTORY", "XDG_RUNTIME_DIR"].into_iter().find_map(std::env::var_os);
    let folder = base.map_or_else(std::env::temp_dir, PathBuf::from).join(format!("dmrac-{user}"));
    let created = std::fs::DirBuilder::new().recursive(true).mode(0o700).create(&folder);
    let metadata = created
        .and_then(|()| std::fs::symlink_metadata(&folder))
        .with_context(|| format!("cannot create {}", folder.display()))?;
    ensure!(
        metadata.is_dir() && metadata.uid() == user && metadata.mode() & 0o077 == 0,
        "{} is not private to this user",
        folder.display()
    );
    Ok(folder)
}
