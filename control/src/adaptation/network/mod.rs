//! The forward pass of the feature network, as it runs in the tick.
//!
//! The network is a chain of fully connected tanh layers in single precision. Its weights are rearranged once, for the
//! SIMD width of the processor, so that a forward pass reads them in order and never allocates.

mod kernel;

pub use kernel::tanh_in_place;
use pulp::{Arch, Simd, WithSimd};

/// The size of a cache line, in bytes. Weights that start on one are never split across two by a SIMD load.
const CACHE_LINE: usize = 64;

/// The parameters of the layer `y = tanh(x·W + b)`, where `x` and `y` are row vectors.
#[derive(Clone, Debug, PartialEq)]
pub struct Layer {
    /// The length of `x`.
    pub inputs: usize,
    /// The length of `y`.
    pub outputs: usize,
    /// The rows of `W`, one for each input, followed by `b`.
    pub values: Vec<f32>,
}

/// A network that is packed for this processor, with the buffers that a forward pass needs.
pub struct Network {
    arch: Arch,
    /// The number of outputs of each layer.
    widths: Vec<usize>,
    /// The panels of all layers in order, as [`kernel`] describes them. They begin at the index `start`.
    weights: Vec<f32>,
    /// The first index of `weights` that is aligned with a cache line.
    start: usize,
    /// Each layer reads one of these buffers and writes the other.
    activations: [Vec<f32>; 2],
}

impl Network {
    /// Packs `layers`. Each layer must have as many inputs as the previous one has outputs.
    pub fn new(layers: &[Layer]) -> Self {
        Self::for_arch(Arch::new(), layers)
    }

    fn for_arch(arch: Arch, layers: &[Layer]) -> Self {
        let lanes = arch.dispatch(kernel::LaneCount);
        let padded_outputs = |layer: &Layer| layer.outputs.next_multiple_of(lanes);
        let size: usize = layers.iter().map(|layer| (layer.inputs + 1) * padded_outputs(layer)).sum();
        // The capacity is reserved first, so that the vector does not move after it has been aligned.
        let mut weights: Vec<f32> = Vec::with_capacity(size + CACHE_LINE);
        let start = weights.as_ptr().align_offset(CACHE_LINE);
        weights.resize(start, 0.0);
        for layer in layers {
            append_panels(&mut weights, layer, lanes);
        }
        let widest = layers.iter().map(padded_outputs).max().unwrap_or(0);
        let widths = layers.iter().map(|layer| layer.outputs).collect();
        Self { arch, widths, weights, start, activations: [vec![0.0; widest], vec![0.0; widest]] }
    }

    /// Returns the last layer's outputs for `x`, which must have one entry for each input of the first layer.
    pub fn forward(&mut self, x: &[f32]) -> &[f32] {
        self.arch.dispatch(Forward { network: self, x })
    }
}

/// Appends the panels of one layer, for vectors of `lanes` numbers. The last vector is padded with zeros.
fn append_panels(weights: &mut Vec<f32>, layer: &Layer, lanes: usize) {
    let mut first_column = 0;
    while first_column < layer.outputs {
        let vectors_left = (layer.outputs - first_column).div_ceil(lanes);
        let columns = first_column..first_column + lanes * kernel::panel_width(vectors_left);
        let bias_row = layer.inputs;
        for row in std::iter::once(bias_row).chain(0..layer.inputs) {
            let row = &layer.values[row * layer.outputs..][..layer.outputs];
            weights.extend(columns.clone().map(|column| row.get(column).copied().unwrap_or(0.0)));
        }
        first_column = columns.end;
    }
}

/// One forward pass, in the form that pulp compiles for each instruction set.
struct Forward<'n, 'x> {
    network: &'n mut Network,
    x: &'x [f32],
}

impl<'n> WithSimd for Forward<'n, '_> {
    type Output = &'n [f32];

    #[inline(always)]
    fn with_simd<S: Simd>(self, simd: S) -> &'n [f32] {
        let Network { widths, weights, start, activations: [first, second], .. } = self.network;
        let mut weights = S::as_simd_f32s(&weights[*start..]).0;
        let (mut previous, mut next, mut previous_width) = (first, second, 0);
        for &width in widths.iter() {
            let x = if previous_width == 0 { self.x } else { &previous[..previous_width] };
            let out = &mut S::as_mut_simd_f32s(next).0[..width.div_ceil(S::F32_LANES)];
            weights = kernel::layer(simd, weights, x, out);
            (previous, next, previous_width) = (next, previous, width);
        }
        &previous[..previous_width]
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
                let mut network = Network::for_arch(arch, &layers);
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
