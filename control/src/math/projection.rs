//! The projection operator, in discrete time.
//!
//! A law takes its step and then moves to the nearest point of the ball `|w| ≤ radius`. For any `w*` in the ball
//! this cannot increase `|w - w*|`, which is the one property of the continuous operator that Lyapunov's argument
//! uses. Unlike an Euler step of that operator, it holds the bound for any step size.

/// Moves `weights` to the nearest point of the ball. Weights that are not finite have none, and become zero.
#[inline(always)]
pub fn project(weights: &mut [f64], radius: f64) {
    let size = crate::math::vector::dot(weights, weights).sqrt();
    if !size.is_finite() {
        weights.fill(0.0);
    } else if size > radius {
        weights.iter_mut().for_each(|weight| *weight *= radius / size);
    }
}

/// Projects each column: the weights of one output.
pub fn project_columns(weights: &mut nalgebra::DMatrix<f64>, radius: f64) {
    let rows = weights.nrows();
    weights.as_mut_slice().chunks_exact_mut(rows).for_each(|column| project(column, radius));
}
