//! Solves the Lyapunov equation `A'P + PA = -Q`, and designs linear-quadratic regulators (LQR) with it.
//!
//! The solver is Roberts's matrix sign iteration, with a scale `c` that speeds up convergence:
//!
//! ```text
//! A ← (c·A + A⁻¹/c) / 2        Q ← (c·Q + A⁻ᵀ Q A⁻¹/c) / 2        c = √(|A⁻¹| / |A|)
//! ```
//!
//! `A` tends to `-I` if and only if it is Hurwitz, and `Q` then tends to `2P`. So the solver is also a test of
//! stability. These functions allocate, and are meant for the design of a controller and not for the tick.

use nalgebra::DMatrix;

/// Both iterations converge quadratically near their solution, so one that needs this many steps has failed.
const MAX_ITERATIONS: usize = 100;
/// The eigenvalues are shifted right by this fraction of the norm of `A`, so that rounding cannot make an undamped mode
/// look stable.
const STABILITY_MARGIN: f64 = 1e-12;
/// The sign iteration has converged when `A` is this close to `-I`, which leaves room for rounding.
const SIGN_TOLERANCE: f64 = 1e-11;
/// Kleinman's iteration has converged when the gain changes by less than this fraction.
const GAIN_TOLERANCE: f64 = 1e-6;
/// The range of the natural logarithm of the input weight that is searched. It spans 21 decades, because the weight
/// depends on the units of the plant.
const MIN_LOG_INPUT_WEIGHT: f64 = -30.0;
const MAX_LOG_INPUT_WEIGHT: f64 = 20.0;
/// The search ends when the input weight is known to within this fraction.
const LOG_INPUT_WEIGHT_TOLERANCE: f64 = 1e-3;

/// Returns the `P` that solves `A'P + PA = -Q`, or `None` unless every eigenvalue of `A` has a negative real part.
pub fn solve(a: &DMatrix<f64>, q: &DMatrix<f64>) -> Option<DMatrix<f64>> {
    let identity = DMatrix::identity(a.nrows(), a.nrows());
    let (mut a, mut q) = (a + &identity * (STABILITY_MARGIN * a.norm()), q.clone());
    for _ in 0..MAX_ITERATIONS {
        let inverse = a.clone().try_inverse()?;
        let scale = (inverse.norm() / a.norm()).sqrt();
        q = (&q * scale + inverse.tr_mul(&q) * &inverse / scale) / 2.0;
        a = (a * scale + inverse / scale) / 2.0;
        if (&a + &identity).norm() < SIGN_TOLERANCE {
            return Some((&q + q.transpose()) / 4.0);
        }
    }
    None
}

/// Returns the gain `K` of `u = -Kx` that minimises `∫ x'Qx + input_weight·u'u`, by Kleinman's iteration.
///
/// The iteration needs a stabilising gain to start from. It starts from zero, so `A` must be stable.
fn lqr_gain(a: &DMatrix<f64>, b: &DMatrix<f64>, q: &DMatrix<f64>, input_weight: f64) -> Option<DMatrix<f64>> {
    let mut gain = DMatrix::zeros(b.ncols(), a.nrows());
    for _ in 0..MAX_ITERATIONS {
        let cost_to_go = solve(&(a - b * &gain), &(q + gain.tr_mul(&gain) * input_weight))?;
        let next = b.tr_mul(&cost_to_go) / input_weight;
        let change = (&next - &gain).norm();
        gain = next;
        if change <= GAIN_TOLERANCE * gain.norm() {
            break;
        }
    }
    Some(gain)
}

/// Returns the LQR gain `K`, for a stable `A`, whose loop crosses over at about `bandwidth` rad/s.
///
/// At high frequencies the loop gain is `KB/s`, so the crossover is taken as the largest singular value of `KB`. The
/// input weight that gives it is found by bisection. A bandwidth of zero gives a gain of zero.
pub fn lqr_with_bandwidth(a: &DMatrix<f64>, b: &DMatrix<f64>, q: &DMatrix<f64>, bandwidth: f64) -> DMatrix<f64> {
    let mut best = DMatrix::zeros(b.ncols(), a.nrows());
    let (mut low, mut high) = (MIN_LOG_INPUT_WEIGHT, MAX_LOG_INPUT_WEIGHT);
    while bandwidth > 0.0 && high - low > LOG_INPUT_WEIGHT_TOLERANCE {
        let middle = (low + high) / 2.0;
        match lqr_gain(a, b, q, middle.exp()) {
            Some(gain) if (&gain * b).singular_values().max() <= bandwidth => (best, high) = (gain, middle),
            _ => low = middle,
        }
    }
    best
}

#[cfg(test)]
mod tests {
    use nalgebra::dmatrix;

    use super::*;

    #[test]
    fn the_solution_satisfies_the_equation() {
        let a = dmatrix![0.0, 1.0, 0.0; -40.0, -0.2, 3.0; 0.0, 0.0, -500.0];
        let q = dmatrix![2.0, 0.5, 0.0; 0.5, 1.0, 0.0; 0.0, 0.0, 3.0];
        let p = solve(&a, &q).unwrap();
        assert!((a.tr_mul(&p) + &p * &a + &q).norm() < 1e-5);
        assert!(p.cholesky().is_some());
    }

    #[test]
    fn unstable_and_undamped_systems_have_no_solution() {
        for a in [dmatrix![0.0, 1.0; 4.0, -2.0], dmatrix![0.0, 1.0; -4.0, 0.0], dmatrix![0.0, 1.0; 0.0, -1.0]] {
            assert_eq!(solve(&a, &DMatrix::identity(2, 2)), None, "{a}");
        }
    }

    #[test]
    fn the_feedback_has_the_bandwidth_asked_for() {
        let (a, b) = (dmatrix![0.0, 1.0; -4.0, -2.0], dmatrix![0.0; 3.0]);
        let gain = lqr_with_bandwidth(&a, &b, &dmatrix![1.0, 0.0; 0.0, 0.0], 20.0);
        assert!(((&gain * &b)[0] - 20.0).abs() < 0.05);
        assert!(solve(&(a - b * gain), &DMatrix::identity(2, 2)).is_some());
    }
}
