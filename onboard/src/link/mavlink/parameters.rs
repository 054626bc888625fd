//! The autopilot's parameters that affect a flight, and the values that it has reported for them.

use dmrac_proto::autopilot::Firmware;
use nalgebra::Vector3;

const PX4: &[&str] = &[
    "COM_OF_LOSS_T",
    "COM_OBL_RC_ACT",
    "MPC_THR_HOVER",
    "THR_MDL_FAC",
    "MAV_FWDEXTSP",
    "COM_DISARM_PRFLT",
    "CAL_GYRO0_ID",
];
const ARDUCOPTER: &[&str] = &[
    "GUID_OPTIONS",
    "GUID_TIMEOUT",
    "MOT_THST_HOVER",
    "MOT_THST_EXPO",
    "ATC_ANGLE_BOOST",
    "ATC_RATE_FF_ENAB",
    "ATC_ACCEL_R_MAX",
    "ATC_ACCEL_P_MAX",
    "ATC_ACCEL_Y_MAX",
    "ATC_ACC_R_MAX",
    "ATC_ACC_P_MAX",
    "ATC_ACC_Y_MAX",
    "DISARM_DELAY",
    "EK3_SRC1_POSXY",
    "SIM_SPEEDUP",
];
/// ArduCopter's slew limits about x, y and z: in centidegrees/s² up to its release 4.6, and under new names in
/// degrees/s² after it.
pub(super) const SLEW_LIMITS: [[&str; 2]; 3] =
    [["ATC_ACCEL_R_MAX", "ATC_ACC_R_MAX"], ["ATC_ACCEL_P_MAX", "ATC_ACC_P_MAX"], ["ATC_ACCEL_Y_MAX", "ATC_ACC_Y_MAX"]];
/// The slew limit that stands for an unlimited axis, rad/s². No vehicle comes near it.
const UNLIMITED: f64 = 1e4;
/// The low three bits of a PX4 device id are its bus, and this bus is the simulator's.
const SIMULATED_BUS: u32 = 4;
/// The value of `EK3_SRC1_POSXY` for poses that come over MAVLink.
const EXTERNAL_NAVIGATION: f64 = 6.0;

/// Two values that differ by less than this fraction count as the same, because ArduCopter slowly changes its hover
/// throttle as it learns it.
const SAME_TOLERANCE: f64 = 0.01;

#[derive(Clone, Copy, Default)]
struct Slot {
    value: Option<f64>,
    /// A different value that has been received only once.
    unconfirmed: Option<f64>,
}

pub(super) struct Parameters {
    firmware: Firmware,
    slots: [Slot; ARDUCOPTER.len()],
}

impl Parameters {
    pub fn new(firmware: Firmware) -> Self {
        Self { firmware, slots: Default::default() }
    }

    pub fn names(&self) -> &'static [&'static str] {
        match self.firmware {
            Firmware::Px4 => PX4,
            Firmware::ArduCopter => ARDUCOPTER,
        }
    }

    fn index(&self, name: &str) -> Option<usize> {
        self.names().iter().position(|known| *known == name)
    }

    pub fn get(&self, name: &str) -> Option<f64> {
        self.slots[self.index(name)?].value
    }

    /// Takes a reported value. A changed value counts only once it has been received twice, so that one corrupt message
    /// does no harm. After the first time, the name is returned, to be requested again. The hover throttle is not
    /// updated while dmrac flies, since that would cause a step in the thrust.
    pub fn update(&mut self, name: &str, value: f64, flying: bool) -> Option<&'static str> {
        let index = self.index(name).filter(|_| !(flying && name == self.hover_name()))?;
        let slot = &mut self.slots[index];
        let agrees = |other: f64| (other - value).abs() <= SAME_TOLERANCE * value.abs();
        if !(slot.value.is_none_or(agrees) || slot.unconfirmed.is_some_and(agrees)) {
            slot.unconfirmed = Some(value);
            return Some(self.names()[index]);
        }
        *slot = Slot { value: Some(value), unconfirmed: None };
        None
    }

    pub fn hover_name(&self) -> &'static str {
        self.either("MPC_THR_HOVER", "MOT_THST_HOVER")
    }

    /// The parameter with which the autopilot makes thrust proportional to throttle.
    pub fn curve_name(&self) -> &'static str {
        self.either("THR_MDL_FAC", "MOT_THST_EXPO")
    }

    /// The parameter for how many seconds the autopilot keeps following the last setpoint.
    pub fn timeout_name(&self) -> &'static str {
        self.either("COM_OF_LOSS_T", "GUID_TIMEOUT")
    }

    /// The parameter for how many seconds an armed vehicle may stay on the ground before it disarms.
    pub fn disarm_name(&self) -> &'static str {
        self.either("COM_DISARM_PRFLT", "DISARM_DELAY")
    }

    fn either(&self, px4: &'static str, arducopter: &'static str) -> &'static str {
        if self.firmware == Firmware::Px4 { px4 } else { arducopter }
    }

    /// Whether the thrust of a setpoint is read as a throttle. ArduCopter reads it as a climb rate by default.
    pub fn takes_throttle(&self) -> bool {
        self.firmware == Firmware::Px4 || self.get("GUID_OPTIONS").is_some_and(|options| options as u32 & 8 != 0)
    }

    /// Whether the autopilot divides the throttle by the cosine of its tilt.
    pub fn boosts_throttle(&self) -> bool {
        self.get("ATC_ANGLE_BOOST").is_some_and(|on| on != 0.0)
    }

    /// The slew limit about one axis in rad/s², or 0 if there is none, and the parameter that gave it.
    pub fn slew_about(&self, axis: usize) -> Option<(&'static str, f64)> {
        let [old, new] = SLEW_LIMITS[axis];
        let (name, degrees) =
            self.get(old).map(|value| (old, value / 100.0)).or(self.get(new).map(|value| (new, value)))?;
        let shapes_setpoints = self.get("ATC_RATE_FF_ENAB") != Some(0.0);
        Some((name, if shapes_setpoints { degrees.to_radians().max(0.0) } else { 0.0 }))
    }

    pub fn slew_limit(&self) -> Option<Vector3<f64>> {
        let limit = |axis| self.slew_about(axis).map(|(_, limit)| limit).filter(|limit| *limit > 0.0);
        let limits = Vector3::from_fn(|axis, _| limit(axis).map_or(UNLIMITED, |limit| limit.min(UNLIMITED)));
        (limits.min() < UNLIMITED).then_some(limits)
    }

    pub fn is_simulator(&self) -> bool {
        self.get("SIM_SPEEDUP").is_some() || self.get("CAL_GYRO0_ID").is_some_and(|id| id as u32 & 7 == SIMULATED_BUS)
    }

    /// Whether ArduCopter takes its position from something other than forwarded poses, such as a satellite receiver.
    pub fn has_own_position_source(&self) -> bool {
        self.get("EK3_SRC1_POSXY").is_some_and(|source| source != EXTERNAL_NAVIGATION)
    }
}
