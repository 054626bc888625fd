//! The simulated autopilots' parameters.
//!
//! Each has the firmware's default value, unless `docs/autopilots.md` tells the user to set another.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use dmrac_proto::autopilot::Firmware;
use nalgebra::Vector3;

use crate::parts::rate_loop::RateTuning;

/// The value of the thrust-curve parameter on an autopilot that corrects the curve. It is ArduCopter's default.
const THRUST_CURVE_CORRECTION: f64 = 0.65;
/// A slew limit that is never reached, rad/s². It stands for a parameter that is zero or absent.
const NO_SLEW_LIMIT: f64 = 1e9;

/// Each row has a parameter's name, its value, and whether its type is an integer.
const PX4: &[(&str, f64, bool)] = &[
    ("COM_OF_LOSS_T", 0.5, false),
    ("COM_OBL_RC_ACT", 0.0, true),
    ("COM_DISARM_PRFLT", 10.0, false),
    ("COM_DISARM_LAND", 2.0, false),
    ("THR_MDL_FAC", 0.0, false),
    ("MAV_FWDEXTSP", 1.0, true),
    // The device id of a simulated gyro.
    ("CAL_GYRO0_ID", 1_310_988.0, true),
];
const ARDUCOPTER: &[(&str, f64, bool)] = &[
    ("GUID_OPTIONS", 8.0, true),
    ("GUID_TIMEOUT", 0.5, false),
    ("DISARM_DELAY", 10.0, true),
    ("MOT_THST_EXPO", 0.0, false),
    ("ATC_ANGLE_BOOST", 1.0, true),
    ("ATC_ACCEL_R_MAX", 110_000.0, false),
    ("ATC_ACCEL_P_MAX", 110_000.0, false),
    ("ATC_ACCEL_Y_MAX", 27_000.0, false),
    ("SIM_SPEEDUP", 1.0, false),
];

#[derive(Clone)]
pub struct Parameters {
    pub(super) firmware: Firmware,
    values: BTreeMap<&'static str, (f64, bool)>,
}

impl Parameters {
    /// The parameters for a vehicle that hovers at the throttle `hover`. `linearises` says whether the autopilot
    /// corrects for the motors' thrust curve.
    pub fn new(firmware: Firmware, hover: f64, linearises: bool) -> Self {
        let (table, hover_name, curve_name) = match firmware {
            Firmware::Px4 => (PX4, "MPC_THR_HOVER", "THR_MDL_FAC"),
            Firmware::ArduCopter => (ARDUCOPTER, "MOT_THST_HOVER", "MOT_THST_EXPO"),
        };
        let own =
            [(hover_name, hover, false), (curve_name, if linearises { THRUST_CURVE_CORRECTION } else { 0.0 }, false)];
        let values = table.iter().copied().chain(own).map(|(name, value, integer)| (name, (value, integer)));
        Self { firmware, values: values.collect() }
    }

    pub fn set(&mut self, name: &str, value: f64) -> Result<()> {
        ensure!(value.is_finite(), "{name}: must be finite");
        let names: Vec<_> = self.values.keys().copied().collect();
        let known = self.values.get_mut(name);
        let firmware = self.firmware.name();
        let unknown = || format!("the simulated {firmware} has no parameter {name}. It has {}", names.join(", "));
        known.with_context(unknown)?.0 = value;
        Ok(())
    }

    /// A parameter's value, and whether its type is an integer.
    pub(super) fn find(&self, name: &str) -> Option<(f64, bool)> {
        self.values.get(name).copied()
    }

    /// A parameter's value, or zero if this firmware does not have it.
    pub(super) fn get(&self, name: &str) -> f64 {
        self.find(name).map_or(0.0, |(value, _)| value)
    }

    /// The tuning of the rate loop. The numbers come from the defaults of `MC_*RATE_*` and `IMU_*_CUTOFF` on PX4, and
    /// of `ATC_RAT_*`, `ATC_ANG_*_P` and `INS_GYRO_FILTER` on ArduCopter.
    pub(super) fn rate_tuning(&self) -> RateTuning {
        // ArduCopter gives these limits in hundredths of a degree per second squared.
        let slew = |name| {
            Some(self.get(name))
                .filter(|limit| *limit > 0.0)
                .map_or(NO_SLEW_LIMIT, |limit| (limit / 100.0).to_radians())
        };
        let slew_limit = ["ATC_ACCEL_R_MAX", "ATC_ACCEL_P_MAX", "ATC_ACCEL_Y_MAX"].map(slew).into();
        match self.firmware {
            Firmware::Px4 => RateTuning {
                slew_limit,
                gyro_cutoff: 40.0,
                derivative_cutoff: 30.0,
                integral: Vector3::new(1.33, 1.33, 0.5),
                derivative: Vector3::new(0.02, 0.02, 0.0),
                attitude_gain: 0.0,
            },
            Firmware::ArduCopter => RateTuning {
                slew_limit,
                gyro_cutoff: 20.0,
                derivative_cutoff: 20.0,
                integral: Vector3::new(1.0, 1.0, 0.1),
                derivative: Vector3::new(0.027, 0.027, 0.0),
                attitude_gain: 4.5,
            },
        }
    }
}
