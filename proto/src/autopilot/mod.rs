//! MAVLink 2, as PX4 and ArduCopter speak it. Frames and units change here, and nowhere else.
//!
//! Their world is north-east-down and their body forward-right-down. Half a turn about x takes both to ours: the
//! world's x is north, y west and z up.

mod estimate;
mod framing;
mod setpoint;
mod status;
mod throttle;

pub use mavlink::dialects::common as dialect;
pub use mavlink::{MavHeader, Message, MessageData};
use nalgebra::{Quaternion, UnitQuaternion, Vector3};

use self::dialect::*;
pub use self::estimate::{Estimate, motion_capture};
pub use self::framing::{EKF_STATUS_REPORT, MavlinkReader, ekf_status_frame, frame, read};
pub use self::setpoint::{attitude_or_rate, read_setpoint, setpoint, zero_velocity};
pub use self::status::{Validity, is_landed, landed_message, parameter_message, parameter_value};
pub use self::throttle::{Throttle, angle_boost};

const PX4_POSITION: u32 = 3;
const PX4_OFFBOARD: u32 = 6;
const ARDUCOPTER_GUIDED: u32 = 4;
const ARDUCOPTER_LOITER: u32 = 5;
const ARDUCOPTER_GUIDED_NOGPS: u32 = 20;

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

    pub fn name(self) -> &'static str {
        match self {
            Self::Px4 => "PX4",
            Self::ArduCopter => "ArduCopter",
        }
    }

    /// Whether this is a mode that follows our setpoints.
    pub fn follows(self, custom_mode: u32) -> bool {
        match self {
            Self::Px4 => (custom_mode >> 16) & 0xff == PX4_OFFBOARD,
            Self::ArduCopter => [ARDUCOPTER_GUIDED, ARDUCOPTER_GUIDED_NOGPS].contains(&custom_mode),
        }
    }

    /// Whether this mode also follows a velocity setpoint.
    pub fn follows_velocity(self, custom_mode: u32) -> bool {
        self.follows(custom_mode) && (self, custom_mode) != (Self::ArduCopter, ARDUCOPTER_GUIDED_NOGPS)
    }

    /// The number of the mode that follows our setpoints, or else of the one in which the pilot holds a position.
    pub fn custom_mode(self, ours: bool) -> u32 {
        match (self, ours) {
            (Self::Px4, true) => PX4_OFFBOARD << 16,
            (Self::Px4, false) => PX4_POSITION << 16,
            (Self::ArduCopter, true) => ARDUCOPTER_GUIDED,
            (Self::ArduCopter, false) => ARDUCOPTER_LOITER,
        }
    }

    /// The heartbeat of such an autopilot, armed in our mode or disarmed in the pilot's.
    pub fn heartbeat(self, obeys: bool) -> MavMessage {
        MavMessage::HEARTBEAT(self.heartbeat_of(obeys, obeys))
    }

    pub fn heartbeat_of(self, armed: bool, in_our_mode: bool) -> HEARTBEAT_DATA {
        let mut base_mode = MavModeFlag::MAV_MODE_FLAG_CUSTOM_MODE_ENABLED;
        base_mode.set(MavModeFlag::MAV_MODE_FLAG_SAFETY_ARMED, armed);
        HEARTBEAT_DATA {
            autopilot: match self {
                Self::Px4 => MavAutopilot::MAV_AUTOPILOT_PX4,
                Self::ArduCopter => MavAutopilot::MAV_AUTOPILOT_ARDUPILOTMEGA,
            },
            base_mode,
            custom_mode: self.custom_mode(in_our_mode),
            mavtype: MavType::MAV_TYPE_QUADROTOR,
            system_status: if armed { MavState::MAV_STATE_ACTIVE } else { MavState::MAV_STATE_STANDBY },
            ..HEARTBEAT_DATA::DEFAULT
        }
    }

    /// The messages that carry its state. The last is the one that a tick follows.
    pub fn state_messages(self) -> &'static [u32] {
        match self {
            Self::Px4 => &[ODOMETRY_DATA::ID],
            Self::ArduCopter => &[LOCAL_POSITION_NED_DATA::ID, ATTITUDE_QUATERNION_DATA::ID],
        }
    }

    /// The messages that carry its mode, its landed state and the validity of its estimate. PX4 keeps its heartbeat at
    /// 1 Hz whatever it is asked, and sends CURRENT_MODE at 2 Hz and on each change.
    pub fn status_messages(self) -> [u32; 3] {
        match self {
            Self::Px4 => [CURRENT_MODE_DATA::ID, EXTENDED_SYS_STATE_DATA::ID, ESTIMATOR_STATUS_DATA::ID],
            Self::ArduCopter => [HEARTBEAT_DATA::ID, EXTENDED_SYS_STATE_DATA::ID, EKF_STATUS_REPORT],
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
