//! The reference and the score for any plant with a vector state.
//!
//! Its controller makes such a plant follow the reference model `x_rm' = A_rm·x_rm + B_rm·r`. The simulator integrates
//! a copy of that model from the true starting state, so that the score does not rely on the controller's own.

use anyhow::{Context, Result, ensure};
use dmrac_control::check;
use dmrac_control::dynamics::linear::flow::Flow;
use dmrac_control::dynamics::linear::system::Matrices;
use dmrac_control::guidance::trajectory::Trajectory;
use dmrac_control::signal::Outputs;
use nalgebra::{DVector, DVectorView};

use crate::plant::Conditions;
use crate::score::Truth;

pub(crate) struct TrueReference {
    nominal: Matrices,
    /// The indices of the states whose error is scored.
    tracked: Vec<usize>,
    flow: Flow,
    x_rm: DVector<f64>,
    trajectory: Trajectory,
    sends_reference: bool,
}

impl TrueReference {
    /// Checks that the controller suits a plant with this many states and inputs. Returns the model and the starting
    /// state, which is the scenario's `start` or else zero.
    pub fn new(conditions: &Conditions, states: usize, inputs: usize) -> Result<(Self, DVector<f64>)> {
        let vehicle = conditions.controller.vehicle()?;
        let system =
            vehicle.linearisation().context("controller: this plant needs a controller with a reference model")?;
        let table = format!("controller.{}", vehicle.name());
        let nominal = check::under(&table, system.check())?;
        let (rows, columns) = nominal.b.shape();
        ensure!(
            (rows, columns) == (states, inputs),
            "{table}.b: wrong shape: it has {rows} row(s) and {columns} column(s), but the plant has \
             {states} state(s) and {inputs} input(s)"
        );
        let start = conditions.start.map_or(DVector::zeros(states), DVector::from_column_slice);
        check::vector("start", start.as_slice(), states)?;
        let model = Self {
            tracked: system.tracked.clone(),
            flow: Flow::new(&nominal.reference_a, &nominal.reference_b),
            nominal,
            x_rm: start.clone(),
            trajectory: conditions.trajectory.clone(),
            sends_reference: conditions.sends_reference,
        };
        Ok((model, start))
    }

    /// The reference command `r` at time `t`.
    fn command(&self, t: f64) -> Outputs {
        (0..self.nominal.reference_b.ncols()).map(|axis| self.trajectory.sample(t, axis, 0.0, 0.0)[0]).collect()
    }

    /// The `r` to send with the state at time `t`. There is none if the controller flies its own trajectory.
    pub fn command_to_send(&self, t: f64) -> Option<Outputs> {
        self.sends_reference.then(|| self.command(t))
    }

    /// Integrates from `t` to `t + dt`, with `r` held at its value in the middle of that interval.
    pub fn advance(&mut self, t: f64, dt: f64) {
        let command = self.command(t + dt / 2.0);
        self.flow.advance(self.x_rm.as_mut_slice(), &command, dt);
    }

    /// The distance of the tracked states from the reference model's.
    pub fn error(&self, x: &DVector<f64>) -> f64 {
        self.tracked.iter().map(|state| (x[*state] - self.x_rm[*state]).powi(2)).sum::<f64>().sqrt()
    }

    /// The truth about a plant whose state `x` has the derivative `x_rate` while its actuators deliver `u`. The
    /// residual is the `f` that best satisfies the controller's nominal model `x' = A·x + B·(u + f)`. For a
    /// controller whose nominal model is not linear, that is its linearisation, and the plant may replace the residual.
    pub fn truth(&self, t: f64, x: &DVector<f64>, x_rate: DVector<f64>, u: &[f64]) -> Truth {
        let tracked = |x: &DVector<f64>| self.tracked.iter().map(|state| x[*state]).collect();
        let residual = &self.nominal.b_inverse * (x_rate - &self.nominal.a * x) - DVectorView::from(u);
        Truth { t, output: tracked(x), reference: tracked(&self.x_rm), residual: residual.as_slice().into() }
    }
}
