//! A learned model, as the training service sends it to a vehicle.
//!
//! A model holds the hidden layers of a network, whose outputs are the features. It does not fix the output-layer
//! weights, since each vehicle adapts those in flight. It only gives a prior for them, from the flights of the fleet.

use anyhow::{Result, ensure};
use nalgebra::DMatrix;
use serde::{Deserialize, Serialize};

use super::network::Layer;
use super::origin::Origin;
use super::spec::Spec;

/// The most parameters in all of a model's networks together. It keeps a model within gRPC's message limit of 4 MiB.
pub const MAX_PARAMETERS: usize = 750_000;
/// The most features that a network may have. The work of adapting the output layer grows with the square of this.
pub const MAX_FEATURES: usize = 256;
/// The largest magnitude of a scaled input. With [`MAX_WEIGHT`], it keeps a layer's sums finite in single precision.
const MAX_SCALED_INPUT: f64 = 1e6;
/// The largest magnitude of a weight or a bias. Only a corrupt or diverged network comes near it.
const MAX_WEIGHT: f32 = 1e6;
/// The largest magnitude of a feature's average. It is the range of tanh, with room for rounding in the sum.
const MAX_AVERAGE: f32 = 1.001;
/// A covariance may be asymmetric or indefinite by this fraction of its trace, which allows for rounding.
const COVARIANCE_TOLERANCE: f64 = 1e-9;
/// This is added to that tolerance, so that a covariance of zero passes.
const MIN_COVARIANCE_TOLERANCE: f64 = 1e-30;

/// A feature network with its uncertainty, and a prior for the output-layer weights.
#[derive(Clone, Debug, PartialEq)]
pub struct Model {
    /// The number under which the model was published. A fleet's later models have higher numbers.
    pub version: u64,
    /// The inputs and outputs that the model was trained for.
    pub spec: Spec,
    /// How the inputs are normalised for the networks.
    pub scaling: Scaling,
    /// The network whose weights are the mean of the posterior.
    pub mean: FeatureExtractor,
    /// Networks whose weights were drawn from the posterior. They are drawn once, because new draws in each tick would
    /// make the command chatter. A model that is not Bayesian has none.
    pub draws: Vec<FeatureExtractor>,
    /// A high quantile, over the training samples, of the disagreement between the draws. Much more disagreement than
    /// this shows that an input is far from the training data.
    pub training_disagreement: f32,
    /// The prior for the output-layer weights.
    pub prior: Prior,
    /// For a model that was trained on CSV files, the thrust model that its residual is relative to. Only the
    /// evaluation on recorded flights uses it.
    pub calibration: Option<Calibration>,
    /// The vehicle that the model was learned on. Models from CSV files or from release 0.1 do not record it.
    pub origin: Option<Origin>,
}

/// A model of how a recorded vehicle's thrust depends on its motor commands.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Calibration {
    /// Whether the thrust is proportional to the squares of the commands, and not to the commands themselves.
    pub squared: bool,
    /// Whether the thrust is also proportional to the square of the battery's voltage.
    pub battery: bool,
    /// The value of the resulting signal at which the thrust equals the weight.
    pub hover: f64,
    /// The delay from a command to the thrust, in seconds.
    pub delay: f64,
    /// The time constant of the thrust's first-order lag, in seconds.
    pub lag: f64,
}

impl Calibration {
    /// Returns a thrust that is proportional to the command, with no delay or lag.
    pub fn linear(hover: f64) -> Self {
        Self { squared: false, battery: false, hover, delay: 0.0, lag: 0.0 }
    }
}

/// One feature network. Its features are the outputs of its last layer minus `average`.
#[derive(Clone, Debug, PartialEq)]
pub struct FeatureExtractor {
    pub layers: Vec<Layer>,
    /// The mean of the last layer's outputs over the training samples.
    pub average: Vec<f32>,
}

/// The normalisation `(input - centre) / scale`, with one entry for each input of the network.
#[derive(Clone, Debug, PartialEq)]
pub struct Scaling {
    pub centre: Vec<f64>,
    pub scale: Vec<f64>,
}

/// The mean and the covariance of the output-layer weights over the fleet's flights.
///
/// The rows are in the order of the feature vector: the constant, the linear terms, and the network's features.
#[derive(Clone, Debug, PartialEq)]
pub struct Prior {
    /// The mean weights, with one column for each output.
    pub mean: DMatrix<f64>,
    /// One covariance for each channel, which all outputs of that channel share.
    pub covariance: Vec<DMatrix<f64>>,
}

impl FeatureExtractor {
    /// Returns a network whose `average` is zero, to be filled in later.
    pub fn new(layers: Vec<Layer>) -> Self {
        Self { average: vec![0.0; layers.last().map_or(0, |layer| layer.outputs)], layers }
    }
}

impl Scaling {
    /// Normalises the inputs of the network, which are those of [`Spec::deep_inputs`] in that order.
    pub fn apply(&self, inputs: impl Iterator<Item = f64>) -> impl Iterator<Item = f32> {
        let scaled = inputs.zip(&self.centre).zip(&self.scale).map(|((x, centre), scale)| (x - centre) / scale);
        scaled.map(|x| x.clamp(-MAX_SCALED_INPUT, MAX_SCALED_INPUT) as f32)
    }
}

impl Model {
    /// Returns the number of features that the network gives.
    pub fn features(&self) -> usize {
        self.mean.average.len()
    }

    /// Returns the number of outputs of each layer.
    pub fn widths(&self) -> impl Iterator<Item = usize> {
        self.mean.layers.iter().map(|layer| layer.outputs)
    }

    /// Iterates over the mean network and then the draws.
    pub fn networks(&self) -> impl Iterator<Item = &FeatureExtractor> {
        std::iter::once(&self.mean).chain(&self.draws)
    }

    /// Checks that all shapes agree and all numbers are finite. A model that passes cannot cause a panic in flight.
    pub fn check(&self) -> Result<()> {
        self.spec.check()?;
        self.origin.iter().try_for_each(Origin::check)?;
        self.check_scaling()?;
        ensure!(
            (1..=MAX_FEATURES).contains(&self.features()),
            "a model must have 1 to {MAX_FEATURES} features, not {}",
            self.features()
        );
        self.networks().try_for_each(|network| self.check_network(network))?;
        let parameters: usize =
            self.networks().flat_map(|network| &network.layers).map(|layer| layer.values.len()).sum();
        ensure!(parameters <= MAX_PARAMETERS, "it has {parameters} parameters; the limit is {MAX_PARAMETERS}");
        ensure!(
            self.training_disagreement >= 0.0 && self.training_disagreement.is_finite(),
            "the draws' disagreement on the training data is negative or not finite"
        );
        if let Some(Calibration { hover, delay, lag, .. }) = self.calibration {
            ensure!(
                hover > 0.0 && [delay, lag].iter().all(|seconds| (0.0..=1.0).contains(seconds)),
                "the thrust calibration needs a positive hover value, and a delay and a lag from 0 to 1 s"
            );
        }
        self.check_prior()
    }

    fn check_scaling(&self) -> Result<()> {
        let inputs = self.spec.deep_inputs().count();
        let Scaling { centre, scale } = &self.scaling;
        ensure!(
            centre.len() == inputs && scale.len() == inputs,
            "the input scaling must have one entry for each of the network's {inputs} inputs"
        );
        ensure!(
            centre.iter().all(|x| x.is_finite()) && scale.iter().all(|x| x.is_normal()),
            "the input scaling is not finite, or divides by zero"
        );
        Ok(())
    }

    fn check_network(&self, FeatureExtractor { layers, average }: &FeatureExtractor) -> Result<()> {
        let mut width = self.spec.deep_inputs().count();
        for layer in layers {
            let is_complete = layer.outputs > 0 && layer.values.len() == (width + 1) * layer.outputs;
            ensure!(layer.inputs == width && is_complete, "a layer's shape does not match the layer before it");
            ensure!(
                layer.values.iter().all(|x| x.abs() < MAX_WEIGHT),
                "a weight is not finite, or is not below {MAX_WEIGHT:e} in magnitude"
            );
            width = layer.outputs;
        }
        ensure!(
            layers.iter().map(|layer| layer.outputs).eq(self.widths()),
            "a network that was drawn from the posterior differs in shape from the mean network"
        );
        ensure!(!layers.is_empty() && width == average.len(), "the last layer must have one output for each feature");
        ensure!(
            average.iter().all(|x| x.abs() <= MAX_AVERAGE),
            "a feature's average is outside the range from -1 to 1"
        );
        Ok(())
    }

    fn check_prior(&self) -> Result<()> {
        let terms = 1 + self.spec.linear_inputs().count() + self.features();
        let Prior { mean, covariance } = &self.prior;
        ensure!(mean.shape() == (terms, self.spec.outputs()), "the prior's mean has the wrong shape");
        crate::check::bounded("the prior's mean", mean.as_slice())?;
        ensure!(covariance.len() == self.spec.channels.len(), "the prior needs one covariance for each channel");
        for covariance in covariance {
            ensure!(covariance.shape() == (terms, terms), "the prior's covariance has the wrong shape");
            let tolerance = COVARIANCE_TOLERANCE * covariance.trace() + MIN_COVARIANCE_TOLERANCE;
            let symmetric = (covariance - covariance.transpose()).norm() <= tolerance;
            let definite = (covariance + DMatrix::identity(terms, terms) * tolerance).cholesky().is_some();
            ensure!(symmetric && definite, "the prior's covariance is not symmetric and positive semi-definite");
        }
        Ok(())
    }
}
