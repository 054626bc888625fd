//! Plain loops, compiled for the vector instructions that this processor has.

use pulp::{Arch, Simd, WithSimd};

/// Runs an expression with its loops vectorised. Whatever it calls must be inlined too, or that part is not.
#[macro_export]
macro_rules! vectorised {
    ($work:expr) => {
        $crate::vector::run(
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
