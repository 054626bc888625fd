//! Chooses the row of a matrix `X` whose removal leaves the smallest singular value as large as possible.
//!
//! Let `X'X = V diag(λ) V'`, where `λ₁` is the smallest eigenvalue, and let `z = V'x` for a row `x`. Removing that row
//! is a rank-one update, after which the smallest eigenvalue is the root `μ ≤ λ₁` of the secular equation
//! `Σ zᵢ² / (λᵢ - μ) = 1`. The sum rises with `μ`. So evaluating it at the best `μ` found so far shows whether a row
//! can do better, and for most rows the first few terms already show that it cannot.

use nalgebra::{DMatrix, DVector};

/// Each bisection gains one bit, so this many exhaust the precision of an `f64`.
const BISECTIONS: usize = 60;

/// `gram` is `X'X`. Returns the key of the best row to remove among `rows`, or the first of several equally good ones.
pub fn most_redundant<'a, K>(gram: &DMatrix<f64>, rows: impl Iterator<Item = (K, &'a DVector<f64>)>) -> Option<K> {
    let eigen = gram.clone().symmetric_eigen();
    let mut order: Vec<usize> = (0..gram.nrows()).collect();
    order.sort_by(|a, b| eigen.eigenvalues[*a].total_cmp(&eigen.eigenvalues[*b]));
    let (values, vectors) = (eigen.eigenvalues.select_rows(&order), eigen.eigenvectors.select_columns(&order));
    let mut squares = vec![0.0; values.len()];
    let mut best: Option<(K, f64)> = None;
    for (key, row) in rows {
        let to_beat = best.as_ref().map_or(f64::NEG_INFINITY, |(_, least)| *least);
        let mut sum = 0.0;
        let promising = vectors.column_iter().zip(&values).zip(&mut squares).all(|((vector, value), square)| {
            *square = vector.dot(row).powi(2);
            sum += *square / (value - to_beat);
            sum < 1.0
        });
        if promising {
            best = Some((key, smallest_eigenvalue_after(values.as_slice(), &squares)));
        }
    }
    best.map(|(key, _)| key)
}

/// Solves the secular equation by bisection. Its root lies between `λ₁ - |z|²` and `λ₁`.
fn smallest_eigenvalue_after(values: &[f64], squares: &[f64]) -> f64 {
    let (mut low, mut high) = (values[0] - squares.iter().sum::<f64>(), values[0]);
    for _ in 0..BISECTIONS {
        let middle = (low + high) / 2.0;
        let sum: f64 = values.iter().zip(squares).map(|(value, square)| square / (value - middle)).sum();
        *(if sum < 1.0 { &mut low } else { &mut high }) = middle;
    }
    high
}

#[cfg(test)]
mod tests {
    use rand::{RngExt, SeedableRng};

    use super::*;

    #[test]
    fn the_choice_matches_an_svd_without_each_row() {
        let mut random = rand_xoshiro::Xoshiro256PlusPlus::seed_from_u64(1);
        for case in 0..300 {
            let columns = random.random_range(1..8);
            let mut x =
                DMatrix::from_fn(random.random_range(columns + 1..40), columns, |_, _| random.random_range(-1.0..1.0));
            match case % 4 {
                0 => x.set_row(0, &x.row(1).clone_owned()),
                1 => x.column_mut(0).scale_mut(1e-2),
                2 => x.column_mut(0).fill(0.0),
                _ => {}
            }
            let rows: Vec<DVector<f64>> = x.row_iter().map(|row| row.transpose()).collect();
            let without = |row: usize| x.clone().remove_row(row).singular_values().min();
            let chosen = most_redundant(&x.tr_mul(&x), rows.iter().enumerate()).unwrap();
            let best = (0..rows.len()).map(without).fold(0.0, f64::max);
            assert!(without(chosen) >= best - 1e-9, "case {case}: {} against {best}", without(chosen));
        }
    }
}
