//! Turns what the cockpit and the steward do into a log's entries, in an order that can be replayed.

use anyhow::Result;
use dmrac_control::status::Status;
use dmrac_proto::status::word;
use dmrac_proto::{log, model_file, v1};
use rtrb::Consumer;

use super::{Entry, Recorder};
use crate::cockpit::Frame;
use crate::{Configuration, ControlLoop, Event};

pub struct FlightLogger {
    recorder: Recorder,
    frames: Consumer<Frame>,
    /// Of the last frame, and the number that the next should have.
    t: f64,
    status: Status,
    next: u64,
    lost: u64,
}

impl FlightLogger {
    /// `cockpit` was made from `configuration`, and has not yet ticked.
    pub fn begin(recorder: Recorder, configuration: &Configuration, cockpit: &mut ControlLoop) -> Result<Self> {
        let mut journal =
            Self { recorder, frames: cockpit.frames(), t: 0.0, status: Status::default(), next: 0, lost: 0 };
        journal.record_setup(configuration).map(|()| journal)
    }

    /// Says what the next pilot flies, before it can tick.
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

    pub fn note(&mut self, text: String) {
        self.recorder.record(Entry::Event(v1::Event { t: self.t, text, simulated: false }));
    }

    /// Says that the vehicle has turned out to be a simulator.
    pub(crate) fn note_simulated(&mut self, text: String) {
        self.recorder.record(Entry::Event(v1::Event { t: self.t, text, simulated: true }));
    }

    /// Takes each event of the steward's poll. [`Self::record_ticks`] must come after the poll, so that a decision is in the
    /// log before any tick that the steward had not seen.
    pub fn record_event(&mut self, event: &Event) {
        if let Event::Decided(decision) = event {
            self.recorder.record(Entry::Decision((*decision).clone()));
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
                self.note(format!("phase {} ({})", word(now.phase), word(now.phase_cause)));
            }
            if before.fallback != now.fallback {
                self.note(format!("adaptation {} ({})", word(now.fallback), word(now.fallback_cause)));
            }
        }
    }

    /// Closes the log, and returns how many records are not in it.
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
        order: v1::Order::from(frame.cues.order).into(),
        swap: frame.cues.swap,
        relief_swap: frame.cues.relief_swap,
        relief: frame.cues.relief,
    }
}
