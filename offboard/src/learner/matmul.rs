//! Matrix products on this thread. This is the project's only `unsafe` code outside tests.
//!
//! candle's own product calls the same library, but first reads `/proc/cpuinfo` to count the cores, which takes far
//! longer than a small product.
#![allow(unsafe_code)]

use nalgebra::DMatrix;

/// A matrix over a slice.
#[derive(Clone, Copy)]
pub struct View<'a> {
    values: &'a [f32],
    shape: [usize; 2],
    strides: [usize; 2],
}

impl<'a> View<'a> {
    /// The whole columns of this height that `values` holds. Row by row, the same values are its transpose.
    pub fn columns(values: &'a [f32], height: usize) -> Self {
        Self { values, shape: [height, values.len() / height], strides: [1, height] }
    }

    pub fn of(matrix: &'a DMatrix<f32>) -> Self {
        Self::columns(matrix.as_slice(), matrix.nrows())
    }

    pub fn transposed(self) -> Self {
        Self { shape: [self.shape[1], self.shape[0]], strides: [self.strides[1], self.strides[0]], ..self }
    }

    /// `self · right`, by columns.
    pub fn product(self, right: View) -> Vec<f32> {
        let ([rows, depth], [right_rows, columns]) = (self.shape, right.shape);
        assert!(depth == right_rows, "the shapes do not fit");
        let mut out = Vec::with_capacity(rows * columns);
        // SAFETY: a view's shape and strides stay inside its slice by construction, and `out` has room for the product.
        // Told not to read `out`, gemm writes all of it.
        unsafe {
            gemm::gemm(
                rows,
                columns,
                depth,
                out.as_mut_ptr(),
                rows as isize,
                1,
                false,
                self.values.as_ptr(),
                self.strides[1] as isize,
                self.strides[0] as isize,
                right.values.as_ptr(),
                right.strides[1] as isize,
                right.strides[0] as isize,
                0.0,
                1.0,
                false,
                false,
                false,
                gemm::Parallelism::None,
            );
            out.set_len(rows * columns);
        }
        out
    }

    pub fn times(self, right: View) -> DMatrix<f32> {
        DMatrix::from_vec(self.shape[0], right.shape[1], self.product(right))
    }
}
