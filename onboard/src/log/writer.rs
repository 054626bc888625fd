//! The recorder's thread, which encodes entries as MCAP and writes them. It survives a full disk, and resumes when
//! there is space again.

use std::cell::RefCell;
use std::fs::File;
use std::io::Write;
use std::path::PathBuf;
use std::rc::Rc;
use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::time::{Duration, Instant, SystemTime};

use anyhow::{Result, bail};
use dmrac_proto::v1;
use dmrac_settings::files;
use mcap::records::MessageHeader;
use mcap::write::NoSeek;

use super::entry::{Entry, TOPICS};
use super::quota::{FreeSpace, Quota};

/// How often the open chunk is closed and synced to the disk. A crash loses about this much of the flight, and a
/// shorter period compresses less well.
const SYNC_PERIOD: Duration = Duration::from_millis(400);
/// A chunk is also closed at this size, which bounds the memory of a flight that runs faster than real time.
const CHUNK_BYTES: u64 = 256 << 10;

/// The bytes that have not reached the file yet. The MCAP library cannot continue after a write error, so it writes to
/// this buffer, which never fails.
#[derive(Clone, Default)]
struct Pending(Rc<RefCell<Vec<u8>>>);

impl Write for Pending {
    fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
        self.0.borrow_mut().write(bytes)
    }

    fn flush(&mut self) -> std::io::Result<()> {
        Ok(())
    }
}

pub(super) struct LogWriter {
    path: PathBuf,
    file: File,
    pending: Pending,
    /// Whether the last write failed.
    write_failed: bool,
    quota: Quota,
    /// The free space as it was last measured, minus what has been written since.
    space: FreeSpace,
    written: u64,
    /// Whether the quota is used up.
    paused: bool,
}

impl LogWriter {
    pub fn new(path: PathBuf, file: File, quota: Quota, space: FreeSpace) -> Self {
        Self { path, file, pending: Pending::default(), write_failed: false, quota, space, written: 0, paused: false }
    }

    /// Writes as much of the pending bytes as the file takes.
    fn drain(&mut self, sync: bool) {
        let mut pending = self.pending.0.borrow_mut();
        let mut write = || {
            while !pending.is_empty() {
                let written =
                    std::num::NonZero::new(self.file.write(&pending)?).ok_or(std::io::ErrorKind::WriteZero)?;
                pending.drain(..written.get());
                self.written += written.get() as u64;
                self.space.bytes -= written.get() as f64;
            }
            std::io::Result::Ok(())
        };
        let written = write();
        if let (Err(error), false) = (&written, self.write_failed) {
            tracing::error!("cannot write the log {}, so records are lost until it can: {error}", self.path.display());
        }
        self.write_failed = written.is_err();
        if sync {
            // Nothing could be done about a failure to sync, so it is ignored.
            self.file.sync_data().ok();
            self.space = self.quota.space(&self.file, self.written);
        }
        // Recording resumes only when a whole chunk fits, so that a disk near its limit does not keep starting and
        // stopping it.
        let paused = self.space.bytes <= if self.paused { CHUNK_BYTES as f64 } else { 0.0 };
        match (std::mem::replace(&mut self.paused, paused), paused) {
            (false, true) => {
                let (path, limit) = (self.path.display(), &self.space.limit);
                tracing::error!("stopped recording to {path}: {limit}. Nothing was deleted, and the flight goes on");
            }
            (true, false) => tracing::info!("recording to {} again", self.path.display()),
            _ => {}
        }
    }

    /// Writes entries until their sender is dropped, and returns how many were lost.
    pub fn run(mut self, entries: &Receiver<Entry>) -> Result<u64> {
        let options = mcap::WriteOptions::new().library(concat!("dmrac ", env!("CARGO_PKG_VERSION")));
        let options = options.chunk_size(Some(CHUNK_BYTES)).compression_level(1).compression_threads(0);
        let mut writer = options.disable_seeking(true).create(NoSeek::new(self.pending.clone()))?;
        let mut channels = Vec::new();
        for (topic, message) in TOPICS {
            let schema = writer.add_schema(message, "protobuf", v1::LOG_SCHEMAS)?;
            channels.push(writer.add_channel(schema, topic, "protobuf", &Default::default())?);
        }
        // MCAP's log times advance with the plant's clock, starting at the time of day when the first tick was written.
        let time_of_day = || SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos() as u64;
        let (mut log_time, mut start) = (time_of_day(), None);
        let (mut lost, mut unwritten, mut sequence, mut synced) = (0, 0, 0_u32, Instant::now());
        let mut first_entry_end = 0;
        loop {
            match entries.recv_timeout(SYNC_PERIOD.saturating_sub(synced.elapsed())) {
                Ok(Entry::Tick(_) | Entry::Decision(_) | Entry::Event(_)) if self.write_failed || self.paused => {
                    lost += 1
                }
                Ok(entry) => {
                    if let Entry::Tick(tick) = &entry {
                        let (first, began) = *start.get_or_insert_with(|| (tick.t, time_of_day().max(log_time)));
                        log_time = log_time.max(began.saturating_add(((tick.t - first) * 1e9) as u64));
                    }
                    let (topic, bytes) = entry.encode();
                    let header =
                        MessageHeader { channel_id: channels[topic], sequence, log_time, publish_time: log_time };
                    writer.write_to_known_channel(&header, &bytes)?;
                    (sequence, unwritten) = (sequence.wrapping_add(1), unwritten + 1);
                    // The first entry is flushed at once, because the file cannot be opened as a log without it.
                    if sequence == 1 {
                        writer.flush()?;
                        first_entry_end = self.written + self.pending.0.borrow().len() as u64;
                    }
                    self.drain(false);
                }
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => break,
            }
            if synced.elapsed() >= SYNC_PERIOD {
                writer.flush()?;
                self.drain(true);
                (synced, unwritten) = (Instant::now(), if self.write_failed { unwritten } else { 0 });
            }
        }
        writer.finish()?;
        self.drain(true);
        if self.written < first_entry_end {
            files::remove(&self.path)?;
            bail!("the disk had no room even for the start of {}", self.path.display());
        }
        Ok(lost + if self.write_failed { unwritten } else { 0 })
    }
}
