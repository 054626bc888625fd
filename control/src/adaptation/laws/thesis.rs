//! DMRAC and S-DMRAC (Joshi, 2020, Algorithm 4 and section 7.4): the gradient law on deep features, which the service
//! trains on the output layer's own output. Until the first model arrives the features are the linear terms.

use super::{Law, Memory};
use crate::adaptation::features::{Deep, Features};
use crate::adaptation::layers::gradient::Gradient;
use crate::adaptation::layers::{LayerSetup, OutputLayer};
use crate::adaptation::spec::Labels;

pub(super) const DMRAC: Law = Law {
    name: "dmrac",
    about: "the thesis's deep MRAC",
    memory: Memory::Deep { labels: Labels::Estimated, bayesian: false, keeps_weights: false },
    features: |context, model, _| match model {
        Some(model) => Features::default().with_basis(Deep::new(model).averaged()),
        None => context.linear_features(),
    },
    layer,
};

pub(super) const S_DMRAC: Law = Law {
    name: "s-dmrac",
    about: "the thesis's stochastic deep MRAC, on the mean of Bayesian features",
    memory: Memory::Deep { labels: Labels::Estimated, bayesian: true, keeps_weights: false },
    ..DMRAC
};

fn layer(setup: &mut LayerSetup) -> Box<dyn OutputLayer> {
    let mut layer = Gradient::new(setup, setup.layout.terms());
    let factor = setup.gain("feature_rate", 0.03, "factor on Γ for a model's features, in place of basis_rate");
    if setup.layout.basis > 0 {
        layer.basis_rate = factor;
    }
    if let Some((trained, _)) = setup.prior {
        layer.set_weights(trained);
    }
    Box::new(layer)
}
