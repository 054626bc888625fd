//! The adaptive laws. Each is a choice of features and of an output layer, and it serves every vehicle and channel.
//! All laws get the same state filter, delay predictor, tracking controller and supervisor.

mod gp_mrgen;
mod hidden_layer;
mod indi;
mod l1;
mod mrac;
mod neural_fly;
mod predictive;
mod thesis;

use anyhow::{Context, Result};

use super::context::LawContext;
use super::features::Features;
use super::layers::{LayerSetup, OutputLayer};
use super::model::Model;
use super::spec::Labels;
use crate::gains::Gains;

/// Every law. The first is the default.
pub static LAWS: &[Law] = &[
    predictive::LAW,
    mrac::PID,
    thesis::DMRAC,
    thesis::S_DMRAC,
    mrac::STRUCTURED,
    mrac::LINEAR,
    mrac::RADIAL,
    hidden_layer::LAW,
    mrac::CONCURRENT,
    gp_mrgen::LAW,
    l1::LAW,
    indi::LAW,
    neural_fly::LAW,
];

pub struct Law {
    /// The name in the configuration.
    pub name: &'static str,
    /// A phrase for `dmrac laws`.
    pub about: &'static str,
    pub memory: Memory,
    /// Builds the feature vector `φ`, with the service's model if there is one.
    pub(crate) features: fn(&LawContext, Option<&Model>, &mut Gains) -> Features,
    /// Builds the output layer of one channel.
    pub(crate) layer: fn(&mut LayerSetup) -> Box<dyn OutputLayer>,
}

/// What a law remembers of the flight so far.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Memory {
    /// It estimates only the present disturbance, as an integrator or an observer does. Such a law is part of the
    /// feedback, so it is never frozen, and it gets no look-ahead.
    Constant,
    /// It learns a function of the state, on board.
    Weights,
    /// It also has deep features, which the service trains.
    Deep {
        labels: Labels,
        bayesian: bool,
        /// Whether it is frozen with the weights that it had in flight. If not, it is frozen with the trained ones.
        keeps_weights: bool,
    },
}

impl Law {
    pub fn named(name: &str) -> Result<&'static Self> {
        LAWS.iter().find(|law| law.name == name).with_context(|| {
            let names: Vec<&str> = LAWS.iter().map(|law| law.name).collect();
            format!("unknown law {name:?}; the laws are {}", names.join(", "))
        })
    }

    /// Whether freezing it replaces its weights by those that were trained with the model.
    pub fn freezes_as_trained(&self) -> bool {
        matches!(self.memory, Memory::Deep { keeps_weights: false, .. })
    }

    pub fn is_deep(&self) -> bool {
        matches!(self.memory, Memory::Deep { .. })
    }
}

/// The features of a law that estimates only a constant: `φ = [1]`.
pub(super) fn constant_only(_: &LawContext, _: Option<&Model>, _: &mut Gains) -> Features {
    Features::default()
}
