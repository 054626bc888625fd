//! The setpoints that an autopilot follows in Offboard or GUIDED.

use dmrac_control::signal::Steering;
use nalgebra::{UnitQuaternion, Vector3};

use super::dialect::*;
use super::{quaternion_from, quaternion_to, vector_from, vector_to};

const IGNORE_RATES: u8 = 7;
const IGNORE_ATTITUDE: u8 = 128;
/// The mask of a position target that ignores the position, the acceleration and the yaw.
const VELOCITY_AND_YAW_RATE: u16 = 0b0101_1100_0111;

/// A SET_ATTITUDE_TARGET message. Returns `None` for a torque, which MAVLink cannot carry.
pub fn setpoint(t: f64, target: (u8, u8), throttle: f64, steering: Steering) -> Option<MavMessage> {
    let (mask, attitude, rates) = match steering {
        Steering::BodyRate(rates) => (IGNORE_ATTITUDE, UnitQuaternion::identity(), rates),
        Steering::Attitude(attitude) => (IGNORE_RATES, attitude, Vector3::zeros()),
        Steering::Torque(_) => return None,
    };
    Some(attitude_target(t, target, throttle, mask, attitude, rates))
}

/// A SET_ATTITUDE_TARGET message with both an attitude and a body rate. PX4 follows whichever kind it was following,
/// until it next checks the kind of setpoint. From then on it follows the attitude.
pub fn attitude_or_rate(
    t: f64,
    target: (u8, u8),
    throttle: f64,
    attitude: UnitQuaternion<f64>,
    rates: Vector3<f64>,
) -> MavMessage {
    attitude_target(t, target, throttle, 0, attitude, rates)
}

fn attitude_target(
    t: f64,
    (target_system, target_component): (u8, u8),
    throttle: f64,
    mask: u8,
    attitude: UnitQuaternion<f64>,
    rates: Vector3<f64>,
) -> MavMessage {
    let [body_roll_rate, body_pitch_rate, body_yaw_rate] = vector_to(rates);
    MavMessage::SET_ATTITUDE_TARGET(SET_ATTITUDE_TARGET_DATA {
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
    })
}

/// The attitude and the body rate of a setpoint. Each is `None` if the setpoint's mask ignores it.
pub fn read_setpoint(data: &SET_ATTITUDE_TARGET_DATA) -> [Option<Steering>; 2] {
    let has = |part: u8| data.type_mask.bits() & part == 0;
    [
        has(IGNORE_ATTITUDE).then(|| Steering::Attitude(UnitQuaternion::new_normalize(quaternion_from(data.q)))),
        has(IGNORE_RATES)
            .then(|| Steering::BodyRate(vector_from([data.body_roll_rate, data.body_pitch_rate, data.body_yaw_rate]))),
    ]
}

/// A SET_POSITION_TARGET_LOCAL_NED message with zero velocity and yaw rate, which makes the autopilot brake and hold.
pub fn zero_velocity(t: f64, (target_system, target_component): (u8, u8)) -> MavMessage {
    MavMessage::SET_POSITION_TARGET_LOCAL_NED(SET_POSITION_TARGET_LOCAL_NED_DATA {
        time_boot_ms: (t * 1e3) as u32,
        type_mask: PositionTargetTypemask::from_bits_retain(VELOCITY_AND_YAW_RATE),
        coordinate_frame: MavFrame::MAV_FRAME_LOCAL_NED,
        target_system,
        target_component,
        ..SET_POSITION_TARGET_LOCAL_NED_DATA::DEFAULT
    })
}
