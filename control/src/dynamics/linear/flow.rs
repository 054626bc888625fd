//! Integrates `x' = Ax + Bv` for a constant `v`. It serves the reference model and the plant's nominal model.

use nalgebra::DMatrix;

use super::system::fastest_rate;
use crate::dynamics::actuator::steps;

/// Sets `out` to `factor · matrix · vector + kept · out`. For a plant's few states, this plain loop is faster than
/// nalgebra's `gemv`, and the tick spends most of its time here.
#[inline(always)]
pub(crate) fn multiply_add(out: &mut [f64], factor: f64, matrix: &DMatrix<f64>, vector: &[f64], kept: f64) {
    let (elements, rows) = (matrix.as_slice(), out.len());
    for (row, out) in out.iter_mut().enumerate() {
        let start = if kept == 0.0 { 0.0 } else { kept * *out };
        let terms = vector.iter().enumerate().map(|(column, entry)| factor * elements[column * rows + row] * entry);
        *out = terms.fold(start, |sum, term| sum + term);
    }
}

pub struct Flow {
    a: DMatrix<f64>,
    b: DMatrix<f64>,
    longest_step: f64,
    /// Scratch memory for two successive terms of the series.
    term: Vec<f64>,
    next: Vec<f64>,
}

impl Flow {
    pub fn new(a: &DMatrix<f64>, b: &DMatrix<f64>) -> Self {
        let zeros = vec![0.0; a.nrows()];
        Self { a: a.clone(), b: b.clone(), longest_step: 0.5 / fastest_rate(a), term: zeros.clone(), next: zeros }
    }

    /// Advances `x` under the input `held`. It sums the series of the matrix exponential to the fourth order, in steps of
    /// at most half the fastest mode's time constant.
    pub fn advance(&mut self, x: &mut [f64], held: &[f64], seconds: f64) {
        let (count, dt) = steps(seconds, self.longest_step);
        let add = |x: &mut [f64], term: &[f64]| x.iter_mut().zip(term).for_each(|(x, term)| *x += term);
        for _ in 0..count {
            multiply_add(&mut self.term, dt, &self.a, x, 0.0);
            multiply_add(&mut self.term, dt, &self.b, held, 1.0);
            add(x, &self.term);
            for order in [2.0, 3.0, 4.0] {
                multiply_add(&mut self.next, dt / order, &self.a, &self.term, 0.0);
                std::mem::swap(&mut self.term, &mut self.next);
                add(x, &self.term);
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
        Flow::new(&a, &b).advance(x.as_mut_slice(), &[1.0], 0.2);
        let rest = dvector![1.0, 0.0];
        assert!((x - (&rest - (a * 0.2).exp() * &rest)).norm() < 0.02);
    }
}
