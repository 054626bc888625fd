//! The work that the tick hands off: labelling samples, checking and fitting models, and freeing old ones.

use anyhow::{Context, Result};
use dmrac_control::config::Freeze;
use dmrac_control::label::{Labeller, Sample};
use dmrac_control::swap::{Fitter, Verdict};
use dmrac_control::{Adaptive, Blueprint, Model};
use dmrac_proto::model_file;
use rtrb::{Consumer, Producer};

use crate::Record;

pub enum Event<'a> {
    Tick(&'a Record),
    /// For the service.
    Sample(&'a Sample),
    /// The tick has begun to fly this model.
    Installed {
        version: u64,
        stamp: f64,
    },
    /// This model's squared error on the recent flight is `ratio` times that of the current one.
    Declined {
        version: u64,
        ratio: f64,
    },
}

pub struct Steward {
    blueprint: Blueprint,
    labeller: Labeller,
    fitter: Fitter,
    /// The newest model, until the dwell time has passed.
    waiting: Option<Model>,
    in_use: Option<u64>,
    training: bool,
    /// Whether the head is yet to be replaced by the trained one, when all adaptation freezes. Each law keeps the
    /// head that it flies better on, and for `predictive` that is its own.
    settling: bool,
    records: Consumer<Record>,
    fitted: Producer<Box<Adaptive>>,
    retired: Consumer<Box<Adaptive>>,
}

impl Steward {
    pub(crate) fn new(
        blueprint: Blueprint,
        model: Option<Model>,
        records: Consumer<Record>,
        fitted: Producer<Box<Adaptive>>,
        retired: Consumer<Box<Adaptive>>,
    ) -> Self {
        Self {
            labeller: Labeller::new(blueprint.spec.labels),
            in_use: model.as_ref().map(|model| model.version),
            fitter: Fitter::new(blueprint.clone(), model),
            waiting: None,
            training: blueprint.law.is_deep() && !blueprint.adaptation.is_frozen(Freeze::Training, 0.0),
            settling: !blueprint.law.anticipates
                && blueprint.adaptation.freeze == Freeze::All
                && blueprint.adaptation.freeze_at > 0.0,
            blueprint,
            records,
            fitted,
            retired,
        }
    }

    pub fn blueprint(&self) -> &Blueprint {
        &self.blueprint
    }

    /// Whether it has any use for a training service.
    pub fn is_training(&self) -> bool {
        self.training
    }

    /// Takes a model file for the next swap. A corrupt or mismatched one is refused, and changes nothing.
    pub fn offer(&mut self, file: &[u8]) -> Result<()> {
        let model = model_file::decode(file)?;
        self.blueprint.spec.check_fits(&model.spec).context("it does not fit this vehicle")?;
        if self.fitter.current() != Some(&model) {
            self.waiting = Some(model);
        }
        Ok(())
    }

    /// Catches up with the tick.
    pub fn poll(&mut self, mut report: impl FnMut(Event)) {
        drop(self.retired.pop());
        for _ in 0..self.records.slots() {
            let Ok(mut record) = self.records.pop() else { break };
            report(Event::Tick(&record));
            if let Some(version) = record.model.filter(|_| record.model != self.in_use) {
                self.in_use = record.model;
                report(Event::Installed { version, stamp: record.stamp });
            }
            self.training &= !self.blueprint.adaptation.is_frozen(Freeze::Training, record.observation.t);
            if self.training {
                if record.lost > 0 {
                    record.observation.dt = 0.0;
                }
                self.labeller.push(&record.observation).iter().for_each(|sample| report(Event::Sample(sample)));
                self.fitter.observe(record.observation);
            }
        }
        if self.settling && !self.training && !self.fitted.is_full() {
            // Frozen, a model flies as it was trained, and not with whatever gust the outer layer last saw.
            self.settling = false;
            self.fitter
                .current()
                .into_iter()
                .for_each(|model| drop(self.fitted.push(self.blueprint.build(Some(model)))));
        }
        if let Some(model) = self.waiting.take_if(|_| self.training && self.fitter.is_ready() && !self.fitted.is_full())
        {
            let version = model.version;
            match self.fitter.consider(model) {
                Verdict::Take(adaptive) => drop(self.fitted.push(adaptive)),
                Verdict::Worse(ratio) => report(Event::Declined { version, ratio }),
            }
        }
    }
}
