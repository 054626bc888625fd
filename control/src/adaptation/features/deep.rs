//! A model's features, ready to fly.

use super::Basis;
use crate::adaptation::model::{Extractor, Model, Scaling};
use crate::adaptation::network::Network;
use crate::math::low_pass::smoothing_factor;

/// How fast trust in the features follows the draws' disagreement, rad/s. It is slow beside the control loop.
const TRUST_BANDWIDTH: f64 = 5.0;
/// So the draws are asked only once in this many seconds.
const TRUST_STEP: f64 = 0.035;
/// The draws may disagree this many times more than on the training samples before trust falls.
const TOLERANCE: f32 = 1.5;

#[derive(Clone, Copy, PartialEq)]
enum Mode {
    MeanWeights,
    /// The mean weights, with the features shrunk towards their average where the draws disagree.
    Guarded,
    /// Equation 7.40 of the thesis.
    MeanOfDraws,
}

struct Centred {
    network: Network,
    average: Vec<f32>,
    features: Vec<f32>,
}

impl Centred {
    fn new(Extractor { layers, average }: &Extractor) -> Self {
        Self { network: Network::new(layers), average: average.clone(), features: average.clone() }
    }

    fn features(&mut self, x: &[f32]) -> &[f32] {
        let outputs = self.network.forward(x).iter().zip(&self.average);
        self.features.iter_mut().zip(outputs).for_each(|(feature, (output, average))| *feature = output - average);
        &self.features
    }
}

pub struct Deep {
    mode: Mode,
    inputs: Vec<usize>,
    scaling: Scaling,
    x: Vec<f32>,
    mean: Centred,
    draws: Vec<Centred>,
    familiar: f32,
    trust: f64,
    unwatched: f64,
}

impl Deep {
    /// The features of the posterior's mean weights.
    pub fn new(model: &Model) -> Self {
        Self {
            mode: Mode::MeanWeights,
            inputs: model.spec.deep_inputs().map(|(at, _)| at).collect(),
            scaling: model.scaling.clone(),
            x: vec![0.0; model.scaling.scale.len()],
            mean: Centred::new(&model.mean),
            draws: model.draws.iter().map(Centred::new).collect(),
            familiar: model.familiar,
            trust: 1.0,
            unwatched: 0.0,
        }
    }

    /// Fades the features out where the state is unfamiliar.
    pub fn guarded(self) -> Self {
        self.using_draws(Mode::Guarded)
    }

    /// Averages the features over the posterior's draws.
    pub fn averaged(self) -> Self {
        self.using_draws(Mode::MeanOfDraws)
    }

    fn using_draws(self, mode: Mode) -> Self {
        if self.draws.is_empty() { self } else { Self { mode, ..self } }
    }

    fn scale(&mut self, inputs: &[f64]) {
        let scaled = self.scaling.apply(self.inputs.iter().map(|at| inputs[*at]));
        self.x.iter_mut().zip(scaled).for_each(|(x, scaled)| *x = scaled);
    }

    /// The mean squared distance of the draws' features from those of the mean weights. Each is taken about its own
    /// average, since the outer layer's constant absorbs any offset.
    pub fn disagreement(&mut self, inputs: &[f64]) -> f32 {
        self.scale(inputs);
        let mean = self.mean.features(&self.x);
        let distance =
            |draw: &mut Centred| draw.features(&self.x).iter().zip(mean).map(|(a, b)| (a - b).powi(2)).sum::<f32>();
        self.draws.iter_mut().map(distance).sum::<f32>() / self.draws.len().max(1) as f32
    }
}

impl Basis for Deep {
    fn count(&self) -> usize {
        self.mean.average.len()
    }

    fn visit(&mut self, inputs: &[f64], dt: f64) -> f64 {
        self.unwatched += dt;
        if self.mode == Mode::Guarded && self.unwatched >= TRUST_STEP {
            let (allowed, found) = (TOLERANCE * self.familiar, self.disagreement(inputs));
            let trust = if found > allowed { allowed / found } else { 1.0 };
            self.trust += smoothing_factor(TRUST_BANDWIDTH, std::mem::take(&mut self.unwatched))
                * (f64::from(trust) - self.trust);
        }
        self.trust
    }

    fn evaluate(&mut self, inputs: &[f64], out: &mut [f64]) {
        self.scale(inputs);
        let networks =
            if self.mode == Mode::MeanOfDraws { &mut self.draws[..] } else { std::slice::from_mut(&mut self.mean) };
        let weight = self.trust / networks.len() as f64;
        out.fill(0.0);
        for network in networks {
            out.iter_mut()
                .zip(network.features(&self.x))
                .for_each(|(out, feature)| *out += weight * f64::from(*feature));
        }
    }
}
