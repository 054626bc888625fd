//! Model reference control of a linear plant. With the error `e = x - x_rm`, the command is
//!
//! ```text
//! u = -k_x (x_rm + e) + k_r r - k_e e - f̂
//! ```
//!
//! For `k_e = 0` and no lag, this is `u = -k_x x + k_r r - f̂` of Joshi (2020). The optimal feedback `k_e` makes the error
//! decay faster than the reference model moves. `e` is predicted across the delay. `x_rm` and `r` are taken later still,
//! at the time when the command has passed through the actuator's lag.

use anyhow::{Context as _, Result};
use nalgebra::DMatrix;

use crate::dynamics::linear::flow::multiply_add;
use crate::dynamics::linear::system::{Matrices, System, fastest_rate};
use crate::gains::Gains;
use crate::math::lyapunov;
use crate::signal::{Outputs, States, zeros};

/// The default bandwidth of `k_e` times the loop's latency, with the delay predictor and without it. Both were chosen
/// on the wing-rock scenario, for a small error within its limit on the RMS command change.
const BANDWIDTH_PREDICTED: f64 = 0.9;
const BANDWIDTH_DELAYED: f64 = 0.4;
/// The default weight of the states that are not tracked. It is just enough to make `Q` positive definite.
const UNTRACKED_WEIGHT: f64 = 0.002;

/// A linear plant's predicted error and its reference, from which the later stages compute the command.
pub(crate) struct LinearPreview {
    /// `e`, as predicted across the delay.
    pub error: States,
    /// `x_rm + e` and `r` at the time when the command has its effect.
    pub state: States,
    pub r: Outputs,
}

pub(crate) struct ModelReferenceControl {
    k_x: DMatrix<f64>,
    k_r: DMatrix<f64>,
    k_e: DMatrix<f64>,
    /// `B'P`, where `P` solves the Lyapunov equation of the error under all the feedback.
    b_p: DMatrix<f64>,
    /// The bandwidth of the error's dynamics, rad/s.
    pub bandwidth: f64,
    /// The norm of `B'PB`.
    pub error_gain: f64,
}

impl ModelReferenceControl {
    /// `latency` is the loop's, in seconds, and `predicts` says whether the state is filtered and predicted.
    pub fn new(system: &System, matrices: &Matrices, latency: f64, predicts: bool, gains: &mut Gains) -> Result<Self> {
        let Matrices { b, reference_a, .. } = matrices;
        let default = if predicts { BANDWIDTH_PREDICTED } else { BANDWIDTH_DELAYED } / latency;
        let feedback =
            gains.get("feedback", default, "bandwidth that the feedback adds to the reference model's, rad/s");
        let untracked =
            gains.get("untracked_weight", UNTRACKED_WEIGHT, "weight of the untracked states in that feedback and in Q");
        let weights = DMatrix::from_fn(b.nrows(), b.nrows(), |row, column| {
            let weight = if system.tracked.contains(&row) { 1.0 } else { untracked.max(1e-9) };
            let scale = system.state_scale.as_ref().map_or(1.0, |scale| scale[row]);
            if row == column { weight / scale.powi(2) } else { 0.0 }
        });
        let k_e = lyapunov::lqr_with_bandwidth(reference_a, b, &weights, feedback);
        let q = if feedback > 0.0 && system.q.is_none() { &weights } else { &matrices.q };
        let p = lyapunov::solve(&(reference_a - b * &k_e), q).context("linear: the closed loop is not stable")?;
        let norm_times_b = |b_p: &DMatrix<f64>| (b_p * b).singular_values().max();
        let mut b_p = b.tr_mul(&p);
        if feedback > 0.0 {
            // With `B'PB` scaled to one, an adaptation gain means the same whatever the feedback is.
            b_p /= norm_times_b(&b_p);
        }
        let (bandwidth, error_gain) = (feedback + fastest_rate(reference_a), norm_times_b(&b_p));
        Ok(Self { k_x: matrices.k_x.clone(), k_r: matrices.k_r.clone(), k_e, b_p, bandwidth, error_gain })
    }

    /// The command `u`, with `k_e` multiplied by `bandwidth_factor`.
    pub fn command(&self, preview: &LinearPreview, residual: &[f64], bandwidth_factor: f64) -> Outputs {
        let mut u: Outputs = zeros(residual.len());
        multiply_add(&mut u, -bandwidth_factor, &self.k_e, &preview.error, 0.0);
        multiply_add(&mut u, -1.0, &self.k_x, &preview.state, 1.0);
        multiply_add(&mut u, 1.0, &self.k_r, &preview.r, 1.0);
        u.iter_mut().zip(residual).for_each(|(u, residual)| *u -= residual);
        u
    }

    /// The tracking error `s = B'Pe` on which the laws adapt.
    pub fn tracking_error(&self, error: &[f64]) -> Outputs {
        let mut tracking_error = zeros(self.b_p.nrows());
        multiply_add(&mut tracking_error, 1.0, &self.b_p, error, 0.0);
        tracking_error
    }
}
