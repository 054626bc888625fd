//! How a long-running command learns that it should stop.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use anyhow::Result;
use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::iterator::Signals;

#[derive(clap::Args, Clone, Copy, Default)]
pub struct Shutdown {
    /// Also stop when standard input closes, as it does however the parent process ends
    #[arg(long)]
    until_stdin_closes: bool,
}

/// How many times the command has been asked to stop.
#[derive(Clone, Default)]
pub struct Stop(pub Arc<AtomicUsize>);

impl Stop {
    pub fn is_asked(&self) -> bool {
        self.0.load(Ordering::Relaxed) > 0
    }
}

impl Shutdown {
    /// Counts SIGINT and SIGTERM.
    pub fn flag(self) -> Result<Stop> {
        let stop = Stop::default();
        let (mut signals, count) = (Signals::new([SIGINT, SIGTERM])?, stop.0.clone());
        std::thread::spawn(move || signals.forever().for_each(|_| _ = count.fetch_add(1, Ordering::Relaxed)));
        if self.until_stdin_closes {
            let count = stop.0.clone();
            std::thread::spawn(move || {
                std::io::copy(&mut std::io::stdin(), &mut std::io::sink()).ok();
                count.fetch_max(1, Ordering::Relaxed);
            });
        }
        Ok(stop)
    }
}
