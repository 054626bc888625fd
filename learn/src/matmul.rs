//! Products of the small matrices of a training step, on this thread.
//!
//! candle's own product first reads `/proc/cpuinfo` to count the cores, which takes longer than a small product, and
//! the library under it is built for large ones. Everything here must be inlined into pulp's `with_simd`.

use nalgebra::DMatrix;
use pulp::{Arch, Simd, WithSimd};

/// A tile of the product has this many columns, and one or two vectors of rows. Ten sums keep the multipliers busy.
const COLUMNS: usize = 5;

/// A matrix over a slice, by columns unless it is `flipped`.
#[derive(Clone, Copy)]
pub struct View<'a> {
    values: &'a [f32],
    shape: [usize; 2],
    flipped: bool,
}

impl<'a> View<'a> {
    /// The whole columns of this height that `values` holds. Row by row, the same values are its transpose.
    pub fn columns(values: &'a [f32], height: usize) -> Self {
        Self { values, shape: [height, values.len() / height], flipped: false }
    }

    pub fn of(matrix: &'a DMatrix<f32>) -> Self {
        Self::columns(matrix.as_slice(), matrix.nrows())
    }

    pub fn transposed(self) -> Self {
        Self { shape: [self.shape[1], self.shape[0]], flipped: !self.flipped, ..self }
    }

    /// Writes `self · right` to `out`, by columns.
    pub fn multiply(self, right: View, out: &mut [f32]) {
        assert!(
            self.shape[1] == right.shape[0] && out.len() == self.shape[0] * right.shape[1],
            "the shapes do not fit"
        );
        if right.flipped && right.shape[1] < COLUMNS {
            let unflipped = DMatrix::from_row_slice(right.shape[0], right.shape[1], right.values);
            return self.multiply(View::of(&unflipped), out);
        }
        Arch::new().dispatch(Product { left: self, right, out });
    }

    pub fn product(self, right: View) -> Vec<f32> {
        let mut out = vec![0.0; self.shape[0] * right.shape[1]];
        self.multiply(right, &mut out);
        out
    }

    pub fn times(self, right: View) -> DMatrix<f32> {
        DMatrix::from_vec(self.shape[0], right.shape[1], self.product(right))
    }
}

struct Product<'a> {
    left: View<'a>,
    right: View<'a>,
    out: &'a mut [f32],
}

impl WithSimd for Product<'_> {
    type Output = ();

    #[inline(always)]
    fn with_simd<S: Simd>(mut self, simd: S) {
        let [rows, depth] = self.left.shape;
        let mut panel = vec![simd.splat_f32s(0.0); 2 * depth];
        // The last band overlaps the one before it, so that it is whole.
        for first in (0..rows).step_by(2 * S::F32_LANES) {
            if rows - first > S::F32_LANES {
                self.band::<S, 2>(simd, first.min(rows.saturating_sub(2 * S::F32_LANES)), panel.as_chunks_mut().0);
            } else {
                self.band::<S, 1>(simd, rows.saturating_sub(S::F32_LANES), panel[..depth].as_chunks_mut().0);
            }
        }
    }
}

/// Moves a whole band's worth as one piece, which is a few instructions and no call.
#[inline(always)]
fn copy(to: &mut [f32], from: &[f32], count: usize, whole: usize) {
    /// Apart, or the compiler merges both cases into one call.
    #[inline(never)]
    fn part(to: &mut [f32], from: &[f32]) {
        to[..from.len()].copy_from_slice(from);
    }
    if count == whole { to[..whole].copy_from_slice(&from[..whole]) } else { part(to, &from[..count]) }
}

impl Product<'_> {
    /// The rows from `first` on that `VECTORS` hold. Their part of the left matrix is first gathered into `panel`.
    #[inline(always)]
    fn band<S: Simd, const VECTORS: usize>(&mut self, simd: S, first: usize, panel: &mut [[S::f32s; VECTORS]]) {
        let (Self { left, right, out }, whole) = (self, VECTORS * S::F32_LANES);
        let ([rows, depth], columns) = (left.shape, right.shape[1]);
        let (height, gathered) = (whole.min(rows), pulp::bytemuck::cast_slice_mut::<_, f32>(panel.as_flattened_mut()));
        if left.flipped {
            for (row, values) in left.values[first * depth..].chunks_exact(depth).take(height).enumerate() {
                gathered.chunks_exact_mut(whole).zip(values).for_each(|(column, value)| column[row] = *value);
            }
        } else {
            for (to, from) in gathered.chunks_exact_mut(whole).zip(left.values.chunks_exact(rows)) {
                copy(to, &from[first..], height, whole);
            }
        }

        for start in (0..columns).step_by(COLUMNS) {
            let start = start.min(columns.saturating_sub(COLUMNS));
            let mut sums = [[simd.splat_f32s(0.0); VECTORS]; COLUMNS];
            if right.flipped {
                for (vectors, row) in panel.iter().zip(right.values.chunks_exact(columns)) {
                    let row = &row[start..start + COLUMNS];
                    accumulate(simd, &mut sums, vectors, [row[0], row[1], row[2], row[3], row[4]]);
                }
            } else {
                let column = |at: usize| &right.values[(start + at).min(columns - 1) * depth..][..panel.len()];
                let (a, b, c, d, e) = (column(0), column(1), column(2), column(3), column(4));
                for (at, vectors) in panel.iter().enumerate() {
                    accumulate(simd, &mut sums, vectors, [a[at], b[at], c[at], d[at], e[at]]);
                }
            }
            for (column, sums) in out[start * rows..].chunks_exact_mut(rows).zip(sums) {
                copy(&mut column[first..], pulp::bytemuck::cast_slice(&sums), height, whole);
            }
        }
    }
}

#[inline(always)]
fn accumulate<S: Simd, const VECTORS: usize>(
    simd: S,
    sums: &mut [[S::f32s; VECTORS]; COLUMNS],
    vectors: &[S::f32s; VECTORS],
    factors: [f32; COLUMNS],
) {
    for column in 0..COLUMNS {
        let factor = simd.splat_f32s(factors[column]);
        for vector in 0..VECTORS {
            sums[column][vector] = simd.mul_add_e_f32s(vectors[vector], factor, sums[column][vector]);
        }
    }
}

#[cfg(test)]
mod tests {
    use rand::{RngExt, SeedableRng};

    use super::*;

    #[test]
    fn it_matches_nalgebra_at_any_size_and_either_way_round() {
        let mut random = rand_xoshiro::Xoshiro256PlusPlus::seed_from_u64(2);
        for _ in 0..500 {
            let [rows, depth, columns] = [45, 20, 13].map(|most| random.random_range(1..most));
            let [left, right] = [(rows, depth), (depth, columns)]
                .map(|(rows, columns)| DMatrix::from_fn(rows, columns, |_, _| random.random_range(-1.0..1.0)));
            let turned = [left.transpose(), right.transpose()];
            for left_view in [View::of(&left), View::of(&turned[0]).transposed()] {
                for right_view in [View::of(&right), View::of(&turned[1]).transposed()] {
                    assert!(
                        (left_view.times(right_view) - &left * &right).amax() < 1e-5,
                        "{rows} by {depth} by {columns}"
                    );
                }
            }
        }
    }
}
