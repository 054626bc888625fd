//! MAVLink 2, as PX4 and ArduCopter use it. Every conversion of frames and units is in this module.
//!
//! The autopilots' world frame is north-east-down, and their body frame is forward-right-down. A rotation of 180° about
//! x turns both into dmrac's frames, so dmrac's world has x north, y west and z up.
//!
//! The *external mode* is the one in which an autopilot follows dmrac's setpoints: Offboard on PX4, GUIDED on
//! ArduCopter.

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

    /// Whether this is an external mode.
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

    /// The number of the external mode, or else of the mode in which the pilot holds a position.
    pub fn custom_mode(self, external: bool) -> u32 {
        match (self, external) {
            (Self::Px4, true) => PX4_OFFBOARD << 16,
            (Self::Px4, false) => PX4_POSITION << 16,
            (Self::ArduCopter, true) => ARDUCOPTER_GUIDED,
            (Self::ArduCopter, false) => ARDUCOPTER_LOITER,
        }
    }

    /// This firmware's heartbeat: armed in the external mode if it `obeys`, and otherwise disarmed in the pilot's mode.
    pub fn heartbeat(self, obeys: bool) -> MavMessage {
        MavMessage::HEARTBEAT(self.heartbeat_of(obeys, obeys))
    }

    pub fn heartbeat_of(self, armed: bool, in_external_mode: bool) -> HEARTBEAT_DATA {
        let mut base_mode = MavModeFlag::MAV_MODE_FLAG_CUSTOM_MODE_ENABLED;
        base_mode.set(MavModeFlag::MAV_MODE_FLAG_SAFETY_ARMED, armed);
        HEARTBEAT_DATA {
            autopilot: match self {
                Self::Px4 => MavAutopilot::MAV_AUTOPILOT_PX4,
                Self::ArduCopter => MavAutopilot::MAV_AUTOPILOT_ARDUPILOTMEGA,
            },
            base_mode,
            custom_mode: self.custom_mode(in_external_mode),
            mavtype: MavType::MAV_TYPE_QUADROTOR,
            system_status: if armed { MavState::MAV_STATE_ACTIVE } else { MavState::MAV_STATE_STANDBY },
            ..HEARTBEAT_DATA::DEFAULT
        }
    }

    /// The ids of the messages that carry the state. The last of them completes a state, and so triggers a tick.
    pub fn state_messages(self) -> &'static [u32] {
        match self {
            Self::Px4 => &[ODOMETRY_DATA::ID],
            Self::ArduCopter => &[LOCAL_POSITION_NED_DATA::ID, ATTITUDE_QUATERNION_DATA::ID],
        }
    }

    /// The ids of the messages that carry the mode, the landed state and the validity of the estimate. PX4 keeps its
    /// heartbeat at 1 Hz whatever is requested, but sends CURRENT_MODE at 2 Hz and on each change.
    pub fn status_messages(self) -> [u32; 3] {
        match self {
            Self::Px4 => [CURRENT_MODE_DATA::ID, EXTENDED_SYS_STATE_DATA::ID, ESTIMATOR_STATUS_DATA::ID],
            Self::ArduCopter => [HEARTBEAT_DATA::ID, EXTENDED_SYS_STATE_DATA::ID, EKF_STATUS_REPORT],
        }
    }
}

/// Converts a vector from the autopilot's frame to dmrac's.
pub fn vector_from(values: [f32; 3]) -> Vector3<f64> {
    Vector3::new(values[0], -values[1], -values[2]).cast()
}

/// Converts a vector from dmrac's frame to the autopilot's.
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
