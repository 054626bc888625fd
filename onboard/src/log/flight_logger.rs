//! Turns what the control loop and the model manager do into a log's entries, in an order that can be replayed.

use anyhow::Result;
use dmrac_control::status::Status;
use dmrac_proto::status::word;
use dmrac_proto::{log, model_file, v1};
use rtrb::Consumer;

use super::entry::Entry;
use super::recorder::Recorder;
use crate::background::Event;
use crate::configuration::Configuration;
use crate::realtime::{ControlLoop, Frame};

pub struct FlightLogger {
    recorder: Recorder,
    frames: Consumer<Frame>,
    /// The plant's time and the status at the last frame.
    t: f64,
    status: Status,
    /// The number that the next frame has, unless frames are lost.
    next: u64,
    lost: u64,
}

impl FlightLogger {
    /// `control_loop` must have been built from `configuration`, and must not have ticked yet.
    pub fn begin(recorder: Recorder, configuration: &Configuration, control_loop: &mut ControlLoop) -> Result<Self> {
        let mut logger =
            Self { recorder, frames: control_loop.start_frames(), t: 0.0, status: Status::default(), next: 0, lost: 0 };
        logger.record_setup(configuration).map(|()| logger)
    }

    /// Records the configuration of a new controller. Call it before that controller's first tick.
    pub fn record_setup(&mut self, Configuration { control, table, onboard, model, .. }: &Configuration) -> Result<()> {
        self.recorder.record(Entry::Setup(v1::Setup {
            format: log::FORMAT,
            release: env!("CARGO_PKG_VERSION").into(),
            vehicle: onboard.name.clone(),
            law: control.law.clone(),
            configuration: toml::to_string(table)?,
            model: model.as_ref().map(model_file::encode).transpose()?.unwrap_or_default().into(),
            simulated: Some(onboard.is_simulated()),
        }));
        Ok(())
    }

    /// Records a message, at the time of the last tick.
    pub fn record_text(&mut self, text: String) {
        self.recorder.record(Entry::Event(v1::Event { t: self.t, text, simulated: false }));
    }

    /// Records that the vehicle has turned out to be a simulator.
    pub(crate) fn record_simulated(&mut self, text: String) {
        self.recorder.record(Entry::Event(v1::Event { t: self.t, text, simulated: true }));
    }

    /// Call this with each event of the model manager's poll, and call [`Self::record_ticks`] after the poll. A
    /// decision is then in the log before any tick that the manager had not yet seen.
    pub fn record_event(&mut self, event: &Event) {
        if let Event::Decided(decision) = event {
            self.recorder.record(Entry::Decision((*decision).into()));
        }
    }

    /// Records the ticks since the last call.
    pub fn record_ticks(&mut self) {
        for _ in 0..self.frames.slots() {
            let Ok(frame) = self.frames.pop() else { break };
            self.recorder.record(Entry::Tick(Box::new(tick(&frame))));
            self.lost += frame.number - self.next;
            let (before, now) = (self.status, frame.status);
            (self.t, self.status, self.next) = (frame.stamp, now, frame.number + 1);
            if before.phase != now.phase {
                self.record_text(format!("phase {} ({})", word(now.phase), word(now.phase_cause)));
            }
            if before.fallback != now.fallback {
                self.record_text(format!("adaptation {} ({})", word(now.fallback), word(now.fallback_cause)));
            }
        }
    }

    /// Closes the log, and returns how many records are missing from it.
    pub fn finish(mut self) -> Result<u64> {
        self.record_ticks();
        Ok(self.lost + self.recorder.finish()?)
    }
}

fn tick(frame: &Frame) -> v1::Tick {
    v1::Tick {
        number: frame.number,
        t: frame.stamp,
        input: Some((&frame.input).into()),
        command: frame.command.to_vec(),
        status: Some(frame.status.into()),
        model: frame.model,
        reference: frame.reference.to_vec(),
        estimate: frame.observation.estimate.to_vec(),
        interval: Some((&frame.observation).into()),
        nanoseconds: frame.nanoseconds,
        order: v1::Order::from(frame.events.order).into(),
        swap: frame.events.active_swap,
        relief_swap: frame.events.incoming_swap,
        relief: frame.events.incoming_arrived,
    }
}
