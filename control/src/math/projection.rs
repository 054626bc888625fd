//! The projection operator of adaptive control, in discrete time.
//!
//! An adaptive law first updates its weights `w`, and then moves them to the nearest point of the ball `|w| ≤ radius`.
//! For any ideal weights `w*` inside the ball, this move cannot increase `|w - w*|`. That is the only property of the
//! continuous-time operator that the Lyapunov argument uses. An Euler step of the continuous-time operator can leave
//! the ball, whereas this form keeps the bound for any step size.

/// Moves `weights` to the nearest point of the ball. If their norm is not finite, they are reset to zero.
#[inline(always)]
pub fn project(weights: &mut [f64], radius: f64) {
    let norm = crate::math::vector::dot(weights, weights).sqrt();
    if !norm.is_finite() {
        weights.fill(0.0);
    } else if norm > radius {
        weights.iter_mut().for_each(|weight| *weight *= radius / norm);
    }
}

/// Projects each column of `weights` separately. A column holds the weights of one output.
pub fn project_columns(weights: &mut nalgebra::DMatrix<f64>, radius: f64) {
    let rows = weights.nrows();
    weights.as_mut_slice().chunks_exact_mut(rows).for_each(|column| project(column, radius));
}
