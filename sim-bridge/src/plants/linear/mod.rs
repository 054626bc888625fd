//! A linear plant with optional wing rock: `x' = A·x + B·(u + bias) + wing rock`.
//!
//! `u` is the actuator's output. It follows the command through a saturation and then a first-order lag.

use anyhow::{Result, ensure};
use dmrac_control::dynamics::actuator::{Lag, steps};
use dmrac_control::dynamics::linear::flow::Flow;
use dmrac_control::dynamics::linear::system::plant_matrices;
use dmrac_control::signal::{Outputs, StateForm, States, zeros};
use dmrac_control::{Command, Input, check};
use nalgebra::{DMatrix, DVector, DVectorView};
use serde::Deserialize;

use crate::parts::random::{Random, Stream};
use crate::parts::reference_model::TrueReference;
use crate::plant::{Conditions, Plant, PlantKind};
use crate::score::Truth;

/// The longest integration step, s. The linear part is solved exactly, but the wing rock is held constant over a step,
/// so a shorter step is more accurate and slower.
const MAX_STEP: f64 = 0.001;

/// A scenario's `[linear]` table.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Parameters {
    a: Vec<Vec<f64>>,
    b: Vec<Vec<f64>>,
    /// The actuator's time constant, s.
    #[serde(default)]
    lag: f64,
    /// The saturation limit of each input.
    max_input: Option<Vec<f64>>,
    /// A constant disturbance on each input.
    bias: Option<Vec<f64>>,
    /// The weights of `1, φ, p, |φ|p, |p|p, φ³` in the roll acceleration, where `x = [φ, p]`.
    wing_rock: Option<[f64; 6]>,
}

impl PlantKind for Parameters {
    fn state_form(&self) -> StateForm {
        StateForm::Vector
    }

    /// The table does not say what unit the states have. This is the unit of the wing-rock presets.
    fn error_unit(&self) -> &'static str {
        "rad"
    }

    fn check(&self) -> Result<()> {
        let (states, inputs) = plant_matrices(&self.a, &self.b)?.1.shape();
        check::within("lag", self.lag, 0.0, 1.0)?;
        for (key, values) in [("max_input", &self.max_input), ("bias", &self.bias)] {
            values.iter().try_for_each(|values| check::vector(key, values, inputs))?;
        }
        self.max_input.iter().flatten().try_for_each(|limit| check::positive("max_input", *limit))?;
        ensure!(
            self.wing_rock.is_none() || states == 2,
            "wing_rock: needs a plant with two states, the roll angle and the roll rate, but this one has {states}"
        );
        check::bounded("wing_rock", &self.wing_rock.unwrap_or_default())
    }

    fn build(&self, conditions: &Conditions) -> Result<Box<dyn Plant>> {
        let (a, b) = plant_matrices(&self.a, &self.b)?;
        let (states, inputs) = b.shape();
        let (reference, x) = TrueReference::new(conditions, states, inputs)?;
        let mut b = b.insert_column(inputs, 0.0);
        b[(states - 1, inputs)] = 1.0;
        Ok(Box::new(LinearPlant {
            parameters: self.clone(),
            flow: Flow::new(&a, &b),
            a,
            b,
            x,
            actuator: zeros(inputs),
            reference,
            noise: conditions.sensors.state,
            random: Random::new(conditions.seed, Stream::Sensors),
        }))
    }
}

struct LinearPlant {
    parameters: Parameters,
    a: DMatrix<f64>,
    /// `B`, with one more column through which the wing rock drives the last state.
    b: DMatrix<f64>,
    flow: Flow,
    x: DVector<f64>,
    /// The actuator's output `u`.
    actuator: Outputs,
    reference: TrueReference,
    /// The standard deviation of each measured state.
    noise: f64,
    random: Random,
}

impl LinearPlant {
    /// The vector that multiplies `b`: the actuator's output plus the bias, and then the wing rock.
    fn forcing(&self, actuator: &[f64]) -> States {
        let wing_rock = self.parameters.wing_rock.map_or(0.0, |weights| {
            let (roll, rate) = (self.x[0], self.x[1]);
            let terms = [1.0, roll, rate, roll.abs() * rate, rate.abs() * rate, roll.powi(3)];
            weights.iter().zip(terms).map(|(weight, term)| weight * term).sum()
        });
        let bias = |input: usize| self.parameters.bias.as_ref().map_or(0.0, |bias| bias[input]);
        actuator.iter().enumerate().map(|(input, value)| value + bias(input)).chain([wing_rock]).collect()
    }
}

impl Plant for LinearPlant {
    fn initial_command(&self) -> Command {
        Command::Vector { u: zeros(self.actuator.len()) }
    }

    fn measure(&mut self, t: f64) -> Input {
        let x = self.x.iter().map(|state| state + self.random.normal(self.noise)).collect();
        Input::Vector { x, r: self.reference.command_to_send(t) }
    }

    fn advance(&mut self, t: f64, dt: f64, command: &Outputs) {
        self.reference.advance(t, dt);
        let (count, dt) = steps(dt, MAX_STEP);
        let lag = Lag::new(self.parameters.lag, dt);
        for _ in 0..count {
            let mut mean_output = command.clone();
            for (input, actuator) in self.actuator.iter_mut().enumerate() {
                let limit = self.parameters.max_input.as_ref().map_or(f64::INFINITY, |limits| limits[input]);
                mean_output[input] = lag.follow(actuator, command[input].clamp(-limit, limit));
            }
            let forcing = self.forcing(&mean_output);
            self.flow.advance(self.x.as_mut_slice(), &forcing, dt);
        }
    }

    fn truth(&self, t: f64) -> Truth {
        let x_rate = &self.a * &self.x + &self.b * DVectorView::from(&self.forcing(&self.actuator)[..]);
        self.reference.truth(t, &self.x, x_rate, &self.actuator)
    }

    fn error(&self, _: f64) -> f64 {
        self.reference.error(&self.x)
    }
}
