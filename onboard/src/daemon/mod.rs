//! The control daemon. It runs the control loop on a real-time thread, and the background work on the caller's thread.
//!
//! However a flight ends, the daemon first lands the vehicle if it can, and then calls `Link::leave`.

#[cfg(test)]
mod tests;

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::Path;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::time::Duration;

use anyhow::{Result, ensure};
use dmrac_control::status::{Order, Phase};
use rtrb::RingBuffer;
use sd_notify::NotifyState;

use crate::background::orders::CommandServer;
use crate::background::{Housekeeping, Summary};
use crate::configuration::Configuration;
use crate::link::{self, Link};
use crate::mocap::PoseFeed;
use crate::realtime::link_loop::{self, Counters, Ending};
use crate::realtime::{ControlLoop, request_real_time};
use crate::source_clock::now;

/// How long the background thread sleeps between polls. A shorter sleep passes orders and models on sooner, and uses
/// more of the processor.
const POLL_PERIOD: Duration = Duration::from_millis(3);
/// Seconds that a stopping daemon waits for the landing. At the default speed, that allows a landing from 24 m.
const LANDING_TIMEOUT: f64 = 60.0;
/// A plant that has sent no state for this many seconds is taken to have ended, so there is nothing to land. This is
/// short so that Ctrl-C works promptly after a simulator has exited.
const STATE_TIMEOUT: f64 = 0.3;
/// The same once a landing has begun. It is longer, so that a gap in the states does not abandon the landing.
const STATE_TIMEOUT_IN_LANDING: f64 = 2.0;
/// Seconds between the notifications that keep systemd's watchdog from restarting the daemon.
const WATCHDOG_PERIOD: f64 = 0.25;

/// A daemon that has checked its configuration and opened its link, and does not answer states until it is run.
pub struct Daemon {
    control_loop: ControlLoop,
    link: Box<dyn Link>,
    housekeeping: Housekeeping,
    commands: Option<CommandServer>,
}

/// The state of the background thread, which also decides when the control loop may stop.
struct Background<'a> {
    housekeeping: Housekeeping,
    commands: Option<CommandServer>,
    requests_to_stop: &'a AtomicUsize,
    /// When the daemon began to stop.
    stopping_since: Option<f64>,
    /// Whether either thread has panicked. The daemon then lands and stops.
    failed: bool,
    /// When the watchdog was last notified, and how many iterations the real-time thread had made by then.
    watchdog_notified_at: f64,
    watchdog_iterations: u64,
}

/// Stops the control loop when it is dropped, so that a panic cannot leave the loop running with no thread to stop it.
struct StopOnDrop<'a>(&'a AtomicBool);

impl Drop for StopOnDrop<'_> {
    fn drop(&mut self) {
        self.0.store(true, Ordering::Relaxed);
    }
}

/// Returns `None` if `work` panics.
fn catch_panic<T>(work: impl FnOnce() -> T) -> Option<T> {
    catch_unwind(AssertUnwindSafe(work)).ok()
}

impl Daemon {
    pub fn bind(mut configuration: Configuration, log: Option<&Path>) -> Result<Self> {
        let (send_notice, notices) = RingBuffer::new(link::MAX_QUEUED_NOTICES);
        let feed = configuration.onboard.pose.as_deref().map(PoseFeed::start).transpose()?;
        let link = link::open(&configuration.link(), feed, send_notice)?;
        let commands = CommandServer::open(&mut configuration.onboard.name)?;
        let (housekeeping, control_loop) = Housekeeping::new(configuration, log, notices)?;
        Ok(Self { control_loop, link, housekeeping, commands })
    }

    /// The URL of the vehicle link. If port 0 was configured, it has the port that the system chose.
    pub fn url(&self) -> String {
        self.link.url()
    }

    /// Flies until `requests_to_stop` reaches 1, then lands and returns. If it reaches 2, the landing is skipped.
    pub fn run(self, requests_to_stop: &AtomicUsize) -> Result<Summary> {
        self.run_with(requests_to_stop, Housekeeping::poll)
    }

    /// Tests replace `poll` with one that panics.
    fn run_with(self, requests_to_stop: &AtomicUsize, poll: impl Fn(&mut Housekeeping, &Counters)) -> Result<Summary> {
        let Self { mut control_loop, mut link, housekeeping, commands } = self;
        let mut background = Background {
            housekeeping,
            commands,
            requests_to_stop,
            stopping_since: None,
            failed: false,
            watchdog_notified_at: 0.0,
            watchdog_iterations: 0,
        };
        let counters = Counters::default();
        sd_notify::notify(false, &[NotifyState::Ready]).ok();
        loop {
            let stop = AtomicBool::new(false);
            // This is `None` if the real-time thread panicked.
            let ending = std::thread::scope(|scope| {
                let _stop = StopOnDrop(&stop);
                let real_time = std::thread::Builder::new().name("tick".into()).spawn_scoped(scope, || {
                    let ending = catch_panic(|| {
                        request_real_time();
                        link_loop::run(&mut control_loop, link.as_mut(), &counters, &stop)
                    });
                    link.leave();
                    ending
                })?;
                while !real_time.is_finished() {
                    stop.fetch_or(background.step(&counters, &poll), Ordering::Relaxed);
                    std::thread::sleep(POLL_PERIOD);
                }
                anyhow::Ok(real_time.join().ok().flatten())
            })?;
            let Background { housekeeping, failed, .. } = &mut background;
            let failed_before = *failed;
            *failed |= catch_panic(|| housekeeping.end_flight(&counters)).is_none() || ending.is_none();
            match ending {
                Some(Ending::Restarted) if !*failed => {
                    tracing::info!("a state came from a new address with an earlier time, so a new flight begins")
                }
                None if !failed_before && housekeeping.is_airborne(STATE_TIMEOUT) && !housekeeping.has_autopilot() => {
                    tracing::error!("the controller failed and no autopilot can take over, so a new controller lands");
                    housekeeping.disable_learning();
                }
                _ => break,
            }
            control_loop = housekeeping.begin_flight()?;
        }
        ensure!(!background.failed, "the daemon stopped after an internal error, which is described above");
        Ok(background.housekeeping.into_summary())
    }
}

impl Background<'_> {
    /// Does the background work once, and returns whether the control loop may stop.
    fn step(&mut self, counters: &Counters, poll: impl Fn(&mut Housekeeping, &Counters)) -> bool {
        if self.failed {
            // Code that has panicked may panic again, so only what a landing needs is run.
            self.housekeeping.poll_phase_only();
        } else if catch_panic(|| poll(&mut self.housekeeping, counters)).is_none() {
            self.failed = true;
        }
        if let Some(commands) = &mut self.commands {
            self.failed |= catch_panic(|| commands.serve(&mut self.housekeeping)).is_none();
        }
        self.notify_watchdog(counters.iterations());
        let requests = self.requests_to_stop.load(Ordering::Relaxed);
        (requests > 0 || self.failed) && (self.land() || requests > 1)
    }

    /// Notifies systemd only while the real-time thread makes progress, or is expected to stop doing so.
    fn notify_watchdog(&mut self, iterations: u64) {
        let is_healthy = iterations != self.watchdog_iterations || self.stopping_since.is_some();
        if is_healthy && now() - self.watchdog_notified_at > WATCHDOG_PERIOD {
            (self.watchdog_notified_at, self.watchdog_iterations) = (now(), iterations);
            sd_notify::notify(false, &[NotifyState::Watchdog]).ok();
        }
    }

    /// Orders a landing if one is needed. Returns `true` once there is no landing left to wait for.
    fn land(&mut self) -> bool {
        let landing = self.housekeeping.phase() == Phase::Landing;
        let airborne = self.housekeeping.is_airborne(if landing { STATE_TIMEOUT_IN_LANDING } else { STATE_TIMEOUT });
        self.housekeeping.stopping = true;
        if airborne && !landing {
            self.housekeeping.handle.order(Order::Land);
        }
        if self.stopping_since.is_none() && airborne {
            tracing::info!("landing before the daemon stops; a second Ctrl-C or SIGTERM skips the landing");
        }
        let waited = now() - *self.stopping_since.get_or_insert_with(now);
        !airborne || waited > LANDING_TIMEOUT
    }
}
