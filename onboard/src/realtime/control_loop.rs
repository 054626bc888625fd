//! The control loop: it turns each state into a command, applies orders, and changes laws without a step in the command.
//!
//! To change the law, another thread builds a complete new controller, the *incoming* one. Both controllers then see
//! every state, and the command crossfades from the active controller's to the incoming one's.

use std::time::Instant;

use dmrac_control::math::crossfade::crossfade_weight;
use dmrac_control::signal::{Observation, Outputs, States};
use dmrac_control::status::{Order, Status};
use dmrac_control::{Command, Dropped, Input};
use rtrb::{Consumer, Producer, RingBuffer};

use super::queued_controller::{BACKLOG, QueuedController};

/// Seconds for which an incoming controller only observes, so that its filters settle before it affects the command.
const WARM_UP_SECONDS: f64 = 0.5;
/// Seconds that the crossfade then takes. A longer one is smoother, and keeps the old law in control for longer.
const CROSSFADE_SECONDS: f64 = 1.0;
/// How many orders may wait. Each tick applies one, so they pile up only while no states arrive.
const MAX_QUEUED_ORDERS: usize = 8;

/// What reached a tick from other threads. A replay needs only these and the states.
#[derive(Clone, Copy, Default)]
pub(crate) struct ExternalEvents {
    pub order: Option<Order>,
    /// The active controller began to swap models.
    pub active_swap: bool,
    /// The incoming controller began to swap models.
    pub incoming_swap: bool,
    pub incoming_arrived: bool,
}

/// Everything that the log keeps of one tick.
pub(crate) struct Frame {
    pub number: u64,
    pub stamp: f64,
    pub input: Input,
    pub events: ExternalEvents,
    pub command: Outputs,
    pub status: Status,
    pub model: Option<u64>,
    pub reference: States,
    pub observation: Observation,
    /// How long the command took to compute.
    pub nanoseconds: u32,
}

/// A controller that is taking over.
struct Incoming {
    controller: Box<QueuedController>,
    /// The stamp of the first valid state that it saw. It is infinite until then.
    first_stamp: f64,
}

pub struct ControlLoop {
    active: Box<QueuedController>,
    incoming: Option<Incoming>,
    orders: Consumer<Order>,
    replacements: Consumer<Box<QueuedController>>,
    /// Returns a replaced controller to the handle, which frees it.
    retired: Producer<Box<QueuedController>>,
    /// The events since the last state that got a command.
    events: ExternalEvents,
    frames: Option<Producer<Frame>>,
    ticks: u64,
}

/// Sends orders and new controllers to a [`ControlLoop`], from any thread.
pub struct LoopHandle {
    orders: Producer<Order>,
    replacements: Producer<Box<QueuedController>>,
    retired: Consumer<Box<QueuedController>>,
    replacing: bool,
}

impl LoopHandle {
    /// Queues an order for the next tick. Returns `false` if the queue is full.
    pub fn order(&mut self, order: Order) -> bool {
        self.orders.push(order).is_ok()
    }

    /// Whether an incoming controller is still taking over. Once it has, this call frees the one that it replaced.
    pub fn is_replacing(&mut self) -> bool {
        self.replacing &= self.retired.pop().is_err();
        self.replacing
    }

    /// Hands the same vehicle over to `controller`. If another one is still taking over, `controller` is dropped.
    pub fn replace_controller(&mut self, controller: QueuedController) {
        if !self.is_replacing() {
            self.replacing = self.replacements.push(Box::new(controller)).is_ok();
        }
    }
}

impl ControlLoop {
    pub fn new(controller: QueuedController) -> (Self, LoopHandle) {
        let (send_order, orders) = RingBuffer::new(MAX_QUEUED_ORDERS);
        let (send_replacement, replacements) = RingBuffer::new(1);
        let (send_retired, retired) = RingBuffer::new(1);
        let control_loop = Self {
            active: Box::new(controller),
            incoming: None,
            orders,
            replacements,
            retired: send_retired,
            events: ExternalEvents::default(),
            frames: None,
            ticks: 0,
        };
        (control_loop, LoopHandle { orders: send_order, replacements: send_replacement, retired, replacing: false })
    }

    /// The controller that is in charge. During a change of law, that is the old one.
    pub fn active(&mut self) -> &mut QueuedController {
        &mut self.active
    }

    /// Makes each later tick leave a frame in the returned queue.
    pub(crate) fn start_frames(&mut self) -> Consumer<Frame> {
        let (send_frame, frames) = RingBuffer::new(BACKLOG);
        self.frames = Some(send_frame);
        frames
    }

    /// Tells the controllers which command was really sent after the last tick, if it was not their own.
    pub(crate) fn note_sent(&mut self, command: &Outputs) {
        self.active.controller.sent(command);
        if let Some(Incoming { controller: incoming, .. }) = &mut self.incoming {
            incoming.controller.sent(command);
        }
    }

    /// Computes the command for the state that was measured at the plant's time `stamp`, or says why the state is
    /// unusable. It never allocates, frees, locks or waits.
    pub fn tick(&mut self, stamp: f64, input: &Input) -> Result<Command, Dropped> {
        self.tick_and_send(stamp, input, |_, _| {})
    }

    /// A tick that calls `send` before it records its frame, so that logging does not delay the command.
    pub(super) fn tick_and_send(
        &mut self,
        stamp: f64,
        input: &Input,
        send: impl FnOnce(&Command, Status),
    ) -> Result<Command, Dropped> {
        let began = self.frames.is_some().then(Instant::now);
        let command = self.compute_command(stamp, input)?;
        let duration = began.map(|began| began.elapsed());
        send(&command, self.active.controller.status());
        let events = std::mem::take(&mut self.events);
        if let Some((frames, duration)) = self.frames.as_mut().zip(duration) {
            let controller = &mut self.active.controller;
            let frame = Frame {
                nanoseconds: duration.as_nanos().try_into().unwrap_or(u32::MAX),
                number: self.ticks,
                stamp,
                input: input.clone(),
                events,
                command: command.values(),
                status: controller.status(),
                model: controller.adaptive().version,
                reference: controller.reference().iter().copied().collect(),
                observation: controller.observation().clone(),
            };
            // If the queue is full, the frame is lost, and the log shows a gap in the ticks' numbers.
            frames.push(frame).ok();
        }
        self.ticks += 1;
        Ok(command)
    }

    /// Takes a new controller and at most one order from the handle. The log has room for one order in each tick.
    fn receive_from_handle(&mut self) {
        if let Ok(mut incoming) = self.replacements.pop() {
            incoming.controller.take_over(&self.active.controller);
            self.incoming = Some(Incoming { controller: incoming, first_stamp: f64::INFINITY });
            self.events.incoming_arrived = true;
        }
        if self.events.order.is_none()
            && let Ok(order) = self.orders.pop()
        {
            self.events.order = Some(order);
            self.active.order(order);
            if let Some(Incoming { controller: incoming, .. }) = &mut self.incoming {
                incoming.order(order);
            }
        }
    }

    fn compute_command(&mut self, stamp: f64, input: &Input) -> Result<Command, Dropped> {
        self.receive_from_handle();
        let command = self.active.tick(stamp, input)?;
        self.events.active_swap = std::mem::take(&mut self.active.swap_began);
        let Some(Incoming { controller: incoming, first_stamp }) = &mut self.incoming else { return Ok(command) };

        *first_stamp = first_stamp.min(stamp);
        let progress = ((stamp - *first_stamp - WARM_UP_SECONDS) / CROSSFADE_SECONDS).clamp(0.0, 1.0);
        let blended = command.towards(&incoming.tick(stamp, input)?, crossfade_weight(progress));
        self.events.incoming_swap = std::mem::take(&mut incoming.swap_began);
        self.note_sent(&blended.values());
        if let Some(Incoming { controller, .. }) = self.incoming.take_if(|_| progress == 1.0) {
            // The handle sends a controller only after it has collected the last retired one, so the queue has room.
            self.retired.push(std::mem::replace(&mut self.active, controller)).ok();
        }
        Ok(blended)
    }
}
