//! The features of a learned model: the outputs of its network's last hidden layer, minus their training averages.
//!
//! A Bayesian model also holds several networks that were drawn from its posterior. They agree near the training data
//! and diverge away from it, so their disagreement measures how far the features can be trusted:
//!
//! ```text
//! disagreement(z) = mean over the draws of |φ_draw(z) - φ_mean(z)|²
//! confidence = low_pass(min(1, TOLERANCE · (disagreement on the training data) / disagreement(z)))
//! ```
//!
//! The features can be multiplied by that confidence. Far from the training data they then fade to zero, and the law is
//! left with its constant and linear terms.

use super::Basis;
use crate::adaptation::model::{FeatureExtractor, Model, Scaling};
use crate::adaptation::network::Network;
use crate::math::low_pass::smoothing_factor;

/// The bandwidth of the filter on the confidence, in rad/s. It is low compared with the control loop's, so that the
/// features do not change abruptly.
const CONFIDENCE_BANDWIDTH: f64 = 5.0;
/// The draws are evaluated only once in this many seconds. That saves computation, and is ample for so slow a filter.
const CONFIDENCE_PERIOD: f64 = 0.035;
/// The confidence falls once the draws disagree this many times as much as on the training data. The value trades using
/// the features a little beyond that data against trusting a poor extrapolation.
const TOLERANCE: f32 = 1.5;

/// How the networks of a model are combined into features.
#[derive(Clone, Copy, PartialEq)]
enum Mode {
    /// The features are those of the mean network.
    MeanNetwork,
    /// The features are those of the mean network, multiplied by the confidence.
    ScaledByConfidence,
    /// The features are the mean of the draws' features, as in equation 7.40 of the thesis.
    MeanOfDraws,
}

/// A network whose outputs have their training averages subtracted.
struct CentredNetwork {
    network: Network,
    average: Vec<f32>,
    features: Vec<f32>,
}

impl CentredNetwork {
    fn new(FeatureExtractor { layers, average }: &FeatureExtractor) -> Self {
        Self { network: Network::new(layers), average: average.clone(), features: average.clone() }
    }

    fn features(&mut self, scaled_inputs: &[f32]) -> &[f32] {
        let outputs = self.network.forward(scaled_inputs).iter().zip(&self.average);
        self.features.iter_mut().zip(outputs).for_each(|(feature, (output, average))| *feature = output - average);
        &self.features
    }
}

/// A model's networks as a [`Basis`], with all the memory that the tick needs to evaluate them.
pub struct Deep {
    mode: Mode,
    /// The indices, among all inputs, of those that the network takes.
    input_indices: Vec<usize>,
    scaling: Scaling,
    scaled_inputs: Vec<f32>,
    mean: CentredNetwork,
    draws: Vec<CentredNetwork>,
    training_disagreement: f32,
    /// The factor on the features, from 0 to 1.
    confidence: f64,
    seconds_since_confidence_update: f64,
}

impl Deep {
    /// Uses the features of the network whose weights are the mean of the posterior.
    pub fn new(model: &Model) -> Self {
        Self {
            mode: Mode::MeanNetwork,
            input_indices: model.spec.deep_inputs().map(|(index, _)| index).collect(),
            scaling: model.scaling.clone(),
            scaled_inputs: vec![0.0; model.scaling.scale.len()],
            mean: CentredNetwork::new(&model.mean),
            draws: model.draws.iter().map(CentredNetwork::new).collect(),
            training_disagreement: model.training_disagreement,
            confidence: 1.0,
            seconds_since_confidence_update: 0.0,
        }
    }

    /// Multiplies the features by the confidence, so that they fade out far from the training data. This has no effect
    /// on a model without draws.
    pub fn scaled_by_confidence(self) -> Self {
        self.using_draws(Mode::ScaledByConfidence)
    }

    /// Averages the features over the draws from the posterior. This has no effect on a model without draws.
    pub fn averaged(self) -> Self {
        self.using_draws(Mode::MeanOfDraws)
    }

    fn using_draws(self, mode: Mode) -> Self {
        if self.draws.is_empty() { self } else { Self { mode, ..self } }
    }

    fn set_inputs(&mut self, inputs: &[f64]) {
        let scaled = self.scaling.apply(self.input_indices.iter().map(|index| inputs[*index]));
        self.scaled_inputs.iter_mut().zip(scaled).for_each(|(stored, scaled)| *stored = scaled);
    }

    /// Returns the mean squared distance between the draws' features and the mean network's at these `inputs`.
    ///
    /// Each network is centred on its own average, because the output layer's constant term absorbs any offset.
    pub fn disagreement(&mut self, inputs: &[f64]) -> f32 {
        self.set_inputs(inputs);
        let mean = self.mean.features(&self.scaled_inputs);
        let squared_distance = |draw: &mut CentredNetwork| {
            draw.features(&self.scaled_inputs).iter().zip(mean).map(|(a, b)| (a - b).powi(2)).sum::<f32>()
        };
        self.draws.iter_mut().map(squared_distance).sum::<f32>() / self.draws.len().max(1) as f32
    }
}

impl Basis for Deep {
    fn count(&self) -> usize {
        self.mean.average.len()
    }

    fn observe(&mut self, inputs: &[f64], dt: f64) -> f64 {
        self.seconds_since_confidence_update += dt;
        if self.mode == Mode::ScaledByConfidence && self.seconds_since_confidence_update >= CONFIDENCE_PERIOD {
            let (tolerated, disagreement) = (TOLERANCE * self.training_disagreement, self.disagreement(inputs));
            let unfiltered = if disagreement > tolerated { tolerated / disagreement } else { 1.0 };
            let elapsed = std::mem::take(&mut self.seconds_since_confidence_update);
            self.confidence +=
                smoothing_factor(CONFIDENCE_BANDWIDTH, elapsed) * (f64::from(unfiltered) - self.confidence);
        }
        self.confidence
    }

    fn evaluate(&mut self, inputs: &[f64], out: &mut [f64]) {
        self.set_inputs(inputs);
        let networks =
            if self.mode == Mode::MeanOfDraws { &mut self.draws[..] } else { std::slice::from_mut(&mut self.mean) };
        let weight = self.confidence / networks.len() as f64;
        out.fill(0.0);
        for network in networks {
            for (out, feature) in out.iter_mut().zip(network.features(&self.scaled_inputs)) {
                *out += weight * f64::from(*feature);
            }
        }
    }
}
