//! A law put together for one vehicle: its features, and an outer layer for each channel.

use std::ops::Range;

use nalgebra::{DMatrix, DMatrixView, DVector};

use super::features::{Features, Layout, Structured};
use super::laws::{Law, OutputLayer, Setup, Step};
use super::model::Model;
use super::settings::Adaptation;
use super::spec::Spec;
use crate::gains::Gains;
use crate::signal::{MAX_OUTPUTS, Observation};

/// What a vehicle tells a law about one channel of its residual.
#[derive(Clone, Debug)]
pub struct Channel {
    pub name: &'static str,
    /// What the names of this channel's gains begin with.
    pub prefix: &'static str,
    pub outputs: Range<usize>,
    /// The residual's typical size.
    pub scale: f64,
    /// The least standard deviation of a measured rate.
    pub noise: f64,
    /// How fast the baseline's loop around this channel is, rad/s.
    pub bandwidth: f64,
    /// The size of `B'PB`: how fast a unit of residual moves the tracking error.
    pub error_gain: f64,
}

/// Everything needed to build a vehicle's adaptive element, with or without a model.
#[derive(Clone)]
pub struct EstimatorFactory {
    pub law: &'static Law,
    pub spec: Spec,
    pub adaptation: Adaptation,
    pub(crate) channels: Vec<Channel>,
    pub(crate) terms: Structured,
    pub(crate) nodes: usize,
    pub(crate) gains: Gains,
}

impl EstimatorFactory {
    /// `model` must have passed [`Model::check`] and fit [`Self::spec`].
    pub fn build(&self, model: Option<&Model>) -> Box<ResidualEstimator> {
        self.build_asking(model, &mut self.gains.clone())
    }

    pub(crate) fn build_asking(&self, model: Option<&Model>, gains: &mut Gains) -> Box<ResidualEstimator> {
        let features = (self.law.features)(self, model, gains);
        let layout = features.layout();
        let prior = model.filter(|_| self.adaptation.prior).map(|model| &model.prior);
        let layers = self.channels.iter().enumerate().map(|(index, channel)| {
            let prior =
                prior.map(|prior| (prior.mean.columns_range(channel.outputs.clone()), &prior.covariance[index]));
            let layer = (self.law.layer)(&mut Setup { factory: self, channel, layout, prior, gains });
            (channel.outputs.clone(), layer)
        });
        Box::new(ResidualEstimator {
            version: model.map(|model| model.version),
            validated: false,
            bounds: self.channels.iter().map(|channel| self.bound(channel)).collect(),
            layers: layers.collect(),
            features,
            phi: DVector::zeros(layout.terms()),
        })
    }

    /// The radius of a channel's projection set.
    pub(crate) fn bound(&self, channel: &Channel) -> f64 {
        self.adaptation.bound * channel.scale
    }

    /// The constant and the linear terms.
    pub(crate) fn linear_features(&self) -> Features {
        Features::default().with_linear(self.spec.inputs.iter().enumerate())
    }

    /// Every gain of the vehicle and the law, with the value in force.
    pub fn gains(&self) -> &[crate::gains::Gain] {
        self.gains.asked()
    }
}

/// Estimates the residual. It owns all the memory that it needs, so no method allocates.
pub struct ResidualEstimator {
    /// The version of its model.
    pub version: Option<u64>,
    /// Whether it has been shown to suit the recent flight at least as well as the element that it replaces.
    pub(crate) validated: bool,
    features: Features,
    bounds: Vec<f64>,
    layers: Vec<(Range<usize>, Box<dyn OutputLayer>)>,
    phi: DVector<f64>,
}

impl ResidualEstimator {
    /// Learns from one interval. With `dt` zero it only takes up the measured rates.
    pub fn update(&mut self, seen: &Observation, dt: f64, adapt: bool) {
        self.learn(seen, dt, adapt, true);
    }

    /// Unless its estimate is the one `flown`, the tracking error says nothing about it.
    pub(crate) fn learn(&mut self, seen: &Observation, dt: f64, adapt: bool, flown: bool) {
        let trust = self.features.visit(&seen.inputs, dt);
        self.features.evaluate(&seen.inputs, self.phi.as_mut_slice());
        let error = if flown { &seen.error[..] } else { &[0.0; MAX_OUTPUTS] };
        for (outputs, layer) in &mut self.layers {
            let [measured, modelled, error] = [&seen.measured, &seen.modelled, error].map(|all| &all[outputs.clone()]);
            layer.update(&Step { dt, phi: &self.phi, measured, modelled, error, trust, adapt });
        }
    }

    pub(crate) fn start_from(&mut self, estimate: &[f64]) {
        self.layers.iter_mut().for_each(|(outputs, layer)| layer.start_from(&estimate[outputs.clone()]));
    }

    pub fn phi(&mut self, inputs: &[f64]) -> &DVector<f64> {
        self.features.evaluate(inputs, self.phi.as_mut_slice());
        &self.phi
    }

    pub fn layout(&self) -> Layout {
        self.features.layout()
    }

    /// Of the first channel, if the law has any.
    pub fn weights(&self) -> Option<DMatrixView<'_, f64>> {
        self.layers[0].1.weights()
    }

    /// Of the first channel's estimate at these inputs, or zero if the law keeps no posterior.
    pub fn variance(&mut self, inputs: &[f64]) -> f64 {
        self.phi(inputs);
        self.layers[0].1.variance(&self.phi)
    }

    /// Gives as many channels as `residual` has room for.
    pub fn predict(&mut self, inputs: &[f64], residual: &mut [f64]) {
        self.phi(inputs);
        for (outputs, layer) in &self.layers {
            residual.get_mut(outputs.clone()).into_iter().for_each(|residual| layer.predict(&self.phi, residual));
        }
    }

    /// The best estimate of the rates, of which `measured` is the last measurement.
    pub fn filtered(&self, measured: &[f64], rates: &mut [f64]) {
        rates.copy_from_slice(measured);
        for (outputs, layer) in &self.layers {
            layer.filtered(&mut rates[outputs.clone()]);
        }
    }

    /// Whether the projection is holding back the weights of any channel.
    pub(crate) fn is_at_bound(&self) -> bool {
        self.layers.iter().zip(&self.bounds).any(|((_, layer), bound)| layer.size() > 0.99 * bound)
    }

    /// Each channel's squared prediction error in the last update.
    pub fn misses(&self) -> impl Iterator<Item = f64> {
        self.layers.iter().map(|(_, layer)| layer.miss())
    }

    pub(crate) fn set_weights(&mut self, weights: &DMatrix<f64>) {
        for (outputs, layer) in &mut self.layers {
            layer.set_weights(weights.columns_range(outputs.clone()));
        }
    }
}
