//! The simulated autopilots' parameters: the firmwares' defaults, but for those that `docs/autopilots.md` says to set.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use dmrac_proto::autopilot::Firmware;
use nalgebra::Vector3;

use crate::quadrotor::RateTuning;

/// Each has a name, a value, and whether it is an integer.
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
    /// For a vehicle that hovers on this throttle. `linearises` says whether its autopilot corrects the thrust curve.
    pub fn new(firmware: Firmware, hover: f64, linearises: bool) -> Self {
        let (table, hover_name, curve_name) = match firmware {
            Firmware::Px4 => (PX4, "MPC_THR_HOVER", "THR_MDL_FAC"),
            Firmware::ArduCopter => (ARDUCOPTER, "MOT_THST_HOVER", "MOT_THST_EXPO"),
        };
        let own = [(hover_name, hover, false), (curve_name, if linearises { 0.65 } else { 0.0 }, false)];
        let values = table.iter().copied().chain(own).map(|(name, value, integer)| (name, (value, integer)));
        Self { firmware, values: values.collect() }
    }

    pub fn set(&mut self, name: &str, value: f64) -> Result<()> {
        ensure!(value.is_finite(), "{name}: must be finite");
        let names: Vec<_> = self.values.keys().copied().collect();
        let known = self.values.get_mut(name);
        known.with_context(|| format!("the simulated {} has no {name}; it has {names:?}", self.firmware.name()))?.0 =
            value;
        Ok(())
    }

    /// The value, and whether it is an integer.
    pub(super) fn find(&self, name: &str) -> Option<(f64, bool)> {
        self.values.get(name).copied()
    }

    /// Zero for one that this firmware does not have.
    pub(super) fn get(&self, name: &str) -> f64 {
        self.find(name).map_or(0.0, |(value, _)| value)
    }

    /// From the defaults of `MC_*RATE_*` and `IMU_*_CUTOFF` on PX4, and of `ATC_RAT_*`, `ATC_ANG_*_P` and
    /// `INS_GYRO_FILTER` on ArduCopter.
    pub(super) fn rate_tuning(&self) -> RateTuning {
        let slew =
            |name| Some(self.get(name)).filter(|limit| *limit > 0.0).map_or(1e9, |limit| (limit / 100.0).to_radians());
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
