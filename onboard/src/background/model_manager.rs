//! The part of learning that is too slow for the tick: labelling samples, validating and fitting new models, and
//! freeing old ones.

use anyhow::{Context, Result};
use dmrac_control::adaptation::label::Labeller;
use dmrac_control::adaptation::origin::Origin;
use dmrac_control::adaptation::settings::Freeze;
use dmrac_control::adaptation::validator::ModelValidator;
use dmrac_control::status::Cause;
use dmrac_control::{Config, Controller, EstimatorFactory, Model, ResidualEstimator};
use dmrac_proto::model_file;

use super::events::{Decision, Event, Offer, Opinion, Outcome, Verdict};
use crate::realtime::{BACKLOG, ManagerQueues, QueuedController, Record};

/// A declined model is reported as rejected if its squared error is at least this many times that of the model in use.
/// Rejections can get a model withdrawn from the whole fleet, so the margin keeps small, chance differences out.
const REJECTION_RATIO: f64 = 1.25;

/// A model that has been offered, and not yet validated.
struct Candidate {
    /// `None` means flying without a model.
    model: Option<Model>,
    file: Vec<u8>,
    /// Whether it must be taken even if it predicts worse, because of a pin or a withdrawal.
    mandatory: bool,
}

pub struct ModelManager {
    factory: EstimatorFactory,
    labeller: Labeller,
    validator: ModelValidator,
    /// The newest offer. It waits here until the dwell time between model swaps has passed.
    candidate: Option<Candidate>,
    /// The version that the last tick used.
    version_in_use: Option<u64>,
    /// The version that was last taken from the learner. A model from the user's own file does not count, since its
    /// number means nothing to the learner.
    learner_version: Option<u64>,
    /// This vehicle, if it takes only models that were learned on a similar one.
    required_origin: Option<Origin>,
    /// The cause of the fallback level at the last tick.
    fallback_cause: Cause,
    ticks: u64,
    training: bool,
    /// Whether the output-layer weights are still to be reset to the trained ones when adaptation freezes.
    reset_on_freeze: bool,
    queues: ManagerQueues,
}

/// Builds the two halves of one flight, which starts with `model` if there is one. The controller goes into a
/// [`ControlLoop`](crate::ControlLoop), and the manager must be [polled](ModelManager::poll).
pub fn controller_and_manager(config: &Config, model: Option<Model>) -> Result<(QueuedController, ModelManager)> {
    controller_and_manager_with_backlog(config, model, BACKLOG)
}

/// As [`controller_and_manager`], for a manager that may fall `backlog` ticks behind. If it is polled after every tick,
/// a backlog of 1 is enough, and keeps the queue in the processor's cache.
pub fn controller_and_manager_with_backlog(
    config: &Config,
    model: Option<Model>,
    backlog: usize,
) -> Result<(QueuedController, ModelManager)> {
    let (controller, factory) = Controller::new(config, model.as_ref())?;
    let (controller, queues) = QueuedController::new(controller, backlog);
    Ok((controller, ModelManager::new(factory, model, queues)))
}

impl ModelManager {
    fn new(factory: EstimatorFactory, model: Option<Model>, queues: ManagerQueues) -> Self {
        Self {
            labeller: Labeller::new(factory.spec.labels),
            version_in_use: model.as_ref().map(|model| model.version),
            validator: ModelValidator::new(factory.clone(), model),
            candidate: None,
            learner_version: None,
            required_origin: None,
            fallback_cause: Cause::Start,
            ticks: 0,
            training: factory.law.is_deep() && !factory.adaptation.is_frozen(Freeze::Training, 0.0),
            reset_on_freeze: factory.law.freezes_as_trained()
                && factory.adaptation.freeze == Freeze::All
                && factory.adaptation.freeze_at > 0.0,
            factory,
            queues,
        }
    }

    pub fn factory(&self) -> &EstimatorFactory {
        &self.factory
    }

    /// Whether it produces samples and takes models. That needs a law with deep features, whose training is not frozen.
    pub fn is_training(&self) -> bool {
        self.training
    }

    /// Notes that the initial model came from the learner, so that the learner can withdraw it.
    pub(crate) fn note_initial_model_from_learner(&mut self) {
        self.learner_version = self.version_in_use;
    }

    /// Refuses every later model that was not learned on a vehicle similar to `vehicle`.
    pub fn require_origin(&mut self, vehicle: Origin) {
        self.required_origin = Some(vehicle);
    }

    fn decode(&self, file: &[u8]) -> Result<Option<Model>> {
        let model = (!file.is_empty()).then(|| model_file::decode(file)).transpose()?;
        let fits = model.iter().try_for_each(|model| self.factory.spec.check_fits(&model.spec));
        fits.context("it does not fit this vehicle").map(|()| model)
    }

    /// [Receives](Self::receive) a model file, with no pin and no withdrawals.
    pub fn offer(&mut self, file: &[u8]) -> Result<()> {
        self.receive(Offer { model: file.to_vec(), ..Offer::default() })
    }

    /// Makes the offered model the candidate for the next swap. A model that is corrupt, or is for another vehicle,
    /// is an error and changes nothing.
    pub fn receive(&mut self, Offer { model: file, pinned, withdrawn }: Offer) -> Result<()> {
        let model = self.decode(&file)?;
        if let (Some(Model { origin: Some(learned_on), .. }), Some(vehicle)) = (&model, &self.required_origin) {
            learned_on.check_suits(vehicle)?;
        }
        // The service does not list a withdrawn version that it has since deleted. But it offers an older version only
        // if the newer ones were withdrawn.
        let is_withdrawn =
            |version: u64| withdrawn.contains(&version) || model.as_ref().is_some_and(|model| model.version < version);
        let mandatory = pinned || self.learner_version.is_some_and(is_withdrawn);
        if self.validator.current() == model.as_ref() {
            (self.candidate, self.learner_version) = (None, model.map(|model| model.version));
        } else {
            self.candidate = (mandatory || model.is_some()).then_some(Candidate { model, file, mandatory });
        }
        Ok(())
    }

    /// Processes the ticks since the last call, and sends the controller its next model if one is due.
    pub fn poll(&mut self, mut report: impl FnMut(Event)) {
        self.process_records(&mut report);
        if self.queues.prepared.is_full() {
            return;
        }
        if self.reset_on_freeze && !self.training {
            self.reset_on_freeze = false;
            if let Some(estimator) = self.estimator_as_trained() {
                let (outcome, ticks) = (Outcome::ResetToTrained, self.ticks);
                report(Event::Decided(&Decision { outcome, ticks, model: Vec::new(), version: None, ratio: None }));
                self.send_to_controller(estimator);
            }
        } else if let Some(candidate) = self.candidate.take_if(|_| self.training && self.validator.is_ready()) {
            self.validate(candidate, report);
        }
    }

    /// Takes the candidate if it is mandatory, or predicts the recent flight well enough.
    fn validate(&mut self, Candidate { model, file, mandatory }: Candidate, mut report: impl FnMut(Event)) {
        let version = model.as_ref().map(|model| model.version);
        let (estimator, ratio) = self.validator.consider(model, mandatory);
        let (outcome, opinion) = match (&estimator, ratio) {
            (Some(_), _) => (Outcome::Taken, Opinion::Taken),
            (None, Some(..REJECTION_RATIO)) => (Outcome::Declined, Opinion::Declined),
            (None, _) => (Outcome::Declined, Opinion::Rejected),
        };
        report(Event::Decided(&Decision { outcome, ticks: self.ticks, model: file, version, ratio }));
        if let Some(version) = version.filter(|_| !mandatory) {
            report(Event::Verdict(Verdict { version, opinion }));
        }
        if let Some(estimator) = estimator {
            self.learner_version = version;
            self.send_to_controller(estimator);
        }
    }

    /// The model in use, with its trained output-layer weights. Freezing the adapted weights instead would preserve
    /// whatever gust they had last adapted to.
    fn estimator_as_trained(&self) -> Option<Box<ResidualEstimator>> {
        self.validator.current().map(|model| self.factory.build(Some(model)))
    }

    /// Frees a retired estimator, and learns from the records that are waiting.
    pub(crate) fn process_records(&mut self, mut report: impl FnMut(Event)) {
        drop(self.queues.retired.pop());
        for _ in 0..self.queues.records.slots() {
            let Ok(mut record) = self.queues.records.pop() else { break };
            self.ticks += 1 + record.lost;
            report(Event::Tick(&record));
            if let Some(version) = record.model.filter(|_| record.model != self.version_in_use) {
                report(Event::Installed { version, stamp: record.stamp });
            }
            let cause = record.status.fallback_cause;
            let harmed = cause != self.fallback_cause && matches!(cause, Cause::HarmfulModel | Cause::NonFinite);
            if let Some(version) = self.learner_version.filter(|_| harmed && record.model == self.learner_version) {
                report(Event::Verdict(Verdict { version, opinion: Opinion::Harmed }));
            }
            (self.version_in_use, self.fallback_cause) = (record.model, cause);
            self.training &= !self.factory.adaptation.is_frozen(Freeze::Training, record.observation.t);
            if self.training {
                if record.lost > 0 {
                    // A zero interval marks a gap, across which no label is computed.
                    record.observation.dt = 0.0;
                }
                self.labeller.push(&record.observation).iter().for_each(|sample| report(Event::Sample(sample)));
                self.validator.observe(record.observation);
            }
        }
    }

    /// Discards the records that are waiting, without learning from them, and returns the newest.
    pub(crate) fn skip_to_newest(&mut self) -> Option<Record> {
        let records = &mut self.queues.records;
        (0..records.slots()).filter_map(|_| records.pop().ok()).last()
    }

    /// How many ticks it has processed, including those whose records were lost.
    pub(crate) fn ticks(&self) -> u64 {
        self.ticks
    }

    /// For a replay, prepares the estimator that a recorded decision gave the controller.
    pub(crate) fn repeat_decision(&mut self, decision: &Decision) -> Result<Option<Box<ResidualEstimator>>> {
        Ok(match decision.outcome {
            Outcome::Declined => None,
            Outcome::Taken => self.validator.consider(self.decode(&decision.model)?, true).0,
            Outcome::ResetToTrained => self.estimator_as_trained(),
        })
    }

    pub(crate) fn send_to_controller(&mut self, estimator: Box<ResidualEstimator>) {
        drop(self.queues.prepared.push(estimator));
    }
}
