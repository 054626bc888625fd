//! How a fleet's features are trained. `docs/configuration.md` lists the keys, and `docs/learning.md` explains them.

use anyhow::{Result, ensure};
use dmrac_control::adaptation::model::{MAX_FEATURES, MAX_PARAMETERS};
use dmrac_control::adaptation::spec::Labels;
use dmrac_control::check;
use dmrac_control::signal::MAX_STATES;
use serde::Deserialize;

/// Estimated labels have little noise, and all of them share one output layer. So each sample gets this many times the
/// configured steps, and the ridge is this fraction of the configured one.
const ESTIMATED_STEPS_FACTOR: f64 = 2.0;
const ESTIMATED_RIDGE_FACTOR: f64 = 0.2;

/// The defaults were chosen by trial, on simulated flights of the `fan` scenarios.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct Settings {
    /// The width of each layer. The last is the number of features.
    pub layers: Vec<usize>,
    /// The number of networks that a Bayesian model draws from the posterior and publishes.
    pub draws: usize,
    /// Adam's learning rate in the first half of each round.
    pub learning_rate: f64,
    /// The most samples in one training step.
    pub batch: usize,
    /// The number of training steps for each sample that the buffer admits.
    pub steps_per_sample: f64,
    /// The most samples that the buffer holds.
    pub buffer: usize,
    /// The threshold ζ of the kernel-independence test. A larger one admits fewer samples.
    pub independence: f64,
    /// The length of a segment, s. The samples of one segment share their output-layer weights.
    pub segment: f64,
    /// How strongly each segment's output-layer weights are pulled towards the fleet's mean.
    pub ridge: f64,
    /// The standard deviation of the prior of the network's weights.
    pub weight_prior: f64,
    /// How much that prior counts in the loss. Bayes's rule for independent samples has 1.
    pub temperature: f64,
    /// The correlation between the errors of two labels that are 0.1 s apart.
    pub correlation: f64,
    pub seed: u64,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            layers: vec![32, 16],
            draws: 4,
            learning_rate: 0.01,
            batch: 400,
            steps_per_sample: 3.0,
            buffer: 10_000,
            independence: 0.002,
            segment: 20.0,
            ridge: 0.5,
            weight_prior: 0.35,
            temperature: 0.6,
            correlation: 0.9,
            seed: 0,
        }
    }
}

impl Settings {
    /// An error begins with the name of the key in the learner's table that is wrong.
    pub fn check(&self) -> Result<()> {
        ensure!((1..=8).contains(&self.layers.len()), "layers: needs 1 to 8 widths, not {}", self.layers.len());
        self.layers.iter().try_for_each(|width| check::within("layers", *width as f64, 1.0, 1024.0))?;
        check::within("layers (the last)", self.features() as f64, 1.0, MAX_FEATURES as f64)?;
        check::within("draws", self.draws as f64, 1.0, 32.0)?;
        let inputs = std::iter::once(&MAX_STATES).chain(&self.layers);
        let parameters =
            inputs.zip(&self.layers).map(|(inputs, outputs)| (inputs + 1) * outputs).sum::<usize>() * (1 + self.draws);
        ensure!(
            parameters <= MAX_PARAMETERS,
            "layers: the network and its draws would have {parameters} parameters, and the limit is {MAX_PARAMETERS}"
        );
        check::within("learning_rate", self.learning_rate, 1e-6, 0.1)?;
        check::within("batch", self.batch as f64, 8.0, 4096.0)?;
        check::within("steps_per_sample", self.steps_per_sample, 0.1, 1000.0)?;
        check::within("buffer", self.buffer as f64, 100.0, 1e6)?;
        check::not_negative("independence", self.independence)?;
        check::within("segment", self.segment, 2.0, 600.0)?;
        check::within("ridge", self.ridge, 1e-6, 1e6)?;
        check::within("weight_prior", self.weight_prior, 1e-3, 1e3)?;
        check::within("temperature", self.temperature, 0.0, 100.0)?;
        check::within("correlation", self.correlation, 0.0, 0.99)
    }

    /// The settings that apply to this kind of label.
    pub(super) fn for_labels(&self, labels: Labels) -> Self {
        match labels {
            Labels::Measured => self.clone(),
            Labels::Estimated => Self {
                steps_per_sample: ESTIMATED_STEPS_FACTOR * self.steps_per_sample,
                ridge: ESTIMATED_RIDGE_FACTOR * self.ridge,
                ..self.clone()
            },
        }
    }

    /// The number of features.
    pub fn features(&self) -> usize {
        self.layers.last().copied().unwrap_or(0)
    }
}
