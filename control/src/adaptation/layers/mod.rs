//! The output layer's interface, and the update rules that several laws share.

pub(crate) mod concurrent;
pub(crate) mod gradient;
pub(crate) mod kalman;
mod noise;
pub(crate) mod posterior;
pub(crate) mod residual;

use nalgebra::{DMatrix, DMatrixView, DVector};

use super::context::{Channel, LawContext};
use super::features::Layout;
use crate::gains::Gains;

/// One interval of one channel. Each slice has one value for each of the channel's outputs.
pub(crate) struct Step<'a> {
    /// The length of the interval in seconds. It is zero if nothing may be learned from it.
    pub dt: f64,
    /// The features in the middle of the interval.
    pub phi: &'a DVector<f64>,
    /// The rates `y` at its end.
    pub measured: &'a [f64],
    /// The mean of `y'` by the nominal model.
    pub modelled: &'a [f64],
    /// The tracking error `s`. A positive one means that the estimate is too small.
    pub error: &'a [f64],
    /// How well the features' training covers this state, from 0 to 1.
    pub confidence: f64,
    /// Whether the weights may change. It is always true for a law that estimates only a constant.
    pub adapt: bool,
}

/// Estimates one channel of the residual from the features. No method may allocate, and the estimate must stay bounded.
pub(crate) trait OutputLayer: Send {
    fn update(&mut self, step: &Step);

    /// Writes the estimate for these features.
    fn predict(&self, phi: &DVector<f64>, out: &mut [f64]);

    /// If the layer estimates the rates too, writes as many of them as `out` has room for and returns true.
    fn filtered_rates(&self, _out: &mut [f64]) -> bool {
        false
    }

    /// The squared error with which the layer predicted the last measurement, if it makes such a prediction.
    fn squared_innovation(&self) -> f64 {
        0.0
    }

    /// Continues from another layer's `estimate`. A layer that converges quickly by itself need not.
    fn start_from(&mut self, _estimate: &[f64]) {}

    /// `W`, with one row for each feature and one column for each output.
    fn weights(&self) -> Option<DMatrixView<'_, f64>> {
        None
    }

    /// The norm that the projection bounds.
    fn weight_norm(&self) -> f64 {
        self.weights().map_or(0.0, |weights| weights.column_iter().map(|column| column.norm()).fold(0.0, f64::max))
    }

    /// The variance of the estimate for these features, if the layer keeps a posterior.
    fn variance(&self, _phi: &DVector<f64>) -> f64 {
        0.0
    }

    /// Replaces `W`.
    fn set_weights(&mut self, _weights: DMatrixView<f64>) {}
}

/// What an output layer is built from.
pub(crate) struct LayerSetup<'a> {
    pub context: LawContext<'a>,
    pub channel: &'a Channel,
    pub layout: Layout,
    /// The mean and the covariance of this channel's weights over the fleet.
    pub prior: Option<(DMatrixView<'a, f64>, &'a DMatrix<f64>)>,
    pub gains: &'a mut Gains,
}

impl LayerSetup<'_> {
    /// Returns the configured value of one of this channel's gains, or `default`. The channel's prefix is added to
    /// `name`, so `rate` is configured as `force_rate`, for example. `dmrac laws` prints `about`.
    pub fn gain(&mut self, name: &str, default: f64, about: &'static str) -> f64 {
        self.gains.get(&format!("{}{name}", self.channel.prefix), default, about)
    }

    /// The number of the channel's outputs.
    pub fn outputs(&self) -> usize {
        self.channel.outputs.len()
    }

    /// The radius of the ball on which the weights must be projected.
    pub fn bound(&self) -> f64 {
        self.context.bound(self.channel)
    }
}
