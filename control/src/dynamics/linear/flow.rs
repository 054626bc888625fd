//! Integrates `x' = Ax + Bv` for a constant `v`. It serves the reference model and the plant's nominal model.

use nalgebra::{DMatrix, DVector, DVectorView, Dyn, StorageMut, Vector};

use super::system::fastest_rate;
use crate::dynamics::actuator::steps;

pub struct Flow {
    a: DMatrix<f64>,
    b: DMatrix<f64>,
    longest_step: f64,
    /// Scratch memory for two successive terms of the series.
    term: DVector<f64>,
    next: DVector<f64>,
}

impl Flow {
    pub fn new(a: &DMatrix<f64>, b: &DMatrix<f64>) -> Self {
        let zeros = DVector::zeros(a.nrows());
        Self { a: a.clone(), b: b.clone(), longest_step: 0.5 / fastest_rate(a), term: zeros.clone(), next: zeros }
    }

    /// Advances `x` under the input `held`. It sums the series of the matrix exponential to the fourth order, in steps of
    /// at most half the fastest mode's time constant.
    pub fn advance<S: StorageMut<f64, Dyn>>(&mut self, x: &mut Vector<f64, Dyn, S>, held: &[f64], seconds: f64) {
        let (count, dt) = steps(seconds, self.longest_step);
        for _ in 0..count {
            self.term.gemv(dt, &self.a, x, 0.0);
            self.term.gemv(dt, &self.b, &DVectorView::from(held), 1.0);
            *x += &self.term;
            for order in [2.0, 3.0, 4.0] {
                self.next.gemv(dt / order, &self.a, &self.term, 0.0);
                std::mem::swap(&mut self.term, &mut self.next);
                *x += &self.term;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use nalgebra::{dmatrix, dvector};

    use super::*;

    #[test]
    fn it_follows_the_matrix_exponential() {
        let (a, b) = (dmatrix![0.0, 1.0; -400.0, -4.0], dmatrix![0.0; 400.0]);
        let mut x = dvector![0.0, 0.0];
        Flow::new(&a, &b).advance(&mut x, &[1.0], 0.2);
        let rest = dvector![1.0, 0.0];
        assert!((x - (&rest - (a * 0.2).exp() * &rest)).norm() < 0.02);
    }
}
