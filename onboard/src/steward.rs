//! The work that the tick hands off: labelling samples, checking and fitting models, and freeing old ones.

use anyhow::{Context, Result};
use dmrac_control::adaptation::label::{Labeller, Sample};
use dmrac_control::adaptation::origin::Origin;
use dmrac_control::adaptation::settings::Freeze;
use dmrac_control::adaptation::validator::ModelValidator;
use dmrac_control::status::Cause;
use dmrac_control::{EstimatorFactory, Model, ResidualEstimator};
use dmrac_proto::model_file;
use dmrac_proto::v1::decision::Outcome;
use dmrac_proto::v1::verdict::Opinion;
use dmrac_proto::v1::{Decision, Offer, Verdict};
use rtrb::{Consumer, Producer};
use tonic::codegen::Bytes;

use crate::Record;

/// A model whose squared error is this many times that of the one in use is not just unlucky.
const MUCH_WORSE: f64 = 1.25;

pub enum Event<'a> {
    Tick(&'a Record),
    /// For the service.
    Sample(&'a Sample),
    Verdict(Verdict),
    Decided(&'a Decision),
    /// The tick has begun to fly this model.
    Installed {
        version: u64,
        stamp: f64,
    },
}

struct Candidate {
    model: Option<Model>,
    file: Bytes,
    /// Whether it is taken even if it predicts worse.
    binding: bool,
}

pub struct ModelManager {
    factory: EstimatorFactory,
    labeller: Labeller,
    validator: ModelValidator,
    /// The newest offer, until the dwell time has passed.
    waiting: Option<Candidate>,
    in_use: Option<u64>,
    /// The version last taken, if that is the service's own number for it.
    served: Option<u64>,
    /// This vehicle, if it takes only models that were learned on its like.
    vehicle: Option<Origin>,
    fallback_cause: Cause,
    ticks: u64,
    training: bool,
    /// Whether the head is yet to be replaced by the trained one, when all adaptation freezes.
    settling: bool,
    records: Consumer<Record>,
    fitted: Producer<Box<ResidualEstimator>>,
    retired: Consumer<Box<ResidualEstimator>>,
}

fn verdict(version: u64, opinion: Opinion) -> Event<'static> {
    Event::Verdict(Verdict { version, opinion: opinion.into() })
}

impl ModelManager {
    pub(crate) fn new(
        factory: EstimatorFactory,
        model: Option<Model>,
        records: Consumer<Record>,
        fitted: Producer<Box<ResidualEstimator>>,
        retired: Consumer<Box<ResidualEstimator>>,
    ) -> Self {
        Self {
            labeller: Labeller::new(factory.spec.labels),
            in_use: model.as_ref().map(|model| model.version),
            validator: ModelValidator::new(factory.clone(), model),
            waiting: None,
            served: None,
            vehicle: None,
            fallback_cause: Cause::Start,
            ticks: 0,
            training: factory.law.is_deep() && !factory.adaptation.is_frozen(Freeze::Training, 0.0),
            settling: factory.law.freezes_as_trained()
                && factory.adaptation.freeze == Freeze::All
                && factory.adaptation.freeze_at > 0.0,
            factory,
            records,
            fitted,
            retired,
        }
    }

    pub fn factory(&self) -> &EstimatorFactory {
        &self.factory
    }

    /// Whether it has any use for a training service.
    pub fn is_training(&self) -> bool {
        self.training
    }

    /// Says that the model that it started with came from the service.
    pub(crate) fn started_from_service(&mut self) {
        self.served = self.in_use;
    }

    /// From now on, it refuses a model whose origin does not suit `vehicle`.
    pub(crate) fn demand_origin(&mut self, vehicle: Origin) {
        self.vehicle = Some(vehicle);
    }

    fn decode(&self, file: &[u8]) -> Result<Option<Model>> {
        let model = (!file.is_empty()).then(|| model_file::decode(file)).transpose()?;
        let fits = model.iter().try_for_each(|model| self.factory.spec.check_fits(&model.spec));
        fits.context("it does not fit this vehicle").map(|()| model)
    }

    /// Takes a model file for the next swap. A corrupt or mismatched one is refused, and changes nothing.
    pub fn offer(&mut self, file: &[u8]) -> Result<()> {
        self.receive(Offer { model: Bytes::copy_from_slice(file), ..Offer::default() })
    }

    /// The same, for all that the service says.
    pub fn receive(&mut self, Offer { model: file, pinned, withdrawn }: Offer) -> Result<()> {
        let (model, current) = (self.decode(&file)?, self.validator.current());
        let learned = model.as_ref().and_then(|model| model.origin.as_ref());
        learned.zip(self.vehicle.as_ref()).map_or(Ok(()), |(learned, vehicle)| learned.check_suits(vehicle))?;
        // A version that is no longer kept is not listed, but the service goes back only if it was withdrawn.
        let is_gone =
            |served: u64| withdrawn.contains(&served) || model.as_ref().is_some_and(|model| model.version < served);
        let binding = pinned || self.served.is_some_and(is_gone);
        if current == model.as_ref() {
            (self.waiting, self.served) = (None, model.map(|model| model.version));
        } else {
            self.waiting = (binding || model.is_some()).then_some(Candidate { model, file, binding });
        }
        Ok(())
    }

    /// Catches up with the tick, and gives it the next model if one is due.
    pub fn poll(&mut self, mut report: impl FnMut(Event)) {
        self.catch_up(&mut report);
        if self.fitted.is_full() {
            return;
        }
        if self.settling && !self.training {
            self.settling = false;
            if let Some(adaptive) = self.as_trained() {
                report(Event::Decided(&Decision {
                    outcome: Outcome::Settled.into(),
                    ticks: self.ticks,
                    ..Decision::default()
                }));
                self.deliver(adaptive);
            }
        } else if let Some(candidate) = self.waiting.take_if(|_| self.training && self.validator.is_ready()) {
            self.weigh(candidate, report);
        }
    }

    fn weigh(&mut self, Candidate { model, file, binding }: Candidate, mut report: impl FnMut(Event)) {
        let version = model.as_ref().map(|model| model.version);
        let (adaptive, ratio) = self.validator.consider(model, binding);
        let (outcome, opinion) = match (&adaptive, ratio) {
            (Some(_), _) => (Outcome::Taken, Opinion::Taken),
            (None, Some(..MUCH_WORSE)) => (Outcome::Declined, Opinion::Declined),
            (None, _) => (Outcome::Declined, Opinion::Rejected),
        };
        report(Event::Decided(&Decision { outcome: outcome.into(), ticks: self.ticks, model: file, version, ratio }));
        version.filter(|_| !binding).into_iter().for_each(|version| report(verdict(version, opinion)));
        if let Some(adaptive) = adaptive {
            self.served = version;
            self.deliver(adaptive);
        }
    }

    /// Frozen, a model flies as it was trained, and not with whatever gust the outer layer last saw.
    fn as_trained(&self) -> Option<Box<ResidualEstimator>> {
        self.validator.current().map(|model| self.factory.build(Some(model)))
    }

    pub(crate) fn catch_up(&mut self, mut report: impl FnMut(Event)) {
        drop(self.retired.pop());
        for _ in 0..self.records.slots() {
            let Ok(mut record) = self.records.pop() else { break };
            self.ticks += 1 + record.lost;
            report(Event::Tick(&record));
            if let Some(version) = record.model.filter(|_| record.model != self.in_use) {
                report(Event::Installed { version, stamp: record.stamp });
            }
            let cause = record.status.fallback_cause;
            let harmed = cause != self.fallback_cause && matches!(cause, Cause::HarmfulModel | Cause::NonFinite);
            if let Some(version) = self.served.filter(|_| harmed && record.model == self.served) {
                report(verdict(version, Opinion::Harmed));
            }
            (self.in_use, self.fallback_cause) = (record.model, cause);
            self.training &= !self.factory.adaptation.is_frozen(Freeze::Training, record.observation.t);
            if self.training {
                if record.lost > 0 {
                    record.observation.dt = 0.0;
                }
                self.labeller.push(&record.observation).iter().for_each(|sample| report(Event::Sample(sample)));
                self.validator.observe(record.observation);
            }
        }
    }

    /// Discards the records that are waiting, without learning from them, and returns the newest.
    pub(crate) fn skip_to_newest(&mut self) -> Option<Record> {
        (0..self.records.slots()).filter_map(|_| self.records.pop().ok()).last()
    }

    pub(crate) fn ticks(&self) -> u64 {
        self.ticks
    }

    /// Prepares again what a recorded decision gave the tick.
    pub(crate) fn repeat(&mut self, decision: &Decision) -> Result<Option<Box<ResidualEstimator>>> {
        Ok(match decision.outcome() {
            Outcome::Declined => None,
            Outcome::Taken => self.validator.consider(self.decode(&decision.model)?, true).0,
            Outcome::Settled => self.as_trained(),
        })
    }

    pub(crate) fn deliver(&mut self, adaptive: Box<ResidualEstimator>) {
        drop(self.fitted.push(adaptive));
    }
}
