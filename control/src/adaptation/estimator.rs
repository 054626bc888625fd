//! A law as it runs on one vehicle: its features, and an output layer for each channel.

use std::ops::Range;

use nalgebra::{DMatrix, DMatrixView, DVector};

use super::features::{Features, Layout};
use super::layers::{OutputLayer, Step};
use crate::signal::{MAX_OUTPUTS, Observation};

/// Weights count as being at their bound above this share of it, since each update moves them a little inside.
const AT_BOUND: f64 = 0.99;

/// The output layer of one channel.
pub(crate) struct ChannelLayer {
    pub outputs: Range<usize>,
    /// The radius of the ball on which its weights are projected.
    pub bound: f64,
    pub layer: Box<dyn OutputLayer>,
}

/// Estimates the residual. It owns all the memory that it needs, so no method allocates.
pub struct ResidualEstimator {
    /// The version of its model, if it has one.
    pub version: Option<u64>,
    /// Whether it predicted the recent flight at least as well as the estimator that it replaces.
    pub(crate) validated: bool,
    features: Features,
    channels: Vec<ChannelLayer>,
    /// The features at the inputs that were evaluated last.
    phi: DVector<f64>,
}

impl ResidualEstimator {
    pub(crate) fn new(version: Option<u64>, features: Features, channels: Vec<ChannelLayer>) -> Self {
        Self { version, validated: false, phi: DVector::zeros(features.layout().terms()), features, channels }
    }

    /// Learns from one interval of `dt` seconds. If `dt` is zero it only records the measured rates. The weights change
    /// only if `adapt` is true.
    pub fn update(&mut self, seen: &Observation, dt: f64, adapt: bool) {
        self.learn(seen, dt, adapt, true);
    }

    /// The same, where `flown` says whether the command cancelled this estimator's estimate. If it did not, the tracking
    /// error says nothing about that estimate, and is ignored.
    pub(crate) fn learn(&mut self, seen: &Observation, dt: f64, adapt: bool, flown: bool) {
        let confidence = self.features.observe(&seen.inputs, dt);
        self.features.evaluate(&seen.inputs, self.phi.as_mut_slice());
        let error = if flown { &seen.error[..] } else { &[0.0; MAX_OUTPUTS] };
        for ChannelLayer { outputs, layer, .. } in &mut self.channels {
            let [measured, modelled, error] = [&seen.measured, &seen.modelled, error].map(|all| &all[outputs.clone()]);
            layer.update(&Step { dt, phi: &self.phi, measured, modelled, error, confidence, adapt });
        }
    }

    /// Continues from another estimator's `estimate`, so that the command does not jump.
    pub(crate) fn start_from(&mut self, estimate: &[f64]) {
        for ChannelLayer { outputs, layer, .. } in &mut self.channels {
            layer.start_from(&estimate[outputs.clone()]);
        }
    }

    /// The feature vector `φ` at these inputs.
    pub fn phi(&mut self, inputs: &[f64]) -> &DVector<f64> {
        self.features.evaluate(inputs, self.phi.as_mut_slice());
        &self.phi
    }

    pub fn layout(&self) -> Layout {
        self.features.layout()
    }

    /// The weights of the first channel, if the law has any.
    pub fn weights(&self) -> Option<DMatrixView<'_, f64>> {
        self.channels[0].layer.weights()
    }

    /// The variance of the first channel's estimate at these inputs, or zero if the law keeps no posterior.
    pub fn variance(&mut self, inputs: &[f64]) -> f64 {
        self.phi(inputs);
        self.channels[0].layer.variance(&self.phi)
    }

    /// Writes the estimate at these inputs, for as many channels as `residual` has room for.
    pub fn predict(&mut self, inputs: &[f64], residual: &mut [f64]) {
        self.phi(inputs);
        for ChannelLayer { outputs, layer, .. } in &self.channels {
            if let Some(residual) = residual.get_mut(outputs.clone()) {
                layer.predict(&self.phi, residual);
            }
        }
    }

    /// Whether the law estimates the rates together with its weights.
    pub(crate) fn filters_rates(&self) -> bool {
        self.channels.iter().all(|channel| channel.layer.filtered_rates(&mut []))
    }

    /// Writes the law's estimate of the rates, or the `measured` ones if it has none.
    pub fn filtered_rates(&self, measured: &[f64], rates: &mut [f64]) {
        rates.copy_from_slice(measured);
        for ChannelLayer { outputs, layer, .. } in &self.channels {
            layer.filtered_rates(&mut rates[outputs.clone()]);
        }
    }

    /// Whether the projection is holding back the weights of any channel.
    pub(crate) fn is_at_bound(&self) -> bool {
        self.channels.iter().any(|channel| channel.layer.weight_norm() > AT_BOUND * channel.bound)
    }

    /// The squared innovation of each channel in the last update.
    pub fn squared_innovations(&self) -> impl Iterator<Item = f64> {
        self.channels.iter().map(|channel| channel.layer.squared_innovation())
    }

    pub(crate) fn set_weights(&mut self, weights: &DMatrix<f64>) {
        for ChannelLayer { outputs, layer, .. } in &mut self.channels {
            layer.set_weights(weights.columns_range(outputs.clone()));
        }
    }
}
