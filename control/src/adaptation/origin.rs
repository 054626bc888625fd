//! A model's *origin* records the vehicle that it was learned on, so that it is not flown on a different one by
//! mistake.
//!
//! Any vehicle with the same inputs and outputs could run the model. But the residual that it describes belongs to one
//! airframe, and a simulator's aerodynamics are not those of the real vehicle.

use std::fmt;

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};

use crate::check;
use crate::signal::{MAX_OUTPUTS, MAX_STATES};

/// Two multirotors count as the same airframe if their masses are within this ratio. It allows for another battery or a
/// small payload.
const MAX_MASS_RATIO: f64 = 1.25;
/// Their thrust limits must be within this ratio. It is wide, because users often set the limit well below what the
/// rotors can give.
const MAX_THRUST_RATIO: f64 = 2.0;
/// Two linear plants count as the same if their matrices differ by at most this fraction of the larger Frobenius norm.
/// It is about as strict as the test of the masses.
const MAX_MATRIX_DIFFERENCE: f64 = 0.25;
/// The longest name of a kind of command, in bytes. The name is printed, and may come from an untrusted file.
const MAX_COMMAND_LENGTH: usize = 16;

/// Identifies the vehicle that a model was learned on, or the one that is about to fly it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Origin {
    /// Whether the vehicle is a simulated one.
    pub simulated: bool,
    pub vehicle: Nominal,
}

/// The parameters that identify a vehicle's nominal model. A residual has a meaning only relative to that model.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Nominal {
    /// A multirotor, with its `mass` in kg, its `max_thrust` in N, and its value of `multirotor.command`.
    Multirotor { mass: f64, max_thrust: f64, command: String },
    /// A linear plant, with the entries of its matrices `A` and `B` row by row.
    Linear { a: Vec<f64>, b: Vec<f64> },
}

impl Nominal {
    /// Returns whether the two are similar enough to count as the same kind of vehicle.
    pub fn is_like(&self, other: &Self) -> bool {
        let near = |a: f64, b: f64, ratio: f64| a.max(b) <= ratio * a.min(b);
        let near_matrix = |a: &[f64], b: &[f64]| {
            let [a_squared, b_squared] = [a, b].map(|matrix| matrix.iter().map(|x| x * x).sum::<f64>());
            let difference_squared: f64 = a.iter().zip(b).map(|(a, b)| (a - b).powi(2)).sum();
            a.len() == b.len() && difference_squared <= MAX_MATRIX_DIFFERENCE.powi(2) * a_squared.max(b_squared)
        };
        match (self, other) {
            (
                Self::Multirotor { mass, max_thrust, command },
                Self::Multirotor { mass: other_mass, max_thrust: other_thrust, command: other_command },
            ) => {
                near(*mass, *other_mass, MAX_MASS_RATIO)
                    && near(*max_thrust, *other_thrust, MAX_THRUST_RATIO)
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
    /// Checks the sizes and ranges of an origin that was read from a file or from the network.
    pub fn check(&self) -> Result<()> {
        match &self.vehicle {
            Nominal::Multirotor { mass, max_thrust, command } => {
                let is_name = command.len() <= MAX_COMMAND_LENGTH
                    && command.bytes().all(|byte| byte.is_ascii_lowercase() || byte == b'_');
                ensure!(is_name, "origin.command: {command:.40?} is not a kind of command");
                check::positive("origin.mass", *mass).and(check::positive("origin.max_thrust", *max_thrust))
            }
            Nominal::Linear { a, b } => {
                ensure!(
                    a.len() <= MAX_STATES * MAX_STATES && b.len() <= MAX_STATES * MAX_OUTPUTS,
                    "origin: the plant has more than {MAX_STATES} states or more than {MAX_OUTPUTS} inputs"
                );
                check::bounded("origin.a", a).and(check::bounded("origin.b", b))
            }
        }
    }

    /// Returns whether the two may train one model together. They must be similar, and both real or both simulated.
    pub fn is_like(&self, other: &Self) -> bool {
        self.simulated == other.simulated && self.vehicle.is_like(&other.vehicle)
    }

    /// Returns whether a model with this origin may fly on `vehicle`.
    ///
    /// A model from real flights may be tried in a simulator, but one from a simulator may not fly a real vehicle.
    pub fn suits(&self, vehicle: &Self) -> bool {
        (vehicle.simulated || !self.simulated) && self.vehicle.is_like(&vehicle.vehicle)
    }

    /// Is like [`Self::suits`], but fails with a message that describes both vehicles.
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
