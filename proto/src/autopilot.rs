//! MAVLink 2, as PX4 and ArduCopter speak it. Frames and units change here, and nowhere else.
//!
//! Their world is north-east-down and their body forward-right-down. Half a turn about x takes both to ours: the
//! world's x is north, y west and z up.

use dmrac_control::pose::Pose;
use dmrac_control::signal::Steering;
pub use mavlink::dialects::common as dialect;
pub use mavlink::{MavHeader, MavlinkReader, MessageData};
use nalgebra::{Quaternion, UnitQuaternion, Vector3};
use serde::Deserialize;

use self::dialect::*;

/// `GUID_OPTIONS` must have this bit, or ArduCopter reads thrust as a climb rate.
pub const GUIDED_OPTIONS: &str = "GUID_OPTIONS";
pub const THRUST_AS_THRUST: u32 = 1 << 3;
/// While this is on, as it is by default, ArduCopter divides the throttle by the cosine of its tilt.
pub const ANGLE_BOOST: &str = "ATC_ANGLE_BOOST";
/// PX4 goes on sending a position when nothing corrects it. Beyond this variance, in m², it is not one.
const MAX_POSITION_VARIANCE: f32 = 25.0;
const PX4_OFFBOARD: u32 = 6;
/// GUIDED, and GUIDED_NOGPS.
const ARDUCOPTER_GUIDED: [u32; 2] = [4, 20];
const IGNORE_RATES: u8 = 7;
const IGNORE_ATTITUDE: u8 = 128;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Firmware {
    Px4,
    ArduCopter,
}

impl Firmware {
    pub fn of(heartbeat: &HEARTBEAT_DATA) -> Option<Self> {
        match heartbeat.autopilot {
            MavAutopilot::MAV_AUTOPILOT_PX4 => Some(Self::Px4),
            MavAutopilot::MAV_AUTOPILOT_ARDUPILOTMEGA => Some(Self::ArduCopter),
            _ => None,
        }
    }

    /// Whether this is the mode that follows our setpoints.
    pub fn follows(self, custom_mode: u32) -> bool {
        match self {
            Self::Px4 => (custom_mode >> 16) & 0xff == PX4_OFFBOARD,
            Self::ArduCopter => ARDUCOPTER_GUIDED.contains(&custom_mode),
        }
    }

    /// The message with its mode that it can be asked to send faster. PX4's heartbeat stays at 1 Hz.
    pub fn mode_message(self) -> u32 {
        match self {
            Self::Px4 => CURRENT_MODE_DATA::ID,
            Self::ArduCopter => HEARTBEAT_DATA::ID,
        }
    }

    /// The heartbeat of such an autopilot, armed in our mode or disarmed in a manual one.
    pub fn heartbeat(self, obeys: bool) -> MavMessage {
        let (autopilot, mode) = match self {
            Self::Px4 => (MavAutopilot::MAV_AUTOPILOT_PX4, PX4_OFFBOARD << 16),
            Self::ArduCopter => (MavAutopilot::MAV_AUTOPILOT_ARDUPILOTMEGA, ARDUCOPTER_GUIDED[0]),
        };
        let mut base_mode = MavModeFlag::MAV_MODE_FLAG_CUSTOM_MODE_ENABLED;
        base_mode.set(MavModeFlag::MAV_MODE_FLAG_SAFETY_ARMED, obeys);
        let custom_mode = if obeys { mode } else { 0 };
        MavMessage::HEARTBEAT(HEARTBEAT_DATA {
            autopilot,
            base_mode,
            custom_mode,
            mavtype: MavType::MAV_TYPE_QUADROTOR,
            ..HEARTBEAT_DATA::DEFAULT
        })
    }

    /// The messages that carry its state. The last is the one that a tick follows.
    pub fn state_messages(self) -> &'static [u32] {
        match self {
            Self::Px4 => &[ODOMETRY_DATA::ID],
            Self::ArduCopter => &[LOCAL_POSITION_NED_DATA::ID, ATTITUDE_QUATERNION_DATA::ID],
        }
    }
}

pub fn vector_from(values: [f32; 3]) -> Vector3<f64> {
    Vector3::new(values[0], -values[1], -values[2]).cast()
}

pub fn vector_to(vector: Vector3<f64>) -> [f32; 3] {
    [vector.x as f32, -vector.y as f32, -vector.z as f32]
}

pub fn quaternion_from([w, x, y, z]: [f32; 4]) -> Quaternion<f64> {
    Quaternion::from_parts(w.into(), vector_from([x, y, z]))
}

pub fn quaternion_to(q: UnitQuaternion<f64>) -> [f32; 4] {
    let [x, y, z] = vector_to(q.imag());
    [q.w as f32, x, y, z]
}

/// What an autopilot believes about the vehicle, in our frames.
#[derive(Clone, Copy, Debug, Default)]
pub struct Estimate {
    /// The autopilot's times, in seconds, of the position and velocity and of the rest.
    pub position_t: Option<f64>,
    pub t: f64,
    pub position: Vector3<f64>,
    pub velocity: Vector3<f64>,
    pub q_world_body: Quaternion<f64>,
    pub body_rate: Vector3<f64>,
    pub resets: u8,
}

impl Estimate {
    /// Returns whether the message completes a new state.
    pub fn read(&mut self, firmware: Firmware, message: &MavMessage) -> bool {
        match (firmware, message) {
            (Firmware::Px4, MavMessage::ODOMETRY(data)) => {
                (self.t, self.resets) = (data.time_usec as f64 * 1e-6, data.reset_counter);
                (self.position, self.velocity) =
                    (vector_from([data.x, data.y, data.z]), vector_from([data.vx, data.vy, data.vz]));
                (self.q_world_body, self.body_rate) =
                    (quaternion_from(data.q), vector_from([data.rollspeed, data.pitchspeed, data.yawspeed]));
                if data.child_frame_id == MavFrame::MAV_FRAME_BODY_FRD {
                    self.velocity = UnitQuaternion::new_normalize(self.q_world_body) * self.velocity;
                }
                let lost = [0, 6, 11].iter().any(|at| data.pose_covariance[*at] > MAX_POSITION_VARIANCE);
                let finite = (self.position + self.velocity).iter().all(|value| value.is_finite());
                self.position_t = (finite && !lost).then_some(self.t);
                true
            }
            (Firmware::ArduCopter, MavMessage::LOCAL_POSITION_NED(data)) => {
                self.position_t = Some(f64::from(data.time_boot_ms) * 1e-3);
                (self.position, self.velocity) =
                    (vector_from([data.x, data.y, data.z]), vector_from([data.vx, data.vy, data.vz]));
                false
            }
            (Firmware::ArduCopter, MavMessage::ATTITUDE_QUATERNION(data)) => {
                self.t = f64::from(data.time_boot_ms) * 1e-3;
                self.q_world_body = quaternion_from([data.q1, data.q2, data.q3, data.q4]);
                self.body_rate = vector_from([data.rollspeed, data.pitchspeed, data.yawspeed]);
                true
            }
            _ => false,
        }
    }

    /// The messages in which such an autopilot would send it.
    pub fn messages(&self, firmware: Firmware) -> Vec<MavMessage> {
        let pose = Pose { position: self.position, q_world_body: UnitQuaternion::new_normalize(self.q_world_body) };
        let ([vx, vy, vz], [rollspeed, pitchspeed, yawspeed]) = (vector_to(self.velocity), vector_to(self.body_rate));
        let data = ODOMETRY_DATA {
            vx,
            vy,
            vz,
            rollspeed,
            pitchspeed,
            yawspeed,
            child_frame_id: MavFrame::MAV_FRAME_LOCAL_NED,
            ..odometry(self.t, &pose)
        };
        let (ODOMETRY_DATA { x, y, z, q: [q1, q2, q3, q4], .. }, time_boot_ms) =
            (data.clone(), (self.t * 1e3).round() as u32);
        match firmware {
            Firmware::Px4 => {
                vec![MavMessage::ODOMETRY(ODOMETRY_DATA { frame_id: MavFrame::MAV_FRAME_LOCAL_NED, ..data })]
            }
            Firmware::ArduCopter => vec![
                MavMessage::LOCAL_POSITION_NED(LOCAL_POSITION_NED_DATA { time_boot_ms, x, y, z, vx, vy, vz }),
                MavMessage::ATTITUDE_QUATERNION(ATTITUDE_QUATERNION_DATA {
                    time_boot_ms,
                    q1,
                    q2,
                    q3,
                    q4,
                    rollspeed,
                    pitchspeed,
                    yawspeed,
                    repr_offset_q: [0.0; 4],
                }),
            ],
        }
    }
}

fn odometry(t: f64, pose: &Pose) -> ODOMETRY_DATA {
    let [x, y, z] = vector_to(pose.position);
    ODOMETRY_DATA {
        time_usec: (t * 1e6).round() as u64,
        x,
        y,
        z,
        q: quaternion_to(pose.q_world_body),
        pose_covariance: [f32::NAN; 21],
        velocity_covariance: [f32::NAN; 21],
        frame_id: MavFrame::MAV_FRAME_LOCAL_FRD,
        child_frame_id: MavFrame::MAV_FRAME_BODY_FRD,
        // PX4's EKF2 fuses what is labelled as vision, and not what is labelled as motion capture.
        estimator_type: MavEstimatorType::MAV_ESTIMATOR_TYPE_VISION,
        ..ODOMETRY_DATA::DEFAULT
    }
}

/// A motion-capture fix for the autopilot's estimator, in the only frames that ArduCopter does not drop.
pub fn motion_capture(t: f64, fix: &dmrac_control::pose::Fix) -> MavMessage {
    let [vx, vy, vz] = vector_to(fix.pose.q_world_body.inverse_transform_vector(&fix.velocity));
    let [rollspeed, pitchspeed, yawspeed] = vector_to(fix.body_rate);
    MavMessage::ODOMETRY(ODOMETRY_DATA { vx, vy, vz, rollspeed, pitchspeed, yawspeed, ..odometry(t, &fix.pose) })
}

/// SET_ATTITUDE_TARGET. A torque has no such message.
pub fn setpoint(
    t: f64,
    (target_system, target_component): (u8, u8),
    throttle: f64,
    steering: Steering,
) -> Option<MavMessage> {
    let (mask, attitude, rates) = match steering {
        Steering::BodyRate(rates) => (IGNORE_ATTITUDE, UnitQuaternion::identity(), rates),
        Steering::Attitude(attitude) => (IGNORE_RATES, attitude, Vector3::zeros()),
        Steering::Torque(_) => return None,
    };
    let [body_roll_rate, body_pitch_rate, body_yaw_rate] = vector_to(rates);
    Some(MavMessage::SET_ATTITUDE_TARGET(SET_ATTITUDE_TARGET_DATA {
        time_boot_ms: (t * 1e3) as u32,
        q: quaternion_to(attitude),
        body_roll_rate,
        body_pitch_rate,
        body_yaw_rate,
        thrust: throttle as f32,
        target_system,
        target_component,
        type_mask: AttitudeTargetTypemask::from_bits_retain(mask),
        thrust_body: [0.0; 3],
    }))
}

/// What ArduCopter's angle boost multiplies the throttle by, at this attitude.
pub fn angle_boost(q_world_body: Quaternion<f64>) -> f64 {
    1.0 / (UnitQuaternion::new_normalize(q_world_body) * Vector3::z()).z.max(0.1)
}

/// The throttle and steering of a setpoint.
pub fn read_setpoint(data: &SET_ATTITUDE_TARGET_DATA) -> (f64, Steering) {
    let steering = match data.type_mask.bits() & IGNORE_ATTITUDE {
        0 => Steering::Attitude(UnitQuaternion::new_normalize(quaternion_from(data.q))),
        _ => Steering::BodyRate(vector_from([data.body_roll_rate, data.body_pitch_rate, data.body_yaw_rate])),
    };
    (data.thrust.into(), steering)
}

/// Writes one MAVLink 2 frame, without allocating.
pub fn frame(header: MavHeader, message: &MavMessage) -> mavlink::MAVLinkV2MessageRaw {
    let mut raw = mavlink::MAVLinkV2MessageRaw::new();
    raw.serialize_message(header, message);
    raw
}

/// The next message of a stream: `Ok(None)` for one with a value that this dialect does not know.
pub fn read<R: std::io::Read>(reader: &mut MavlinkReader<R>) -> std::io::Result<Option<(MavHeader, MavMessage)>> {
    match reader.read_any_message() {
        Ok(message) => Ok(Some(message)),
        Err(mavlink::error::MessageReadError::Parse(_)) => Ok(None),
        Err(mavlink::error::MessageReadError::Io(error)) => Err(error),
    }
}

/// Thrust is proportional to `(1 - curve)·throttle + curve·throttle²`, and carries the weight at `hover`.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Throttle {
    pub hover: f64,
    #[serde(default)]
    pub curve: f64,
}

impl Throttle {
    fn shape(self, throttle: f64) -> f64 {
        throttle * (1.0 - self.curve + self.curve * throttle)
    }

    /// The thrust over the weight.
    pub fn load(self, throttle: f64) -> f64 {
        self.shape(throttle) / self.shape(self.hover)
    }

    /// From 0 to 1.
    pub fn for_load(self, load: f64) -> f64 {
        let (wanted, linear) = (load.max(0.0) * self.shape(self.hover), 1.0 - self.curve);
        (2.0 * wanted / (linear + (linear * linear + 4.0 * self.curve * wanted).sqrt() + f64::MIN_POSITIVE)).min(1.0)
    }
}
