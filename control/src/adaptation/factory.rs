//! Builds a law's estimator for one vehicle. It allocates, so it runs outside the tick.

use super::context::{Channel, LawContext};
use super::estimator::{ChannelLayer, ResidualEstimator};
use super::features::Structured;
use super::laws::{LAWS, Law};
use super::layers::LayerSetup;
use super::model::Model;
use super::settings::Adaptation;
use super::spec::Spec;
use crate::gains::{Gain, Gains};

/// Holds everything that is needed to build a vehicle's estimator, with a model or without one.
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
    /// `model` must have passed [`Model::check`] and must fit [`Self::spec`].
    pub fn build(&self, model: Option<&Model>) -> Box<ResidualEstimator> {
        self.build_recording_gains(model, &mut self.gains.clone())
    }

    /// The same, and `gains` records each gain that the law asks for.
    pub(crate) fn build_recording_gains(&self, model: Option<&Model>, gains: &mut Gains) -> Box<ResidualEstimator> {
        self.build_law(self.law, model, gains)
    }

    /// The default law's estimator with its default gains and no model, which filters the rates for the other laws.
    pub(crate) fn rate_filter(&self) -> Box<ResidualEstimator> {
        self.build_law(&LAWS[0], None, &mut Gains::default())
    }

    fn build_law(&self, law: &Law, model: Option<&Model>, gains: &mut Gains) -> Box<ResidualEstimator> {
        let context =
            LawContext { spec: &self.spec, adaptation: &self.adaptation, terms: &self.terms, nodes: self.nodes };
        let features = (law.features)(&context, model, gains);
        let layout = features.layout();
        let prior = model.filter(|_| self.adaptation.prior).map(|model| &model.prior);
        let layers = self.channels.iter().enumerate().map(|(index, channel)| {
            let outputs = channel.outputs.clone();
            let prior = prior.map(|prior| (prior.mean.columns_range(outputs.clone()), &prior.covariance[index]));
            let layer = (law.layer)(&mut LayerSetup { context, channel, layout, prior, gains });
            ChannelLayer { outputs, bound: context.bound(channel), layer }
        });
        Box::new(ResidualEstimator::new(model.map(|model| model.version), features, layers.collect()))
    }

    /// Every gain of the vehicle and the law, with the value in force.
    pub fn gains(&self) -> &[Gain] {
        self.gains.requested()
    }
}
