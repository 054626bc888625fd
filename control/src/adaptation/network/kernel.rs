//! The arithmetic of one layer, written once for any SIMD width.
//!
//! A layer's outputs are computed in *panels*: groups of 8, 4, 2 or 1 SIMD vectors whose sums stay in registers. A
//! panel's weights are stored together, with the biases first and then one row for each input.
//!
//! Every function here must be inlined into pulp's `with_simd`, or it is compiled without the SIMD instructions.

use pulp::{Arch, Simd, WithSimd};

/// The argument of tanh is limited to this magnitude. The approximation is then within 1e-5 of ±1, and beyond it would
/// exceed 1.
const TANH_SATURATION: f32 = 6.29;
/// The most SIMD vectors in a panel. Eight independent sums hide the latency of the multiply-add instructions.
const MAX_PANEL_WIDTH: usize = 8;

/// Approximates tanh to within 1e-5. It is Lambert's continued fraction, truncated after nine terms and written as a
/// ratio of polynomials.
#[inline(always)]
fn tanh<S: Simd>(simd: S, x: S::f32s) -> S::f32s {
    let x = simd.max_f32s(simd.min_f32s(x, simd.splat_f32s(TANH_SATURATION)), simd.splat_f32s(-TANH_SATURATION));
    let square = simd.mul_f32s(x, x);
    let (mut numerator, mut denominator) = (simd.splat_f32s(1.0), simd.splat_f32s(45.0));
    for (upper, lower) in [(990.0, 13860.0), (135135.0, 945945.0), (4729725.0, 16216200.0), (34459425.0, 34459425.0)] {
        numerator = simd.mul_add_e_f32s(numerator, square, simd.splat_f32s(upper));
        denominator = simd.mul_add_e_f32s(denominator, square, simd.splat_f32s(lower));
    }
    simd.div_f32s(simd.mul_f32s(x, numerator), denominator)
}

/// Replaces each value by its hyperbolic tangent. Training uses this, so that it has exactly the activation that flies.
pub fn tanh_in_place(values: &mut [f32]) {
    struct Tanh<'a>(&'a mut [f32]);
    impl WithSimd for Tanh<'_> {
        type Output = ();

        #[inline(always)]
        fn with_simd<S: Simd>(self, simd: S) {
            let (vectors, rest) = S::as_mut_simd_f32s(self.0);
            for vector in vectors {
                *vector = tanh(simd, *vector);
            }
            let last = tanh(simd, simd.partial_load_f32s(rest));
            simd.partial_store_f32s(rest, last);
        }
    }
    Arch::new().dispatch(Tanh(values));
}

/// Asks pulp how many single-precision numbers one SIMD vector holds.
pub(super) struct LaneCount;

impl WithSimd for LaneCount {
    type Output = usize;

    fn with_simd<S: Simd>(self, _: S) -> usize {
        S::F32_LANES
    }
}

/// Returns the number of vectors in the next panel, which is the largest power of two that fits.
#[inline(always)]
pub(super) fn panel_width(vectors_left: usize) -> usize {
    1 << vectors_left.min(MAX_PANEL_WIDTH).ilog2()
}

/// Computes the `WIDTH` vectors of outputs of one panel.
///
/// A narrow panel has too few sums to hide the latency. So it keeps `WAYS` partial sums for each output, which take the
/// inputs in turn.
#[inline(always)]
fn panel<S: Simd, const WIDTH: usize, const WAYS: usize>(simd: S, panel: &[S::f32s], x: &[f32], out: &mut [S::f32s]) {
    let Some((bias, rows)) = panel.as_chunks::<WIDTH>().0.split_first() else { return };
    let mut sums = [[simd.splat_f32s(0.0); WIDTH]; WAYS];
    sums[0] = *bias;
    let ((groups, last_rows), (inputs, last_inputs)) = (rows.as_chunks::<WAYS>(), x.as_chunks::<WAYS>());
    for (group, inputs) in groups.iter().zip(inputs) {
        for way in 0..WAYS {
            accumulate(simd, &mut sums[way], &group[way], inputs[way]);
        }
    }
    for (row, input) in last_rows.iter().zip(last_inputs) {
        accumulate(simd, &mut sums[0], row, *input);
    }
    for (column, out) in out[..WIDTH].iter_mut().enumerate() {
        let mut total = sums[0][column];
        for way in &sums[1..] {
            total = simd.add_f32s(total, way[column]);
        }
        *out = tanh(simd, total);
    }
}

/// Adds `input · row` to `sums`.
#[inline(always)]
fn accumulate<S: Simd, const WIDTH: usize>(simd: S, sums: &mut [S::f32s; WIDTH], row: &[S::f32s; WIDTH], input: f32) {
    let input = simd.splat_f32s(input);
    for column in 0..WIDTH {
        sums[column] = simd.mul_add_e_f32s(row[column], input, sums[column]);
    }
}

/// Computes `out = tanh(x·W + b)` from the panels at the start of `weights`. Returns the weights of the later layers.
#[inline(always)]
pub(super) fn layer<'a, S: Simd>(simd: S, mut weights: &'a [S::f32s], x: &[f32], out: &mut [S::f32s]) -> &'a [S::f32s] {
    let mut done = 0;
    while done < out.len() {
        let width = panel_width(out.len() - done);
        let (panel_weights, rest) = weights.split_at(width * (x.len() + 1));
        match width {
            8 => panel::<S, 8, 1>(simd, panel_weights, x, &mut out[done..]),
            4 => panel::<S, 4, 2>(simd, panel_weights, x, &mut out[done..]),
            2 => panel::<S, 2, 4>(simd, panel_weights, x, &mut out[done..]),
            _ => panel::<S, 1, 4>(simd, panel_weights, x, &mut out[done..]),
        }
        (weights, done) = (rest, done + width);
    }
    weights
}
