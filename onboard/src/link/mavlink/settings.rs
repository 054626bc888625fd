//! The `[onboard.mavlink]` table. `docs/real-vehicle.md` gives each key.

use anyhow::{Context, Result, ensure};
use dmrac_control::dynamics::multirotor::airframe::Mode;
use dmrac_control::{Config, GRAVITY, check};
use dmrac_proto::address::Transport;
use dmrac_proto::autopilot::Throttle;
use serde::Deserialize;

/// The range of a hover throttle.
pub(super) const HOVER: std::ops::RangeInclusive<f64> = 0.05..=0.95;
/// Bytes of each state on the wire: ArduCopter's two messages. PX4's ODOMETRY takes 245.
const SMALLEST_STATE: f64 = 84.0;
/// A serial port sends a start bit and a stop bit with each byte.
const BITS_PER_BYTE: f64 = 10.0;

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct Settings {
    pub throttle: ThrottleSettings,
    /// The autopilot's system id. Without it, the first that is heard.
    pub system: Option<u8>,
    /// Whether the pose feed also goes to the autopilot's estimator.
    pub forward_pose: bool,
    /// The latitude and longitude in degrees and the altitude in metres of the feed's origin, for an ArduCopter that
    /// has no other origin.
    pub origin: [f64; 3],
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct ThrottleSettings {
    /// The throttle of a hover. Without it, the autopilot's own figure.
    pub hover: Option<f64>,
    pub curve: f64,
}

impl Default for Settings {
    fn default() -> Self {
        // Any place will do indoors, but ArduCopter takes a latitude and longitude of zero for none. This is Greenwich.
        Self { throttle: ThrottleSettings::default(), system: None, forward_pose: false, origin: [51.4779, 0.0, 0.0] }
    }
}

impl Settings {
    /// Errors begin with the whole key.
    pub(crate) fn check(&self, control: &Config, transport: &Transport) -> Result<()> {
        let ThrottleSettings { hover, curve } = self.throttle;
        check::within("onboard.mavlink.throttle.curve", curve, 0.0, 1.0)?;
        for (value, bound) in self.origin.into_iter().zip([90.0, 180.0, 9000.0]) {
            check::within("onboard.mavlink.origin", value, -bound, bound)?;
        }
        ensure!(
            self.origin[..2] != [0.0; 2],
            "onboard.mavlink.origin: ArduCopter refuses a latitude and longitude of 0"
        );
        let airframe = control.multirotor.as_ref().context("onboard.link: MAVLink needs a multirotor")?;
        ensure!(
            airframe.command != Mode::Torque,
            "multirotor.command: MAVLink carries a body rate or an attitude, not a torque"
        );
        if let Some(hover) = hover {
            check::within("onboard.mavlink.throttle.hover", hover, *HOVER.start(), *HOVER.end())?;
            let full = Throttle { hover, curve }.load(1.0) * airframe.mass * GRAVITY;
            ensure!(
                airframe.max_thrust <= 1.02 * full,
                "multirotor.max_thrust: by onboard.mavlink.throttle, full throttle gives only {full:.2} N"
            );
        }
        if let Transport::Serial { baud, .. } = transport {
            let needed = SMALLEST_STATE * BITS_PER_BYTE / airframe.period;
            ensure!(
                f64::from(*baud) >= needed,
                "onboard.link: {baud} baud cannot carry {:.0} states a second; use 921600, here and on the autopilot",
                airframe.period.recip()
            );
        }
        ensure!(
            control.supervisor.fence_is_chosen(),
            "supervisor.fence: missing, and needed to fly through an autopilot; give {{ min = [x, y, z], max = [x, y, z] \
             }} in metres, or \"none\" to fly without one"
        );
        Ok(())
    }
}
