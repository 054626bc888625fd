//! What the controller is told about a multirotor.

use anyhow::{Result, ensure};
use nalgebra::Vector3;
use serde::Deserialize;

use crate::dynamics::actuator::MAX_DELAY;
use crate::{GRAVITY, check};

/// What is commanded beside the thrust.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Mode {
    Torque,
    #[default]
    BodyRate,
    Attitude,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Airframe {
    /// kg.
    pub mass: f64,
    /// Of all rotors together, N.
    pub max_thrust: f64,
    /// Seconds from a measurement until its command reaches the vehicle.
    pub delay: f64,
    /// The motors' time constant, s.
    pub motor_lag: f64,
    /// The seconds between states that the gains are for. A slower loop gets lower ones.
    #[serde(default = "period")]
    pub period: f64,
    #[serde(default)]
    pub command: Mode,
    /// One over the gain of the autopilot's rate loop, s. Not used when commanding torque.
    pub rate_lag: Option<f64>,
    /// One over the gain of its attitude loop, s. Used only when commanding attitude.
    pub attitude_lag: Option<f64>,
    /// The principal moments, kg·m². Used only when commanding torque.
    pub inertia: Option<Vector3<f64>>,
    /// rad.
    #[serde(default = "max_tilt")]
    pub max_tilt: f64,
    /// rad/s.
    #[serde(default = "max_body_rate")]
    pub max_body_rate: f64,
    /// About each body axis, rad/s².
    #[serde(default = "max_angular_acceleration")]
    pub max_angular_acceleration: Vector3<f64>,
    /// The RMS change from tick to tick that `predictive` keeps to: of the angular acceleration that the motors are
    /// asked for, rad/s², and of the thrust over the mass, m/s².
    #[serde(default = "max_roughness")]
    pub max_roughness: [f64; 2],
    /// The least standard deviation of a measured velocity, m/s.
    #[serde(default = "noise")]
    pub velocity_noise: f64,
    /// The same for a body rate, rad/s.
    #[serde(default = "noise")]
    pub body_rate_noise: f64,
}

fn period() -> f64 {
    crate::dynamics::NOMINAL_PERIOD
}

fn max_tilt() -> f64 {
    1.05
}

fn max_body_rate() -> f64 {
    10.0
}

fn max_angular_acceleration() -> Vector3<f64> {
    Vector3::new(120.0, 120.0, 10.0)
}

fn max_roughness() -> [f64; 2] {
    [4.0, 0.18]
}

fn noise() -> f64 {
    0.01
}

/// The loops that lie between a command and the motors.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Autopilot {
    Torque { inertia: Vector3<f64> },
    BodyRate { rate_lag: f64 },
    Attitude { rate_lag: f64, attitude_lag: f64 },
}

impl Airframe {
    /// Errors name a key inside the airframe's table.
    pub(crate) fn check(&self) -> Result<Autopilot> {
        check::positive("mass", self.mass)?;
        check::positive("max_thrust", self.max_thrust)?;
        let weight = self.mass * GRAVITY;
        ensure!(
            self.max_thrust > weight,
            "max_thrust: {} N cannot lift a mass that weighs {weight:.3} N",
            self.max_thrust
        );
        check::within("delay", self.delay, 0.0, MAX_DELAY)?;
        check::within("motor_lag", self.motor_lag, 0.0, 0.5)?;
        check::within("period", self.period, 1e-4, 0.1)?;
        check::within("max_tilt", self.max_tilt, 0.05, 1.5)?;
        check::positive("max_body_rate", self.max_body_rate)?;
        check::within("velocity_noise", self.velocity_noise, 1e-4, 1.0)?;
        check::within("body_rate_noise", self.body_rate_noise, 1e-4, 1.0)?;
        self.max_angular_acceleration
            .iter()
            .try_for_each(|limit| check::positive("max_angular_acceleration", *limit))?;
        self.max_roughness.iter().try_for_each(|limit| check::positive("max_roughness", *limit))?;
        self.inertia.iter().flatten().try_for_each(|moment| check::positive("inertia", *moment))?;
        for (key, lag) in [("rate_lag", self.rate_lag), ("attitude_lag", self.attitude_lag)] {
            lag.into_iter().try_for_each(|lag| check::within(key, lag, 0.002, 1.0))?;
        }
        let missing = |key: &str, what: &str| anyhow::anyhow!("{key}: missing, and needed when commanding {what}");
        let rate_lag = self.rate_lag.ok_or_else(|| missing("rate_lag", "body rate or attitude"));
        Ok(match self.command {
            Mode::Torque => Autopilot::Torque { inertia: self.inertia.ok_or_else(|| missing("inertia", "torque"))? },
            Mode::BodyRate => Autopilot::BodyRate { rate_lag: rate_lag? },
            Mode::Attitude => Autopilot::Attitude {
                rate_lag: rate_lag?,
                attitude_lag: self.attitude_lag.ok_or_else(|| missing("attitude_lag", "attitude"))?,
            },
        })
    }
}
