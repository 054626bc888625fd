//! What an autopilot reports about itself: its parameters, its landed state and the validity of its estimate.

use super::Firmware;
use super::dialect::*;

/// The bits of ESTIMATOR_STATUS, which ArduPilot's EKF_STATUS_REPORT shares.
const ATTITUDE: u16 = 1;
const HORIZONTAL_VELOCITY: u16 = 2;
const VERTICAL_VELOCITY: u16 = 4;
/// Relative or absolute.
const HORIZONTAL_POSITION: u16 = 8 | 16;
/// Absolute or above the ground.
const HEIGHT: u16 = 32 | 64;
const CONSTANT_POSITION: u16 = 128;
const AIDED: u16 = 256;
/// The bytes of an integer below this, if read as a float, give a value under 1e-19. No real parameter is that small,
/// so such bytes must be an integer.
const LARGEST_BYTEWISE: u32 = 1 << 29;

/// Which parts of its estimate the autopilot reports to be valid.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Validity {
    pub attitude: bool,
    /// The height and the vertical velocity.
    pub vertical: bool,
    /// The position and the velocity, on all three axes.
    pub position: bool,
}

impl Validity {
    pub fn of(status: &ESTIMATOR_STATUS_DATA) -> Self {
        let has = |bits: u16| status.flags.bits() & bits != 0;
        let vertical = has(VERTICAL_VELOCITY) && has(HEIGHT);
        // An estimator without a position sensor fuses a constant position. PX4 sets that flag whenever it is at rest
        // too, and the flag for aiding then shows that it does have a sensor.
        let measured = !has(CONSTANT_POSITION) || has(AIDED);
        let position = vertical && has(HORIZONTAL_VELOCITY) && has(HORIZONTAL_POSITION) && measured;
        Self { attitude: has(ATTITUDE), vertical, position }
    }

    /// The flags that an autopilot sends for it.
    pub fn flags(self) -> u16 {
        let position =
            if self.position { HORIZONTAL_VELOCITY | HORIZONTAL_POSITION | AIDED } else { CONSTANT_POSITION };
        position | (u16::from(self.attitude) * ATTITUDE) | (u16::from(self.vertical) * (VERTICAL_VELOCITY | HEIGHT))
    }

    pub fn message(self) -> MavMessage {
        let flags = EstimatorStatusFlags::from_bits_retain(self.flags());
        MavMessage::ESTIMATOR_STATUS(ESTIMATOR_STATUS_DATA { flags, ..ESTIMATOR_STATUS_DATA::DEFAULT })
    }
}

pub fn landed_message(landed: bool) -> MavMessage {
    let landed_state =
        if landed { MavLandedState::MAV_LANDED_STATE_ON_GROUND } else { MavLandedState::MAV_LANDED_STATE_IN_AIR };
    MavMessage::EXTENDED_SYS_STATE(EXTENDED_SYS_STATE_DATA { landed_state, ..EXTENDED_SYS_STATE_DATA::DEFAULT })
}

pub fn is_landed(state: &EXTENDED_SYS_STATE_DATA) -> Option<bool> {
    let known = state.landed_state != MavLandedState::MAV_LANDED_STATE_UNDEFINED;
    known.then_some(state.landed_state == MavLandedState::MAV_LANDED_STATE_ON_GROUND)
}

/// A parameter's value, if it is finite. PX4 puts an integer's bytes in the float, and ArduCopter converts it.
pub fn parameter_value(message: &PARAM_VALUE_DATA) -> Option<f64> {
    let bytewise = message.param_value.to_bits() as i32;
    if message.param_type != MavParamType::MAV_PARAM_TYPE_REAL32 && bytewise.unsigned_abs() < LARGEST_BYTEWISE {
        return Some(bytewise.into());
    }
    message.param_value.is_finite().then_some(message.param_value.into())
}

/// The message in which this firmware sends a parameter.
pub fn parameter_message(firmware: Firmware, name: &str, value: f64, integer: bool) -> MavMessage {
    let bytewise = integer && firmware == Firmware::Px4;
    MavMessage::PARAM_VALUE(PARAM_VALUE_DATA {
        param_id: name.into(),
        param_value: if bytewise { f32::from_bits(value as i32 as u32) } else { value as f32 },
        param_type: if integer { MavParamType::MAV_PARAM_TYPE_INT32 } else { MavParamType::MAV_PARAM_TYPE_REAL32 },
        param_count: 1,
        param_index: 0,
    })
}
