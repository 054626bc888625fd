//! Which row to remove from a matrix `X` so that its smallest singular value stays as large as it can.
//!
//! Let `X'X = V diag(λ) V'`, with `λ₁` the least, and `z = V'x` for a row `x`. Removing the row is a rank-one change,
//! after which the least eigenvalue is the root `μ ≤ λ₁` of `Σ zᵢ² / (λᵢ - μ) = 1`. That sum rises with `μ`, so one
//! evaluation at the best `μ` so far tells whether a row can beat it, and most rows fail on its first terms.

use nalgebra::{DMatrix, DVector};

/// `gram` is `X'X`. Returns the key of the best of `rows`, and of equals the first.
pub fn least_missed<'a, K>(gram: &DMatrix<f64>, rows: impl Iterator<Item = (K, &'a DVector<f64>)>) -> Option<K> {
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
            best = Some((key, least_after(values.as_slice(), &squares)));
        }
    }
    best.map(|(key, _)| key)
}

/// The root, by bisection between the bounds `λ₁ - |z|²` and `λ₁`.
fn least_after(values: &[f64], squares: &[f64]) -> f64 {
    let (mut low, mut high) = (values[0] - squares.iter().sum::<f64>(), values[0]);
    for _ in 0..60 {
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
    fn it_matches_an_svd_for_each_candidate() {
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
            let chosen = least_missed(&x.tr_mul(&x), rows.iter().enumerate()).unwrap();
            let best = (0..rows.len()).map(without).fold(0.0, f64::max);
            assert!(without(chosen) >= best - 1e-9, "case {case}: {} against {best}", without(chosen));
        }
    }
}
