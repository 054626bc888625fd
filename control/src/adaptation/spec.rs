//! The specification of a residual model: which inputs it takes, and which outputs it predicts.
//!
//! A vehicle derives its specification from its configuration, and a model stores the one that it was trained for. A
//! vehicle can fly a model only if the two agree.

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};

use crate::check;
use crate::signal::MAX_STATES;

/// A linear term saturates at this many times its input's scale, so that bounded weights give a bounded estimate.
/// Normal flight stays well inside that range.
const LINEAR_LIMIT: f64 = 10.0;
/// The longest name of an input or a channel, in bytes. Names are printed, and may come from the network.
const MAX_NAME_LENGTH: usize = 64;

/// The inputs and outputs of a residual model, and how it is trained.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Spec {
    /// The inputs, in the order in which observations and samples hold them.
    pub inputs: Vec<InputSpec>,
    /// The groups of outputs, in the same sense.
    pub channels: Vec<ChannelSpec>,
    /// What the network is trained to predict.
    pub labels: Labels,
    /// Whether training learns a posterior over the network's weights, and not only one set of them.
    pub bayesian: bool,
}

/// One input of the features, such as a component of the velocity.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct InputSpec {
    pub name: String,
    /// The input's typical magnitude, in its own unit.
    pub scale: f64,
    /// Whether the input is a linear term of the feature vector, and so goes straight to the output layer.
    pub linear: bool,
    /// Whether the input goes into the network's hidden layers.
    pub deep: bool,
}

/// A *channel* is a group of the residual's outputs that have the same unit, such as the three components of the force.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ChannelSpec {
    pub name: String,
    /// The number of outputs in the channel.
    pub outputs: usize,
    /// The typical magnitude of the residual, in the channel's unit.
    pub scale: f64,
}

/// What the training samples are labelled with.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Labels {
    /// The measured residual. Training fits separate output-layer weights to each segment of flight, over a constant,
    /// the linear terms and the network's features.
    Measured,
    /// The adaptive law's own estimate of the residual, as in the thesis. Training fits one set of output-layer weights
    /// to all samples, over a constant and the network's features.
    Estimated,
}

impl InputSpec {
    /// Returns this input's entry in the feature vector: `value` divided by the scale, and saturated.
    pub fn linear_term(&self, value: f64) -> f64 {
        (value / self.scale).clamp(-LINEAR_LIMIT, LINEAR_LIMIT)
    }
}

impl Spec {
    /// Returns the number of outputs in all channels together.
    pub fn outputs(&self) -> usize {
        self.channels.iter().map(|channel| channel.outputs).sum()
    }

    /// Returns the typical magnitude of each output.
    pub fn output_scales(&self) -> impl Iterator<Item = f64> {
        self.channels.iter().flat_map(|channel| std::iter::repeat_n(channel.scale, channel.outputs))
    }

    /// Returns, for each channel, the range of its outputs' indices.
    pub fn channel_ranges(&self) -> impl Iterator<Item = std::ops::Range<usize>> {
        self.channels.iter().scan(0, |end, channel| {
            *end += channel.outputs;
            Some(*end - channel.outputs..*end)
        })
    }

    /// Returns the inputs of the network's hidden layers, each with its index among all inputs.
    pub fn deep_inputs(&self) -> impl Iterator<Item = (usize, &InputSpec)> {
        self.inputs.iter().enumerate().filter(|(_, input)| input.deep)
    }

    /// Returns the inputs that are linear terms of a model's output layer, each with its index among all inputs. A
    /// model that is trained on [`Labels::Estimated`] has none.
    pub fn linear_inputs(&self) -> impl Iterator<Item = (usize, &InputSpec)> {
        self.inputs.iter().enumerate().filter(|(_, input)| input.linear && self.labels == Labels::Measured)
    }

    /// Checks the numbers of inputs and outputs, their names and their scales.
    pub fn check(&self) -> Result<()> {
        ensure!(
            self.inputs.len() <= MAX_STATES,
            "inputs: there may be at most {MAX_STATES}, not {}",
            self.inputs.len()
        );
        ensure!(self.deep_inputs().next().is_some(), "inputs: at least one must be an input of the network");
        let in_range = |count: usize| (1..=MAX_STATES).contains(&count);
        ensure!(
            self.channels.iter().all(|channel| in_range(channel.outputs)) && in_range(self.outputs()),
            "channels: each needs at least one output, and together they must have 1 to {MAX_STATES}"
        );
        let inputs = self.inputs.iter().map(|input| (&input.name, input.scale));
        for (name, scale) in inputs.chain(self.channels.iter().map(|channel| (&channel.name, channel.scale))) {
            ensure!(name.len() <= MAX_NAME_LENGTH, "a name is longer than {MAX_NAME_LENGTH} bytes");
            check::within(&format!("the scale of {name:?}"), scale, 1.0 / check::HUGE, check::HUGE)?;
        }
        Ok(())
    }

    /// Checks that a model with the specification `other` can fly on a vehicle with this one. The error describes
    /// `other`.
    pub fn check_fits(&self, other: &Self) -> Result<()> {
        let names = |spec: &Self| spec.inputs.iter().map(|input| input.name.clone()).collect::<Vec<_>>();
        ensure!(names(self) == names(other), "its inputs are {:?}, not {:?}", names(other), names(self));
        for (ours, theirs) in self.inputs.iter().zip(&other.inputs) {
            let (name, scale) = (&ours.name, theirs.scale);
            ensure!(ours.scale == scale, "its input {name} has the scale {scale}, not {}", ours.scale);
            ensure!(ours.linear == theirs.linear, "it differs in whether features.linear has the input {name}");
            ensure!(ours.deep == theirs.deep, "it differs in whether features.deep has the input {name}");
        }
        let channels = |spec: &Self| {
            let describe = |one: &ChannelSpec| format!("{} ({} values of scale {})", one.name, one.outputs, one.scale);
            spec.channels.iter().map(describe).collect::<Vec<_>>().join(" and ")
        };
        ensure!(self.channels == other.channels, "it predicts {}, not {}", channels(other), channels(self));
        ensure!(self.labels == other.labels, "its labels are {:?}, not {:?}", other.labels, self.labels);
        Ok(())
    }

    /// Checks that a vehicle with this specification can join a fleet with the specification `fleet`.
    ///
    /// This is stricter than [`Self::check_fits`], because both must also agree on whether training is Bayesian.
    pub fn check_joins(&self, fleet: &Self) -> Result<()> {
        self.check_fits(fleet)?;
        ensure!(
            self.bayesian == fleet.bayesian,
            "its features are {}Bayesian",
            if fleet.bayesian { "" } else { "not " }
        );
        Ok(())
    }
}
