//! Standard output and standard error for a daemon, which must keep running if its terminal closes or stalls.
//!
//! After [`detach`], each stream has a queue and a thread that writes it. No other thread ever waits for the stream. If
//! the queue is full, the message is dropped and counted.

use std::io::{self, Write};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::mpsc::{self, SyncSender};
use std::time::{Duration, Instant};

use nix::sys::signal::{SigSet, Signal};

/// The length of each queue, in messages. A flight prints a few dozen, so a temporary stall loses none.
const BACKLOG: usize = 1024;
/// How long the process waits at its exit for the queues to empty. A working stream needs only microseconds.
const FLUSH_TIMEOUT: Duration = Duration::from_secs(2);

static QUEUES: OnceLock<[SyncSender<Vec<u8>>; 2]> = OnceLock::new();
/// For each stream, the number of messages that are queued but not yet written.
static WAITING: [AtomicUsize; 2] = [const { AtomicUsize::new(0) }; 2];
/// For each stream, the number of dropped messages that have not yet been reported.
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

    /// Writes a whole line as one message, so that lines from different threads do not mix.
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
                    tracing::warn!(
                        "{lost} message(s) were lost, because the terminal or pipe was not accepting output"
                    );
                }
            }
        };
        std::thread::Builder::new().name("console".into()).spawn(write).map(|_| queue)
    }
}

impl Write for Stream {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let index = *self as usize;
        let Some(queues) = QUEUES.get() else { return self.write_now(bytes).map(|()| bytes.len()) };
        WAITING[index].fetch_add(1, Ordering::Relaxed);
        if queues[index].try_send(bytes.into()).is_err() {
            WAITING[index].fetch_sub(1, Ordering::Relaxed);
            LOST[index].fetch_add(1, Ordering::Relaxed);
        }
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Starts the writing threads. After this, writing to a [`Stream`] neither waits nor fails. The message of a panic is
/// queued in the same way.
pub fn detach() -> io::Result<()> {
    QUEUES.set([Stream::Output.start_writer()?, Stream::Error.start_writer()?]).ok();
    std::panic::set_hook(Box::new(|panic| {
        let thread = std::thread::current();
        Stream::Error.line(format_args!("the thread {} {panic}", thread.name().unwrap_or("without a name"))).ok();
    }));
    Ok(())
}

/// Waits until the queued messages have been written, or the time-out has passed.
pub fn flush() {
    let start = Instant::now();
    while WAITING.iter().any(|count| count.load(Ordering::Relaxed) > 0) && start.elapsed() < FLUSH_TIMEOUT {
        std::thread::sleep(Duration::from_millis(1));
    }
}
