//! Limits the disk space that logs may use. At a limit, recording stops. Nothing is ever deleted.

use std::fs::File;
use std::path::{Path, PathBuf};

const MEGABYTE: f64 = 1e6;
/// In megabytes. It holds about 50 hours of a multirotor's flight at 100 Hz.
pub(crate) const DEFAULT_CAP: f64 = 10_000.0;
/// In megabytes. It leaves room for the operating system's own logs, and for the model cache.
pub(crate) const DEFAULT_RESERVE: f64 = 200.0;

#[derive(Clone, Debug)]
pub struct Quota {
    /// The largest total size of the logs, MB.
    pub cap: f64,
    /// How much of the disk must stay free, MB.
    pub reserve: f64,
    /// The folder whose logs share the cap. Without one, the cap applies to a single log.
    pub shared_in: Option<PathBuf>,
}

impl Default for Quota {
    fn default() -> Self {
        Self { cap: DEFAULT_CAP, reserve: DEFAULT_RESERVE, shared_in: None }
    }
}

/// How many bytes may still be written, and a sentence that names the limit which is nearest.
pub(super) struct FreeSpace {
    pub bytes: f64,
    pub limit: String,
}

fn size_of_logs(folder: &Path) -> u64 {
    let entries = std::fs::read_dir(folder).into_iter().flatten().flatten();
    let logs = entries.filter(|entry| entry.path().extension().is_some_and(|ending| ending == "mcap"));
    logs.filter_map(|entry| entry.metadata().ok()).map(|metadata| metadata.len()).sum()
}

impl Quota {
    /// The space that is left for a log of `written` bytes, on the disk that holds `file_on_disk`.
    pub(super) fn space(&self, file_on_disk: &File, written: u64) -> FreeSpace {
        let Self { cap, reserve, shared_in } = self;
        let under_cap = cap * MEGABYTE - shared_in.as_deref().map_or(written, size_of_logs) as f64;
        // Some network file systems report no size. The reserve cannot be applied to those.
        let disk = rustix::fs::fstatvfs(file_on_disk).ok().filter(|disk| disk.f_blocks > 0);
        let over_reserve =
            disk.map_or(f64::INFINITY, |disk| disk.f_bavail as f64 * disk.f_frsize as f64 - reserve * MEGABYTE);
        let limit = match shared_in {
            _ if over_reserve < under_cap => {
                format!("the disk's free space is down to onboard.log_reserve_mb, {reserve} MB")
            }
            Some(folder) => format!("the logs in {} have reached onboard.log_cap_mb, {cap} MB", folder.display()),
            None => format!("it has reached onboard.log_cap_mb, {cap} MB"),
        };
        FreeSpace { bytes: under_cap.min(over_reserve), limit }
    }
}

impl std::fmt::Display for Quota {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        let whose = if self.shared_in.is_some() { "the folder's logs reach" } else { "it reaches" };
        write!(out, "until {whose} {} MB or the disk has {} MB left", self.cap, self.reserve)
    }
}
