//! How a long-running command learns that it should stop.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::Result;
use signal_hook::consts::{SIGINT, SIGTERM};

#[derive(clap::Args, Clone, Copy, Default)]
pub struct Shutdown {
    /// Also stop when standard input closes, as it does however the parent process ends
    #[arg(long)]
    until_stdin_closes: bool,
}

impl Shutdown {
    /// A flag that SIGINT and SIGTERM set.
    pub fn flag(self) -> Result<Arc<AtomicBool>> {
        let stop = Arc::new(AtomicBool::new(false));
        for signal in [SIGINT, SIGTERM] {
            signal_hook::flag::register(signal, stop.clone())?;
        }
        if self.until_stdin_closes {
            let stop = stop.clone();
            std::thread::spawn(move || {
                std::io::copy(&mut std::io::stdin(), &mut std::io::sink()).ok();
                stop.store(true, Ordering::Relaxed);
            });
        }
        Ok(stop)
    }
}
