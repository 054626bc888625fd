//! Fixed bases for the laws that have no learned network. They use the same inputs that a network would.
//!
//! The inputs `z` are first normalised, relative to their values `z₀` at the start of the flight. A Gaussian radial
//! basis function with the centre `c` and the width `σ` is then
//!
//! ```text
//! φ(z) = exp(-|x - c|² / 2σ²)        x = (z - z₀) / scale
//! ```

use super::Basis;
use crate::adaptation::spec::Spec;
use crate::signal::{States, zeros};

/// The largest magnitude of a normalised input. It is far outside normal flight, and only keeps the basis bounded.
const MAX_NORMALISED_INPUT: f64 = 1e3;
/// The fixed-point iteration for the generalised golden ratio gains over a bit in each step, so this many are enough
/// for double precision.
const GOLDEN_RATIO_ITERATIONS: usize = 50;

/// The normalised inputs `x` themselves, as a basis.
pub(crate) struct NormalisedInputs {
    /// For each input of the basis, its index among all inputs and its scale.
    inputs: Vec<(usize, f64)>,
    /// All inputs at the start of the flight.
    initial_inputs: Option<States>,
}

impl NormalisedInputs {
    pub fn new(spec: &Spec) -> Self {
        Self { inputs: spec.deep_inputs().map(|(index, input)| (index, input.scale)).collect(), initial_inputs: None }
    }
}

impl Basis for NormalisedInputs {
    fn count(&self) -> usize {
        self.inputs.len()
    }

    fn observe(&mut self, inputs: &[f64], _: f64) -> f64 {
        self.initial_inputs.get_or_insert_with(|| inputs.iter().copied().collect());
        1.0
    }

    fn evaluate(&mut self, inputs: &[f64], out: &mut [f64]) {
        for (out, (index, scale)) in out.iter_mut().zip(&self.inputs) {
            let initial = self.initial_inputs.as_ref().map_or(0.0, |initial| initial[*index]);
            *out = ((inputs[*index] - initial) / scale).clamp(-MAX_NORMALISED_INPUT, MAX_NORMALISED_INPUT);
        }
    }
}

/// Gaussian radial basis functions, whose centres fill a cube around the start of the flight (thesis, section 5.3.1).
pub(crate) struct Radial {
    normalised: NormalisedInputs,
    /// The coordinates of all centres, one centre after another.
    centres: Vec<f64>,
    width: f64,
}

impl Radial {
    /// Places `count` centres in the cube from `-half_side` to `half_side`. That and the `width` are in normalised
    /// units.
    pub fn new(spec: &Spec, count: usize, half_side: f64, width: f64) -> Self {
        let normalised = NormalisedInputs::new(spec);
        let centres = low_discrepancy_points(count, normalised.count()).map(|x| x * half_side).collect();
        Self { normalised, centres, width }
    }

    /// Returns the Gaussian kernel `exp(-|a - b|² / 2·width²)`. It is finite even for a width of zero.
    pub fn gaussian(a: &[f64], b: &[f64], width: f64) -> f64 {
        let squared_distance: f64 = a.iter().zip(b).map(|(a, b)| (a - b).powi(2)).sum();
        (-squared_distance / (2.0 * width * width + f64::MIN_POSITIVE)).exp()
    }
}

impl Basis for Radial {
    fn count(&self) -> usize {
        self.centres.len() / self.normalised.count()
    }

    fn observe(&mut self, inputs: &[f64], dt: f64) -> f64 {
        self.normalised.observe(inputs, dt)
    }

    fn evaluate(&mut self, inputs: &[f64], out: &mut [f64]) {
        let mut point: States = zeros(self.normalised.count());
        self.normalised.evaluate(inputs, &mut point);
        for (out, centre) in out.iter_mut().zip(self.centres.chunks_exact(point.len())) {
            *out = Self::gaussian(&point, centre, self.width);
        }
    }
}

/// Returns the coordinates of `count` points that fill the cube from -1 to 1 evenly, one point after another.
///
/// A grid would need a number of points that grows exponentially with the dimension `d`. This low-discrepancy sequence
/// works for any count: coordinate `k` of point `n` is the fractional part of `1/2 + n/g^k`, where the generalised
/// golden ratio `g` solves `g^(d+1) = g + 1`.
pub(crate) fn low_discrepancy_points(count: usize, dimensions: usize) -> impl Iterator<Item = f64> {
    let ratio = (0..GOLDEN_RATIO_ITERATIONS).fold(2.0_f64, |g, _| (1.0 + g).powf(1.0 / (dimensions + 1) as f64));
    (0..count).flat_map(move |point| {
        (1..=dimensions).map(move |axis| 2.0 * (0.5 + point as f64 / ratio.powi(axis as i32)).fract() - 1.0)
    })
}
