//! A model of PX4 and ArduCopter, as dmrac sees them over MAVLink.
//!
//! It has no clock or socket: the caller passes in the time and the received frames, and sends the frames that come
//! back. On each tick, call [`Autopilot::report`], then [`Autopilot::take`] for each datagram, then [`Autopilot::fly`].
//!
//! *Our mode* is the flight mode in which the autopilot follows the controller's setpoints: Offboard on PX4, and GUIDED
//! on ArduCopter. The model reproduces these behaviours of the firmwares:
//!
//! - Both stream only the messages that they are asked for, and keep following the last setpoint until it times out.
//! - Both need a second of low thrust to detect a landing, and disarm when they are left on the ground.
//! - Outside our mode both hold their position, as they do with the pilot's sticks centred.
//! - PX4 returns to Offboard by itself when setpoints arrive again, and is slow to follow a new kind of setpoint.
//! - ArduCopter limits the slew of the rate setpoint, and waits after arming before it starts the motors.

mod commander;
mod estimator;
mod parameters;
mod position_hold;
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
use self::position_hold::{PositionHold, VELOCITY_GAIN};
use self::setpoints::{Setpoint, Setpoints};
use crate::Simulation;

/// The period of the heartbeat, s. PX4 keeps to it whatever period it is asked for.
const HEARTBEAT_PERIOD: f64 = 1.0;
/// The period of PX4's CURRENT_MODE message, s. It cannot be changed either.
const PX4_CURRENT_MODE_PERIOD: f64 = 0.5;
/// The gain of the attitude loop, 1/s, unless [`Mount::attitude_lag`] gives another. It is near the firmwares'
/// defaults.
const ATTITUDE_GAIN: f64 = 6.0;
/// The bit of ArduCopter's GUID_OPTIONS that makes it read a setpoint's thrust as a thrust, and not as a climb rate.
const THRUST_AS_THRUST: u32 = 8;
/// Without that bit, a thrust of 1 asks for this climb rate, m/s, and a thrust of 0.5 for none.
const FULL_CLIMB: f64 = 2.5;
/// From this value up, PX4's COM_OBL_RC_ACT stops the motors when setpoints are lost.
const PX4_FAILSAFE_STOPS_MOTORS: f64 = 6.0;

/// The vehicle that an autopilot is mounted on.
#[derive(Clone, Copy)]
pub struct Mount {
    /// How the throttle maps to thrust.
    pub throttle: Throttle,
    /// The thrust at the hover throttle, N.
    pub weight: f64,
    /// The time constant of the attitude loop, which is one over its gain, s.
    pub attitude_lag: Option<f64>,
    pub aiding: Aiding,
}

/// The schedule of a message that the autopilot streams, s.
struct Stream {
    period: f64,
    next: f64,
}

pub struct Autopilot {
    pub parameters: Parameters,
    mount: Mount,
    commander: Commander,
    estimator: Estimator,
    setpoints: Setpoints,
    /// Present while the autopilot is holding its position by itself.
    hold: Option<PositionHold>,
    /// The streamed messages, by their MAVLink id.
    streams: BTreeMap<u32, Stream>,
    /// Whether our mode was in force, and whether it was selected, at the last report.
    reported_mode: (bool, bool),
    /// The sequence number of the last frame that was sent.
    sequence: u8,
    climb_rate: f64,
    t: f64,
}

impl Autopilot {
    /// Mounts an autopilot on the simulation's multirotor. From then on, the plant's commands pass through this
    /// firmware's rate loop.
    pub fn mount(parameters: Parameters, mount: Mount, simulation: &mut Simulation) -> Result<Self> {
        simulation.use_rate_loop(parameters.rate_tuning())?;
        let mut streams = BTreeMap::from([(HEARTBEAT_DATA::ID, Stream { period: HEARTBEAT_PERIOD, next: 0.0 })]);
        if parameters.firmware == Firmware::Px4 {
            streams.insert(CURRENT_MODE_DATA::ID, Stream { period: PX4_CURRENT_MODE_PERIOD, next: 0.0 });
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

    /// Whether the vehicle has taken off since it was last armed.
    pub fn has_flown(&self) -> bool {
        self.commander.has_flown
    }

    pub fn has_position(&self) -> bool {
        self.estimator.validity(self.t).position
    }

    pub fn arm(&mut self) {
        self.commander.arm(self.t);
    }

    /// Moves the pilot's mode switch to our mode, or away from it. Returns whether the autopilot accepts the change:
    /// PX4 enters Offboard only while setpoints are arriving.
    pub fn switch(&mut self, to_ours: bool) -> bool {
        let px4 = self.parameters.firmware == Firmware::Px4;
        let accepted = !(to_ours && px4) || self.commander.has_fresh_setpoint(&self.parameters, self.t);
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

    /// Handles a datagram from the controller, and appends any replies to `frames`. Returns whether the datagram had a
    /// setpoint that the autopilot accepted.
    pub fn take(&mut self, datagram: &[u8], frames: &mut Vec<Vec<u8>>) -> bool {
        let (firmware, mut reader, mut got_setpoint) = (self.parameters.firmware, MavlinkReader::new(datagram), false);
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
                        let period = f64::from(command.param2) * 1e-6;
                        let stream = self.streams.entry(id).or_insert(Stream { period, next: self.t });
                        *stream = Stream { period, next: stream.next.min(self.t + period) };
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
            let accepts_setpoints = match firmware {
                Firmware::Px4 => self.parameters.get("MAV_FWDEXTSP") != 0.0,
                Firmware::ArduCopter => self.commander.in_our_mode,
            };
            for setpoint in setpoints.into_iter().rev().flatten().filter(|_| accepts_setpoints) {
                self.setpoints.take(setpoint);
                (self.commander.last_setpoint, got_setpoint) = (self.t, true);
            }
        }
        got_setpoint
    }

    /// Takes the `state` that was measured at time `t`, and appends the telemetry that is due to `frames`.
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
        // A change of mode is reported at once.
        if std::mem::replace(&mut self.reported_mode, (in_our_mode, pilot_chose_ours)) != self.reported_mode {
            self.streams.entry(CURRENT_MODE_DATA::ID).and_modify(|stream| stream.next = t);
        }
        for message in status.into_iter().chain(estimate.messages(firmware)) {
            // Without a valid position, LOCAL_POSITION_NED stops. PX4's ODOMETRY goes on regardless.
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

    /// Whether the message with this id is due. If it is, this also schedules the next one.
    fn is_due(&mut self, id: u32) -> bool {
        let t = self.t;
        let due = self.streams.get_mut(&id).filter(|stream| t >= stream.next - 1e-6);
        due.map(|stream| stream.next = (stream.next + stream.period).max(t)).is_some()
    }

    /// Runs the autopilot's position and attitude loops for one tick, and sends the plant a thrust and a body rate.
    pub fn fly(&mut self, state: &MultirotorInput, simulation: &mut Simulation) -> Result<()> {
        let (t, dt) = (self.t, simulation.period());
        let is_fresh = self.commander.has_fresh_setpoint(&self.parameters, t);
        let arducopter = self.parameters.firmware == Firmware::ArduCopter;
        // ArduCopter computes its angle boost and its approach to a new attitude from its attitude target, and not from
        // the measured attitude.
        let attitude = simulation.attitude_target().unwrap_or(UnitQuaternion::new_normalize(state.q_world_body));
        // `load` is the thrust divided by the weight.
        let (load, steering) = match self.setpoints.in_force(self.parameters.firmware, self.commander.in_our_mode, t) {
            Some(Setpoint::Throttle(thrust, steering))
                if arducopter && self.parameters.get("GUID_OPTIONS") as u32 & THRUST_AS_THRUST == 0 =>
            {
                let climb = if is_fresh { (2.0 * thrust - 1.0) * FULL_CLIMB } else { 0.0 };
                let load = 1.0 + VELOCITY_GAIN * (climb - state.velocity.z) / GRAVITY;
                (if self.commander.landed && climb <= 0.0 { 0.0 } else { load }, steering)
            }
            Some(Setpoint::Throttle(throttle, steering)) if is_fresh => {
                self.hold = None;
                let boosted = self.parameters.get("ATC_ANGLE_BOOST") != 0.0;
                let boost = if boosted { autopilot::angle_boost(*attitude) } else { 1.0 };
                (self.mount.throttle.load((boost * throttle).clamp(0.0, 1.0)), steering)
            }
            _ if self.commander.landed => (0.0, Steering::BodyRate(Vector3::zeros())),
            // Once the setpoint has timed out, ArduCopter flies upright and holds its height, but not its position.
            Some(Setpoint::Throttle(..)) => self.hold(state, false, dt),
            Some(Setpoint::ZeroVelocity) | None => self.hold(state, self.has_position(), dt),
        };
        self.commander.step(&self.parameters, load, state.velocity.norm(), t, dt);
        let rates = match steering {
            Steering::Attitude(target) => {
                let gain = self.mount.attitude_lag.map_or(ATTITUDE_GAIN, f64::recip);
                let error = (attitude.inverse() * target).scaled_axis();
                // As in ArduCopter's square-root controller, the rate is kept low enough to stop within the slew limit.
                let slew_limit = self.parameters.rate_tuning().slew_limit;
                error.zip_map(&slew_limit, |error, limit| {
                    (gain * error.abs()).min((limit * error.abs()).sqrt()).copysign(error)
                })
            }
            Steering::BodyRate(rates) | Steering::Torque(rates) => rates,
        };
        let motors_off = !self.is_armed()
            || (arducopter && self.commander.landed)
            || (self.commander.in_failsafe() && self.parameters.get("COM_OBL_RC_ACT") >= PX4_FAILSAFE_STOPS_MOTORS);
        let (thrust, rates) = if motors_off { (0.0, Vector3::zeros()) } else { (self.mount.weight * load, rates) };
        simulation.command(&Command::Multirotor { thrust, steering: Steering::BodyRate(rates) })
    }

    fn hold(&mut self, state: &MultirotorInput, horizontally: bool, dt: f64) -> (f64, Steering) {
        self.hold.get_or_insert_with(|| PositionHold::new(state)).step(state, horizontally, dt)
    }
}
