//! How a long-running command learns that it should stop. It catches every signal that would otherwise end it at once.

use std::ffi::c_int;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use anyhow::Result;
use nix::sys::signal::{SigSet, Signal};
use signal_hook::consts::*;
use signal_hook::iterator::Signals;

/// The signals with which a person asks for a stop. Only these can count as a second request, because others repeat by
/// themselves: a closing terminal sends SIGHUP twice, and a limit on processor time sends SIGXCPU every second.
const DELIBERATE: [c_int; 3] = [SIGINT, SIGTERM, SIGQUIT];
/// The other signals that end a process by default, except SIGKILL and the processor's own faults. SIGPIPE and SIGXFSZ
/// are left out, since they are made to fail the write that caused them.
const FATAL: [c_int; 10] = [SIGHUP, SIGUSR1, SIGUSR2, SIGALRM, SIGVTALRM, SIGPROF, SIGXCPU, SIGIO, SIGABRT, SIGSYS];
const SUSPENDING: [c_int; 3] = [SIGTSTP, SIGTTIN, SIGTTOU];
/// Signals that are closer together than this count as one request. `sudo` and `timeout` forward a signal that the
/// whole process group has already received, within about a millisecond. Nobody presses a key twice this fast.
const DUPLICATE_WINDOW: Duration = Duration::from_millis(40);

#[derive(clap::Args, Clone, Copy, Default)]
pub struct Shutdown {
    /// Also stop when standard input closes. That happens whenever the parent process ends, even if it is killed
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

/// Makes a write past the file-size limit fail, as it would on a full disk. By default it would end the process.
pub fn survive_file_size_limit() -> Result<()> {
    signal_hook::flag::register(SIGXFSZ, Arc::default())?;
    Ok(())
}

/// Whether the process was started with SIGHUP ignored, as by `nohup`, and so is meant to outlive its terminal.
fn ignores_hang_up() -> bool {
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let mask = status.lines().find_map(|line| u128::from_str_radix(line.strip_prefix("SigIgn:")?.trim(), 16).ok());
    mask.is_some_and(|mask| mask >> (SIGHUP - 1) & 1 == 1)
}

fn stopping_signals() -> Vec<c_int> {
    let mut signals = [&DELIBERATE[..], &FATAL].concat();
    signals.retain(|signal| *signal != SIGHUP || !ignores_hang_up());
    #[cfg(target_os = "linux")]
    {
        use nix::libc::{SIGPWR, SIGRTMAX, SIGRTMIN, SIGSTKFLT};
        signals.extend([SIGPWR, SIGSTKFLT].into_iter().chain(SIGRTMIN()..=SIGRTMAX()));
    }
    signals
}

/// Makes Ctrl-Z and job control do nothing, because a suspended controller would leave its vehicle without commands.
pub fn refuse_suspension() -> Result<()> {
    let mut signals = Signals::new(SUSPENDING)?;
    let refuse = move || {
        signals.forever().for_each(|_| tracing::warn!("ignoring the request to suspend; Ctrl-C lands and stops"))
    };
    std::thread::Builder::new().name("job control".into()).spawn(refuse)?;
    Ok(())
}

impl Shutdown {
    /// Starts counting the requests to stop.
    pub fn flag(self) -> Result<Stop> {
        let stop = Stop::default();
        let (mut signals, count) = (Signals::new(stopping_signals())?, stop.0.clone());
        std::thread::Builder::new().name("signals".into()).spawn(move || {
            let mut first_request = None;
            for signal in signals.forever() {
                let again = DELIBERATE.contains(&signal)
                    && first_request.get_or_insert_with(Instant::now).elapsed() > DUPLICATE_WINDOW;
                count.fetch_max(1 + usize::from(again), Ordering::Relaxed);
            }
        })?;
        if self.until_stdin_closes {
            let count = stop.0.clone();
            std::thread::Builder::new().name("stdin".into()).spawn(move || {
                // With SIGTTIN blocked, a background job that reads its terminal gets an error instead of being
                // suspended.
                SigSet::from_iter([Signal::SIGTTIN]).thread_block().ok();
                std::io::copy(&mut std::io::stdin(), &mut std::io::sink()).ok();
                count.fetch_max(1, Ordering::Relaxed);
            })?;
        }
        Ok(stop)
    }
}
