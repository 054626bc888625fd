//! The vehicle that a model was learned on. A model's numbers fit any vehicle with the same features, but they describe
//! only that airframe, and a simulator's aerodynamics are not the real ones.

use std::fmt;

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};

use crate::check;
use crate::signal::{MAX_OUTPUTS, MAX_STATES};

/// Masses within this ratio are those of one airframe, with another battery or a small payload.
const MASS_RATIO: f64 = 1.25;
/// The same for the thrust limit, which users often set well below what the rotors give.
const THRUST_RATIO: f64 = 2.0;
/// Linear plants are alike if their matrices differ by at most this share of their Frobenius norms.
const MATRIX_SHARE: f64 = 0.25;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Origin {
    pub simulated: bool,
    pub vehicle: Nominal,
}

/// The parts of the nominal model from which a residual is measured.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Nominal {
    /// In kg and N. `command` is as in the configuration.
    Multirotor { mass: f64, max_thrust: f64, command: String },
    /// Each matrix row by row.
    Linear { a: Vec<f64>, b: Vec<f64> },
}

impl Nominal {
    pub fn is_like(&self, other: &Self) -> bool {
        let near = |a: f64, b: f64, ratio: f64| a.max(b) <= ratio * a.min(b);
        let near_matrix = |a: &[f64], b: &[f64]| {
            let [own, other] = [a, b].map(|matrix| matrix.iter().map(|x| x * x).sum::<f64>());
            let difference: f64 = a.iter().zip(b).map(|(a, b)| (a - b).powi(2)).sum();
            a.len() == b.len() && difference <= MATRIX_SHARE.powi(2) * own.max(other)
        };
        match (self, other) {
            (
                Self::Multirotor { mass, max_thrust, command },
                Self::Multirotor { mass: other_mass, max_thrust: other_thrust, command: other_command },
            ) => {
                near(*mass, *other_mass, MASS_RATIO)
                    && near(*max_thrust, *other_thrust, THRUST_RATIO)
                    && command == other_command
            }
            (Self::Linear { a, b }, Self::Linear { a: other_a, b: other_b }) => {
                near_matrix(a, other_a) && near_matrix(b, other_b)
            }
            _ => false,
        }
    }
}

impl Origin {
    /// For one that comes from a file or over the network.
    pub fn check(&self) -> Result<()> {
        match &self.vehicle {
            Nominal::Multirotor { mass, max_thrust, command } => {
                let plain =
                    command.len() <= 16 && command.bytes().all(|byte| byte.is_ascii_lowercase() || byte == b'_');
                ensure!(plain, "origin.command: {command:.40?} is not a kind of command");
                check::positive("origin.mass", *mass).and(check::positive("origin.max_thrust", *max_thrust))
            }
            Nominal::Linear { a, b } => {
                ensure!(
                    a.len() <= MAX_STATES * MAX_STATES && b.len() <= MAX_STATES * MAX_OUTPUTS,
                    "origin: it is too large"
                );
                check::bounded("origin.a", a).and(check::bounded("origin.b", b))
            }
        }
    }

    /// Whether the two may learn together.
    pub fn is_like(&self, other: &Self) -> bool {
        self.simulated == other.simulated && self.vehicle.is_like(&other.vehicle)
    }

    /// Whether a model from here may fly on `vehicle`. One from real flights may also be rehearsed.
    pub fn suits(&self, vehicle: &Self) -> bool {
        (vehicle.simulated || !self.simulated) && self.vehicle.is_like(&vehicle.vehicle)
    }

    /// [`Self::suits`], with the difference as the error.
    pub fn check_suits(&self, vehicle: &Self) -> Result<()> {
        ensure!(self.suits(vehicle), "it was learned on {self}, and this is {vehicle}");
        Ok(())
    }
}

impl fmt::Display for Origin {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "a {} ", if self.simulated { "simulated" } else { "real" })?;
        match &self.vehicle {
            Nominal::Multirotor { mass, max_thrust, command } => {
                write!(out, "multirotor of {mass} kg and {max_thrust} N, commanded by {}", command.replace('_', " "))
            }
            Nominal::Linear { a, b } => {
                write!(out, "linear plant with a = {:.60} and b = {:.60}", format!("{a:?}"), format!("{b:?}"))
            }
        }
    }
}
