//! The laws. Each is a choice of features and an outer layer, and serves every vehicle and channel alike.

mod concurrent;
mod gp_mrgen;
mod gradient;
mod hidden_layer;
mod indi;
mod l1;
mod mrac;
mod neural_fly;
mod noise;
mod posterior;
mod predictive;
mod residual;
mod thesis;

use anyhow::{Context, Result};
use nalgebra::{DMatrix, DMatrixView, DVector};

use super::estimator::{Channel, EstimatorFactory};
use super::features::{Features, Layout};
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
    pub name: &'static str,
    pub about: &'static str,
    pub memory: Memory,
    /// Whether it filters the state, predicts it across the delay, and evaluates the residual ahead of time.
    pub anticipates: bool,
    pub(crate) features: fn(&EstimatorFactory, Option<&Model>, &mut Gains) -> Features,
    pub(crate) layer: fn(&mut Setup) -> Box<dyn OutputLayer>,
}

/// What a law keeps of the past.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Memory {
    /// Only the present disturbance. Such a law is feedback, and is never frozen.
    None,
    /// A function of the state, learned on board.
    Weights,
    /// Also deep features, which the service trains.
    Deep {
        labels: Labels,
        bayesian: bool,
        /// Whether the head that it had in flight, rather than the trained one, is the better to freeze.
        keeps_head: bool,
    },
}

impl Law {
    pub fn named(name: &str) -> Result<&'static Self> {
        LAWS.iter().find(|law| law.name == name).with_context(|| {
            let names: Vec<&str> = LAWS.iter().map(|law| law.name).collect();
            format!("unknown law {name:?}; the laws are {}", names.join(", "))
        })
    }

    pub fn freezes_as_trained(&self) -> bool {
        matches!(self.memory, Memory::Deep { keeps_head: false, .. })
    }

    pub fn is_deep(&self) -> bool {
        matches!(self.memory, Memory::Deep { .. })
    }
}

/// One interval of one channel. The slices are as in [`crate::signal::Observation`].
pub struct Step<'a> {
    pub dt: f64,
    pub phi: &'a DVector<f64>,
    pub measured: &'a [f64],
    pub modelled: &'a [f64],
    pub error: &'a [f64],
    /// How familiar the state is to the features, from 0 to 1.
    pub trust: f64,
    /// Whether the weights may change.
    pub adapt: bool,
}

/// Estimates one channel of the residual. No method allocates.
pub trait OutputLayer: Send {
    fn update(&mut self, step: &Step);

    fn predict(&self, phi: &DVector<f64>, out: &mut [f64]);

    /// The measured rates with their noise filtered out, if the layer keeps them.
    fn filtered(&self, _out: &mut [f64]) {}

    /// The squared error with which the layer predicted the last step, if it makes such a prediction.
    fn miss(&self) -> f64 {
        0.0
    }

    /// Takes over from another estimate, if the layer would otherwise be slow to find it.
    fn start_from(&mut self, _estimate: &[f64]) {}

    /// One row for each entry of `φ`, and one column for each output.
    fn weights(&self) -> Option<DMatrixView<'_, f64>> {
        None
    }

    /// The norm that the projection bounds.
    fn size(&self) -> f64 {
        self.weights().map_or(0.0, |weights| weights.column_iter().map(|column| column.norm()).fold(0.0, f64::max))
    }

    /// Of its prediction, if it keeps a posterior.
    fn variance(&self, _phi: &DVector<f64>) -> f64 {
        0.0
    }

    /// Starts from these weights.
    fn set_weights(&mut self, _weights: DMatrixView<f64>) {}
}

/// What a layer is built from.
pub(crate) struct Setup<'a> {
    pub factory: &'a EstimatorFactory,
    pub channel: &'a Channel,
    pub layout: Layout,
    /// The mean and covariance of the fleet's heads for this channel.
    pub prior: Option<(DMatrixView<'a, f64>, &'a DMatrix<f64>)>,
    pub gains: &'a mut Gains,
}

impl Setup<'_> {
    /// A gain of this channel: `rate` is configured as `force_rate`, say.
    pub fn gain(&mut self, name: &str, default: f64, about: &'static str) -> f64 {
        self.gains.get(&format!("{}{name}", self.channel.prefix), default, about)
    }

    pub fn outputs(&self) -> usize {
        self.channel.outputs.len()
    }

    /// The radius of the projection set.
    pub fn bound(&self) -> f64 {
        self.factory.bound(self.channel)
    }
}

/// `out = W'φ`.
pub(super) fn weigh(weights: &DMatrix<f64>, phi: &DVector<f64>, out: &mut [f64]) {
    for (out, column) in out.iter_mut().zip(weights.column_iter()) {
        *out = column.dot(phi);
    }
}

pub(super) fn constant_only(_: &EstimatorFactory, _: Option<&Model>, _: &mut Gains) -> Features {
    Features::default()
}
