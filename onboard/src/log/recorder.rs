//! Passes a log's entries to a thread that writes them. Entries that a slow or full disk cannot take are counted as
//! lost.

use std::fs::File;
use std::path::Path;
use std::sync::mpsc::{self, SyncSender};
use std::thread::JoinHandle;

use anyhow::{Context, Result, anyhow, ensure};
use dmrac_settings::files;

use super::entry::Entry;
use super::quota::Quota;
use super::writer::LogWriter;

/// How many entries may wait for the disk. At 100 Hz this covers a stall of 80 s.
const BACKLOG: usize = 8192;

/// What the recorder does with an entry when its queue is full.
#[derive(Clone, Copy, PartialEq)]
pub enum WhenFull {
    /// For a flight in real time, which cannot wait for the disk.
    Discard,
    /// For a flight in simulated time.
    Wait,
}

pub struct Recorder {
    queue: SyncSender<Entry>,
    when_full: WhenFull,
    lost: u64,
    thread: JoinHandle<Result<u64>>,
}

impl Recorder {
    /// As [`Self::create_within`], with the default quota.
    pub fn create(path: &Path, when_full: WhenFull) -> Result<Self> {
        Self::create_within(path, when_full, Quota::default())
    }

    /// Creates a log. It is an error if the file exists, or if the quota is already used up.
    pub fn create_within(path: &Path, when_full: WhenFull, quota: Quota) -> Result<Self> {
        let create = || {
            let folder = files::folder_of(path);
            std::fs::create_dir_all(folder)?;
            let space = quota.space(&File::open(folder)?, 0);
            ensure!(space.bytes > 0.0, "{}. Move logs away, or change that key", space.limit);
            Ok((File::create_new(path)?, space))
        };
        let (file, space) = create().with_context(|| format!("cannot create the log {}", path.display()))?;
        let (path, (queue, entries)) = (path.to_owned(), mpsc::sync_channel(BACKLOG));
        let write = move || LogWriter::new(path, file, quota, space).run(&entries);
        Ok(Self {
            queue,
            when_full,
            lost: 0,
            thread: std::thread::Builder::new().name("recorder".into()).spawn(write)?,
        })
    }

    pub fn record(&mut self, entry: Entry) {
        let queued = match self.when_full {
            WhenFull::Discard => self.queue.try_send(entry).is_ok(),
            WhenFull::Wait => self.queue.send(entry).is_ok(),
        };
        self.lost += u64::from(!queued);
    }

    /// Closes the file, and returns how many entries are missing from it.
    pub fn finish(self) -> Result<u64> {
        drop(self.queue);
        Ok(self.lost + self.thread.join().map_err(|_| anyhow!("the recorder failed"))??)
    }
}
