//! The controller, as its users see it. `stages` runs the stages in order, `adaptive` holds the law's part of them, and
//! `assembly` builds both from a configuration.

pub(crate) mod adaptive;
mod assembly;
pub(crate) mod stages;

use anyhow::Result;

use self::adaptive::AdaptiveStage;
use self::stages::Stages;
use crate::adaptation::estimator::ResidualEstimator;
use crate::adaptation::factory::EstimatorFactory;
use crate::adaptation::laws::Memory;
use crate::adaptation::settings::{Adaptation, Freeze};
use crate::signal::{Command, Dropped, Input, Observation, Outputs};
use crate::status::{Alert, Order, Status};

/// Answers each measured state with a command. One such answer is called a *tick*.
///
/// After construction, no method allocates, frees, locks or waits.
pub struct Controller {
    stages: Box<dyn Stages>,
    adaptive: AdaptiveStage,
    adaptation: Adaptation,
    memory: Memory,
    observation: Observation,
}

/// The result of one tick.
pub struct Output<'a> {
    /// It is always finite, and within the vehicle's limits.
    pub command: Command,
    pub observation: &'a Observation,
    /// The version of the model in use.
    pub model: Option<u64>,
}

impl Controller {
    pub(crate) fn from_stages(stages: Box<dyn Stages>, adaptive: AdaptiveStage, factory: &EstimatorFactory) -> Self {
        let (adaptation, memory) = (factory.adaptation.clone(), factory.law.memory);
        Self { stages, adaptive, adaptation, memory, observation: Observation::default() }
    }

    /// Answers the state that was measured at the plant's time `stamp`. A state that is dropped changes nothing.
    pub fn tick(&mut self, stamp: f64, input: &Input) -> Result<Output<'_>, Dropped> {
        let adapts_at = |t: f64| self.memory == Memory::Constant || !self.adaptation.is_frozen(Freeze::All, t);
        let command = self.stages.tick(stamp, input, &mut self.adaptive, &adapts_at, &mut self.observation)?;
        Ok(Output { command, observation: &self.observation, model: self.adaptive.chain.models.version() })
    }

    /// The phase, the fallback level and the alerts after the last tick.
    pub fn status(&self) -> Status {
        let (supervisor, chain, mut alerts) = (self.stages.supervisor(), &self.adaptive.chain, self.stages.alerts());
        alerts.raise_if(chain.is_at_bound(), Alert::WeightsAtBound);
        Status {
            phase: supervisor.phase,
            phase_cause: supervisor.cause,
            fallback: chain.level,
            fallback_cause: chain.cause,
            alerts,
        }
    }

    /// What the last tick observed.
    pub fn observation(&self) -> &Observation {
        &self.observation
    }

    /// The position or the state that the last tick was to follow.
    pub fn reference(&self) -> &[f64] {
        self.stages.reference()
    }

    /// The law's estimator, with its newest model.
    pub fn adaptive(&mut self) -> &mut ResidualEstimator {
        self.adaptive.chain.models.current()
    }

    /// The next tick carries the order out, if [`Phase::takes`] it.
    pub fn order(&mut self, order: Order) {
        self.stages.order(order);
    }

    /// Continues the flight of `flying`, which controls the same vehicle under another law.
    pub fn take_over(&mut self, flying: &Self) {
        if !flying.observation.estimate.is_empty() {
            self.stages.take_over(flying.stages.as_ref());
            self.adaptive().start_from(&flying.observation.estimate);
        }
    }

    /// Records the command that was really sent after the last tick, if that was not the one which the tick returned.
    pub fn sent(&mut self, command: &Outputs) {
        self.stages.sent().replace_last(command.clone());
    }

    /// Starts a crossfade to the estimator that `next` returns, and returns whether one started. `next` is not called
    /// during a crossfade, or before [`Self::take_retired`] has returned the estimator that the last one replaced.
    pub fn swap(&mut self, next: impl FnOnce() -> Option<Box<ResidualEstimator>>) -> bool {
        let Some(next) = (!self.adaptive.chain.models.is_busy()).then(next).flatten() else { return false };
        self.adaptive.chain.swap(next, !self.observation.measured.is_empty());
        true
    }

    /// The estimator that a finished crossfade replaced. The caller passes it to another thread to be freed.
    pub fn take_retired(&mut self) -> Option<Box<ResidualEstimator>> {
        self.adaptive.chain.models.take_retired()
    }
}
