//! The daemon's ground crew: the steward, the uplink, the log, and what the user is told.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Result, ensure};
use dmrac_control::supervisor::{Cause, Order, Status};
use dmrac_control::{Dropped, Law};
use dmrac_proto::v1;
use rtrb::Consumer;

use crate::cockpit::{Cockpit, Counters, Intercom};
use crate::flight_log::Writer;
use crate::link::Notice;
use crate::operator::{Report, Request};
use crate::source_clock::now;
use crate::uplink::Uplink;
use crate::{Configuration, Event, Pilot, Steward, crew};

/// Dropped states are reported at most this often, in seconds.
const WARN_EVERY: f64 = 2.0;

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

/// The part of the crew that belongs to one law and one flight.
struct Shift {
    steward: Steward,
    uplink: Option<Uplink>,
}

impl Shift {
    fn begin(Configuration { control, onboard, model }: &Configuration) -> Result<(Pilot, Self)> {
        let (pilot, steward) = crew(control, model.clone())?;
        let hello = v1::Hello {
            vehicle: onboard.name.clone(),
            fleet: onboard.fleet(control)?,
            spec: Some((&steward.blueprint().spec).into()),
        };
        let uplink = onboard
            .offboard
            .as_ref()
            .filter(|_| steward.is_training())
            .map(|url| Uplink::start(url, hello))
            .transpose()?;
        Ok((pilot, Self { steward, uplink }))
    }
}

pub(crate) struct Ground {
    configuration: Configuration,
    shift: Shift,
    pub intercom: Intercom,
    log: Option<Writer>,
    notices: Consumer<Notice>,
    unreadable: Option<serde_json::Error>,
    next_warning: f64,
    pub status: Status,
    model: Option<u64>,
    /// When the last tick was seen.
    pub last_tick: f64,
    pub summary: Summary,
}

impl Ground {
    pub fn new(configuration: Configuration, log: Option<&Path>, notices: Consumer<Notice>) -> Result<(Self, Cockpit)> {
        let log = log.map(Writer::create).transpose()?;
        let (pilot, shift) = Shift::begin(&configuration)?;
        let (cockpit, intercom) = Cockpit::new(pilot);
        let summary = Summary { dropped: Dropped::ALL.map(|cause| (cause.name(), 0)).into(), ..Summary::default() };
        let (status, last_tick) = (Status::default(), f64::MIN);
        Ok((
            Self {
                configuration,
                shift,
                intercom,
                log,
                notices,
                unreadable: None,
                next_warning: 0.0,
                status,
                model: None,
                last_tick,
                summary,
            },
            cockpit,
        ))
    }

    pub fn new_flight(&mut self) -> Result<Cockpit> {
        let (pilot, cockpit);
        (pilot, self.shift) = Shift::begin(&self.configuration)?;
        (cockpit, self.intercom) = Cockpit::new(pilot);
        Ok(cockpit)
    }

    pub fn can_land(&self) -> bool {
        self.configuration.control.multirotor.is_some()
    }

    pub fn answer(&mut self, request: Request) -> Result<Report> {
        match request {
            Request::Status => {}
            Request::TakeOff => self.order(Order::TakeOff)?,
            Request::Mission => self.order(Order::Mission)?,
            Request::Hold => self.order(Order::Hold)?,
            Request::Land => self.order(Order::Land)?,
            Request::Law(name) => self.change_law(&name)?,
        }
        let Configuration { control, onboard, .. } = &self.configuration;
        Ok(Report {
            name: onboard.name.clone(),
            law: control.law.clone(),
            status: self.status,
            model: self.model,
            ticks: self.summary.ticks,
        })
    }

    fn order(&mut self, order: Order) -> Result<()> {
        ensure!(self.can_land(), "a linear plant has no phases of flight");
        ensure!(self.status.phase.takes(order), "it cannot do that in the phase {:?}", self.status.phase);
        ensure!(self.intercom.order(order), "it has not yet carried out earlier orders, since no states arrive");
        Ok(())
    }

    fn change_law(&mut self, name: &str) -> Result<()> {
        ensure!(!self.intercom.is_relieving(), "the last change of law is still under way");
        let mut configuration = self.configuration.clone();
        configuration.control.law = Law::named(name)?.name.into();
        // A model that fitted the old law goes on only if it fits the new one.
        let fits = |model: &_| dmrac_control::Controller::new(&configuration.control, Some(model)).is_ok();
        configuration.model = configuration.model.clone().filter(fits);
        let pilot;
        (pilot, self.shift) = Shift::begin(&configuration)?;
        self.intercom.relieve(pilot);
        self.configuration = configuration;
        tracing::info!("changing to the law {name}");
        Ok(())
    }

    pub fn serve(&mut self, counters: &Counters) {
        let Self { shift: Shift { steward, uplink }, summary, log, status, model, last_tick, .. } = self;
        if let Some(Err(error)) = uplink.as_mut().and_then(Uplink::take_model).map(|file| steward.offer(&file)) {
            summary.models_refused += 1;
            tracing::warn!("refused a model, and kept the current one: {error:#}");
        }
        steward.poll(|event| match event {
            Event::Tick(record) => {
                summary.ticks += 1 + record.lost;
                summary.records_lost += record.lost;
                announce(record.stamp, std::mem::replace(status, record.status), record.status);
                (*model, *last_tick) = (record.model, now());
                with_log(log, |log| log.write(&record.into()));
            }
            Event::Sample(sample) => uplink.iter().for_each(|uplink| uplink.send(sample.clone())),
            Event::Installed { version, stamp } => {
                summary.models_installed += 1;
                tracing::info!(version, t = stamp, "installed a model");
            }
            Event::Declined { version, ratio } => {
                summary.models_refused += 1;
                tracing::debug!(version, ratio, "declined a model that predicts this flight worse");
            }
        });
        with_log(log, Writer::flush);
        self.intercom.is_relieving();
        while let Ok(notice) = self.notices.pop() {
            match notice {
                Notice::Unreadable(error) => self.unreadable = Some(error),
                Notice::Text(text) => tracing::info!("{text}"),
                Notice::SlowStream { hertz, asked } => {
                    tracing::warn!("the autopilot sends {hertz:.0} states a second; asking again for {asked:.0}")
                }
            }
        }
        if now() >= self.next_warning {
            self.warn_of_drops(counters);
        }
    }

    /// Catches up once more, after the tick has stopped.
    pub fn finish(&mut self, counters: &Counters) {
        self.next_warning = 0.0;
        self.serve(counters);
    }

    fn warn_of_drops(&mut self, counters: &Counters) {
        for cause in Dropped::ALL {
            let total = counters.dropped(cause);
            let new = total - self.summary.dropped.insert(cause.name(), total).unwrap_or(0);
            if new == 0 {
                continue;
            }
            let why = match cause {
                Dropped::Malformed => self.unreadable.take().map_or_else(
                    || "x or r has the wrong length, or the attitude is not a unit quaternion".into(),
                    |error| error.to_string(),
                ),
                Dropped::NonFinite => "a number is too large to be a measurement".into(),
                Dropped::Repeated => "t has not changed".into(),
                Dropped::OutOfOrder => "t went back; a simulator that starts again must open a new socket".into(),
            };
            tracing::warn!(total, "dropped {new} {} state(s): {why}", cause.name().replace('_', "-"));
            self.next_warning = now() + WARN_EVERY;
        }
    }
}

fn announce(t: f64, before: Status, after: Status) {
    if before.phase != after.phase {
        tracing::info!(t, cause = ?after.phase_cause, "phase {:?}", after.phase);
    }
    if before.rung != after.rung && after.rung_cause == Cause::Recovered {
        tracing::info!(t, "adaptation is back to {:?}", after.rung);
    } else if before.rung != after.rung {
        tracing::warn!(t, cause = ?after.rung_cause, "adaptation fell back to {:?}", after.rung);
    }
}

/// A log that cannot be written ends, and the flight goes on.
fn with_log(log: &mut Option<Writer>, write: impl FnOnce(&mut Writer) -> Result<()>) {
    if let Some(Err(error)) = log.as_mut().map(write) {
        tracing::error!("{error:#}");
        *log = None;
    }
}
