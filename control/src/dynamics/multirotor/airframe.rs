//! The `[multirotor]` table: the parameters of a multirotor's nominal model, and the limits on its commands.

use anyhow::{Result, ensure};
use nalgebra::Vector3;
use serde::Deserialize;

use crate::dynamics::actuator::MAX_DELAY;
use crate::{GRAVITY, check};

/// What the controller commands in addition to the collective thrust.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Mode {
    /// A torque in the body frame, which goes straight to the motors' mixer.
    Torque,
    /// A body rate, which the autopilot's rate loop follows.
    #[default]
    BodyRate,
    /// An attitude, which the autopilot's attitude and rate loops follow.
    Attitude,
}

/// A multirotor, as the user describes it to the controller.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Airframe {
    /// The mass, in kg.
    pub mass: f64,
    /// The largest thrust of all rotors together, in N.
    pub max_thrust: f64,
    /// The seconds from a measurement until the command that is computed from it reaches the vehicle.
    pub delay: f64,
    /// The time constant of the motors, in seconds.
    pub motor_lag: f64,
    /// The sample period that the gains are designed for, in seconds. The gains are lowered if states arrive less
    /// often.
    #[serde(default = "default_period")]
    pub period: f64,
    /// What is commanded in addition to the thrust.
    #[serde(default)]
    pub command: Mode,
    /// The time constant of the autopilot's rate loop, which is one over its gain, in seconds. It is needed when
    /// commanding body rate or attitude.
    pub rate_lag: Option<f64>,
    /// The time constant of the autopilot's attitude loop, in seconds. It is needed when commanding attitude.
    pub attitude_lag: Option<f64>,
    /// The principal moments of inertia, in kg·m². They are needed when commanding torque.
    pub inertia: Option<Vector3<f64>>,
    /// The largest angle from the vertical that is commanded, in radians.
    #[serde(default = "default_max_tilt")]
    pub max_tilt: f64,
    /// The largest magnitude of a commanded body rate, in rad/s.
    #[serde(default = "default_max_body_rate")]
    pub max_body_rate: f64,
    /// The largest angular acceleration that is commanded about each body axis, in rad/s².
    #[serde(default = "default_max_angular_acceleration")]
    pub max_angular_acceleration: Vector3<f64>,
    /// The limits on the RMS change of the command from one tick to the next, above which the gains are lowered. The
    /// first is for the angular acceleration, in rad/s², and the second for the thrust divided by the mass, in m/s².
    #[serde(rename = "max_roughness", default = "default_max_command_change")]
    pub max_command_change: [f64; 2],
    /// A lower bound on the standard deviation of the measured velocity's noise, in m/s.
    #[serde(default = "default_noise")]
    pub velocity_noise: f64,
    /// A lower bound on the standard deviation of the measured body rate's noise, in rad/s.
    #[serde(default = "default_noise")]
    pub body_rate_noise: f64,
}

fn default_period() -> f64 {
    crate::dynamics::NOMINAL_PERIOD
}

/// This is 60°, at which holding the height takes twice the weight in thrust.
fn default_max_tilt() -> f64 {
    1.05
}

fn default_max_body_rate() -> f64 {
    10.0
}

/// The limit on yaw is the lowest, because only the rotors' drag produces a yaw torque.
fn default_max_angular_acceleration() -> Vector3<f64> {
    Vector3::new(120.0, 120.0, 10.0)
}

/// These values trade tracking error against the noise that reaches the motors.
fn default_max_command_change() -> [f64; 2] {
    [4.0, 0.18]
}

fn default_noise() -> f64 {
    0.01
}

/// The model of the autopilot's inner loops, which lie between a command and the motors. It is a [`Mode`] together with
/// the parameters of [`Airframe`] that the mode needs.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Autopilot {
    Torque { inertia: Vector3<f64> },
    BodyRate { rate_lag: f64 },
    Attitude { rate_lag: f64, attitude_lag: f64 },
}

impl Airframe {
    /// Checks every value, and returns the model of the inner loops. An error names its key without the table's name.
    pub(crate) fn check(&self) -> Result<Autopilot> {
        self.check_ranges()?;
        self.inner_loops()
    }

    fn check_ranges(&self) -> Result<()> {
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
        self.max_command_change.iter().try_for_each(|limit| check::positive("max_roughness", *limit))?;
        self.inertia.iter().flatten().try_for_each(|moment| check::positive("inertia", *moment))?;
        for (key, lag) in [("rate_lag", self.rate_lag), ("attitude_lag", self.attitude_lag)] {
            lag.into_iter().try_for_each(|lag| check::within(key, lag, 0.002, 1.0))?;
        }
        Ok(())
    }

    fn inner_loops(&self) -> Result<Autopilot> {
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
