//! What a vehicle's features take and predict. A model fits a vehicle only if the two agree on this.

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};

use crate::check;
use crate::signal::MAX_STATES;

/// Linear terms stop growing this many scales from zero, so that bounded weights give a bounded estimate.
const LINEAR_LIMIT: f64 = 10.0;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Spec {
    pub inputs: Vec<InputSpec>,
    pub channels: Vec<ChannelSpec>,
    pub labels: Labels,
    pub bayesian: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct InputSpec {
    pub name: String,
    /// Its typical size.
    pub scale: f64,
    /// Whether it is a term of the outer layer.
    pub linear: bool,
    /// Whether the network takes it.
    pub deep: bool,
}

/// Outputs of the residual that have one unit, such as the three of the force.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ChannelSpec {
    pub name: String,
    pub outputs: usize,
    /// The residual's typical size.
    pub scale: f64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Labels {
    /// The measured residual. Each flight segment has its own head, over a constant, linear terms and the features.
    Measured,
    /// The outer layer's own output, as in the thesis. All samples share one head, over a constant and the features.
    Estimated,
}

impl InputSpec {
    pub fn linear_term(&self, value: f64) -> f64 {
        (value / self.scale).clamp(-LINEAR_LIMIT, LINEAR_LIMIT)
    }
}

impl Spec {
    pub fn outputs(&self) -> usize {
        self.channels.iter().map(|channel| channel.outputs).sum()
    }

    /// The scale of each output.
    pub fn output_scales(&self) -> impl Iterator<Item = f64> {
        self.channels.iter().flat_map(|channel| std::iter::repeat_n(channel.scale, channel.outputs))
    }

    /// The outputs of each channel.
    pub fn ranges(&self) -> impl Iterator<Item = std::ops::Range<usize>> {
        self.channels.iter().scan(0, |start, channel| {
            *start += channel.outputs;
            Some(*start - channel.outputs..*start)
        })
    }

    /// The inputs that the network takes, with their places among all inputs.
    pub fn deep_inputs(&self) -> impl Iterator<Item = (usize, &InputSpec)> {
        self.inputs.iter().enumerate().filter(|(_, input)| input.deep)
    }

    /// The inputs that are terms of a model's head, with their places among all inputs.
    pub fn head_inputs(&self) -> impl Iterator<Item = (usize, &InputSpec)> {
        self.inputs.iter().enumerate().filter(|(_, input)| input.linear && self.labels == Labels::Measured)
    }

    pub fn check(&self) -> Result<()> {
        ensure!(self.inputs.len() <= MAX_STATES, "inputs: at most {MAX_STATES}, not {}", self.inputs.len());
        ensure!(self.deep_inputs().next().is_some(), "inputs: the network takes none of them");
        let sized = |count: usize| (1..=MAX_STATES).contains(&count);
        ensure!(
            self.channels.iter().all(|channel| sized(channel.outputs)) && sized(self.outputs()),
            "channels: need 1 to {MAX_STATES} outputs in all"
        );
        let inputs = self.inputs.iter().map(|input| (&input.name, input.scale));
        for (name, scale) in inputs.chain(self.channels.iter().map(|channel| (&channel.name, channel.scale))) {
            ensure!(name.len() <= 64, "a name is longer than 64 bytes");
            check::within(&format!("the scale of {name:?}"), scale, 1.0 / check::HUGE, check::HUGE)?;
        }
        Ok(())
    }

    /// Says how `other` differs in anything that gives a model's numbers their meaning.
    pub fn check_fits(&self, other: &Self) -> Result<()> {
        let names = |spec: &Self| spec.inputs.iter().map(|input| input.name.clone()).collect::<Vec<_>>();
        ensure!(names(self) == names(other), "its inputs are {:?}, not {:?}", names(other), names(self));
        for (ours, theirs) in self.inputs.iter().zip(&other.inputs) {
            ensure!(ours == theirs, "its input is {theirs:?}, not {ours:?}");
        }
        ensure!(self.channels == other.channels, "it predicts {:?}, not {:?}", other.channels, self.channels);
        ensure!(self.labels == other.labels, "its labels are {:?}, not {:?}", other.labels, self.labels);
        Ok(())
    }

    /// Says why a vehicle with this specification cannot join a fleet with that of `fleet`.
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
