//! Neural-Fly's composite law (O'Connell et al., 2022), in its discrete Kalman form.
//!
//! `a' = -λa - Pφ(φ'a - y)/R + Pφs` and `P' = -2λP + Q - Pφφ'P/R`, with `y` the filtered measured residual and `s`
//! the tracking error. The paper trains its features before the flight. Here the law gets what `predictive` gets: a
//! constant, the linear terms, and the service's features and prior, with one head for each flight segment.

use nalgebra::{DMatrixView, DVector};

use super::posterior::WeightPosterior;
use super::residual::Regression;
use super::{Law, Memory, OutputLayer, Setup, Step};
use crate::adaptation::features::Deep;
use crate::adaptation::spec::Labels;
use crate::signal::{Outputs, zeros};

pub(super) const LAW: Law = Law {
    name: "neural-fly",
    about: "the composite law on learned features, without look-ahead",
    memory: Memory::Deep { labels: Labels::Measured, bayesian: false, keeps_head: false },
    anticipates: false,
    features: |factory, model, _| match model {
        Some(model) => factory.linear_features().with_basis(Deep::new(model)),
        None => factory.linear_features(),
    },
    layer: |setup| Box::new(Composite::new(setup)),
};

struct Composite {
    posterior: WeightPosterior,
    regression: Regression,
    drift: DVector<f64>,
    noise: f64,
    damping: f64,
    tracking: f64,
    spread: DVector<f64>,
    miss: f64,
}

impl Composite {
    fn new(setup: &mut Setup) -> Self {
        let scale = setup.channel.scale.powi(2);
        let constant = setup.gain("drift", 0.005, "Q of the constant, in squared scales a second");
        let linear = setup.gain("linear_drift", 0.005, "Q of the linear terms");
        let deep = setup.gain("feature_drift", 0.002, "Q of the features");
        Self {
            posterior: WeightPosterior::new(setup, 0),
            regression: Regression::new(setup),
            drift: setup.layout.per_term(constant, linear, deep) * scale,
            noise: scale * setup.gain("label_noise", 1e-4, "R, in squared scales times seconds").max(1e-12),
            damping: setup.gain("leakage", 0.003, "λ, 1/s"),
            tracking: setup.gain("tracking", 0.3 / setup.channel.error_gain, "weight of the tracking error"),
            spread: DVector::zeros(setup.layout.terms()),
            miss: 0.0,
        }
    }
}

impl OutputLayer for Composite {
    fn update(&mut self, step: &Step) {
        if !self.regression.update(step) || !step.adapt {
            return;
        }
        let Regression { phi, label, .. } = &self.regression;
        let kept = (-self.damping * step.dt).exp();
        self.posterior.mean *= kept;
        self.posterior.covariance *= kept * kept;
        self.posterior.drift(|term| self.drift[term] * step.dt);

        let mut misses: Outputs = zeros(label.len());
        self.posterior.predict(phi, &mut misses);
        misses.iter_mut().zip(label).for_each(|(miss, label)| *miss = label - *miss);
        self.miss = misses.iter().map(|miss| miss * miss).sum();
        self.posterior.spread(phi, &mut self.spread);
        self.posterior.correct(&self.spread, phi.dot(&self.spread).max(0.0) + self.noise / step.dt, &misses);
        self.posterior.shift(self.spread.as_slice(), self.tracking * step.dt, step.error);
        self.posterior.project();
    }

    fn weights(&self) -> Option<DMatrixView<'_, f64>> {
        Some(self.posterior.weights())
    }

    fn variance(&self, phi: &DVector<f64>) -> f64 {
        self.posterior.variance(phi)
    }

    fn predict(&self, phi: &DVector<f64>, out: &mut [f64]) {
        self.posterior.predict(phi, out);
    }

    fn miss(&self) -> f64 {
        self.miss
    }
}
