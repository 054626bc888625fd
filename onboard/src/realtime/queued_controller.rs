//! A controller, and the wait-free queues that connect it to its model manager.

use dmrac_control::signal::{Observation, Outputs};
use dmrac_control::status::{Order, Status};
use dmrac_control::{Command, Controller, Dropped, Input, Output, ResidualEstimator};
use rtrb::{Consumer, Producer, RingBuffer};

/// How many ticks the background work may fall behind before records are lost. At 100 Hz this covers a stall of 20 s.
pub(crate) const BACKLOG: usize = 2048;

/// What one tick measured and commanded.
pub struct Record {
    /// The plant's time, s.
    pub stamp: f64,
    pub observation: Observation,
    pub command: Outputs,
    /// The tracking error: the distance from the reference.
    pub error: f64,
    /// The version of the model in use.
    pub model: Option<u64>,
    pub status: Status,
    /// The operator's order that this tick applied.
    pub order: Option<Order>,
    /// How many records were lost just before this one, because the queue was full.
    pub lost: u64,
}

/// The model manager's ends of the queues.
pub(crate) struct ManagerQueues {
    pub records: Consumer<Record>,
    /// Estimators with a new model, complete with all their memory so that the tick need not allocate.
    pub prepared: Producer<Box<ResidualEstimator>>,
    /// Estimators that the tick has finished with, and must not free itself.
    pub retired: Consumer<Box<ResidualEstimator>>,
}

pub struct QueuedController {
    pub controller: Controller,
    records: Producer<Record>,
    lost: u64,
    /// The order that the next tick will apply.
    order: Option<Order>,
    /// Whether a model swap has begun since the control loop last cleared this.
    pub(super) swap_began: bool,
    prepared: Consumer<Box<ResidualEstimator>>,
    retired: Producer<Box<ResidualEstimator>>,
}

impl QueuedController {
    /// The queue of records holds `backlog` ticks.
    pub(crate) fn new(controller: Controller, backlog: usize) -> (Self, ManagerQueues) {
        let (send_record, records) = RingBuffer::new(backlog);
        let (send_prepared, prepared) = RingBuffer::new(1);
        let (send_retired, retired) = RingBuffer::new(1);
        (
            Self {
                controller,
                records: send_record,
                lost: 0,
                order: None,
                swap_began: false,
                prepared,
                retired: send_retired,
            },
            ManagerQueues { records, prepared: send_prepared, retired },
        )
    }

    /// Gives the controller an order, which also appears in the record of the tick that applies it.
    pub fn order(&mut self, order: Order) {
        self.controller.order(order);
        self.order = Some(order);
    }

    /// Begins to swap models if the manager has prepared one, computes the command, and sends the manager a record.
    pub fn tick(&mut self, stamp: f64, input: &Input) -> Result<Command, Dropped> {
        if !self.retired.is_full()
            && let Some(old) = self.controller.take_retired()
        {
            // The queue has room, so the push cannot fail and free the estimator on this thread.
            self.retired.push(old).ok();
        }
        self.swap_began |= self.controller.swap(|| self.prepared.pop().ok());
        let Output { command, observation, model } = self.controller.tick(stamp, input)?;
        let (observation, status) = (observation.clone(), self.controller.status());
        let error = input.distance_from(self.controller.reference());
        let record = Record {
            stamp,
            observation,
            command: command.values(),
            error,
            model,
            status,
            order: self.order.take(),
            lost: self.lost,
        };
        self.lost = if self.records.push(record).is_ok() { 0 } else { self.lost + 1 };
        Ok(command)
    }
}
