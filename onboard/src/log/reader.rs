//! Reads a log from start to end, one chunk at a time. A log that was cut off is read up to its last complete chunk.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{BufReader, Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use dmrac_proto::{log, v1};
use mcap::records::Record;
use mcap::sans_io::linear_reader::{LinearReadEvent, LinearReader, LinearReaderOptions};

use super::entry::{Entry, TOPICS};

/// Keeps a damaged length from exhausting the memory. It exceeds a chunk with the largest model or list of waypoints.
const MAX_RECORD_BYTES: usize = 256 << 20;

struct Entries {
    file: BufReader<File>,
    records: LinearReader,
    /// The index in [`TOPICS`] of each MCAP channel.
    topics: BTreeMap<u16, usize>,
}

impl Entries {
    fn next(&mut self) -> Result<Option<Entry>> {
        while let Some(event) = self.records.next_event() {
            let record = match event? {
                LinearReadEvent::Record { opcode, data } => mcap::parse_record(opcode, data)?,
                LinearReadEvent::ReadRequest(wanted) => {
                    let read = self.file.read(self.records.insert(wanted.min(1 << 20)))?;
                    self.records.notify_read(read);
                    continue;
                }
            };
            match record {
                Record::Channel(channel) => {
                    let topic = TOPICS.iter().position(|(topic, _)| *topic == channel.topic);
                    self.topics.extend(topic.map(|topic| (channel.id, topic)));
                }
                Record::Message { header, data } if self.topics.contains_key(&header.channel_id) => {
                    return Ok(Some(Entry::decode(self.topics[&header.channel_id], &data)?));
                }
                _ => {}
            }
        }
        Ok(None)
    }
}

/// Iterates over the entries that follow the first one, which is `setup`. Errors name the file.
pub struct Reader {
    pub path: PathBuf,
    pub setup: v1::Setup,
    /// Whether the file lacks its ending, as it does after a crash or while it is being written.
    pub cut_off: bool,
    entries: Option<Entries>,
    ticks: u64,
    next_number: u64,
}

fn has_magic(file: &mut File, at: SeekFrom) -> bool {
    let mut magic = [0; mcap::MAGIC.len()];
    file.seek(at).and_then(|_| file.read_exact(&mut magic)).is_ok() && magic == mcap::MAGIC
}

impl Reader {
    pub fn is_log(path: &Path) -> Result<bool> {
        let mut file = File::open(path).with_context(|| path.display().to_string())?;
        Ok(has_magic(&mut file, SeekFrom::Start(0)))
    }

    pub fn open(path: &Path) -> Result<Self> {
        let open = || {
            let mut file = File::open(path)?;
            ensure!(has_magic(&mut file, SeekFrom::Start(0)), "it is not an MCAP log");
            let cut_off = !has_magic(&mut file, SeekFrom::End(-(mcap::MAGIC.len() as i64)));
            file.rewind()?;
            let options = LinearReaderOptions::default().with_record_length_limit(MAX_RECORD_BYTES);
            let records = LinearReader::new_with_options(options.with_prevalidate_chunk_crcs(true));
            let mut entries = Entries { file: BufReader::new(file), records, topics: BTreeMap::new() };
            let Some(Entry::Setup(setup)) = entries.next().context("its start is missing or damaged")? else {
                bail!("it is not a log of dmrac");
            };
            let format = setup.format;
            ensure!(format == log::FORMAT, "it has format version {format}, and this release reads {}", log::FORMAT);
            Ok(Self { path: path.into(), setup, cut_off, entries: Some(entries), ticks: 0, next_number: 0 })
        };
        open().with_context(|| path.display().to_string())
    }

    pub fn ticks(self) -> impl Iterator<Item = Result<Box<v1::Tick>>> {
        self.filter_map(|entry| match entry {
            Ok(Entry::Tick(tick)) => Some(Ok(tick)),
            other => other.err().map(Err),
        })
    }
}

impl Iterator for Reader {
    type Item = Result<Entry>;

    fn next(&mut self) -> Option<Result<Entry>> {
        let error = match self.entries.as_mut()?.next() {
            Ok(mut entry) => {
                if let Some(Entry::Tick(tick)) = &mut entry {
                    // A zero interval tells whoever learns from the log that ticks are missing before this one.
                    let gap = std::mem::replace(&mut self.next_number, tick.number.wrapping_add(1)) != tick.number;
                    tick.interval.iter_mut().filter(|_| gap).for_each(|interval| interval.dt = 0.0);
                    self.ticks += 1;
                }
                return entry.map(Ok);
            }
            Err(error) => error,
        };
        let (name, ticks) = (self.path.display(), self.ticks);
        let unread = self.entries.take().map_or(0, |mut entries| {
            let size = entries.file.get_ref().metadata().map_or(0, |metadata| metadata.len());
            size.saturating_sub(entries.file.stream_position().unwrap_or(size))
        });
        if !self.cut_off {
            return Some(Err(error.context(format!("{name}: it is damaged after {ticks} ticks"))));
        }
        tracing::warn!(unread, "{name} was cut off after {ticks} ticks");
        None
    }
}
