//! The arithmetic of a layer, written once for any vector width.
//!
//! Everything here must be inlined into pulp's `with_simd`, or it is compiled without the vector instructions.

use pulp::{Arch, Simd, WithSimd};

/// Beyond this the fraction below is within 1e-5 of ±1, and would overshoot.
const SATURATION: f32 = 6.29;

/// Lambert's continued fraction for tanh, cut after nine terms. The error is below 1e-5.
#[inline(always)]
fn tanh<S: Simd>(simd: S, x: S::f32s) -> S::f32s {
    let x = simd.max_f32s(simd.min_f32s(x, simd.splat_f32s(SATURATION)), simd.splat_f32s(-SATURATION));
    let square = simd.mul_f32s(x, x);
    let (mut above, mut below) = (simd.splat_f32s(1.0), simd.splat_f32s(45.0));
    for (upper, lower) in [(990.0, 13860.0), (135135.0, 945945.0), (4729725.0, 16216200.0), (34459425.0, 34459425.0)] {
        above = simd.mul_add_e_f32s(above, square, simd.splat_f32s(upper));
        below = simd.mul_add_e_f32s(below, square, simd.splat_f32s(lower));
    }
    simd.div_f32s(simd.mul_f32s(x, above), below)
}

/// Replaces each value by its hyperbolic tangent, exactly as the network computes it in flight.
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

pub(super) struct Lanes;

impl WithSimd for Lanes {
    type Output = usize;

    fn with_simd<S: Simd>(self, _: S) -> usize {
        S::F32_LANES
    }
}

/// How many vectors of outputs to compute together, when `left` remain. Eight sums keep the multipliers busy.
#[inline(always)]
pub(super) fn panel_width(left: usize) -> usize {
    1 << left.min(8).ilog2()
}

/// Computes `WIDTH` vectors of outputs from a panel: their bias, then their weights for each input in turn.
/// A narrow panel takes `WAYS` inputs at once, so that the sums do not wait for each other.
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

#[inline(always)]
fn accumulate<S: Simd, const WIDTH: usize>(simd: S, sums: &mut [S::f32s; WIDTH], row: &[S::f32s; WIDTH], input: f32) {
    let input = simd.splat_f32s(input);
    for column in 0..WIDTH {
        sums[column] = simd.mul_add_e_f32s(row[column], input, sums[column]);
    }
}

/// `out = tanh(bias + x·weights)`, from the panels at the start of `weights`. Returns the rest of `weights`.
#[inline(always)]
pub(super) fn layer<'a, S: Simd>(simd: S, mut weights: &'a [S::f32s], x: &[f32], out: &mut [S::f32s]) -> &'a [S::f32s] {
    let mut done = 0;
    while done < out.len() {
        let width = panel_width(out.len() - done);
        let (here, rest) = weights.split_at(width * (x.len() + 1));
        match width {
            8 => panel::<S, 8, 1>(simd, here, x, &mut out[done..]),
            4 => panel::<S, 4, 2>(simd, here, x, &mut out[done..]),
            2 => panel::<S, 2, 4>(simd, here, x, &mut out[done..]),
            _ => panel::<S, 1, 4>(simd, here, x, &mut out[done..]),
        }
        (weights, done) = (rest, done + width);
    }
    weights
}
