//! The body of the daemon's real-time thread: it answers each state of a vehicle link with a command.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use dmrac_control::Dropped;

use super::control_loop::ControlLoop;
use crate::link::{Link, Received};

/// What the real-time thread counts for the background thread to read.
#[derive(Default)]
pub(crate) struct Counters {
    dropped: [AtomicU64; Dropped::ALL.len()],
    iterations: AtomicU64,
}

impl Counters {
    /// How many states got no command for this cause.
    pub fn dropped(&self, cause: Dropped) -> u64 {
        self.dropped[cause as usize].load(Ordering::Relaxed)
    }

    /// This rises even while no states arrive, so it shows whether the thread is alive.
    pub fn iterations(&self) -> u64 {
        self.iterations.load(Ordering::Relaxed)
    }
}

/// Why [`run`] returned.
pub(crate) enum Ending {
    Stopped,
    /// The plant has begun a new flight, which needs a new controller.
    Restarted,
}

pub(crate) fn run(
    control_loop: &mut ControlLoop,
    link: &mut dyn Link,
    counters: &Counters,
    stop: &AtomicBool,
) -> Ending {
    while !stop.load(Ordering::Relaxed) {
        counters.iterations.fetch_add(1, Ordering::Relaxed);
        let result = match link.receive() {
            Received::Nothing => continue,
            Received::Dropped(cause) => Err(cause),
            Received::State(stamp, input) => {
                control_loop.tick_and_send(stamp, &input, |command, status| link.send(stamp, command, status))
            }
        };
        match result {
            Ok(_) => {}
            Err(Dropped::Repeated | Dropped::OutOfOrder) if link.begins_new_flight() => return Ending::Restarted,
            Err(cause) => drop(counters.dropped[cause as usize].fetch_add(1, Ordering::Relaxed)),
        }
    }
    Ending::Stopped
}
