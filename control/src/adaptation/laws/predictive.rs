//! The default law: a Kalman filter on the weights of a constant, linear terms and Bayesian deep features.

use super::{Law, Memory};
use crate::adaptation::features::Deep;
use crate::adaptation::layers::kalman::KalmanLayer;
use crate::adaptation::spec::Labels;

pub(super) const LAW: Law = Law {
    name: "predictive",
    about: "a Kalman filter on the weights of Bayesian deep features (the default)",
    memory: Memory::Deep { labels: Labels::Measured, bayesian: true, keeps_weights: true },
    features: |context, model, _| match model.map(Deep::new) {
        Some(deep) if context.adaptation.posterior => context.linear_features().with_basis(deep.scaled_by_confidence()),
        Some(deep) => context.linear_features().with_basis(deep),
        None => context.linear_features(),
    },
    layer: |setup| Box::new(KalmanLayer::new(setup)),
};
