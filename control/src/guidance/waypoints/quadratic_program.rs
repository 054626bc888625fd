//! Solves a convex quadratic program in two variables exactly:
//!
//! ```text
//! minimise  x'Hx/2 - g·x        subject to  normalᵢ · x ≤ limitᵢ
//! ```
//!
//! `H` must be positive definite, and the origin must satisfy every constraint. The solution is then either the
//! unconstrained minimum or lies on an edge of the feasible polygon, and there are few enough edges to try them all.

use arrayvec::ArrayVec;
use nalgebra::{Matrix2, Vector2};

/// The constraints, each as its `normal` and its `limit`. A knot has up to four for each of its two segments.
pub(super) type Constraints = ArrayVec<(Vector2<f64>, f64), 8>;

/// Returns the solution for the Hessian `H` and the linear term `g`.
pub(super) fn solve(hessian: &Matrix2<f64>, linear: Vector2<f64>, constraints: &Constraints) -> Vector2<f64> {
    let is_feasible = |x: &Vector2<f64>| constraints.iter().all(|(normal, limit)| normal.dot(x) <= *limit);
    if let Some(unconstrained) = hessian.try_inverse().map(|inverse| inverse * linear).filter(is_feasible) {
        return unconstrained;
    }
    let cost = |x: &Vector2<f64>| x.dot(&(hessian * x / 2.0 - linear));
    (0..constraints.len())
        .filter_map(|edge| minimum_on_edge(hessian, linear, constraints, edge))
        .fold(Vector2::zeros(), |best, x| if cost(&x) < cost(&best) { x } else { best })
}

/// Returns the best feasible point at which the constraint `edge` holds with equality, if there is any.
fn minimum_on_edge(
    hessian: &Matrix2<f64>,
    linear: Vector2<f64>,
    constraints: &Constraints,
    edge: usize,
) -> Option<Vector2<f64>> {
    // The edge lies on the line `base + step·direction`, and the other constraints bound the step.
    let (normal, limit) = constraints[edge];
    let (base, direction) = (normal * (limit / normal.norm_squared()), Vector2::new(-normal.y, normal.x));
    let (mut min_step, mut max_step) = (f64::MIN, f64::MAX);
    for (_, (normal, limit)) in constraints.iter().enumerate().filter(|(other, _)| *other != edge) {
        let (slope, slack) = (normal.dot(&direction), limit - normal.dot(&base));
        if slope > 0.0 {
            max_step = max_step.min(slack / slope);
        } else if slope < 0.0 {
            min_step = min_step.max(slack / slope);
        } else if slack < 0.0 {
            return None;
        }
    }
    let best_step = direction.dot(&(linear - hessian * base)) / direction.dot(&(hessian * direction));
    (min_step <= max_step).then(|| base + direction * best_step.clamp(min_step, max_step))
}
