//! A linear plant `x' = Ax + B(actuator + f) + wing rock`, with a lagging and limited actuator.

use anyhow::{Context, Result, ensure};
use dmrac_control::dynamics::actuator::{Lag, steps};
use dmrac_control::dynamics::linear::flow::Flow;
use dmrac_control::dynamics::linear::system::{Matrices, System, plant_matrices};
use dmrac_control::guidance::trajectory::Trajectory;
use dmrac_control::signal::{Outputs, zeros};
use dmrac_control::{Command, Input, check};
use nalgebra::{DMatrix, DVector, DVectorView};
use serde::Deserialize;

use crate::Setup;
use crate::plant::{Plant, Truth};
use crate::random::{Random, Stream};

/// The longest time, in seconds, for which the nonlinear terms are held.
const STEP: f64 = 0.001;

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Parameters {
    a: Vec<Vec<f64>>,
    b: Vec<Vec<f64>>,
    #[serde(default)]
    lag: f64,
    max_input: Option<Vec<f64>>,
    /// A constant `f`.
    bias: Option<Vec<f64>>,
    /// The weights of `1, φ, p, |φ|p, |p|p, φ³` in the roll acceleration, where `x = [φ, p]`.
    wing_rock: Option<[f64; 6]>,
}

pub(crate) struct Linear {
    parameters: Parameters,
    a: DMatrix<f64>,
    /// `B`, and a last column through which the wing rock acts.
    b: DMatrix<f64>,
    flow: Flow,
    x: DVector<f64>,
    actuator: Outputs,
    nominal: Matrices,
    tracked: Vec<usize>,
    reference: Flow,
    x_rm: DVector<f64>,
    trajectory: Trajectory,
    supplies_reference: bool,
    noise: f64,
    random: Random,
}

impl Linear {
    /// `system` and `own_trajectory` are the controller's, and only serve to keep the score.
    pub fn new(
        setup: &Setup,
        parameters: &Parameters,
        system: &System,
        own_trajectory: &Trajectory,
        seed: u64,
    ) -> Result<Self> {
        let nominal = system.check()?;
        let (a, b) = check::under("linear", plant_matrices(&parameters.a, &parameters.b))?;
        let (states, inputs) = b.shape();
        ensure!(b.shape() == nominal.b.shape(), "linear.b: wrong shape: the controller's is {:?}", nominal.b.shape());
        ensure!(
            setup.wind == Default::default() && setup.faults == Default::default(),
            "wind, faults: only a quadrotor has these"
        );
        check::under("linear", parameters.check(states, inputs))?;
        let start = setup.start.clone().unwrap_or(vec![0.0; states]);
        check::vector("start", &start, states)?;
        let trajectory = setup.trajectory.as_ref().unwrap_or(own_trajectory).clone();
        check::under("trajectory", trajectory.check(nominal.reference_b.ncols()))?;
        let mut b = b.insert_column(inputs, 0.0);
        *b.as_mut_slice().last_mut().context("linear.b: it is empty")? = 1.0;
        Ok(Self {
            parameters: parameters.clone(),
            flow: Flow::new(&a, &b),
            a,
            b,
            x: start.clone().into(),
            actuator: zeros(inputs),
            tracked: system.tracked.clone(),
            reference: Flow::new(&nominal.reference_a, &nominal.reference_b),
            nominal,
            x_rm: start.into(),
            trajectory,
            supplies_reference: setup.trajectory.is_some(),
            noise: setup.sensors.state,
            random: Random::new(seed, Stream::Sensors),
        })
    }

    fn reference_command(&self, t: f64) -> Outputs {
        (0..self.nominal.reference_b.ncols()).map(|axis| self.trajectory.sample(t, axis, 0.0, 0.0)[0]).collect()
    }

    /// What multiplies `b`, for this output of the actuator.
    fn drive(&self, actuator: impl Iterator<Item = f64>) -> dmrac_control::signal::States {
        let wing_rock = self.parameters.wing_rock.map_or(0.0, |weights| {
            let (roll, rate) = (self.x[0], self.x[1]);
            let terms = [1.0, roll, rate, roll.abs() * rate, rate.abs() * rate, roll.powi(3)];
            weights.iter().zip(terms).map(|(weight, term)| weight * term).sum()
        });
        let bias = |input: usize| self.parameters.bias.as_ref().map_or(0.0, |bias| bias[input]);
        actuator.enumerate().map(|(input, value)| value + bias(input)).chain([wing_rock]).collect()
    }
}

impl Parameters {
    fn check(&self, states: usize, inputs: usize) -> Result<()> {
        check::within("lag", self.lag, 0.0, 1.0)?;
        for (key, values) in [("max_input", &self.max_input), ("bias", &self.bias)] {
            values.iter().try_for_each(|values| check::vector(key, values, inputs))?;
        }
        self.max_input.iter().flatten().try_for_each(|limit| check::positive("max_input", *limit))?;
        ensure!(self.wing_rock.is_none() || states == 2, "wing_rock: needs the two states roll and roll rate");
        check::bounded("wing_rock", &self.wing_rock.unwrap_or_default())
    }
}

impl Plant for Linear {
    fn neutral(&self) -> Command {
        Command::Vector { u: zeros(self.actuator.len()) }
    }

    fn measure(&mut self, t: f64) -> Input {
        let x = self.x.iter().map(|state| state + self.random.normal(self.noise)).collect();
        Input::Vector { x, r: self.supplies_reference.then(|| self.reference_command(t)) }
    }

    fn advance(&mut self, t: f64, dt: f64, command: &Outputs) {
        let reference_command = self.reference_command(t + dt / 2.0);
        self.reference.advance(&mut self.x_rm, &reference_command, dt);
        let (count, dt) = steps(dt, STEP);
        let lag = Lag::new(self.parameters.lag, dt);
        for _ in 0..count {
            let mut mean = command.clone();
            for (input, (mean, actuator)) in mean.iter_mut().zip(&mut self.actuator).enumerate() {
                let limit = self.parameters.max_input.as_ref().map_or(f64::INFINITY, |limits| limits[input]);
                *mean = lag.follow(actuator, mean.clamp(-limit, limit));
            }
            let drive = self.drive(mean.into_iter());
            self.flow.advance(&mut self.x, &drive, dt);
        }
    }

    fn error(&self, _: f64) -> f64 {
        self.tracked.iter().map(|state| (self.x[*state] - self.x_rm[*state]).powi(2)).sum::<f64>().sqrt()
    }

    fn truth(&self, t: f64) -> Truth {
        let tracked = |x: &DVector<f64>| self.tracked.iter().map(|state| x[*state]).collect();
        let rate = &self.a * &self.x + &self.b * DVectorView::from(&self.drive(self.actuator.iter().copied())[..]);
        let residual =
            &self.nominal.b_inverse * (rate - &self.nominal.a * &self.x) - DVectorView::from(&self.actuator[..]);
        Truth { t, output: tracked(&self.x), reference: tracked(&self.x_rm), residual: residual.as_slice().into() }
    }
}
