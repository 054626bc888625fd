//! The tick, with its ends of the rings. It never allocates, frees, locks or waits.

use anyhow::Result;
use dmrac_control::signal::{Observation, Outputs};
use dmrac_control::{Command, Config, Controller, Dropped, Input, Model, Output, ResidualEstimator};
use rtrb::{Consumer, Producer, RingBuffer};

use crate::ModelManager;

/// Ticks by which the steward may fall behind before records are lost.
const BACKLOG: usize = 2048;

/// What one tick saw and did.
pub struct Record {
    /// The plant's time.
    pub stamp: f64,
    pub observation: Observation,
    pub command: Outputs,
    /// The distance from the reference.
    pub error: f64,
    pub model: Option<u64>,
    pub status: dmrac_control::status::Status,
    /// How many records before this one were lost.
    pub lost: u64,
}

pub struct QueuedController {
    pub controller: Controller,
    records: Producer<Record>,
    lost: u64,
    /// Whether a swap has begun since this was last cleared.
    pub(crate) swapped: bool,
    fitted: Consumer<Box<ResidualEstimator>>,
    retired: Producer<Box<ResidualEstimator>>,
}

/// The two halves of one flight, which starts with `model` if there is one.
pub fn controller_and_manager(config: &Config, model: Option<Model>) -> Result<(QueuedController, ModelManager)> {
    controller_and_manager_with_backlog(config, model, BACKLOG)
}

/// For a steward that is polled after every tick, a backlog of one is enough, and stays in the processor's cache.
pub fn controller_and_manager_with_backlog(
    config: &Config,
    model: Option<Model>,
    backlog: usize,
) -> Result<(QueuedController, ModelManager)> {
    let (controller, factory) = Controller::new(config, model.as_ref())?;
    let (records, recorded) = RingBuffer::new(backlog);
    let (to_pilot, fitted) = RingBuffer::new(1);
    let (retired, from_pilot) = RingBuffer::new(1);
    let pilot = QueuedController { controller, records, lost: 0, swapped: false, fitted, retired };
    Ok((pilot, ModelManager::new(factory, model, recorded, to_pilot, from_pilot)))
}

impl QueuedController {
    pub fn tick(&mut self, stamp: f64, input: &Input) -> Result<Command, Dropped> {
        if !self.retired.is_full()
            && let Some(old) = self.controller.take_retired()
        {
            // There is room, so this cannot fail and free it here.
            self.retired.push(old).ok();
        }
        self.swapped |= self.controller.swap(|| self.fitted.pop().ok());
        let Output { command, observation, model } = self.controller.tick(stamp, input)?;
        let (observation, status) = (observation.clone(), self.controller.status());
        let error = input.distance_from(self.controller.reference());
        let record = Record { stamp, observation, command: command.values(), error, model, status, lost: self.lost };
        self.lost = if self.records.push(record).is_ok() { 0 } else { self.lost + 1 };
        Ok(command)
    }
}
