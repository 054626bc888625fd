//! A matrix product on slices, on this thread. This is the project's only `unsafe` code outside tests.
//!
//! candle's own product calls the same library, but first reads `/proc/cpuinfo` to count the cores, which takes far
//! longer than a small product.
#![allow(unsafe_code)]

/// A matrix over a slice.
#[derive(Clone, Copy)]
pub struct View<'a> {
    values: &'a [f32],
    shape: [usize; 2],
    strides: [usize; 2],
}

impl<'a> View<'a> {
    /// The whole rows of this width that `values` holds.
    pub fn rows(values: &'a [f32], columns: usize) -> Self {
        Self { values, shape: [values.len() / columns, columns], strides: [columns, 1] }
    }

    pub fn transposed(self) -> Self {
        Self { shape: [self.shape[1], self.shape[0]], strides: [self.strides[1], self.strides[0]], ..self }
    }
}

/// `out += left · right`, with `out` in rows.
pub fn add_product(out: &mut [f32], left: View, right: View) {
    let ([rows, depth], [right_rows, columns]) = (left.shape, right.shape);
    assert!(depth == right_rows && out.len() == rows * columns, "the shapes do not fit");
    // SAFETY: a view's shape and strides stay inside its slice by construction, `out` has the product's size, and
    // being borrowed mutably it overlaps neither.
    unsafe {
        gemm::gemm(
            rows,
            columns,
            depth,
            out.as_mut_ptr(),
            1,
            columns as isize,
            true,
            left.values.as_ptr(),
            left.strides[1] as isize,
            left.strides[0] as isize,
            right.values.as_ptr(),
            right.strides[1] as isize,
            right.strides[0] as isize,
            1.0,
            1.0,
            false,
            false,
            false,
            gemm::Parallelism::None,
        );
    }
}
