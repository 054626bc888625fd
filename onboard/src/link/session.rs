//! The conversation with one autopilot: who it is, what it streams, and what it must be asked.

use anyhow::Result;
use dmrac_proto::address::Transport;
use dmrac_proto::autopilot::dialect::*;
use dmrac_proto::autopilot::{
    self, ANGLE_BOOST, Estimate, Firmware, GUIDED_OPTIONS, MavHeader, MavlinkReader, MessageData, THRUST_AS_THRUST,
};

use super::port::Port;
use crate::source_clock::{SourceClock, now};

/// An onboard computer.
const COMPONENT: u8 = 191;
/// Seconds between our heartbeats, and between looks at the stream's rate.
const ROUND: f64 = 1.0;
/// An autopilot whose heartbeat is this many seconds old may be in any mode.
const HEARTBEAT_TIMEOUT: f64 = 3.0;
/// How often its mode and landed state are asked for, Hz.
const STATUS_RATE: f64 = 10.0;
/// A stream below this share of the rate asked for is asked for again.
const SLOW: f64 = 0.7;

pub(crate) struct Session {
    reader: MavlinkReader<Port>,
    sequence: u8,
    rate: f64,
    system: Option<u8>,
    /// Its firmware, system and component, from its first heartbeat.
    pub autopilot: Option<(Firmware, (u8, u8))>,
    /// When its last heartbeat came, and whether it was armed.
    heartbeat: (f64, bool),
    in_our_mode: bool,
    pub landed: Option<bool>,
    /// Whether ArduCopter reads thrust as thrust, once it has said.
    pub thrust_as_thrust: Option<bool>,
    pub angle_boost: Option<bool>,
    /// Its `t` and `position_t` are steady.
    pub estimate: Estimate,
    raw: Estimate,
    pub clock: SourceClock,
    pub unknown_values: u64,
    round: (f64, u32),
    asked: bool,
}

pub(crate) enum News {
    Nothing,
    State,
    /// The rate of the states in the last round.
    Slow(f64),
}

impl Session {
    /// It asks for states at `rate`, and listens to `system` or else to the first autopilot that it hears.
    pub fn open(transport: &Transport, rate: f64, system: Option<u8>) -> Result<Self> {
        Ok(Self {
            reader: MavlinkReader::new(Port::open(transport)?),
            sequence: 0,
            rate,
            system,
            autopilot: None,
            heartbeat: (f64::MIN, false),
            in_our_mode: false,
            angle_boost: None,
            landed: None,
            thrust_as_thrust: None,
            estimate: Estimate::default(),
            raw: Estimate::default(),
            clock: SourceClock::default(),
            unknown_values: 0,
            round: (f64::MIN, 0),
            asked: false,
        })
    }

    pub fn url(&self) -> String {
        self.reader.get_ref().url()
    }

    pub fn obeys(&self) -> bool {
        self.in_our_mode && self.heartbeat.1 && now() - self.heartbeat.0 < HEARTBEAT_TIMEOUT
    }

    pub fn send(&mut self, message: &MavMessage) {
        let system_id = self.autopilot.map_or(1, |(_, (system, _))| system).into();
        self.sequence = self.sequence.wrapping_add(1);
        let frame =
            autopilot::frame(MavHeader { system_id, component_id: COMPONENT, sequence: self.sequence }, message);
        self.reader.get_mut().send(frame.raw_bytes());
    }

    /// Waits a moment for one message.
    pub fn poll(&mut self) -> News {
        if let Some(hertz) = self.keep_up() {
            return News::Slow(hertz);
        }
        match autopilot::read(&mut self.reader) {
            Ok(Some((header, message))) if self.take(header, &message) => return News::State,
            Ok(None) => self.unknown_values += 1,
            _ => {}
        }
        News::Nothing
    }

    /// Returns whether the message completes a new state.
    fn take(&mut self, header: MavHeader, message: &MavMessage) -> bool {
        let Ok(system) = u8::try_from(header.system_id) else { return false };
        if let (None, MavMessage::HEARTBEAT(heartbeat)) = (self.autopilot, message)
            && self.system.is_none_or(|wanted| wanted == system)
        {
            self.autopilot = Firmware::of(heartbeat).map(|firmware| (firmware, (system, header.component_id)));
            self.round = (if self.autopilot.is_some() { f64::MIN } else { self.round.0 }, 0);
        }
        let Some((firmware, _)) = self.autopilot.filter(|(_, ids)| *ids == (system, header.component_id)) else {
            return false;
        };
        match message {
            MavMessage::HEARTBEAT(heartbeat) => {
                self.heartbeat = (now(), heartbeat.base_mode.contains(MavModeFlag::MAV_MODE_FLAG_SAFETY_ARMED));
                self.in_our_mode = firmware.follows(heartbeat.custom_mode);
            }
            MavMessage::CURRENT_MODE(mode) => self.in_our_mode = firmware.follows(mode.custom_mode),
            MavMessage::PARAM_VALUE(value) if value.param_id.to_str() == Ok(ANGLE_BOOST) => {
                self.angle_boost = Some(value.param_value != 0.0);
            }
            MavMessage::EXTENDED_SYS_STATE(state) => {
                let known = state.landed_state != MavLandedState::MAV_LANDED_STATE_UNDEFINED;
                self.landed = known.then_some(state.landed_state == MavLandedState::MAV_LANDED_STATE_ON_GROUND);
            }
            MavMessage::PARAM_VALUE(value) if value.param_id.to_str() == Ok(GUIDED_OPTIONS) => {
                self.thrust_as_thrust = Some(value.param_value as u32 & THRUST_AS_THRUST != 0);
            }
            _ if self.raw.read(firmware, message) => {
                let t = self.clock.steady(self.raw.t, now());
                self.estimate =
                    Estimate { t, position_t: self.raw.position_t.map(|then| then - self.raw.t + t), ..self.raw };
                self.round.1 += 1;
                return true;
            }
            _ => {}
        }
        false
    }

    /// Once a round: our heartbeat, and whatever is still to be asked for. Returns the rate of a slow stream.
    fn keep_up(&mut self) -> Option<f64> {
        let elapsed = now() - self.round.0;
        if elapsed < ROUND {
            return None;
        }
        let hertz = f64::from(std::mem::replace(&mut self.round, (now(), 0)).1) / elapsed;
        self.send(&MavMessage::HEARTBEAT(HEARTBEAT_DATA {
            mavtype: MavType::MAV_TYPE_ONBOARD_CONTROLLER,
            autopilot: MavAutopilot::MAV_AUTOPILOT_INVALID,
            base_mode: MavModeFlag::empty(),
            system_status: MavState::MAV_STATE_ACTIVE,
            ..HEARTBEAT_DATA::DEFAULT
        }));
        let (firmware, (target_system, target_component)) = self.autopilot?;
        for (name, known) in [(ANGLE_BOOST, self.angle_boost), (GUIDED_OPTIONS, self.thrust_as_thrust)] {
            if firmware == Firmware::ArduCopter && !(known.is_some() && self.obeys()) {
                let read =
                    PARAM_REQUEST_READ_DATA { param_index: -1, target_system, target_component, param_id: name.into() };
                self.send(&MavMessage::PARAM_REQUEST_READ(read));
            }
        }
        let (slow, rate) = (hertz < SLOW * self.rate, self.rate);
        if slow || self.landed.is_none() {
            let status = [firmware.mode_message(), EXTENDED_SYS_STATE_DATA::ID].map(|id| (id, STATUS_RATE));
            for (id, rate) in firmware.state_messages().iter().map(|id| (*id, rate)).chain(status) {
                let (command, param1, param2) = (MavCmd::MAV_CMD_SET_MESSAGE_INTERVAL, id as f32, (1e6 / rate) as f32);
                self.send(&MavMessage::COMMAND_LONG(COMMAND_LONG_DATA {
                    command,
                    param1,
                    param2,
                    target_system,
                    target_component,
                    ..COMMAND_LONG_DATA::DEFAULT
                }));
            }
        }
        (std::mem::replace(&mut self.asked, true) && slow).then_some(hertz)
    }
}
