//! Loops over slices that the compiler can vectorise, for whichever SIMD instructions the processor has at run time.

use pulp::{Arch, Simd, WithSimd};

/// Evaluates an expression with the best SIMD instructions that the processor has.
///
/// Only inlined code is compiled for them, so each function that the expression calls needs `#[inline(always)]`.
#[macro_export]
macro_rules! vectorised {
    ($work:expr) => {
        $crate::math::vector::run(
            #[inline(always)]
            || $work,
        )
    };
}

/// Implements [`vectorised!`].
///
/// `Arch::dispatch` also accepts a closure directly, but calls it through a function that is not inlined. The closure
/// would then be compiled without the SIMD instructions, and nothing would warn of it.
#[inline(always)]
pub fn run<T>(work: impl FnMut() -> T) -> T {
    struct Work<F>(F);
    impl<T, F: FnMut() -> T> WithSimd for Work<F> {
        type Output = T;

        #[inline(always)]
        fn with_simd<S: Simd>(mut self, _: S) -> T {
            self.0()
        }
    }
    Arch::new().dispatch(Work(work))
}

/// Returns the dot product of `b` with the first `b.len()` entries of `a`.
///
/// There are always four partial sums, whatever the SIMD width, so that every processor rounds in the same way.
#[inline(always)]
pub(crate) fn dot(a: &[f64], b: &[f64]) -> f64 {
    let ((a, a_rest), (b, b_rest)) = (a[..b.len()].as_chunks::<4>(), b.as_chunks::<4>());
    let mut sums = [0.0; 4];
    for (a, b) in a.iter().zip(b) {
        sums = [sums[0] + a[0] * b[0], sums[1] + a[1] * b[1], sums[2] + a[2] * b[2], sums[3] + a[3] * b[3]];
    }
    a_rest.iter().zip(b_rest).fold((sums[0] + sums[2]) + (sums[1] + sums[3]), |sum, (a, b)| sum + a * b)
}

/// Adds `factor · values` to the first `values.len()` entries of `sums`.
#[inline(always)]
pub(crate) fn add_scaled(sums: &mut [f64], factor: f64, values: &[f64]) {
    let ((sums, sums_rest), (values, rest)) = (sums[..values.len()].as_chunks_mut::<4>(), values.as_chunks::<4>());
    for (sum, x) in sums.iter_mut().zip(values) {
        *sum = [sum[0] + factor * x[0], sum[1] + factor * x[1], sum[2] + factor * x[2], sum[3] + factor * x[3]];
    }
    sums_rest.iter_mut().zip(rest).for_each(|(sum, value)| *sum += factor * value);
}
