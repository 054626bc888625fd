//! A MAVLink autopilot over UDP, with a pilot who arms it and gives it to the controller two seconds after it appears.
//!
//! It streams its state at the scenario's rate. It has no modes of its own: when setpoints stop, it keeps the last.

use std::net::SocketAddr;
use std::time::Instant;

use anyhow::{Result, bail};
use dmrac_control::signal::Steering;
use dmrac_control::{Command, Input};
use dmrac_proto::autopilot::dialect::*;
use dmrac_proto::autopilot::{
    self, ANGLE_BOOST, Estimate, Firmware, GUIDED_OPTIONS, MavHeader, MavlinkReader, THRUST_AS_THRUST, Throttle,
};
use nalgebra::{UnitQuaternion, Vector3};

use super::{Face, Wire};
use crate::Simulation;

const PILOT_SECONDS: f64 = 2.0;
const STATUS_PERIOD: f64 = 0.1;
/// The gain of its attitude loop, 1/s, for an attitude that comes to a vehicle otherwise commanded by body rate.
const LEVELLING: f64 = 5.0;

pub struct Autopilot {
    wire: Wire,
    firmware: Firmware,
    throttle: Throttle,
    weight: f64,
    sequence: u8,
    /// When the controller was first heard.
    met: Option<f64>,
    next_status: f64,
    /// The factor on the throttle. As ArduCopter it has the angle boost on.
    boost: f64,
    /// An attitude that is being held by body rates, and the thrust that came with it.
    levelling: Option<(f64, UnitQuaternion<f64>)>,
}

impl Autopilot {
    /// At its hover throttle it gives `weight` newtons.
    pub fn to(controller: SocketAddr, firmware: Firmware, throttle: Throttle, weight: f64) -> Result<Self> {
        Ok(Self {
            wire: Wire::to(controller)?,
            firmware,
            throttle,
            weight,
            sequence: 0,
            met: None,
            next_status: 0.0,
            boost: 1.0,
            levelling: None,
        })
    }

    fn send(&mut self, message: &MavMessage) -> Result<()> {
        self.sequence = self.sequence.wrapping_add(1);
        self.wire.send(
            autopilot::frame(MavHeader { system_id: 1, component_id: 1, sequence: self.sequence }, message).raw_bytes(),
        )
    }

    /// Returns whether it was a setpoint that is followed.
    fn take(&mut self, message: MavMessage, simulation: &mut Simulation, obeys: bool) -> Result<bool> {
        match message {
            MavMessage::PARAM_REQUEST_READ(request) => {
                let (param_id, param_type) = (request.param_id, MavParamType::MAV_PARAM_TYPE_INT32);
                let param_value = match param_id.to_str() {
                    Ok(GUIDED_OPTIONS) => THRUST_AS_THRUST as f32,
                    Ok(ANGLE_BOOST) => 1.0,
                    _ => return Ok(false),
                };
                self.send(&MavMessage::PARAM_VALUE(PARAM_VALUE_DATA {
                    param_id,
                    param_value,
                    param_type,
                    param_count: 1,
                    param_index: 0,
                }))?;
            }
            MavMessage::SET_ATTITUDE_TARGET(data) if obeys => {
                let (throttle, steering) = autopilot::read_setpoint(&data);
                let thrust = self.weight * self.throttle.load((self.boost * throttle).min(1.0));
                self.levelling = match (simulation.command(&Command::Multirotor { thrust, steering }), steering) {
                    (Err(_), Steering::Attitude(attitude)) => Some((thrust, attitude)),
                    (result, _) => result.map(|()| None)?,
                };
                return Ok(true);
            }
            _ => {}
        }
        Ok(false)
    }
}

impl Face for Autopilot {
    fn exchange(&mut self, simulation: &mut Simulation, t: f64, input: &Input, deadline: Instant) -> Result<bool> {
        let Input::Multirotor(state) = input else { bail!("only a quadrotor has an autopilot") };
        let obeys = self.met.is_some_and(|met| t >= met + PILOT_SECONDS);
        if t >= self.next_status {
            self.next_status = t + STATUS_PERIOD;
            self.send(&self.firmware.heartbeat(obeys))?;
            let landed_state = if simulation.is_landed() {
                MavLandedState::MAV_LANDED_STATE_ON_GROUND
            } else {
                MavLandedState::MAV_LANDED_STATE_IN_AIR
            };
            self.send(&MavMessage::EXTENDED_SYS_STATE(EXTENDED_SYS_STATE_DATA {
                landed_state,
                ..EXTENDED_SYS_STATE_DATA::DEFAULT
            }))?;
        }
        let (position, velocity, q_world_body, body_rate) =
            (state.position, state.velocity, state.q_world_body, state.body_rate);
        if self.firmware == Firmware::ArduCopter {
            self.boost = autopilot::angle_boost(q_world_body);
        }
        let estimate = Estimate { t, position_t: Some(t), position, velocity, q_world_body, body_rate, resets: 0 };
        estimate.messages(self.firmware).iter().try_for_each(|message| self.send(message))?;
        if let Some((thrust, attitude)) = self.levelling {
            let turn: Vector3<f64> = (UnitQuaternion::new_normalize(q_world_body).inverse() * attitude).scaled_axis();
            simulation.command(&Command::Multirotor { thrust, steering: Steering::BodyRate(turn * LEVELLING) })?;
        }

        let mut buffer = [0; 2048];
        while let Some(datagram) = self.wire.receive(&mut buffer, deadline)? {
            self.met.get_or_insert(t);
            let mut reader = MavlinkReader::new(datagram);
            while let Ok(message) = autopilot::read(&mut reader) {
                if message.map(|(_, message)| self.take(message, simulation, obeys)).transpose()? == Some(true) {
                    return Ok(true);
                }
            }
        }
        Ok(false)
    }
}
