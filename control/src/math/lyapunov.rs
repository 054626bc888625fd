//! The Lyapunov equation `A'P + PA = -Q`, and the optimal feedback that repeated solutions of it give.

use nalgebra::DMatrix;

const ITERATIONS: usize = 100;

/// Solves `A'P + PA = -Q`. Returns `None` unless every eigenvalue of `A` has a negative real part.
///
/// This is Roberts's sign-function iteration: `A ← (A + A⁻¹)/2` tends to `-I` exactly when `A` is stable, and the
/// same steps carry `Q` to `2P`.
pub fn solve(a: &DMatrix<f64>, q: &DMatrix<f64>) -> Option<DMatrix<f64>> {
    let identity = DMatrix::identity(a.nrows(), a.nrows());
    // The shift keeps rounding from tipping an undamped mode into the stable half-plane.
    let (mut a, mut q) = (a + &identity * (1e-12 * a.norm()), q.clone());
    for _ in 0..ITERATIONS {
        let inverse = a.clone().try_inverse()?;
        let scale = (inverse.norm() / a.norm()).sqrt();
        q = (&q * scale + inverse.tr_mul(&q) * &inverse / scale) / 2.0;
        a = (a * scale + inverse / scale) / 2.0;
        if (&a + &identity).norm() < 1e-11 {
            return Some((&q + q.transpose()) / 4.0);
        }
    }
    None
}

/// The gain `K` that minimises `∫ x'Qx + cost·u'u` for a stable `A`, by Kleinman's iteration.
fn regulator(a: &DMatrix<f64>, b: &DMatrix<f64>, q: &DMatrix<f64>, cost: f64) -> Option<DMatrix<f64>> {
    let mut gain = DMatrix::zeros(b.ncols(), a.nrows());
    for _ in 0..ITERATIONS {
        let next = b.tr_mul(&solve(&(a - b * &gain), &(q + gain.tr_mul(&gain) * cost))?) / cost;
        let change = (&next - &gain).norm();
        gain = next;
        if change <= 1e-6 * gain.norm() {
            break;
        }
    }
    Some(gain)
}

/// The optimal feedback for a stable `A` whose loop crosses over at `bandwidth` rad/s, taken as the size of `KB`.
pub fn feedback(a: &DMatrix<f64>, b: &DMatrix<f64>, q: &DMatrix<f64>, bandwidth: f64) -> DMatrix<f64> {
    let mut best = DMatrix::zeros(b.ncols(), a.nrows());
    let (mut cheap, mut dear) = (-30.0_f64, 20.0_f64);
    while bandwidth > 0.0 && dear - cheap > 1e-3 {
        let middle = (cheap + dear) / 2.0;
        match regulator(a, b, q, middle.exp()) {
            Some(gain) if (&gain * b).singular_values().max() <= bandwidth => (best, dear) = (gain, middle),
            _ => cheap = middle,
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
    fn unstable_and_undamped_systems_have_none() {
        for a in [dmatrix![0.0, 1.0; 4.0, -2.0], dmatrix![0.0, 1.0; -4.0, 0.0], dmatrix![0.0, 1.0; 0.0, -1.0]] {
            assert_eq!(solve(&a, &DMatrix::identity(2, 2)), None, "{a}");
        }
    }

    #[test]
    fn the_feedback_has_the_bandwidth_asked_for() {
        let (a, b) = (dmatrix![0.0, 1.0; -4.0, -2.0], dmatrix![0.0; 3.0]);
        let gain = feedback(&a, &b, &dmatrix![1.0, 0.0; 0.0, 0.0], 20.0);
        assert!(((&gain * &b)[0] - 20.0).abs() < 0.05);
        assert!(solve(&(a - b * gain), &DMatrix::identity(2, 2)).is_some());
    }
}
