//! The control daemon: the tick on a real-time thread, and the ground crew on the caller's.

use std::path::Path;
use std::sync::Once;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::time::Duration;

use anyhow::{Result, anyhow, bail};
use dmrac_control::supervisor::{Order, Phase};
use rtrb::RingBuffer;
use sd_notify::NotifyState;

use crate::cockpit::{Cockpit, Counters, Ending};
use crate::ground::Ground;
pub use crate::ground::Summary;
use crate::link::{self, Link};
use crate::operator::Desk;
use crate::source_clock::now;
use crate::{Configuration, realtime};

/// How often the ground crew catches up with the tick.
const POLL: Duration = Duration::from_millis(3);
/// When asked to stop, it waits this many seconds for a landing, and this many for the next state.
const LANDING_PATIENCE: f64 = 60.0;
const STATE_PATIENCE: f64 = 0.3;
/// Seconds between signs of life to systemd.
const WATCHDOG_PERIOD: f64 = 0.25;

/// A daemon that has checked everything and has its link, and has not yet begun to answer.
pub struct Daemon {
    cockpit: Cockpit,
    link: Box<dyn Link>,
    ground: Ground,
    desk: Option<Desk>,
}

impl Daemon {
    pub fn bind(configuration: Configuration, log: Option<&Path>) -> Result<Self> {
        let (notify, notices) = RingBuffer::new(64);
        let link = link::open(&configuration, notify)?;
        let desk = Desk::open(&configuration.onboard.name);
        let desk = desk.inspect_err(|error| tracing::warn!("`dmrac order` will not reach this daemon: {error:#}")).ok();
        let (ground, cockpit) = Ground::new(configuration, log, notices)?;
        Ok(Self { cockpit, link, ground, desk })
    }

    pub fn url(&self) -> String {
        self.link.url()
    }

    /// Flies until `signals` counts one, then lands and returns. At a second signal it returns at once.
    pub fn run(self, signals: &AtomicUsize) -> Result<Summary> {
        let Self { mut cockpit, mut link, mut ground, desk } = self;
        let (counters, stop) = (Counters::default(), AtomicBool::new(false));
        let (mut stopping, mut alive) = (None, (0.0, 0));
        sd_notify::notify(false, &[NotifyState::Ready]).ok();
        loop {
            let ending = std::thread::scope(|scope| {
                let tick = std::thread::Builder::new().name("tick".into()).spawn_scoped(scope, || {
                    claim_real_time();
                    cockpit.fly(link.as_mut(), &counters, &stop)
                })?;
                while !tick.is_finished() {
                    ground.serve(&counters);
                    desk.iter().for_each(|desk| desk.serve(|request| ground.answer(request)));
                    stop.store(
                        may_stop(signals.load(Ordering::Relaxed), &mut stopping, &mut ground),
                        Ordering::Relaxed,
                    );
                    let turns = counters.turns.load(Ordering::Relaxed);
                    if now() - alive.0 > WATCHDOG_PERIOD && turns != alive.1 {
                        alive = (now(), turns);
                        sd_notify::notify(false, &[NotifyState::Watchdog]).ok();
                    }
                    std::thread::sleep(POLL);
                }
                tick.join().map_err(|_| anyhow!("the tick's thread failed"))
            })?;
            link.leave();
            ground.finish(&counters);
            match ending {
                Ending::Stopped => return Ok(ground.summary),
                Ending::Refused(reason) => bail!(reason),
                Ending::Restarted => tracing::info!("a new plant began at an earlier time, so a new flight begins"),
            }
            cockpit = ground.new_flight()?;
        }
    }
}

/// `since` is when the first signal came.
fn may_stop(signals: usize, since: &mut Option<f64>, ground: &mut Ground) -> bool {
    if signals == 0 {
        return false;
    }
    let phase = ground.status.phase;
    let airborne = ground.can_land()
        && (phase.is_flying() || phase == Phase::Descending)
        && now() - ground.last_tick < STATE_PATIENCE;
    if airborne && phase != Phase::Landing {
        ground.intercom.order(Order::Land);
    }
    if since.is_none() && airborne {
        tracing::info!("landing before it stops; a second signal stops it at once");
    }
    let waited = now() - *since.get_or_insert_with(now);
    signals > 1 || !airborne || waited > LANDING_PATIENCE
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
