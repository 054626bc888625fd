//! How much of the disk logs may use. When it is used up, recording stops. Nothing is ever deleted.

use std::fs::File;
use std::path::{Path, PathBuf};

const MEGABYTE: f64 = 1e6;
/// In megabytes: about 50 hours of a multirotor at 100 Hz.
pub(crate) const DEFAULT_CAP: f64 = 10_000.0;
/// In megabytes: room for the system's own logs, and for the kept model.
pub(crate) const DEFAULT_RESERVE: f64 = 200.0;

#[derive(Clone, Debug)]
pub struct Quota {
    /// The most megabytes of logs.
    pub cap: f64,
    /// The megabytes that stay free on the disk.
    pub reserve: f64,
    /// The folder whose logs share the cap. Without one, the cap is for the one log.
    pub shared_in: Option<PathBuf>,
}

impl Default for Quota {
    fn default() -> Self {
        Self { cap: DEFAULT_CAP, reserve: DEFAULT_RESERVE, shared_in: None }
    }
}

/// The bytes that may still be written, and the limit that sets them, as a sentence.
pub(super) struct Room {
    pub bytes: f64,
    pub limit: String,
}

fn size_of_logs(folder: &Path) -> u64 {
    let entries = std::fs::read_dir(folder).into_iter().flatten().flatten();
    let logs = entries.filter(|entry| entry.path().extension().is_some_and(|ending| ending == "mcap"));
    logs.filter_map(|entry| entry.metadata().ok()).map(|metadata| metadata.len()).sum()
}

impl Quota {
    /// For a log that has `written` bytes, on the disk of `neighbour`.
    pub(super) fn room(&self, neighbour: &File, written: u64) -> Room {
        let Self { cap, reserve, shared_in } = self;
        let under_cap = cap * MEGABYTE - shared_in.as_deref().map_or(written, size_of_logs) as f64;
        // A file system that reports no size, as some network ones do, has no reserve.
        let disk = rustix::fs::fstatvfs(neighbour).ok().filter(|disk| disk.f_blocks > 0);
        let over_reserve =
            disk.map_or(f64::INFINITY, |disk| disk.f_bavail as f64 * disk.f_frsize as f64 - reserve * MEGABYTE);
        let limit = match shared_in {
            _ if over_reserve < under_cap => {
                format!("the disk's free space is down to onboard.log_reserve_mb, {reserve} MB")
            }
            Some(folder) => format!("the logs in {} have reached onboard.log_cap_mb, {cap} MB", folder.display()),
            None => format!("it has reached onboard.log_cap_mb, {cap} MB"),
        };
        Room { bytes: under_cap.min(over_reserve), limit }
    }
}

impl std::fmt::Display for Quota {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        let whose = if self.shared_in.is_some() { "the folder's logs reach" } else { "it reaches" };
        write!(out, "until {whose} {} MB or the disk has {} MB left", self.cap, self.reserve)
    }
}
