//! The control daemon: the tick on a real-time thread, and the ground crew on the caller's.
//!
//! However a flight ends, the daemon first lands the vehicle if it can, and then calls [`Link::leave`].

#[cfg(test)]
mod tests;

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::Path;
use std::sync::Once;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::time::Duration;

use anyhow::{Result, ensure};
use dmrac_control::status::{Order, Phase};
use rtrb::RingBuffer;
use sd_notify::NotifyState;

use crate::cockpit::{ControlLoop, Counters, Ending};
use crate::ground::Ground;
pub use crate::ground::Summary;
use crate::link::{self, Link};
use crate::operator::Desk;
use crate::source_clock::now;
use crate::{Configuration, realtime};

/// How often the ground crew catches up with the tick.
const POLL: Duration = Duration::from_millis(3);
/// When asked to stop, it waits this many seconds for a landing, which at the default speed is one from 24 m.
const LANDING_PATIENCE: f64 = 60.0;
/// A plant that has sent no state for this many seconds has ended, and there is nothing to land. One that has begun to
/// land gets longer, so that a gap in its states does not end the landing.
const STATE_PATIENCE: f64 = 0.3;
const STATE_PATIENCE_IN_LANDING: f64 = 2.0;
/// Seconds between signs of life to systemd.
const WATCHDOG_PERIOD: f64 = 0.25;

/// A daemon that has checked everything and has its link, and has not yet begun to answer.
pub struct Daemon {
    cockpit: ControlLoop,
    link: Box<dyn Link>,
    ground: Ground,
    desk: Option<Desk>,
}

/// The ground crew's work while the tick runs, and the decision when the tick may stop.
struct Background<'a> {
    ground: Ground,
    desk: Option<Desk>,
    requests_to_stop: &'a AtomicUsize,
    /// When the daemon began to stop.
    stopping_since: Option<f64>,
    /// Whether code has panicked, on this thread or on the tick's. The daemon then lands and stops.
    failed: bool,
    /// When systemd last had a sign of life, and the turns of the tick's loop until then.
    alive: (f64, u64),
}

/// Stops the tick when it is dropped, so that no panic can leave the tick flying with nobody to stop it.
struct StopOnDrop<'a>(&'a AtomicBool);

impl Drop for StopOnDrop<'_> {
    fn drop(&mut self) {
        self.0.store(true, Ordering::Relaxed);
    }
}

/// Nothing, if `work` panics.
fn contained<T>(work: impl FnOnce() -> T) -> Option<T> {
    catch_unwind(AssertUnwindSafe(work)).ok()
}

impl Daemon {
    pub fn bind(mut configuration: Configuration, log: Option<&Path>) -> Result<Self> {
        let (notify, notices) = RingBuffer::new(64);
        let link = link::open(&configuration, notify)?;
        let desk = Desk::open(&mut configuration.onboard.name)?;
        let (ground, cockpit) = Ground::new(configuration, log, notices)?;
        Ok(Self { cockpit, link, ground, desk })
    }

    pub fn url(&self) -> String {
        self.link.url()
    }

    /// Flies until `requests_to_stop` counts one, then lands and returns. A second request skips the landing.
    pub fn run(self, requests_to_stop: &AtomicUsize) -> Result<Summary> {
        self.run_with(requests_to_stop, Ground::serve)
    }

    fn run_with(self, requests_to_stop: &AtomicUsize, serve: impl Fn(&mut Ground, &Counters)) -> Result<Summary> {
        let Self { mut cockpit, mut link, ground, desk } = self;
        let mut background =
            Background { ground, desk, requests_to_stop, stopping_since: None, failed: false, alive: (0.0, 0) };
        let counters = Counters::default();
        sd_notify::notify(false, &[NotifyState::Ready]).ok();
        loop {
            let stop = AtomicBool::new(false);
            let ending = std::thread::scope(|scope| {
                let _stop = StopOnDrop(&stop);
                let tick = std::thread::Builder::new().name("tick".into()).spawn_scoped(scope, || {
                    let ending = contained(|| {
                        claim_real_time();
                        cockpit.fly(link.as_mut(), &counters, &stop)
                    });
                    link.leave();
                    ending
                })?;
                while !tick.is_finished() {
                    stop.fetch_or(background.turn(&counters, &serve), Ordering::Relaxed);
                    std::thread::sleep(POLL);
                }
                anyhow::Ok(tick.join().ok().flatten())
            })?;
            let Background { ground, failed, .. } = &mut background;
            let failed_before = *failed;
            *failed |= contained(|| ground.finish(&counters)).is_none() || ending.is_none();
            match ending {
                Some(Ending::Restarted) if !*failed => {
                    tracing::info!("a new plant began at an earlier time, so a new flight begins")
                }
                None if !failed_before && ground.is_airborne(STATE_PATIENCE) && !ground.has_autopilot() => {
                    tracing::error!("the controller failed, and no autopilot can take over, so a new one lands");
                    ground.stop_learning();
                }
                _ => break,
            }
            cockpit = ground.new_flight()?;
        }
        ensure!(!background.failed, "the daemon stopped after an internal error, which is described above");
        Ok(background.ground.summary)
    }
}

impl Background<'_> {
    /// Returns whether the tick may stop.
    fn turn(&mut self, counters: &Counters, serve: impl Fn(&mut Ground, &Counters)) -> bool {
        if self.failed {
            // What panicked once may do so again. A landing needs only the phase.
            self.ground.follow_phase();
        } else if contained(|| serve(&mut self.ground, counters)).is_none() {
            self.failed = true;
        }
        let Self { ground, desk, .. } = self;
        let answer = || desk.iter_mut().for_each(|desk| desk.serve(|request| ground.answer(request)));
        self.failed |= contained(answer).is_none();
        let turns = counters.turns.load(Ordering::Relaxed);
        if now() - self.alive.0 > WATCHDOG_PERIOD && (turns != self.alive.1 || self.stopping_since.is_some()) {
            self.alive = (now(), turns);
            sd_notify::notify(false, &[NotifyState::Watchdog]).ok();
        }
        let requests = self.requests_to_stop.load(Ordering::Relaxed);
        (requests > 0 || self.failed) && (self.land() || requests > 1)
    }

    /// Returns whether there is no landing left to wait for.
    fn land(&mut self) -> bool {
        let landing = self.ground.status.phase == Phase::Landing;
        let airborne = self.ground.is_airborne(if landing { STATE_PATIENCE_IN_LANDING } else { STATE_PATIENCE });
        self.ground.stopping = true;
        if airborne && !landing {
            self.ground.intercom.order(Order::Land);
        }
        if self.stopping_since.is_none() && airborne {
            tracing::info!("landing before it stops; a second Ctrl-C or SIGTERM skips the landing");
        }
        let waited = now() - *self.stopping_since.get_or_insert_with(now);
        !airborne || waited > LANDING_PATIENCE
    }
}

fn claim_real_time() {
    static NOTICE: Once = Once::new();
    let refused = realtime::claim();
    if !refused.is_empty() {
        NOTICE.call_once(|| {
            tracing::warn!(
                "running without {}. That is fine for a simulator. Before a real flight, grant CAP_SYS_NICE and CAP_IPC_LOCK",
                refused.join(" or ")
            );
        });
    }
}
