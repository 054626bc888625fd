//! The daemon's ground crew: the shift, the log, orders, and what the user is told.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use anyhow::{Result, ensure};
use dmrac_control::status::{Order, Phase, Status};
use dmrac_control::{Dropped, Law};
use dmrac_proto::v1::decision::Outcome;
use dmrac_settings::files;
use rtrb::Consumer;

use crate::announcer::Announcer;
use crate::cockpit::{ControlLoop, Counters, LoopHandle};
use crate::link::{Notice, Severity};
use crate::log::{FlightLogger, Recorder, WhenFull};
use crate::operator::{Report, Request};
use crate::shift::Shift;
use crate::source_clock::now;
use crate::{Configuration, Event, Settings};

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
    pub logs: Vec<PathBuf>,
    /// Records that are not in those, because the disk was slow or full.
    pub records_lost: u64,
}

pub(crate) struct Ground {
    configuration: Configuration,
    shift: Shift,
    pub intercom: LoopHandle,
    /// The log that was asked for by name.
    log: Option<PathBuf>,
    journal: Option<FlightLogger>,
    notices: Consumer<Notice>,
    unreadable: Option<serde_json::Error>,
    next_warning: f64,
    /// Whether the controller is to be replaced by one for the present configuration, once no other is taking over.
    relief_due: bool,
    pub status: Status,
    announcer: Announcer,
    model: Option<u64>,
    /// When the last tick was seen.
    last_tick: f64,
    /// Whether the daemon is landing in order to stop.
    pub stopping: bool,
    pub summary: Summary,
}

impl Ground {
    pub fn new(
        configuration: Configuration,
        log: Option<&Path>,
        notices: Consumer<Notice>,
    ) -> Result<(Self, ControlLoop)> {
        let (pilot, shift, flown) = Shift::begin(configuration.clone())?;
        let (mut cockpit, intercom) = ControlLoop::new(pilot);
        let mut ground = Self {
            configuration,
            shift,
            intercom,
            log: log.map(PathBuf::from),
            journal: None,
            notices,
            unreadable: None,
            next_warning: 0.0,
            relief_due: false,
            status: Status::default(),
            announcer: Announcer::default(),
            model: None,
            last_tick: f64::MIN,
            stopping: false,
            summary: Summary { dropped: Dropped::ALL.map(|cause| (cause.name(), 0)).into(), ..Summary::default() },
        };
        match log {
            Some(path) => ground.open_log(path, &flown, &mut cockpit)?,
            None => ground.open_next_log(&flown, &mut cockpit),
        }
        Ok((ground, cockpit))
    }

    pub fn new_flight(&mut self) -> Result<ControlLoop> {
        let (pilot, mut cockpit, flown);
        (pilot, self.shift, flown) = Shift::begin(self.configuration.clone())?;
        (cockpit, self.intercom) = ControlLoop::new(pilot);
        self.open_next_log(&flown, &mut cockpit);
        Ok(cockpit)
    }

    fn open_log(&mut self, path: &Path, flown: &Configuration, cockpit: &mut ControlLoop) -> Result<()> {
        let quota = flown.onboard.quota(self.log.is_none().then(|| files::folder_of(path).into()));
        let recorder = Recorder::create_within(path, WhenFull::Discard, quota.clone())?;
        self.journal = Some(FlightLogger::begin(recorder, flown, cockpit)?);
        tracing::info!("recording to {}, {quota}", path.display());
        self.summary.logs.push(path.into());
        Ok(())
    }

    /// A log that nobody asked for by name is no reason not to fly.
    fn open_next_log(&mut self, flown: &Configuration, cockpit: &mut ControlLoop) {
        let Settings { name, data, record, .. } = &flown.onboard;
        let time = humantime::format_rfc3339_seconds(SystemTime::now()).to_string().replace(':', "");
        let path = self.log.clone().or(record.then(|| data.join("logs").join(format!("{name}-{time}.mcap"))));
        if let Some(Err(error)) = path.map(|path| self.open_log(&files::free_name(&path), flown, cockpit)) {
            tracing::error!("flying without a log: {error:#}");
        }
    }

    fn can_land(&self) -> bool {
        self.configuration.control.multirotor.is_some()
    }

    pub fn has_autopilot(&self) -> bool {
        self.configuration.onboard.has_autopilot()
    }

    /// Whether our commands hold a multirotor up, by a tick that is at most `max_age` seconds old.
    pub fn is_airborne(&self, max_age: f64) -> bool {
        let phase = self.status.phase;
        self.can_land() && (phase.is_flying() || phase == Phase::Descending) && now() - self.last_tick < max_age
    }

    /// The next flight has no model and no service.
    pub fn stop_learning(&mut self) {
        (self.configuration.model, self.configuration.onboard.offboard) = (None, None);
    }

    /// The least of [`Self::serve`] that a landing needs: the phase, and the log of the ticks.
    pub fn follow_phase(&mut self) {
        if let Some(record) = self.shift.steward.skip_to_newest() {
            let before = std::mem::replace(&mut self.status, record.status);
            self.announcer.announce(record.stamp, before, record.status, |_| {});
            self.last_tick = now();
        }
        self.journal.iter_mut().for_each(FlightLogger::record_ticks);
    }

    pub fn answer(&mut self, request: Request) -> Result<Report> {
        let allowed = !self.stopping || matches!(request, Request::Status | Request::Land);
        ensure!(allowed, "it is landing in order to stop");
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
        ensure!(!self.intercom.is_replacing(), "the last change of law is still under way");
        let mut configuration = self.configuration.clone();
        configuration.control.law = Law::named(name)?.name.into();
        // A model that fitted the old law goes on only if it fits the new one.
        let fits = |model: &_| dmrac_control::Controller::new(&configuration.control, Some(model)).is_ok();
        configuration.model = configuration.model.clone().filter(fits);
        self.relieve(configuration)?;
        tracing::info!("changing to the law {name}");
        Ok(())
    }

    /// Hands the flight to a new controller, which fades in.
    fn relieve(&mut self, configuration: Configuration) -> Result<()> {
        let (pilot, shift, flown) = Shift::begin(configuration.clone())?;
        self.journal.iter_mut().try_for_each(|journal| journal.record_setup(&flown))?;
        self.shift = shift;
        self.intercom.replace_controller(pilot);
        (self.configuration, self.relief_due) = (configuration, false);
        Ok(())
    }

    /// The vehicle has turned out to be a simulator. Its samples must not reach the real vehicle's fleet or kept model,
    /// and it may fly a simulator's models.
    fn rehearse(&mut self, text: String) {
        tracing::info!("{text}");
        self.journal.iter_mut().for_each(|journal| journal.note_simulated(text.clone()));
        let Configuration { onboard, model, .. } = &mut self.configuration;
        onboard.simulated = Some(true);
        self.relief_due = onboard.offboard.is_some() || (model.is_some() && !onboard.accept_unlike);
        self.shift.hang_up();
    }

    /// Tells the user, and the log.
    fn warn(&mut self, text: String) {
        tracing::warn!("{text}");
        self.journal.iter_mut().for_each(|journal| journal.note(text.clone()));
    }

    pub fn serve(&mut self, counters: &Counters) {
        if let Err(error) = self.shift.listen() {
            self.summary.models_refused += 1;
            self.warn(format!("refused a model, and kept the current one: {error:#}"));
        }
        let Self { shift, announcer, summary, journal, status, model, last_tick, .. } = self;
        shift.poll(|event| {
            journal.iter_mut().for_each(|journal| journal.record_event(event));
            match *event {
                Event::Tick(record) => {
                    summary.ticks += 1 + record.lost;
                    let note = |text: &str| journal.iter_mut().for_each(|journal| journal.note(text.into()));
                    announcer.announce(record.stamp, std::mem::replace(status, record.status), record.status, note);
                    (*model, *last_tick) = (record.model, now());
                }
                Event::Installed { version, stamp } => {
                    summary.models_installed += 1;
                    tracing::info!(version, t = stamp, "installed a model");
                }
                Event::Decided(decision) if decision.outcome() == Outcome::Declined => {
                    summary.models_refused += 1;
                    tracing::debug!(
                        decision.version,
                        decision.ratio,
                        "declined a model that predicts this flight worse"
                    );
                }
                _ => {}
            }
        });
        journal.iter_mut().for_each(FlightLogger::record_ticks);
        if !self.intercom.is_replacing()
            && std::mem::take(&mut self.relief_due)
            && let Err(error) = self.relieve(self.configuration.clone())
        {
            self.warn(format!("the rehearsal goes on without the service: {error:#}"));
        }
        while let Ok(notice) = self.notices.pop() {
            match notice {
                Notice::Unreadable(error) => self.unreadable = Some(error),
                Notice::Simulated if self.configuration.onboard.simulated.is_none() => {
                    self.rehearse(notice.to_string())
                }
                _ if notice.severity() == Severity::Warning => self.warn(notice.to_string()),
                _ => {
                    tracing::info!("{notice}");
                    self.journal.iter_mut().for_each(|journal| journal.note(notice.to_string()));
                }
            }
        }
        if now() >= self.next_warning {
            self.warn_of_drops(counters);
        }
    }

    /// Catches up once more, after the tick has stopped, and closes the log.
    pub fn finish(&mut self, counters: &Counters) {
        self.next_warning = 0.0;
        self.serve(counters);
        match self.journal.take().map_or(Ok(0), FlightLogger::finish) {
            Ok(lost) => self.summary.records_lost += lost,
            Err(error) => tracing::error!("the log is incomplete: {error:#}"),
        }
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
            self.warn(format!("dropped {new} {} state(s), {total} in all: {why}", cause.name().replace('_', "-")));
            self.next_warning = now() + WARN_EVERY;
        }
    }
}
