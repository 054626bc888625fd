//! A scenario's `[sensors]` table: the noise and the delay of the measured state.

use anyhow::Result;
use dmrac_control::check;
use dmrac_control::dynamics::actuator::MAX_DELAY;
use serde::Deserialize;

/// All fields but `delay` are standard deviations of white noise.
#[derive(Clone, Copy, Debug, Default, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub(crate) struct Sensors {
    /// For a multirotor, in m, m/s, rad and rad/s.
    pub position: f64,
    pub velocity: f64,
    pub attitude: f64,
    pub body_rate: f64,
    /// For a plant whose state is a vector. It applies to every entry.
    pub state: f64,
    /// The time from a measurement until the state is sent, s.
    pub delay: f64,
}

impl Sensors {
    pub fn check(&self) -> Result<()> {
        check::not_negative("position", self.position)?;
        check::not_negative("velocity", self.velocity)?;
        check::not_negative("attitude", self.attitude)?;
        check::not_negative("body_rate", self.body_rate)?;
        check::not_negative("state", self.state)?;
        check::within("delay", self.delay, 0.0, MAX_DELAY)
    }
}
