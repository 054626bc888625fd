//! How a fleet's features are trained. `docs/configuration.md` gives each key.

use anyhow::{Result, ensure};
use dmrac_control::adaptation::model::{MAX_FEATURES, MAX_PARAMETERS};
use dmrac_control::adaptation::spec::Labels;
use dmrac_control::check;
use dmrac_control::signal::MAX_STATES;
use serde::Deserialize;

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct Settings {
    /// The width of each layer. The last is the number of features.
    pub layers: Vec<usize>,
    /// Networks drawn from the posterior, for a Bayesian model.
    pub draws: usize,
    pub learning_rate: f64,
    pub batch: usize,
    /// Training steps that each admitted sample earns.
    pub steps_per_sample: f64,
    /// The most samples kept.
    pub buffer: usize,
    /// The threshold ζ of the kernel-independence test.
    pub independence: f64,
    /// Seconds of flight that share a head.
    pub segment: f64,
    /// How strongly each segment's head is held to the fleet's mean.
    pub ridge: f64,
    /// The standard deviation of the weights' prior.
    pub weight_prior: f64,
    /// The weight of that prior in the loss; 1 is Bayes's rule for independent samples.
    pub temperature: f64,
    /// The correlation of a label's error with that of the label a moment before.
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
    /// Errors name a key inside the learner's table.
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
            "layers: with the draws, {parameters} parameters; the limit is {MAX_PARAMETERS}"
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

    /// Estimated labels have little noise and one head for all, so they earn more steps and that head is held less.
    pub(super) fn for_labels(&self, labels: Labels) -> Self {
        match labels {
            Labels::Measured => self.clone(),
            Labels::Estimated => {
                Self { steps_per_sample: 2.0 * self.steps_per_sample, ridge: 0.2 * self.ridge, ..self.clone() }
            }
        }
    }

    pub fn features(&self) -> usize {
        self.layers.last().copied().unwrap_or(0)
    }
}
