//! PX4 and ArduCopter as dmrac meets them over MAVLink. It is handed the time and frames, and returns frames.
//!
//! Like the real ones, it streams only what it is asked for, keeps the last setpoint until its time-out, needs a second
//! of zero thrust to see a landing, and disarms when it is left on the ground. PX4 returns to Offboard by itself when
//! setpoints stream again, and is slow to notice a new kind of setpoint.
//! ArduCopter slews the rate setpoint, and waits after arming. In the pilot's mode both hold
//! their position, as they do with the sticks centred.

mod commander;
mod estimator;
mod parameters;
mod setpoints;

use std::collections::BTreeMap;

use anyhow::Result;
use dmrac_control::signal::{MultirotorInput, Steering};
use dmrac_control::{Command, GRAVITY};
use dmrac_proto::autopilot::dialect::*;
use dmrac_proto::autopilot::{
    self, EKF_STATUS_REPORT, Estimate, Firmware, MavHeader, MavlinkReader, MessageData, Throttle,
};
use nalgebra::{UnitQuaternion, Vector3};

use self::commander::Commander;
pub use self::estimator::Aiding;
use self::estimator::Estimator;
pub use self::parameters::Parameters;
use self::setpoints::{Setpoint, Setpoints};
use crate::Simulation;

/// PX4's periods of the heartbeat and of CURRENT_MODE, s, whatever it is asked for.
const PX4_HEARTBEAT: f64 = 1.0;
const PX4_CURRENT_MODE: f64 = 0.5;
/// The gains of its own position loop, in 1/s², 1/s and 1/s³, and the most that it accelerates, m/s².
const HOLD_GAINS: [f64; 3] = [2.0, 2.5, 0.6];
const HOLD_ACCELERATION: f64 = 2.5;
/// The gain of its attitude loop, 1/s, unless the vehicle has one of its own.
const ATTITUDE_GAIN: f64 = 6.0;
/// ArduCopter's climb rate, in m/s, at a thrust of 1 that it reads as one.
const FULL_CLIMB: f64 = 2.5;

/// The vehicle that an autopilot is mounted on.
#[derive(Clone, Copy)]
pub struct Mount {
    pub throttle: Throttle,
    /// The thrust at the hover throttle, N.
    pub weight: f64,
    /// One over the gain of the attitude loop, s.
    pub attitude_lag: Option<f64>,
    pub aiding: Aiding,
}

pub struct Autopilot {
    pub parameters: Parameters,
    mount: Mount,
    commander: Commander,
    estimator: Estimator,
    setpoints: Setpoints,
    /// The position that it holds by itself, and the integral term of that loop.
    hold: Option<(Vector3<f64>, Vector3<f64>)>,
    /// For each message that it streams, the period and the time of the next.
    streams: BTreeMap<u32, (f64, f64)>,
    reported_mode: (bool, bool),
    sequence: u8,
    climb_rate: f64,
    t: f64,
}

impl Autopilot {
    /// Mounts it on the simulation's quadrotor, which from now on has its rate loop.
    pub fn mount(parameters: Parameters, mount: Mount, simulation: &mut Simulation) -> Result<Self> {
        simulation.use_rate_loop(parameters.rate_tuning())?;
        let mut streams = BTreeMap::from([(HEARTBEAT_DATA::ID, (PX4_HEARTBEAT, 0.0))]);
        if parameters.firmware == Firmware::Px4 {
            streams.insert(CURRENT_MODE_DATA::ID, (PX4_CURRENT_MODE, 0.0));
        }
        Ok(Self {
            parameters,
            mount,
            commander: Commander::new(),
            estimator: Estimator::new(mount.aiding),
            setpoints: Setpoints::default(),
            hold: None,
            streams,
            reported_mode: (false, false),
            sequence: 0,
            climb_rate: 0.0,
            t: 0.0,
        })
    }

    pub fn is_armed(&self) -> bool {
        self.commander.armed.is_some()
    }

    pub fn is_in_our_mode(&self) -> bool {
        self.commander.in_our_mode
    }

    pub fn reports_landed(&self) -> bool {
        self.commander.landed
    }

    /// Whether it has taken off since it last armed.
    pub fn has_flown(&self) -> bool {
        self.commander.has_flown
    }

    pub fn has_position(&self) -> bool {
        self.estimator.validity(self.t).position
    }

    pub fn arm(&mut self) {
        self.commander.arm(self.t);
    }

    /// The pilot's mode switch. Returns whether it is accepted: PX4 enters Offboard only while setpoints stream.
    pub fn switch(&mut self, to_ours: bool) -> bool {
        let px4 = self.parameters.firmware == Firmware::Px4;
        let accepted = !(to_ours && px4) || self.commander.setpoints_stream(&self.parameters, self.t);
        if accepted && to_ours != self.commander.pilot_chose_ours {
            (self.commander.pilot_chose_ours, self.commander.in_our_mode) = (to_ours, to_ours);
            if !px4 {
                self.setpoints = Setpoints::default();
            }
        }
        accepted
    }

    fn frame(&mut self, message: &MavMessage) -> Vec<u8> {
        self.sequence = self.sequence.wrapping_add(1);
        autopilot::frame(MavHeader { system_id: 1, component_id: 1, sequence: self.sequence }, message)
            .raw_bytes()
            .into()
    }

    /// Takes a datagram, and adds its answers to `frames`. Returns whether there was a setpoint in it.
    pub fn take(&mut self, datagram: &[u8], frames: &mut Vec<Vec<u8>>) -> bool {
        let (firmware, mut reader, mut commanded) = (self.parameters.firmware, MavlinkReader::new(datagram), false);
        while let Ok(message) = autopilot::read(&mut reader) {
            let mut setpoints = [None; 2];
            match message.map(|(_, message)| message) {
                Some(MavMessage::PARAM_REQUEST_READ(request)) => {
                    let name = request.param_id.to_str().unwrap_or_default();
                    if let Some((value, integer)) = self.parameters.find(name) {
                        frames.push(self.frame(&autopilot::parameter_message(firmware, name, value, integer)));
                    }
                }
                Some(MavMessage::COMMAND_LONG(command)) if command.command == MavCmd::MAV_CMD_SET_MESSAGE_INTERVAL => {
                    let id = command.param1 as u32;
                    if firmware != Firmware::Px4 || ![HEARTBEAT_DATA::ID, CURRENT_MODE_DATA::ID].contains(&id) {
                        let stream = self.streams.entry(id).or_insert((0.0, self.t));
                        *stream =
                            (f64::from(command.param2) * 1e-6, stream.1.min(self.t + f64::from(command.param2) * 1e-6));
                    }
                }
                #[expect(deprecated, reason = "ArduCopter still reads it")]
                Some(MavMessage::SET_GPS_GLOBAL_ORIGIN(origin)) => {
                    self.estimator.has_origin |= (origin.latitude, origin.longitude) != (0, 0);
                }
                Some(MavMessage::ODOMETRY(pose)) => self.estimator.take_pose(firmware, &pose, self.t),
                Some(MavMessage::SET_ATTITUDE_TARGET(data)) => {
                    let throttled = |steering| Setpoint::Throttle(data.thrust.into(), steering);
                    setpoints = autopilot::read_setpoint(&data).map(|steering| steering.map(throttled));
                }
                Some(MavMessage::SET_POSITION_TARGET_LOCAL_NED(_)) => {
                    setpoints[0] = Some(Setpoint::ZeroVelocity);
                    self.commander.expects_descent = self.climb_rate < 0.0;
                }
                _ => {}
            }
            let heeded = match firmware {
                Firmware::Px4 => self.parameters.get("MAV_FWDEXTSP") != 0.0,
                Firmware::ArduCopter => self.commander.in_our_mode,
            };
            for setpoint in setpoints.into_iter().rev().flatten().filter(|_| heeded) {
                self.setpoints.take(setpoint);
                (self.commander.last_setpoint, commanded) = (self.t, true);
            }
        }
        commanded
    }

    /// Adds the frames that are due at the time `t`, at which it measured `state`.
    pub fn report(&mut self, t: f64, state: &MultirotorInput, frames: &mut Vec<Vec<u8>>) {
        (self.t, self.climb_rate) = (t, state.velocity.z);
        let (firmware, validity) = (self.parameters.firmware, self.estimator.validity(t));
        let Commander { in_our_mode, pilot_chose_ours, landed, .. } = self.commander;
        let MultirotorInput { position, velocity, q_world_body, body_rate, .. } = *state;
        let estimate = Estimate { t, position_t: Some(t), position, velocity, q_world_body, body_rate, resets: 0 };
        let mut heartbeat = firmware.heartbeat_of(self.is_armed(), in_our_mode);
        if self.commander.in_failsafe() {
            heartbeat.system_status = MavState::MAV_STATE_CRITICAL;
        }
        let mode = CURRENT_MODE_DATA {
            custom_mode: firmware.custom_mode(in_our_mode),
            intended_custom_mode: firmware.custom_mode(pilot_chose_ours),
            ..CURRENT_MODE_DATA::DEFAULT
        };
        let status = [
            MavMessage::HEARTBEAT(heartbeat),
            MavMessage::CURRENT_MODE(mode),
            autopilot::landed_message(landed),
            validity.message(),
        ];
        if std::mem::replace(&mut self.reported_mode, (in_our_mode, pilot_chose_ours)) != self.reported_mode {
            self.streams.entry(CURRENT_MODE_DATA::ID).and_modify(|(_, next)| *next = t);
        }
        for message in status.into_iter().chain(estimate.messages(firmware)) {
            // PX4 sends ODOMETRY whether it has a position or not.
            let withheld = matches!(message, MavMessage::LOCAL_POSITION_NED(_)) && !validity.position;
            if self.is_due(autopilot::Message::message_id(&message)) && !withheld {
                frames.push(self.frame(&message));
            }
        }
        if firmware == Firmware::ArduCopter && self.is_due(EKF_STATUS_REPORT) {
            self.sequence = self.sequence.wrapping_add(1);
            frames.push(autopilot::ekf_status_frame(self.sequence, validity.flags()));
        }
    }

    fn is_due(&mut self, id: u32) -> bool {
        let t = self.t;
        let due = self.streams.get_mut(&id).filter(|(_, next)| t >= *next - 1e-6);
        due.map(|(period, next)| *next = (*next + *period).max(t)).is_some()
    }

    /// Runs its own loops for one tick of the simulation, and commands the vehicle.
    pub fn fly(&mut self, state: &MultirotorInput, simulation: &mut Simulation) -> Result<()> {
        let (t, dt) = (self.t, simulation.period());
        let streaming = self.commander.setpoints_stream(&self.parameters, t);
        let arducopter = self.parameters.firmware == Firmware::ArduCopter;
        // ArduCopter's angle boost and its approach to a new attitude start from the attitude that it aims for.
        let attitude = simulation.aimed_attitude().unwrap_or(UnitQuaternion::new_normalize(state.q_world_body));
        let (load, steering) = match self.setpoints.in_force(self.parameters.firmware, self.commander.in_our_mode, t) {
            Some(Setpoint::Throttle(thrust, steering))
                if arducopter && self.parameters.get("GUID_OPTIONS") as u32 & 8 == 0 =>
            {
                let climb = if streaming { (2.0 * thrust - 1.0) * FULL_CLIMB } else { 0.0 };
                let load = 1.0 + HOLD_GAINS[1] * (climb - state.velocity.z) / GRAVITY;
                (if self.commander.landed && climb <= 0.0 { 0.0 } else { load }, steering)
            }
            Some(Setpoint::Throttle(throttle, steering)) if streaming => {
                self.hold = None;
                let boosted = self.parameters.get("ATC_ANGLE_BOOST") != 0.0;
                let boost = if boosted { autopilot::angle_boost(*attitude) } else { 1.0 };
                (self.mount.throttle.load((boost * throttle).clamp(0.0, 1.0)), steering)
            }
            _ if self.commander.landed => (0.0, Steering::BodyRate(Vector3::zeros())),
            // After its time-out, ArduCopter levels and holds its height, but not its position.
            Some(Setpoint::Throttle(..)) => self.hold(state, false, dt),
            Some(Setpoint::ZeroVelocity) | None => self.hold(state, self.has_position(), dt),
        };
        self.commander.step(&self.parameters, load, state.velocity.norm(), t, dt);
        let rates = match steering {
            Steering::Attitude(wanted) => {
                let gain = self.mount.attitude_lag.map_or(ATTITUDE_GAIN, f64::recip);
                let error = (attitude.inverse() * wanted).scaled_axis();
                // Like ArduCopter's square-root controller, it asks for no rate that the slew limit could not stop.
                let slew_limit = self.parameters.rate_tuning().slew_limit;
                error.zip_map(&slew_limit, |error, limit| {
                    (gain * error.abs()).min((limit * error.abs()).sqrt()).copysign(error)
                })
            }
            Steering::BodyRate(rates) | Steering::Torque(rates) => rates,
        };
        let stopped = !self.is_armed()
            || (arducopter && self.commander.landed)
            || (self.commander.in_failsafe() && self.parameters.get("COM_OBL_RC_ACT") >= 6.0);
        let (thrust, rates) = if stopped { (0.0, Vector3::zeros()) } else { (self.mount.weight * load, rates) };
        simulation.command(&Command::Multirotor { thrust, steering: Steering::BodyRate(rates) })
    }

    /// Brakes, and then stays where it stopped. Returns the thrust over the weight, and the attitude.
    fn hold(&mut self, state: &MultirotorInput, horizontally: bool, dt: f64) -> (f64, Steering) {
        let [stiffness, damping, integration] = HOLD_GAINS;
        let stop = state.position + state.velocity / damping;
        let (target, integral) = self.hold.get_or_insert((stop, Vector3::zeros()));
        if !horizontally {
            (*target, *integral) = (stop.xy().push(target.z), Vector3::z() * integral.z);
        }
        let error = *target - state.position;
        *integral += error * (integration * dt);
        let wanted = error * stiffness - state.velocity * damping + *integral;
        let sideways = wanted.xy().cap_magnitude(if horizontally { HOLD_ACCELERATION } else { 0.0 });
        let thrust = sideways.push(GRAVITY + wanted.z.clamp(-HOLD_ACCELERATION, HOLD_ACCELERATION));
        let attitude = UnitQuaternion::new_normalize(state.q_world_body);
        let turn = UnitQuaternion::rotation_between(&(attitude * Vector3::z()), &thrust).unwrap_or_default();
        (thrust.z / GRAVITY * autopilot::angle_boost(state.q_world_body).min(2.0), Steering::Attitude(turn * attitude))
    }
}
