//! The exchange with one autopilot: it requests parameters and message streams, and requests them again when they are
//! missing.

use dmrac_proto::autopilot::dialect::*;
use dmrac_proto::autopilot::{self, Firmware, MavHeader, MessageData};

use super::outbox::Outbox;
use super::parameters::Parameters;
use super::telemetry::Telemetry;
use crate::link::notice::Notice;

/// MAVLink's component id for an onboard computer.
const COMPONENT_ID: u8 = 191;
/// Seconds between rounds of requests. The rate of states is counted over the same period.
const REQUEST_PERIOD: f64 = 1.0;
/// The requested rate of the mode, the landed state and the estimator's status, Hz. A change that needs two reports is
/// then confirmed in 0.1 s.
const STATUS_RATE: f64 = 10.0;
/// The requested rate of CURRENT_MODE, Hz. PX4 sends it at 2 Hz and on each change, but looks for a change only this
/// often.
const MODE_RATE: f64 = 50.0;
/// A stream below this fraction of its requested rate is requested again, since the autopilot may have rebooted or
/// another program may have changed the rate.
const SLOW_FRACTION: f64 = 0.7;

/// Frames dmrac's messages. They carry the autopilot's system id, as is usual for a computer on the same vehicle.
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
        let header = MavHeader { system_id: self.target.0.into(), component_id: COMPONENT_ID, sequence: self.sequence };
        outbox.send(autopilot::frame(header, message).raw_bytes());
    }
}

pub(super) struct Session {
    pub sender: Sender,
    pub telemetry: Telemetry,
    pub parameters: Parameters,
    /// When the autopilot was first heard.
    pub first_heard: f64,
    /// The rate of states in Hz: as requested, and as counted in the last round.
    pub requested_rate: f64,
    pub rate: Option<f64>,
    /// When the present round of requests began, and how many states have arrived since.
    round: Option<(f64, u32)>,
}

impl Session {
    pub fn new(firmware: Firmware, target: (u8, u8), requested_rate: f64, now: f64) -> Self {
        let (telemetry, parameters) = (Telemetry::new(firmware, now), Parameters::new(firmware));
        Self {
            sender: Sender::new(target),
            telemetry,
            parameters,
            first_heard: now,
            requested_rate,
            rate: None,
            round: None,
        }
    }

    /// Returns whether the message completes a new state. `flying` says whether the autopilot is following the
    /// controller.
    pub fn receive(&mut self, message: &MavMessage, flying: bool, now: f64, outbox: &mut dyn Outbox) -> bool {
        if let MavMessage::PARAM_VALUE(message) = message
            && let (Ok(name), Some(value)) = (message.param_id.to_str(), autopilot::parameter_value(message))
            && let Some(unconfirmed) = self.parameters.update(name, value, flying)
        {
            self.request_parameter(unconfirmed, outbox);
        }
        let completes = self.telemetry.receive(message, now);
        self.round.iter_mut().for_each(|(_, states)| *states += u32::from(completes));
        completes
    }

    fn request_parameter(&mut self, name: &str, outbox: &mut dyn Outbox) {
        let (target_system, target_component) = self.sender.target;
        let read = PARAM_REQUEST_READ_DATA { param_index: -1, target_system, target_component, param_id: name.into() };
        self.sender.send(&MavMessage::PARAM_REQUEST_READ(read), outbox);
    }

    fn request_stream(&mut self, id: u32, rate: f64, outbox: &mut dyn Outbox) {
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

    /// Once in each round, requests any stream that is slow or missing. Before a flight it also requests the
    /// parameters, since the user may change them at any time. Returns whether a round began.
    pub fn request_missing(&mut self, flying: bool, now: f64, outbox: &mut dyn Outbox) -> bool {
        if self.round.is_some_and(|(began, _)| now - began < REQUEST_PERIOD) {
            return false;
        }
        self.rate = self.round.replace((now, 0)).map(|(began, states)| f64::from(states) / (now - began));
        if !flying {
            self.parameters.names().iter().for_each(|name| self.request_parameter(name, outbox));
        }
        let Telemetry { firmware, ref landed, ref validity, .. } = self.telemetry;
        let slow = self.rate.filter(|rate| *rate < SLOW_FRACTION * self.requested_rate);
        if self.rate.is_none() || slow.is_some() || landed.fresh(now).is_none() || validity.fresh(now).is_none() {
            firmware.state_messages().iter().for_each(|id| self.request_stream(*id, self.requested_rate, outbox));
            firmware.status_messages().into_iter().for_each(|id| {
                self.request_stream(id, if id == CURRENT_MODE_DATA::ID { MODE_RATE } else { STATUS_RATE }, outbox)
            });
        }
        if let Some(hertz) = slow.filter(|_| flying) {
            outbox.notify(Notice::SlowStream { hertz, asked: self.requested_rate });
        }
        true
    }
}
