//! The control daemon: the tick on a real-time thread, the steward on the caller's, and the uplink on a third.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::path::Path;
use std::sync::Once;
use std::sync::atomic::AtomicBool;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow};
use dmrac_control::vehicle::Kind;
use dmrac_control::{Config, Dropped, Model};
use dmrac_proto::{plant, v1};
use rtrb::{Consumer, RingBuffer};

use crate::flight_log::Writer;
use crate::link::{Counters, Ending, Link};
use crate::uplink::Uplink;
use crate::{Configuration, Event, Pilot, Steward, crew, realtime};

/// How often the steward catches up with the tick.
const POLL: Duration = Duration::from_millis(3);
/// Dropped states are reported at most this often.
const WARN_EVERY: Duration = Duration::from_secs(2);

/// What happened between start and stop.
#[derive(Debug, Default, serde::Serialize)]
pub struct Summary {
    pub ticks: u64,
    /// States that got no command, by cause.
    pub dropped: BTreeMap<&'static str, u64>,
    pub models_installed: u64,
    /// Models that were corrupt, did not fit, or predicted worse.
    pub models_refused: u64,
    /// Ticks that the steward came too late to see.
    pub records_lost: u64,
}

/// A daemon that has checked everything and has its port, and has not yet begun to answer.
pub struct Daemon {
    config: Config,
    model: Option<Model>,
    crew: (Pilot, Steward),
    link: Link,
    ground: Ground,
}

/// Everything that the steward's thread owns, beside the steward.
struct Ground {
    uplink: Option<Uplink>,
    log: Option<Writer>,
    complaints: Consumer<serde_json::Error>,
    next_warning: Instant,
    summary: Summary,
}

impl Daemon {
    pub fn bind(configuration: Configuration, log: Option<&Path>) -> Result<Self> {
        let Configuration { control: config, onboard: settings, model } = configuration;
        let crew = crew(&config, model.clone())?;
        let decode = match config.kind()? {
            Kind::Multirotor(_) => plant::decode_multirotor_state,
            Kind::Linear(_) => plant::decode_linear_state,
        };
        let (complain, complaints) = RingBuffer::new(1);
        let link = Link::bind(settings.check()?, decode, complain)?;
        let log = log.map(Writer::create).transpose()?;
        let spec = Some((&crew.1.blueprint().spec).into());
        let hello = v1::Hello { vehicle: settings.name.clone(), fleet: settings.fleet(&config)?, spec };
        let uplink = settings
            .offboard
            .as_ref()
            .filter(|_| crew.1.is_training())
            .map(|url| Uplink::start(url, hello))
            .transpose()?;
        let summary = Summary { dropped: Dropped::ALL.map(|cause| (cause.name(), 0)).into(), ..Summary::default() };
        Ok(Self {
            config,
            model,
            crew,
            link,
            ground: Ground { uplink, log, complaints, next_warning: Instant::now(), summary },
        })
    }

    pub fn address(&self) -> Result<SocketAddr> {
        self.link.address()
    }

    /// Answers states until `stop` is set.
    pub fn run(self, stop: &AtomicBool) -> Result<Summary> {
        let Self { config, model, crew: (mut pilot, mut steward), mut link, mut ground } = self;
        let dropped = Counters::default();
        loop {
            let ending = std::thread::scope(|scope| {
                let tick = std::thread::Builder::new().name("tick".into()).spawn_scoped(scope, || {
                    claim_real_time();
                    link.fly(&mut pilot, &dropped, stop)
                })?;
                while !tick.is_finished() {
                    ground.serve(&mut steward, &dropped);
                    std::thread::sleep(POLL);
                }
                tick.join().map_err(|_| anyhow!("the tick's thread failed"))
            })?;
            ground.next_warning = Instant::now();
            ground.serve(&mut steward, &dropped);
            if ending == Ending::Stopped {
                return Ok(ground.summary);
            }
            tracing::info!("a new plant began at an earlier time, so a new flight begins");
            (pilot, steward) = crew(&config, model.clone())?;
            ground.uplink.iter_mut().for_each(Uplink::repeat_model);
        }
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

impl Ground {
    fn serve(&mut self, steward: &mut Steward, dropped: &Counters) {
        if let Some(Err(error)) = self.uplink.as_mut().and_then(Uplink::take_model).map(|file| steward.offer(&file)) {
            self.summary.models_refused += 1;
            tracing::warn!("refused a model, and kept the current one: {error:#}");
        }
        steward.poll(|event| match event {
            Event::Tick(record) => {
                self.summary.ticks += 1 + record.lost;
                self.summary.records_lost += record.lost;
                self.with_log(|log| log.write(&record.into()));
            }
            Event::Sample(sample) => self.uplink.iter().for_each(|uplink| uplink.send(sample.clone())),
            Event::Installed { version, stamp } => {
                self.summary.models_installed += 1;
                tracing::info!(version, t = stamp, "installed a model");
            }
            Event::Declined { version, ratio } => {
                self.summary.models_refused += 1;
                tracing::debug!(version, ratio, "declined a model that predicts this flight worse");
            }
        });
        self.with_log(Writer::flush);
        if Instant::now() >= self.next_warning {
            self.warn_of_drops(dropped);
        }
    }

    /// A log that cannot be written ends, and the flight goes on.
    fn with_log(&mut self, write: impl FnOnce(&mut Writer) -> Result<()>) {
        if let Some(Err(error)) = self.log.as_mut().map(write) {
            tracing::error!("{error:#}");
            self.log = None;
        }
    }

    fn warn_of_drops(&mut self, dropped: &Counters) {
        for cause in Dropped::ALL {
            let total = dropped.get(cause);
            let new = total - self.summary.dropped.insert(cause.name(), total).unwrap_or(0);
            if new == 0 {
                continue;
            }
            let why = match cause {
                Dropped::Malformed => self.complaints.pop().map_or_else(
                    |_| "x or r has the wrong length, or the attitude is not a unit quaternion".into(),
                    |error| error.to_string(),
                ),
                Dropped::NonFinite => "a number is too large to be a measurement".into(),
                Dropped::Repeated => "t has not changed".into(),
                Dropped::OutOfOrder => "t went back; a simulator that starts again must open a new socket".into(),
            };
            tracing::warn!(total, "dropped {new} {} state(s): {why}", cause.name().replace('_', "-"));
            self.next_warning = Instant::now() + WARN_EVERY;
        }
    }
}
