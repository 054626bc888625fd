//! The conversation with one autopilot: what it must be asked, and how often.

use dmrac_proto::autopilot::dialect::*;
use dmrac_proto::autopilot::{self, Firmware, MavHeader, MessageData};

use super::parameters::Parameters;
use super::telemetry::Telemetry;
use super::{Notice, Outbox};

/// An onboard computer.
const COMPONENT: u8 = 191;
/// Seconds between rounds of questions, and between looks at the stream's rate.
const ROUND: f64 = 1.0;
/// How often its mode, landed state and estimator status are asked for, Hz.
const STATUS_RATE: f64 = 10.0;
/// PX4 sends CURRENT_MODE at 2 Hz and on each change, but looks for a change only at the rate asked for, Hz.
const MODE_RATE: f64 = 50.0;
/// A stream below this share of the rate asked for is asked for again.
const SLOW: f64 = 0.7;

/// Frames our messages. They carry the autopilot's own system id, as those of a computer on board do.
pub(super) struct Sender {
    /// The autopilot's system and component.
    pub target: (u8, u8),
    sequence: u8,
}

impl Sender {
    pub fn new(target: (u8, u8)) -> Self {
        Self { target, sequence: 0 }
    }

    pub fn send(&mut self, message: &MavMessage, outbox: &mut dyn Outbox) {
        self.sequence = self.sequence.wrapping_add(1);
        let header = MavHeader { system_id: self.target.0.into(), component_id: COMPONENT, sequence: self.sequence };
        outbox.send(autopilot::frame(header, message).raw_bytes());
    }
}

pub(super) struct Session {
    pub sender: Sender,
    pub telemetry: Telemetry,
    pub parameters: Parameters,
    /// When it was first heard.
    pub met: f64,
    /// States a second: as asked for, and as counted in the last round.
    pub asked_rate: f64,
    pub rate: Option<f64>,
    /// When this round began, and its states so far.
    round: Option<(f64, u32)>,
}

impl Session {
    pub fn new(firmware: Firmware, target: (u8, u8), asked_rate: f64, now: f64) -> Self {
        let (telemetry, parameters) = (Telemetry::new(firmware, now), Parameters::new(firmware));
        Self { sender: Sender::new(target), telemetry, parameters, met: now, asked_rate, rate: None, round: None }
    }

    /// Returns whether the message completes a new state. `flying` says whether our commands hold the vehicle up.
    pub fn take(&mut self, message: &MavMessage, flying: bool, now: f64, outbox: &mut dyn Outbox) -> bool {
        if let MavMessage::PARAM_VALUE(message) = message
            && let (Ok(name), Some(value)) = (message.param_id.to_str(), autopilot::parameter_value(message))
            && let Some(doubted) = self.parameters.hear(name, value, flying)
        {
            self.ask_for(doubted, outbox);
        }
        let completes = self.telemetry.take(message, now);
        self.round.iter_mut().for_each(|(_, states)| *states += u32::from(completes));
        completes
    }

    fn ask_for(&mut self, name: &str, outbox: &mut dyn Outbox) {
        let (target_system, target_component) = self.sender.target;
        let read = PARAM_REQUEST_READ_DATA { param_index: -1, target_system, target_component, param_id: name.into() };
        self.sender.send(&MavMessage::PARAM_REQUEST_READ(read), outbox);
    }

    fn ask_for_stream(&mut self, id: u32, rate: f64, outbox: &mut dyn Outbox) {
        let (target_system, target_component) = self.sender.target;
        let command = COMMAND_LONG_DATA {
            command: MavCmd::MAV_CMD_SET_MESSAGE_INTERVAL,
            param1: id as f32,
            param2: (1e6 / rate) as f32,
            target_system,
            target_component,
            ..COMMAND_LONG_DATA::DEFAULT
        };
        self.sender.send(&MavMessage::COMMAND_LONG(command), outbox);
    }

    /// Once a round, asks for the parameters, which the user may change at any time before a flight, and for any stream
    /// that is slow or missing. Returns whether a round began.
    pub fn keep_up(&mut self, flying: bool, now: f64, outbox: &mut dyn Outbox) -> bool {
        if self.round.is_some_and(|(began, _)| now - began < ROUND) {
            return false;
        }
        self.rate = self.round.replace((now, 0)).map(|(began, states)| f64::from(states) / (now - began));
        if !flying {
            self.parameters.names().iter().for_each(|name| self.ask_for(name, outbox));
        }
        let Telemetry { firmware, ref landed, ref validity, .. } = self.telemetry;
        let slow = self.rate.filter(|rate| *rate < SLOW * self.asked_rate);
        if self.rate.is_none() || slow.is_some() || landed.fresh(now).is_none() || validity.fresh(now).is_none() {
            firmware.state_messages().iter().for_each(|id| self.ask_for_stream(*id, self.asked_rate, outbox));
            firmware.status_messages().into_iter().for_each(|id| {
                self.ask_for_stream(id, if id == CURRENT_MODE_DATA::ID { MODE_RATE } else { STATUS_RATE }, outbox)
            });
        }
        if let Some(hertz) = slow.filter(|_| flying) {
            outbox.tell(Notice::SlowStream { hertz, asked: self.asked_rate });
        }
        true
    }
}
