//! A linear plant `x' = Ax + B(u + f)` and the reference model `x' = A_rm x + B_rm r` that it is to follow.

use anyhow::{Context, Result, ensure};
use nalgebra::DMatrix;
use serde::Deserialize;

use crate::check;
use crate::dynamics::actuator::MAX_DELAY;
use crate::math::lyapunov;
use crate::signal::{MAX_OUTPUTS, MAX_STATES};

/// The fastest plant or reference model, as the size of its `A` in 1/s. It bounds the work of one tick.
const MAX_RATE: f64 = 1e4;

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct System {
    pub a: Vec<Vec<f64>>,
    pub b: Vec<Vec<f64>>,
    pub reference_a: Vec<Vec<f64>>,
    pub reference_b: Vec<Vec<f64>>,
    /// The `Q` of the Lyapunov equation; the identity if left out.
    pub q: Option<Vec<Vec<f64>>>,
    /// The states whose error counts.
    #[serde(default = "first_state")]
    pub tracked: Vec<usize>,
    /// Seconds from a measurement until its command reaches the actuator.
    #[serde(default)]
    pub delay: f64,
    /// The actuator's time constant, in seconds.
    #[serde(default)]
    pub lag: f64,
    /// The largest size of each entry of `u`.
    pub max_input: Option<Vec<f64>>,
    /// The typical size of each state; ones if left out.
    pub state_scale: Option<Vec<f64>>,
    /// The typical size of `f`.
    #[serde(default = "one")]
    pub residual_scale: f64,
    /// The least standard deviation of a measured state.
    #[serde(default = "default_noise")]
    pub noise: f64,
}

fn first_state() -> Vec<usize> {
    vec![0]
}

fn one() -> f64 {
    1.0
}

fn default_noise() -> f64 {
    0.002
}

/// A system that has been checked.
#[derive(Clone)]
pub struct Matrices {
    pub a: DMatrix<f64>,
    pub b: DMatrix<f64>,
    /// The left inverse of `b`.
    pub b_inverse: DMatrix<f64>,
    pub reference_a: DMatrix<f64>,
    pub reference_b: DMatrix<f64>,
    pub q: DMatrix<f64>,
    /// `A - B·k_x = A_rm` and `B·k_r = B_rm`.
    pub k_x: DMatrix<f64>,
    pub k_r: DMatrix<f64>,
}

/// Reads the `a` and `b` of a plant.
pub fn plant_matrices(a: &[Vec<f64>], b: &[Vec<f64>]) -> Result<(DMatrix<f64>, DMatrix<f64>)> {
    dynamics(["a", "b"], a, b, a.len())
}

fn dynamics(keys: [&str; 2], a: &[Vec<f64>], b: &[Vec<f64>], states: usize) -> Result<(DMatrix<f64>, DMatrix<f64>)> {
    ensure!(states <= MAX_STATES, "{}: at most {MAX_STATES} states, not {states}", keys[0]);
    let (a, b) = (check::matrix(keys[0], a, states, Some(states))?, check::matrix(keys[1], b, states, None)?);
    ensure!(b.ncols() <= MAX_OUTPUTS, "{}: at most {MAX_OUTPUTS} columns, not {}", keys[1], b.ncols());
    ensure!(fastest_rate(&a) <= MAX_RATE, "{}: it has a mode faster than {MAX_RATE} rad/s", keys[0]);
    Ok((a, b))
}

/// An upper bound on the size of the eigenvalues that hardly depends on the states' units.
pub fn fastest_rate(a: &DMatrix<f64>) -> f64 {
    a.pow(8).norm().powf(1.0 / 8.0)
}

impl System {
    /// Errors name a key inside the system's table.
    pub fn check(&self) -> Result<Matrices> {
        let (a, b) = plant_matrices(&self.a, &self.b)?;
        let states = a.nrows();
        let (reference_a, reference_b) =
            dynamics(["reference_a", "reference_b"], &self.reference_a, &self.reference_b, states)?;
        let q = match &self.q {
            Some(q) => check::matrix("q", q, states, Some(states))?,
            None => DMatrix::identity(states, states),
        };
        ensure!(q == q.transpose() && q.clone().cholesky().is_some(), "q: must be symmetric and positive definite");
        ensure!(
            lyapunov::solve(&reference_a, &q).is_some(),
            "reference_a: the reference model is not stable: every eigenvalue needs a negative real part"
        );
        let b_inverse = (b.tr_mul(&b).cholesky().map(|gram| gram.solve(&b.transpose())))
            .filter(|inverse| (inverse * &b).is_identity(1e-6))
            .context("b: its columns must be independent, and none zero")?;
        let matched = |key: &str, what: &str, wanted: DMatrix<f64>| {
            let gain = &b_inverse * &wanted;
            let gap = (&b * &gain - &wanted).norm();
            ensure!(
                gap <= 1e-6 * wanted.norm(),
                "{key}: the reference model cannot be matched: no gain K gives B·K = {what} (the nearest is {gap:.3e} off)"
            );
            Ok(gain)
        };
        let k_x = matched("reference_a", "a - reference_a", &a - &reference_a)?;
        let k_r = matched("reference_b", "reference_b", reference_b.clone())?;
        self.check_sizes(states, b.ncols())?;
        Ok(Matrices { a, b, b_inverse, reference_a, reference_b, q, k_x, k_r })
    }

    fn check_sizes(&self, states: usize, inputs: usize) -> Result<()> {
        ensure!(
            !self.tracked.is_empty() && self.tracked.iter().all(|state| *state < states),
            "tracked: needs at least one state, each counted from 0 and below {states}"
        );
        for (key, sizes, len) in [("max_input", &self.max_input, inputs), ("state_scale", &self.state_scale, states)] {
            if let Some(sizes) = sizes {
                check::vector(key, sizes, len)?;
                sizes.iter().try_for_each(|size| check::positive(key, *size))?;
            }
        }
        check::within("delay", self.delay, 0.0, MAX_DELAY)?;
        check::within("lag", self.lag, 0.0, 1.0)?;
        check::positive("residual_scale", self.residual_scale)?;
        check::within("noise", self.noise, 1e-9, 1e3)
    }
}
