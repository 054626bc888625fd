//! The feature network in flight: dense tanh layers, on the vector instructions that this processor has.

mod kernel;

pub use kernel::tanh_in_place;
use pulp::{Arch, Simd, WithSimd};

/// `y = tanh(x·W + b)`.
#[derive(Clone, Debug, PartialEq)]
pub struct Layer {
    pub inputs: usize,
    pub outputs: usize,
    /// The rows of `W`, one for each input, and then `b`.
    pub values: Vec<f32>,
}

/// Layers packed for this processor, with room to evaluate them.
pub struct Network {
    arch: Arch,
    widths: Vec<usize>,
    /// Panels of weights from `start` on, which is the start of a cache line.
    weights: Vec<f32>,
    start: usize,
    values: [Vec<f32>; 2],
}

const CACHE_LINE: usize = 64;

impl Network {
    /// `layers` must chain: each takes as many inputs as the one before gives.
    pub fn new(layers: &[Layer]) -> Self {
        Self::on(Arch::new(), layers)
    }

    fn on(arch: Arch, layers: &[Layer]) -> Self {
        let lanes = arch.dispatch(kernel::Lanes);
        let padded = |layer: &Layer| layer.outputs.next_multiple_of(lanes);
        let size: usize = layers.iter().map(|layer| (layer.inputs + 1) * padded(layer)).sum();
        let mut weights: Vec<f32> = Vec::with_capacity(size + CACHE_LINE);
        let start = weights.as_ptr().align_offset(CACHE_LINE);
        weights.resize(start, 0.0);
        for layer in layers {
            let mut done = 0;
            while done < layer.outputs {
                let width = lanes * kernel::panel_width((padded(layer) - done) / lanes);
                for row in std::iter::once(layer.inputs).chain(0..layer.inputs) {
                    let row = &layer.values[row * layer.outputs..][..layer.outputs];
                    weights.extend((done..done + width).map(|column| row.get(column).copied().unwrap_or(0.0)));
                }
                done += width;
            }
        }
        let widest = layers.iter().map(padded).max().unwrap_or(0);
        let widths = layers.iter().map(|layer| layer.outputs).collect();
        Self { arch, widths, weights, start, values: [vec![0.0; widest], vec![0.0; widest]] }
    }

    /// The last layer's outputs for `x`, which must be as long as the first layer takes.
    pub fn forward(&mut self, x: &[f32]) -> &[f32] {
        self.arch.dispatch(Forward { network: self, x })
    }
}

struct Forward<'n, 'x> {
    network: &'n mut Network,
    x: &'x [f32],
}

impl<'n> WithSimd for Forward<'n, '_> {
    type Output = &'n [f32];

    #[inline(always)]
    fn with_simd<S: Simd>(self, simd: S) -> &'n [f32] {
        let Network { widths, weights, start, values: [first, second], .. } = self.network;
        let mut weights = S::as_simd_f32s(&weights[*start..]).0;
        let (mut done, mut next, mut len) = (first, second, 0);
        for &width in widths.iter() {
            let x = if len == 0 { self.x } else { &done[..len] };
            let out = &mut S::as_mut_simd_f32s(next).0[..width.div_ceil(S::F32_LANES)];
            weights = kernel::layer(simd, weights, x, out);
            (done, next, len) = (next, done, width);
        }
        &done[..len]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn vector_and_scalar_code_agree_with_the_definition_at_awkward_sizes() {
        for shape in [vec![1, 1], vec![9, 32, 8], vec![7, 17, 131, 5], vec![12, 100, 200, 100]] {
            let layers: Vec<Layer> = (shape.windows(2))
                .map(|pair| {
                    let values = (0..(pair[0] + 1) * pair[1]).map(|index| 0.3 * (index as f32 * 1.7).sin()).collect();
                    Layer { inputs: pair[0], outputs: pair[1], values }
                })
                .collect();
            let x: Vec<f32> = (0..shape[0]).map(|index| (index as f32).cos()).collect();
            let expected = layers.iter().fold(x.clone(), |mut x, layer| {
                x.push(1.0);
                let sum = |out| x.iter().zip(layer.values.chunks(layer.outputs)).map(|(x, row)| x * row[out]).sum();
                (0..layer.outputs).map(sum).map(f32::tanh).collect()
            });
            for arch in [Arch::new(), Arch::Scalar] {
                let mut network = Network::on(arch, &layers);
                let got = network.forward(&x);
                assert_eq!(got.len(), expected.len());
                assert!(got.iter().zip(&expected).all(|(a, b)| (a - b).abs() < 1e-4), "{shape:?} on {arch:?}");
            }
        }
    }

    #[test]
    fn tanh_is_accurate_and_bounded() {
        let x: Vec<f32> = (-2001..=2001).map(|step| step as f32 / 100.0).chain([f32::MAX, f32::MIN]).collect();
        let mut y = x.clone();
        tanh_in_place(&mut y);
        assert!(x.iter().zip(&y).all(|(x, y)| (x.tanh() - y).abs() < 1e-5 && y.abs() <= 1.0));
    }
}
