//! Plain loops, compiled for the vector instructions that this processor has.

use pulp::{Arch, Simd, WithSimd};

/// Runs an expression with its loops vectorised. Whatever it calls must be inlined too, or that part is not.
#[macro_export]
macro_rules! vectorised {
    ($work:expr) => {
        $crate::math::vector::run(
            #[inline(always)]
            || $work,
        )
    };
}

/// pulp takes a closure too, but calls it through a shim that is not inlined, so it silently stays scalar.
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

/// Four at a time, in the same order on every processor.
#[inline(always)]
pub(crate) fn dot(a: &[f64], b: &[f64]) -> f64 {
    let ((a, a_rest), (b, b_rest)) = (a[..b.len()].as_chunks::<4>(), b.as_chunks::<4>());
    let mut sums = [0.0; 4];
    for (a, b) in a.iter().zip(b) {
        sums = [sums[0] + a[0] * b[0], sums[1] + a[1] * b[1], sums[2] + a[2] * b[2], sums[3] + a[3] * b[3]];
    }
    a_rest.iter().zip(b_rest).fold((sums[0] + sums[2]) + (sums[1] + sums[3]), |sum, (a, b)| sum + a * b)
}

/// Adds `factor · values` to the start of `sums`.
#[inline(always)]
pub(crate) fn add_scaled(sums: &mut [f64], factor: f64, values: &[f64]) {
    let ((sums, sums_rest), (values, rest)) = (sums[..values.len()].as_chunks_mut::<4>(), values.as_chunks::<4>());
    for (sum, x) in sums.iter_mut().zip(values) {
        *sum = [sum[0] + factor * x[0], sum[1] + factor * x[1], sum[2] + factor * x[2], sum[3] + factor * x[3]];
    }
    sums_rest.iter_mut().zip(rest).for_each(|(sum, value)| *sum += factor * value);
}
