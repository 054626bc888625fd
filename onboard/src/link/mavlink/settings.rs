//! The MAVLink link's configuration. `docs/real-vehicle.md` describes each key of the `[onboard.mavlink]` table.

use anyhow::{Context, Result, ensure};
use dmrac_control::dynamics::multirotor::airframe::{Airframe, Mode};
use dmrac_control::{Config, GRAVITY, check};
use dmrac_proto::address::Transport;
use dmrac_proto::autopilot::Throttle;
use serde::Deserialize;

use crate::link::interface::LinkConfig;

pub(super) const SCHEME: &str = "mavlink";
/// The plausible range of a hover throttle. Outside it, a vehicle has almost no control authority in one direction.
pub(super) const HOVER_RANGE: std::ops::RangeInclusive<f64> = 0.05..=0.95;
/// The bytes of one state on the wire, which for ArduCopter is two messages. PX4's ODOMETRY is larger, at 245 bytes.
const SMALLEST_STATE: f64 = 84.0;
/// A serial port sends a start bit and a stop bit with each byte.
const BITS_PER_BYTE: f64 = 10.0;

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct Settings {
    pub throttle: ThrottleSettings,
    /// The autopilot's system id. By default, dmrac uses the first autopilot that it hears.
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
    /// The throttle that holds a hover. By default, dmrac reads it from the autopilot.
    pub hover: Option<f64>,
    /// The quadratic share of the thrust curve, from 0 to 1.
    pub curve: f64,
}

impl Default for Settings {
    fn default() -> Self {
        // Any place will do indoors, but ArduCopter reads a latitude and longitude of zero as no origin. This is
        // Greenwich.
        Self { throttle: ThrottleSettings::default(), system: None, forward_pose: false, origin: [51.4779, 0.0, 0.0] }
    }
}

/// Everything that the link needs to know about the flight. The default describes no vehicle, and only allows
/// listening.
#[derive(Clone, Default)]
pub struct MavlinkConfig {
    pub settings: Settings,
    pub airframe: Option<Airframe>,
    /// Whether a pose feed gives the position and the attitude.
    pub has_feed: bool,
}

impl MavlinkConfig {
    pub fn of(link: &LinkConfig) -> Result<Self> {
        let airframe = link.control.and_then(|control| control.multirotor.clone());
        Ok(Self { settings: link.settings(SCHEME)?, airframe, has_feed: link.has_feed })
    }

    /// Errors begin with the whole key.
    pub(super) fn check(&self, control: &Config, transport: &Transport) -> Result<()> {
        let Settings { throttle: ThrottleSettings { hover, curve }, forward_pose, origin, .. } = self.settings;
        ensure!(self.has_feed || !forward_pose, "onboard.mavlink.forward_pose: there is no onboard.pose to forward");
        check::within("onboard.mavlink.throttle.curve", curve, 0.0, 1.0)?;
        for (value, bound) in origin.into_iter().zip([90.0, 180.0, 9000.0]) {
            check::within("onboard.mavlink.origin", value, -bound, bound)?;
        }
        ensure!(origin[..2] != [0.0; 2], "onboard.mavlink.origin: ArduCopter refuses a latitude and longitude of 0");
        let airframe = self.airframe.as_ref().context("onboard.link: MAVLink needs a multirotor")?;
        ensure!(
            airframe.command != Mode::Torque,
            "multirotor.command: MAVLink carries a body rate or an attitude, not a torque"
        );
        if let Some(hover) = hover {
            check::within("onboard.mavlink.throttle.hover", hover, *HOVER_RANGE.start(), *HOVER_RANGE.end())?;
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
