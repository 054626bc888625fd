//! The real-time thread: a state in, a tick, a command out. It also takes orders, and changes laws without a bump.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::Instant;

use dmrac_control::math::crossfade::crossfade_weight;
use dmrac_control::signal::{Observation, Outputs, States};
use dmrac_control::status::{Order, Status};
use dmrac_control::{Command, Dropped, Input};
use rtrb::{Consumer, Producer, RingBuffer};

use crate::QueuedController;
use crate::link::{Link, Received};

/// A new law watches for this many seconds, and then its share of the command rises for this many.
const WARM_UP: f64 = 0.5;
const FADE: f64 = 1.0;
/// Ticks by which the journal may fall behind before frames are lost.
const BACKLOG: usize = 2048;

/// What reached a tick from other threads. With the states, it is all that a replay needs.
#[derive(Clone, Copy, Default)]
pub(crate) struct Cues {
    pub order: Option<Order>,
    /// A swap began, for the pilot or for its relief.
    pub swap: bool,
    pub relief_swap: bool,
    /// A relief arrived.
    pub relief: bool,
}

/// One tick, for the log.
pub(crate) struct Frame {
    pub number: u64,
    pub stamp: f64,
    pub input: Input,
    pub cues: Cues,
    pub command: Outputs,
    pub status: Status,
    pub model: Option<u64>,
    pub reference: States,
    pub observation: Observation,
    pub nanoseconds: u32,
}

#[derive(Default)]
pub(crate) struct Counters {
    dropped: [AtomicU64; Dropped::ALL.len()],
    /// Turns of the loop, which show that it is alive.
    pub turns: AtomicU64,
}

impl Counters {
    pub fn dropped(&self, cause: Dropped) -> u64 {
        self.dropped[cause as usize].load(Ordering::Relaxed)
    }
}

pub(crate) enum Ending {
    Stopped,
    /// The plant has begun a new flight.
    Restarted,
}

pub struct ControlLoop {
    pilot: Box<QueuedController>,
    /// The pilot that is taking over, and the stamp at which it began.
    relief: Option<(Box<QueuedController>, f64)>,
    orders: Consumer<Order>,
    arriving: Consumer<Box<QueuedController>>,
    leaving: Producer<Box<QueuedController>>,
    /// Since the last state that got a command.
    cues: Cues,
    frames: Option<Producer<Frame>>,
    ticks: u64,
}

/// The other thread's end of a cockpit.
pub struct LoopHandle {
    orders: Producer<Order>,
    arriving: Producer<Box<QueuedController>>,
    leaving: Consumer<Box<QueuedController>>,
    relieving: bool,
}

impl LoopHandle {
    /// Returns whether there was room for it.
    pub fn order(&mut self, order: Order) -> bool {
        self.orders.push(order).is_ok()
    }

    /// Frees the last pilot that was relieved, and returns whether another is still taking over.
    pub fn is_replacing(&mut self) -> bool {
        self.relieving &= self.leaving.pop().is_err();
        self.relieving
    }

    /// `pilot` flies the same vehicle under another law. It is dropped if another is still taking over.
    pub fn replace_controller(&mut self, pilot: QueuedController) {
        if !self.is_replacing() {
            self.relieving = self.arriving.push(Box::new(pilot)).is_ok();
        }
    }
}

impl ControlLoop {
    pub fn new(pilot: QueuedController) -> (Self, LoopHandle) {
        let ((send_order, orders), (send, arriving), (leaving, collect)) =
            (RingBuffer::new(8), RingBuffer::new(1), RingBuffer::new(1));
        let (pilot, cues) = (Box::new(pilot), Cues::default());
        let cockpit = Self { pilot, relief: None, orders, arriving, leaving, cues, frames: None, ticks: 0 };
        (cockpit, LoopHandle { orders: send_order, arriving: send, leaving: collect, relieving: false })
    }

    pub fn active(&mut self) -> &mut QueuedController {
        &mut self.pilot
    }

    /// From now on, each tick leaves a frame in this ring.
    pub(crate) fn frames(&mut self) -> Consumer<Frame> {
        let (frames, recorded) = RingBuffer::new(BACKLOG);
        self.frames = Some(frames);
        recorded
    }

    /// Says what was really sent after the last tick.
    pub(crate) fn sent(&mut self, command: &Outputs) {
        self.pilot.controller.sent(command);
        self.relief.iter_mut().for_each(|(relief, _)| relief.controller.sent(command));
    }

    /// Like [`QueuedController::tick`], it never allocates, frees, locks or waits.
    pub fn tick(&mut self, stamp: f64, input: &Input) -> Result<Command, Dropped> {
        self.answer(stamp, input, |_, _| {})
    }

    /// A tick that gives its command and status to `send` before it records them.
    fn answer(&mut self, stamp: f64, input: &Input, send: impl FnOnce(&Command, Status)) -> Result<Command, Dropped> {
        let began = self.frames.is_some().then(Instant::now);
        let command = self.command(stamp, input)?;
        let took = began.map(|began| began.elapsed());
        send(&command, self.pilot.controller.status());
        let cues = std::mem::take(&mut self.cues);
        if let Some((frames, took)) = self.frames.as_mut().zip(took) {
            let controller = &mut self.pilot.controller;
            let frame = Frame {
                nanoseconds: took.as_nanos().try_into().unwrap_or(u32::MAX),
                number: self.ticks,
                stamp,
                input: input.clone(),
                cues,
                command: command.values(),
                status: controller.status(),
                model: controller.adaptive().version,
                reference: controller.reference().iter().copied().collect(),
                observation: controller.observation().clone(),
            };
            // A frame that is lost shows as a gap in the numbers.
            frames.push(frame).ok();
        }
        self.ticks += 1;
        Ok(command)
    }

    fn command(&mut self, stamp: f64, input: &Input) -> Result<Command, Dropped> {
        if let Ok(mut relief) = self.arriving.pop() {
            relief.controller.take_over(&self.pilot.controller);
            (self.relief, self.cues.relief) = (Some((relief, f64::NAN)), true);
        }
        if self.cues.order.is_none()
            && let Ok(order) = self.orders.pop()
        {
            self.cues.order = Some(order);
            self.pilot.controller.order(order);
            self.relief.iter_mut().for_each(|(relief, _)| relief.controller.order(order));
        }
        let mut command = self.pilot.tick(stamp, input)?;
        self.cues.swap = std::mem::take(&mut self.pilot.swapped);
        if let Some((relief, began)) = &mut self.relief {
            *began = began.min(stamp);
            let progress = ((stamp - *began - WARM_UP) / FADE).clamp(0.0, 1.0);
            command = command.towards(&relief.tick(stamp, input)?, crossfade_weight(progress));
            self.cues.relief_swap = std::mem::take(&mut relief.swapped);
            self.sent(&command.values());
            if let Some((relief, _)) = self.relief.take_if(|_| progress == 1.0) {
                // The intercom sends a pilot only once it has collected the last, so there is room.
                self.leaving.push(std::mem::replace(&mut self.pilot, relief)).ok();
            }
        }
        Ok(command)
    }

    pub(crate) fn fly(&mut self, link: &mut dyn Link, counters: &Counters, stop: &AtomicBool) -> Ending {
        while !stop.load(Ordering::Relaxed) {
            counters.turns.fetch_add(1, Ordering::Relaxed);
            let result = match link.receive() {
                Received::Nothing => continue,
                Received::Dropped(cause) => Err(cause),
                Received::State(stamp, input) => {
                    self.answer(stamp, &input, |command, status| link.send(stamp, command, status))
                }
            };
            match result {
                Ok(_) => {}
                Err(Dropped::Repeated | Dropped::OutOfOrder) if link.restarts() => return Ending::Restarted,
                Err(cause) => drop(counters.dropped[cause as usize].fetch_add(1, Ordering::Relaxed)),
            }
        }
        Ending::Stopped
    }
}
