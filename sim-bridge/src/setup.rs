//! One simulated flight, as a scenario describes it. `docs/configuration.md` gives each key.

use anyhow::{Result, ensure};
use dmrac_control::check;
use dmrac_control::dynamics::actuator::MAX_DELAY;
use dmrac_control::guidance::trajectory::Trajectory;
use serde::Deserialize;

use crate::quadrotor::{Airframe, Faults};
use crate::{linear, wind};

/// A day.
const MAX_SECONDS: f64 = 86_400.0;

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Setup {
    pub seconds: f64,
    /// The error counts from this second on.
    #[serde(default)]
    pub scored_from: f64,
    /// States a second.
    #[serde(default = "default_rate")]
    pub rate: f64,
    /// Seconds from the sending of a command until it acts.
    #[serde(default)]
    pub delay: f64,
    /// A flight has crashed once its error is larger than this.
    #[serde(default = "default_crash_error")]
    pub crash_error: f64,
    /// The position of a quadrotor, or the state of a linear plant.
    pub start: Option<Vec<f64>>,
    /// The reference that the plant sends with each state. Without it the controller flies its own.
    pub trajectory: Option<Trajectory>,
    pub(crate) quadrotor: Option<Airframe>,
    pub(crate) linear: Option<linear::Parameters>,
    #[serde(default)]
    pub(crate) sensors: Sensors,
    #[serde(default)]
    pub(crate) wind: wind::Parameters,
    #[serde(default)]
    pub(crate) faults: Faults,
}

fn default_rate() -> f64 {
    100.0
}

fn default_crash_error() -> f64 {
    3.0
}

/// Standard deviations of white noise, and the age of a state when it is sent.
#[derive(Clone, Copy, Debug, Default, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub(crate) struct Sensors {
    pub position: f64,
    pub velocity: f64,
    pub attitude: f64,
    pub body_rate: f64,
    /// Of each state of a linear plant.
    pub state: f64,
    pub delay: f64,
}

impl Setup {
    pub(crate) fn check(&self) -> Result<()> {
        check::within("seconds", self.seconds, 0.1, MAX_SECONDS)?;
        check::within("rate", self.rate, 10.0, 2000.0)?;
        check::not_negative("scored_from", self.scored_from)?;
        ensure!(
            self.scored_from <= self.seconds - 1.0 / self.rate,
            "scored_from: must be before the flight ends at {} s",
            self.seconds
        );
        check::within("delay", self.delay, 0.0, MAX_DELAY)?;
        check::positive("crash_error", self.crash_error)?;
        let Sensors { position, velocity, attitude, body_rate, state, delay } = self.sensors;
        for (key, noise) in [
            ("position", position),
            ("velocity", velocity),
            ("attitude", attitude),
            ("body_rate", body_rate),
            ("state", state),
        ] {
            check::not_negative(&format!("sensors.{key}"), noise)?;
        }
        check::within("sensors.delay", delay, 0.0, MAX_DELAY)?;
        check::under("wind", self.wind.check())?;
        check::under("faults", self.faults.check())
    }
}
