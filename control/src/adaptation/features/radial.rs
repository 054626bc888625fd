//! Bases over the same inputs that the network takes, for the laws that have no network.

use super::Basis;
use crate::adaptation::spec::Spec;
use crate::signal::{States, zeros};

/// The inputs themselves, in scales from where the flight began.
pub(crate) struct Local {
    inputs: Vec<(usize, f64)>,
    origin: Option<States>,
}

impl Local {
    pub fn new(spec: &Spec) -> Self {
        Self { inputs: spec.deep_inputs().map(|(at, input)| (at, input.scale)).collect(), origin: None }
    }
}

impl Basis for Local {
    fn count(&self) -> usize {
        self.inputs.len()
    }

    fn visit(&mut self, inputs: &[f64], _: f64) -> f64 {
        self.origin.get_or_insert_with(|| inputs.iter().copied().collect());
        1.0
    }

    fn evaluate(&mut self, inputs: &[f64], out: &mut [f64]) {
        for (out, (at, scale)) in out.iter_mut().zip(&self.inputs) {
            let origin = self.origin.as_ref().map_or(0.0, |origin| origin[*at]);
            *out = ((inputs[*at] - origin) / scale).clamp(-1e3, 1e3);
        }
    }
}

/// Gaussian bumps, spread evenly over a cube around the start (thesis, 5.3.1).
pub(crate) struct Radial {
    local: Local,
    centres: Vec<f64>,
    width: f64,
}

impl Radial {
    pub fn new(spec: &Spec, count: usize, reach: f64, width: f64) -> Self {
        let local = Local::new(spec);
        let centres = spread_evenly(count, local.count()).map(|x| x * reach).collect();
        Self { local, centres, width }
    }

    pub fn bump(a: &[f64], b: &[f64], width: f64) -> f64 {
        let distance: f64 = a.iter().zip(b).map(|(a, b)| (a - b).powi(2)).sum();
        (-distance / (2.0 * width * width + f64::MIN_POSITIVE)).exp()
    }
}

impl Basis for Radial {
    fn count(&self) -> usize {
        self.centres.len() / self.local.count()
    }

    fn visit(&mut self, inputs: &[f64], dt: f64) -> f64 {
        self.local.visit(inputs, dt)
    }

    fn evaluate(&mut self, inputs: &[f64], out: &mut [f64]) {
        let mut point: States = zeros(self.local.count());
        self.local.evaluate(inputs, &mut point);
        for (out, centre) in out.iter_mut().zip(self.centres.chunks_exact(point.len())) {
            *out = Self::bump(&point, centre, self.width);
        }
    }
}

/// The coordinates of `count` points that fill the cube from -1 to 1 evenly: the additive sequence on the
/// generalised golden ratio.
pub(crate) fn spread_evenly(count: usize, dimensions: usize) -> impl Iterator<Item = f64> {
    let ratio = (0..50).fold(2.0_f64, |x, _| (1.0 + x).powf(1.0 / (dimensions + 1) as f64));
    (0..count).flat_map(move |point| {
        (1..=dimensions).map(move |axis| 2.0 * (0.5 + point as f64 / ratio.powi(axis as i32)).fract() - 1.0)
    })
}
