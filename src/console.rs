//! Standard output and standard error of a daemon, which must go on when its terminal closes or stalls.
//!
//! After [`detach`], each stream is written by a thread of its own. No other thread waits for it, and what the stream
//! does not take is lost.

use std::io::{self, Write};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::mpsc::{self, SyncSender};
use std::time::{Duration, Instant};

use nix::sys::signal::{SigSet, Signal};

/// Messages that may wait for a stream. A flight prints a few dozen, so this outlasts any stall that ends.
const BACKLOG: usize = 1024;
/// How long an ending process waits for its last messages. A stream that works takes them in microseconds.
const FLUSH_PATIENCE: Duration = Duration::from_secs(2);

static QUEUES: OnceLock<[SyncSender<Vec<u8>>; 2]> = OnceLock::new();
/// For each stream, the messages that are not yet written, and those for which the queue had no room.
static WAITING: [AtomicUsize; 2] = [const { AtomicUsize::new(0) }; 2];
static LOST: [AtomicUsize; 2] = [const { AtomicUsize::new(0) }; 2];

#[derive(Clone, Copy, PartialEq)]
pub enum Stream {
    Output,
    Error,
}

impl Stream {
    fn write_now(self, bytes: &[u8]) -> io::Result<()> {
        match self {
            Self::Output => io::stdout().write_all(bytes),
            Self::Error => io::stderr().write_all(bytes),
        }
    }

    /// Writes a whole line as one message.
    pub fn line(mut self, text: impl std::fmt::Display) -> io::Result<()> {
        self.write_all(format!("{text}\n").as_bytes())
    }

    fn start_writer(self) -> io::Result<SyncSender<Vec<u8>>> {
        let (queue, messages) = mpsc::sync_channel::<Vec<u8>>(BACKLOG);
        let write = move || {
            // A background job may write to its terminal only while SIGTTOU is blocked.
            SigSet::from_iter([Signal::SIGTTOU]).thread_block().ok();
            for message in messages {
                self.write_now(&message).ok();
                WAITING[self as usize].fetch_sub(1, Ordering::Relaxed);
                if let lost @ 1.. = LOST[self as usize].swap(0, Ordering::Relaxed) {
                    tracing::warn!("{lost} message(s) were lost, since nothing was reading them");
                }
            }
        };
        std::thread::Builder::new().name("console".into()).spawn(write).map(|_| queue)
    }
}

impl Write for Stream {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let at = *self as usize;
        let Some(queues) = QUEUES.get() else { return self.write_now(bytes).map(|()| bytes.len()) };
        WAITING[at].fetch_add(1, Ordering::Relaxed);
        if queues[at].try_send(bytes.into()).is_err() {
            WAITING[at].fetch_sub(1, Ordering::Relaxed);
            LOST[at].fetch_add(1, Ordering::Relaxed);
        }
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// From now on, writing to a [`Stream`] neither waits nor fails. The message of a panic goes the same way.
pub fn detach() -> io::Result<()> {
    QUEUES.set([Stream::Output.start_writer()?, Stream::Error.start_writer()?]).ok();
    std::panic::set_hook(Box::new(|panic| {
        let thread = std::thread::current();
        Stream::Error.line(format_args!("the thread {} {panic}", thread.name().unwrap_or("without a name"))).ok();
    }));
    Ok(())
}

/// Waits a moment for the messages that are not yet written.
pub fn flush() {
    let start = Instant::now();
    while WAITING.iter().any(|count| count.load(Ordering::Relaxed) > 0) && start.elapsed() < FLUSH_PATIENCE {
        std::thread::sleep(Duration::from_millis(1));
    }
}
