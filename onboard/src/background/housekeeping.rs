//! What the daemon does between ticks: it runs the training session and the log, carries out the operator's requests,
//! and tells the user what happens.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use dmrac_control::signal::StateForm;
use dmrac_control::status::{Order, Phase};
use dmrac_control::{Controller, Law};
use rtrb::Consumer;

use super::dropped_states::DroppedStates;
use super::events::{Event, Outcome};
use super::flight_logs::FlightLogs;
use super::orders::{Answer, Report, Request, RequestHandler, TakeOff, TakeOffWatch};
use super::status_reporter::StatusReporter;
use super::training_session::TrainingSession;
use crate::configuration::Configuration;
use crate::link::{Notice, Severity};
use crate::log::FlightLogger;
use crate::realtime::link_loop::Counters;
use crate::realtime::{ControlLoop, LoopHandle};
use crate::source_clock::now;

/// What happened between the daemon's start and its stop.
#[derive(Debug, serde::Serialize)]
pub struct Summary {
    pub ticks: u64,
    /// How many states got no command, for each cause.
    pub dropped: BTreeMap<&'static str, u64>,
    pub models_installed: u64,
    /// How many models were corrupt, were for another vehicle, or predicted worse than the one in use.
    pub models_refused: u64,
    pub logs: Vec<PathBuf>,
    /// How many records are missing from the logs, because the disk was slow or full.
    pub records_lost: u64,
}

pub(crate) struct Housekeeping {
    configuration: Configuration,
    session: TrainingSession,
    pub handle: LoopHandle,
    logs: FlightLogs,
    notices: Consumer<Notice>,
    dropped: DroppedStates,
    reporter: StatusReporter,
    /// This exists while a client waits for a take-off.
    take_off: Option<TakeOffWatch>,
    /// Whether the vehicle would fall if the commands stopped. Any other plant is left at once when the daemon stops.
    needs_landing: bool,
    /// Whether the configuration has changed, so that a new controller must take over as soon as it can.
    replacement_due: bool,
    /// The version of the model in use.
    model: Option<u64>,
    /// When the last tick was seen, on this computer's clock.
    last_tick_at: f64,
    /// Whether the daemon is landing in order to stop.
    pub stopping: bool,
    ticks: u64,
    models_installed: u64,
    models_refused: u64,
}

impl Housekeeping {
    /// Also builds the control loop of the first flight. `notices` come from the vehicle link.
    pub fn new(
        configuration: Configuration,
        log: Option<&Path>,
        notices: Consumer<Notice>,
    ) -> Result<(Self, ControlLoop)> {
        let (controller, session, flown) = TrainingSession::begin(configuration.clone())?;
        let (mut control_loop, handle) = ControlLoop::new(controller);
        let needs_landing = configuration.control.vehicle()?.state_form() == StateForm::Multirotor;
        let housekeeping = Self {
            configuration,
            session,
            handle,
            logs: FlightLogs::start(log, &flown, &mut control_loop)?,
            notices,
            dropped: DroppedStates::new(),
            reporter: StatusReporter::default(),
            take_off: None,
            needs_landing,
            replacement_due: false,
            model: None,
            last_tick_at: f64::MIN,
            stopping: false,
            ticks: 0,
            models_installed: 0,
            models_refused: 0,
        };
        Ok((housekeeping, control_loop))
    }

    /// Builds a new control loop, with a session and a log of its own.
    pub fn begin_flight(&mut self) -> Result<ControlLoop> {
        let (controller, session, flown) = TrainingSession::begin(self.configuration.clone())?;
        let (mut control_loop, handle) = ControlLoop::new(controller);
        (self.session, self.handle) = (session, handle);
        self.logs.open_next(&flown, &mut control_loop);
        Ok(control_loop)
    }

    /// Processes what the control loop left behind when it stopped, and closes the log.
    pub fn end_flight(&mut self, counters: &Counters) {
        self.dropped.make_due();
        self.poll(counters);
        self.logs.close();
    }

    pub fn into_summary(self) -> Summary {
        let Self { ticks, models_installed, models_refused, dropped, logs, .. } = self;
        let FlightLogs { paths, records_lost, .. } = logs;
        Summary { ticks, dropped: dropped.totals, models_installed, models_refused, logs: paths, records_lost }
    }

    /// The phase at the last tick.
    pub fn phase(&self) -> Phase {
        self.reporter.status.phase
    }

    pub fn has_autopilot(&self) -> bool {
        self.configuration.onboard.has_autopilot()
    }

    /// Whether dmrac's commands keep the vehicle in the air, according to a tick at most `max_age` seconds old.
    pub fn is_airborne(&self, max_age: f64) -> bool {
        let in_the_air = self.phase().is_flying() || self.phase() == Phase::Descending;
        self.needs_landing && in_the_air && now() - self.last_tick_at < max_age
    }

    /// Makes the next flight start without a model and without the service.
    pub fn disable_learning(&mut self) {
        (self.configuration.model, self.configuration.onboard.offboard) = (None, None);
    }

    fn report(&self) -> Report {
        Report {
            name: self.configuration.onboard.name.clone(),
            law: self.configuration.control.law.clone(),
            status: self.reporter.status,
            model: self.model,
            ticks: self.ticks,
            take_off_pending: false,
        }
    }

    fn order(&mut self, order: Order) -> Result<Answer> {
        ensure!(self.phase().takes(order), "the vehicle cannot do that in the phase {:?}", self.phase());
        ensure!(self.handle.order(order), "earlier orders are still waiting, because no states arrive");
        if self.phase() == Phase::Grounded && matches!(order, Order::TakeOff | Order::Mission) {
            self.take_off = Some(TakeOffWatch::new(now()));
            return Ok(Answer::AfterTakeOff);
        }
        Ok(Answer::Now(self.report()))
    }

    fn change_law(&mut self, name: &str) -> Result<()> {
        ensure!(!self.handle.is_replacing(), "the last change of law is still under way");
        let mut configuration = self.configuration.clone();
        configuration.control.law = Law::named(name)?.name.into();
        // The configured model is kept only if the new law can use it.
        let fits = |model: &_| Controller::new(&configuration.control, Some(model)).is_ok();
        configuration.model = configuration.model.clone().filter(fits);
        self.replace_controller(configuration)?;
        tracing::info!("changing to the law {name}");
        Ok(())
    }

    /// Builds a controller for `configuration`, and has the control loop crossfade to it.
    fn replace_controller(&mut self, configuration: Configuration) -> Result<()> {
        let (controller, session, flown) = TrainingSession::begin(configuration.clone())?;
        self.logs.current.iter_mut().try_for_each(|logger| logger.record_setup(&flown))?;
        self.session = session;
        self.handle.replace_controller(controller);
        (self.configuration, self.replacement_due) = (configuration, false);
        Ok(())
    }

    /// Does all the periodic work once.
    pub fn poll(&mut self, counters: &Counters) {
        self.poll_session();
        if !self.handle.is_replacing()
            && std::mem::take(&mut self.replacement_due)
            && let Err(error) = self.replace_controller(self.configuration.clone())
        {
            self.logs.warn(format!("the rehearsal goes on without the service: {error:#}"));
        }
        self.report_notices();
        self.dropped.report(counters, |text| self.logs.warn(text));
    }

    /// The only part of [`Self::poll`] that a landing needs: following the phase, and logging the ticks.
    pub fn poll_phase_only(&mut self) {
        if let Some(record) = self.session.manager.skip_to_newest() {
            self.reporter.update(record.stamp, record.status, |_| {});
            self.last_tick_at = now();
        }
        self.logs.current.iter_mut().for_each(FlightLogger::record_ticks);
    }

    fn poll_session(&mut self) {
        if let Err(error) = self.session.receive_offer() {
            self.models_refused += 1;
            self.logs.warn(format!("refused a model, and kept the current one: {error:#}"));
        }
        self.session.poll(|event| {
            self.logs.current.iter_mut().for_each(|logger| logger.record_event(event));
            match *event {
                Event::Tick(record) => {
                    self.ticks += 1 + record.lost;
                    self.take_off.iter_mut().for_each(|watch| watch.observe(record, now()));
                    self.reporter.update(record.stamp, record.status, |text| self.logs.record_text(text.into()));
                    (self.model, self.last_tick_at) = (record.model, now());
                }
                Event::Installed { version, stamp } => {
                    self.models_installed += 1;
                    tracing::info!(version, t = stamp, "installed a model");
                }
                Event::Decided(decision) if decision.outcome == Outcome::Declined => {
                    self.models_refused += 1;
                    tracing::debug!(
                        decision.version,
                        decision.ratio,
                        "declined a model that predicts this flight worse"
                    );
                }
                _ => {}
            }
        });
        self.logs.current.iter_mut().for_each(FlightLogger::record_ticks);
    }

    fn report_notices(&mut self) {
        while let Ok(notice) = self.notices.pop() {
            match notice {
                Notice::ParseError(error) => self.dropped.parse_error = Some(error),
                Notice::Simulated if self.configuration.onboard.simulated.is_none() => {
                    self.treat_as_simulated(notice.to_string())
                }
                _ if notice.severity() == Severity::Warning => self.logs.warn(notice.to_string()),
                _ => {
                    tracing::info!("{notice}");
                    self.logs.record_text(notice.to_string());
                }
            }
        }
    }

    /// Acts on the news that the autopilot is a simulator. Its samples must not reach the real vehicle's fleet or model
    /// cache, and it may use models that were learned in simulation. Both take a new controller with a new session.
    fn treat_as_simulated(&mut self, text: String) {
        tracing::info!("{text}");
        self.logs.current.iter_mut().for_each(|logger| logger.record_simulated(text.clone()));
        let Configuration { onboard, model, .. } = &mut self.configuration;
        onboard.simulated = Some(true);
        self.replacement_due = onboard.offboard.is_some() || (model.is_some() && !onboard.accept_unlike);
        self.session.disconnect();
    }
}

impl RequestHandler for Housekeeping {
    fn answer(&mut self, request: Request) -> Result<Answer> {
        let allowed = !self.stopping || matches!(request, Request::Status | Request::Land);
        ensure!(allowed, "the daemon is landing in order to stop, and takes only the orders status and land");
        match request {
            Request::Status => Ok(Answer::Now(self.report())),
            Request::TakeOff => self.order(Order::TakeOff),
            Request::Mission => self.order(Order::Mission),
            Request::Hold => self.order(Order::Hold),
            Request::Land => self.order(Order::Land),
            Request::Law(name) => self.change_law(&name).map(|()| Answer::Now(self.report())),
        }
    }

    fn take_off_outcome(&mut self) -> Option<Result<Report>> {
        let outcome = self.take_off.as_mut()?.take_outcome(now())?;
        self.take_off = None;
        Some(outcome.map(|take_off| Report { take_off_pending: take_off == TakeOff::Pending, ..self.report() }))
    }
}
