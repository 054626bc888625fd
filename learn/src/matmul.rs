//! Matrix products, by faer, on the calling thread.
//!
//! candle's own product counts the processor's cores on every call and then shares the work among them. For matrices as
//! small as ours that takes longer than the arithmetic.

use faer::{Accum, MatMut, MatRef, Par};
use nalgebra::DMatrix;

/// Reads `values` as columns of this height. The same values, read as rows of that length, are its transpose.
pub fn columns(values: &[f32], height: usize) -> MatRef<'_, f32> {
    MatRef::from_column_major_slice(values, height, values.len() / height)
}

pub fn view(matrix: &DMatrix<f32>) -> MatRef<'_, f32> {
    MatRef::from_column_major_slice(matrix.as_slice(), matrix.nrows(), matrix.ncols())
}

/// Writes `left · right` to `out`, column by column.
pub fn multiply_into(left: MatRef<f32>, right: MatRef<f32>, out: &mut [f32]) {
    let out = MatMut::from_column_major_slice_mut(out, left.nrows(), right.ncols());
    faer::linalg::matmul::matmul(out, Accum::Replace, left, right, 1.0, Par::Seq);
}

pub fn multiply(left: MatRef<f32>, right: MatRef<f32>) -> DMatrix<f32> {
    let mut out = vec![0.0; left.nrows() * right.ncols()];
    multiply_into(left, right, &mut out);
    DMatrix::from_vec(left.nrows(), right.ncols(), out)
}
