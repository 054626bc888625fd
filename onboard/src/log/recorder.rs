//! Writes a log on a thread of its own. A disk that is slow or full, or a quota that is used up, costs entries, which
//! are counted.

use std::cell::RefCell;
use std::fs::File;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, SyncSender};
use std::thread::JoinHandle;
use std::time::{Duration, Instant, SystemTime};

use anyhow::{Context, Result, anyhow, bail, ensure};
use dmrac_proto::v1;
use dmrac_settings::files;
use mcap::records::MessageHeader;
use mcap::write::NoSeek;

use super::quota::Room;
use super::{Entry, Quota, TOPICS};

/// Entries that may wait for the disk: 80 s at 100 Hz.
const BACKLOG: usize = 8192;
/// This often, the open chunk is closed and synced to the disk.
const SYNC: Duration = Duration::from_millis(400);
/// In a flight faster than real time, chunks close at this size.
const CHUNK_BYTES: u64 = 256 << 10;

#[derive(Clone, Copy, PartialEq)]
pub enum WhenFull {
    /// It never waits for the disk.
    Discard,
    /// It waits, since the flight can.
    Wait,
}

pub struct Recorder {
    queue: SyncSender<Entry>,
    haste: WhenFull,
    lost: u64,
    thread: JoinHandle<Result<u64>>,
}

impl Recorder {
    /// With the default quota.
    pub fn create(path: &Path, haste: WhenFull) -> Result<Self> {
        Self::create_within(path, haste, Quota::default())
    }

    /// Refuses to replace a file, and to begin one for which there is no room.
    pub fn create_within(path: &Path, haste: WhenFull, quota: Quota) -> Result<Self> {
        let create = || {
            let folder = files::folder_of(path);
            std::fs::create_dir_all(folder)?;
            let room = quota.room(&File::open(folder)?, 0);
            ensure!(room.bytes > 0.0, "{}. Move logs away, or change that key", room.limit);
            Ok((File::create_new(path)?, room))
        };
        let (file, room) = create().with_context(|| format!("cannot create the log {}", path.display()))?;
        let (path, (queue, entries)) = (path.to_owned(), mpsc::sync_channel(BACKLOG));
        let write = move || {
            Disk { path, file, pending: Pending::default(), stuck: false, quota, room, written: 0, paused: false }
                .run(&entries)
        };
        Ok(Self { queue, haste, lost: 0, thread: std::thread::Builder::new().name("recorder".into()).spawn(write)? })
    }

    pub fn record(&mut self, entry: Entry) {
        let queued = match self.haste {
            WhenFull::Discard => self.queue.try_send(entry).is_ok(),
            WhenFull::Wait => self.queue.send(entry).is_ok(),
        };
        self.lost += u64::from(!queued);
    }

    /// Closes the file, and returns how many entries are not in it.
    pub fn finish(self) -> Result<u64> {
        drop(self.queue);
        Ok(self.lost + self.thread.join().map_err(|_| anyhow!("the recorder failed"))??)
    }
}

/// Bytes that the file has yet to take. The MCAP writer cannot go on after an error, so it never meets one.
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

struct Disk {
    path: PathBuf,
    file: File,
    pending: Pending,
    /// Whether the last write failed.
    stuck: bool,
    quota: Quota,
    /// As last measured, less what has been written since.
    room: Room,
    written: u64,
    /// Whether the quota is used up.
    paused: bool,
}

impl Disk {
    /// Writes what is pending, as far as the file takes it.
    fn drain(&mut self, sync: bool) {
        let mut pending = self.pending.0.borrow_mut();
        let mut write = || {
            while !pending.is_empty() {
                let written =
                    std::num::NonZero::new(self.file.write(&pending)?).ok_or(std::io::ErrorKind::WriteZero)?;
                pending.drain(..written.get());
                self.written += written.get() as u64;
                self.room.bytes -= written.get() as f64;
            }
            std::io::Result::Ok(())
        };
        let written = write();
        if let (Err(error), false) = (&written, self.stuck) {
            tracing::error!("cannot write the log {}, so records are lost until it can: {error}", self.path.display());
        }
        self.stuck = written.is_err();
        if sync {
            // What was written is all that can be, so a failure here changes nothing that follows.
            self.file.sync_data().ok();
            self.room = self.quota.room(&self.file, self.written);
        }
        // It goes on only with room for a chunk, so that a disk at its reserve does not start and stop it over and over.
        let paused = self.room.bytes <= if self.paused { CHUNK_BYTES as f64 } else { 0.0 };
        match (std::mem::replace(&mut self.paused, paused), paused) {
            (false, true) => {
                let (path, limit) = (self.path.display(), &self.room.limit);
                tracing::error!("stopped recording to {path}: {limit}. Nothing was deleted, and the flight goes on");
            }
            (true, false) => tracing::info!("recording to {} again", self.path.display()),
            _ => {}
        }
    }

    /// Returns how many entries were lost.
    fn run(mut self, entries: &Receiver<Entry>) -> Result<u64> {
        let options = mcap::WriteOptions::new().library(concat!("dmrac ", env!("CARGO_PKG_VERSION")));
        let options = options.chunk_size(Some(CHUNK_BYTES)).compression_level(1).compression_threads(0);
        let mut writer = options.disable_seeking(true).create(NoSeek::new(self.pending.clone()))?;
        let mut channels = Vec::new();
        for (topic, message) in TOPICS {
            let schema = writer.add_schema(message, "protobuf", v1::LOG_SCHEMAS)?;
            channels.push(writer.add_channel(schema, topic, "protobuf", &Default::default())?);
        }
        // Log times follow the plant's clock, from the time of day at which its first tick was written.
        let time_of_day = || SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos() as u64;
        let (mut log_time, mut start) = (time_of_day(), None);
        let (mut lost, mut unwritten, mut sequence, mut synced) = (0, 0, 0_u32, Instant::now());
        // The bytes up to the end of the first entry.
        let mut opens_at = 0;
        loop {
            match entries.recv_timeout(SYNC.saturating_sub(synced.elapsed())) {
                Ok(Entry::Tick(_) | Entry::Decision(_) | Entry::Event(_)) if self.stuck || self.paused => lost += 1,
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
                    // Without its first entry on the disk, the file is not yet a log that can be opened.
                    if sequence == 1 {
                        writer.flush()?;
                        opens_at = self.written + self.pending.0.borrow().len() as u64;
                    }
                    self.drain(false);
                }
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => break,
            }
            if synced.elapsed() >= SYNC {
                writer.flush()?;
                self.drain(true);
                (synced, unwritten) = (Instant::now(), if self.stuck { unwritten } else { 0 });
            }
        }
        writer.finish()?;
        self.drain(true);
        if self.written < opens_at {
            files::remove(&self.path)?;
            bail!("the disk took not even the start of {}", self.path.display());
        }
        Ok(lost + if self.stuck { unwritten } else { 0 })
    }
}
