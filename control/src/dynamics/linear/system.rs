//! The `[linear]` table: a linear plant, and the reference model that it is to follow.
//!
//! ```text
//! plant:             x' = A x + B (u + f)
//! reference model:   x_rm' = A_rm x_rm + B_rm r
//! ```
//!
//! `f` is the unknown residual. It is assumed to be matched, which means that it enters where the input `u` does.
//! `A_rm` must be Hurwitz, `B` must have full column rank, and there must be gains that meet the matching conditions
//! `A - B·k_x = A_rm` and `B·k_r = B_rm`.

use anyhow::{Context, Result, ensure};
use nalgebra::DMatrix;
use serde::Deserialize;

use crate::check;
use crate::dynamics::actuator::MAX_DELAY;
use crate::math::lyapunov;
use crate::signal::{MAX_OUTPUTS, MAX_STATES};

/// The fastest mode that a plant or a reference model may have, in rad/s. Faster modes need more integration steps, so
/// this bounds the computation in one tick.
const MAX_RATE: f64 = 1e4;
/// The relative error to which the matching conditions and the inverse of `B` must hold. It allows for rounding only.
const MATCHING_TOLERANCE: f64 = 1e-6;

/// A linear plant and its reference model, as the user configures them. Each matrix is a list of rows.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct System {
    /// The plant's state matrix `A`.
    pub a: Vec<Vec<f64>>,
    /// The plant's input matrix `B`.
    pub b: Vec<Vec<f64>>,
    /// The reference model's state matrix `A_rm`.
    pub reference_a: Vec<Vec<f64>>,
    /// The reference model's input matrix `B_rm`.
    pub reference_b: Vec<Vec<f64>>,
    /// The `Q` of the Lyapunov equation. The default is the identity.
    pub q: Option<Vec<Vec<f64>>>,
    /// The indices, from 0, of the states that make up the tracking error.
    #[serde(default = "default_tracked")]
    pub tracked: Vec<usize>,
    /// The seconds from a measurement until the command that is computed from it reaches the actuator.
    #[serde(default)]
    pub delay: f64,
    /// The actuator's time constant, in seconds.
    #[serde(default)]
    pub lag: f64,
    /// The largest magnitude of each entry of `u`. By default there is no limit.
    pub max_input: Option<Vec<f64>>,
    /// The typical magnitude of each state, in that state's unit. The default is one.
    pub state_scale: Option<Vec<f64>>,
    /// The typical magnitude of the residual `f`, in the unit of `u`.
    #[serde(default = "default_residual_scale")]
    pub residual_scale: f64,
    /// A lower bound on the standard deviation of each measured state's noise, in that state's unit.
    #[serde(default = "default_noise")]
    pub noise: f64,
}

fn default_tracked() -> Vec<usize> {
    vec![0]
}

fn default_residual_scale() -> f64 {
    1.0
}

fn default_noise() -> f64 {
    0.002
}

/// The matrices of a [`System`] that has passed its checks, and the gains that are derived from them.
#[derive(Clone)]
pub struct Matrices {
    pub a: DMatrix<f64>,
    pub b: DMatrix<f64>,
    /// The left pseudo-inverse `(B'B)⁻¹B'`.
    pub b_inverse: DMatrix<f64>,
    pub reference_a: DMatrix<f64>,
    pub reference_b: DMatrix<f64>,
    pub q: DMatrix<f64>,
    /// The state feedback that gives `A - B·k_x = A_rm`.
    pub k_x: DMatrix<f64>,
    /// The feed-forward gain that gives `B·k_r = B_rm`.
    pub k_r: DMatrix<f64>,
}

/// Checks the rows of a plant's `A` and `B`, and converts them to matrices.
pub fn plant_matrices(a: &[Vec<f64>], b: &[Vec<f64>]) -> Result<(DMatrix<f64>, DMatrix<f64>)> {
    state_space(["a", "b"], a, b, a.len())
}

/// Checks and converts a state matrix and an input matrix. The keys name them in errors.
fn state_space(
    [a_key, b_key]: [&str; 2],
    a: &[Vec<f64>],
    b: &[Vec<f64>],
    states: usize,
) -> Result<(DMatrix<f64>, DMatrix<f64>)> {
    ensure!(states <= MAX_STATES, "{a_key}: may have at most {MAX_STATES} states, not {states}");
    let (a, b) = (check::matrix(a_key, a, states, Some(states))?, check::matrix(b_key, b, states, None)?);
    ensure!(b.ncols() <= MAX_OUTPUTS, "{b_key}: may have at most {MAX_OUTPUTS} columns, not {}", b.ncols());
    ensure!(fastest_rate(&a) <= MAX_RATE, "{a_key}: it has a mode faster than {MAX_RATE} rad/s");
    Ok((a, b))
}

/// Returns `|A⁸|^(1/8)`, an upper bound on the magnitude of the eigenvalues of `A`, in rad/s.
///
/// By Gelfand's formula, such a root tends to the spectral radius as the power grows. So it depends much less on the
/// units of the states than the norm of `A` does.
pub fn fastest_rate(a: &DMatrix<f64>) -> f64 {
    a.pow(8).norm().powf(1.0 / 8.0)
}

impl System {
    /// Checks every value and the assumptions above, and solves the matching conditions. An error names its key without
    /// the table's name.
    pub fn check(&self) -> Result<Matrices> {
        let (a, b) = plant_matrices(&self.a, &self.b)?;
        let states = a.nrows();
        let (reference_a, reference_b) =
            state_space(["reference_a", "reference_b"], &self.reference_a, &self.reference_b, states)?;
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
            .filter(|inverse| (inverse * &b).is_identity(MATCHING_TOLERANCE))
            .context("b: its columns must be linearly independent")?;
        let matching_gain = |key: &str, formula: &str, wanted: DMatrix<f64>| {
            let gain = &b_inverse * &wanted;
            let error = (&b * &gain - &wanted).norm();
            ensure!(
                error <= MATCHING_TOLERANCE * wanted.norm(),
                "{key}: the reference model cannot be matched: no gain K gives B·K = {formula} (the best K leaves an \
                 error of {error:.3e})"
            );
            Ok(gain)
        };
        let k_x = matching_gain("reference_a", "a - reference_a", &a - &reference_a)?;
        let k_r = matching_gain("reference_b", "reference_b", reference_b.clone())?;
        self.check_ranges(states, b.ncols())?;
        Ok(Matrices { a, b, b_inverse, reference_a, reference_b, q, k_x, k_r })
    }

    fn check_ranges(&self, states: usize, inputs: usize) -> Result<()> {
        ensure!(
            !self.tracked.is_empty() && self.tracked.iter().all(|state| *state < states),
            "tracked: needs the index of at least one state; indices start at 0 and must be below {states}"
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
