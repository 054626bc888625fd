//! Neural-Fly's composite law (O'Connell et al., 2022), in its discrete Kalman form.
//!
//! `a' = -λa - Pφ(φ'a - y)/R + Pφs` and `P' = -2λP + Q - Pφφ'P/R`, with `y` the filtered measured residual and `s`
//! the tracking error. The paper trains its features before the flight. Here the law gets what `predictive` gets: a
//! constant, the linear terms, and the service's features and prior, with separate output weights for each segment of flight.

use nalgebra::{DMatrixView, DVector};

use super::{Law, Memory};
use crate::adaptation::features::Deep;
use crate::adaptation::layers::posterior::WeightPosterior;
use crate::adaptation::layers::residual::FilteredRegression;
use crate::adaptation::layers::{LayerSetup, OutputLayer, Step};
use crate::adaptation::spec::Labels;
use crate::signal::{Outputs, zeros};

pub(super) const LAW: Law = Law {
    name: "neural-fly",
    about: "Neural-Fly's composite law on learned features",
    memory: Memory::Deep { labels: Labels::Measured, bayesian: false, keeps_weights: false },
    features: |context, model, _| match model {
        Some(model) => context.linear_features().with_basis(Deep::new(model)),
        None => context.linear_features(),
    },
    layer: |setup| Box::new(Composite::new(setup)),
};

struct Composite {
    posterior: WeightPosterior,
    regression: FilteredRegression,
    process_noise: DVector<f64>,
    label_noise: f64,
    damping: f64,
    tracking: f64,
    p_phi: DVector<f64>,
    squared_innovation: f64,
}

impl Composite {
    fn new(setup: &mut LayerSetup) -> Self {
        let scale = setup.channel.scale.powi(2);
        let constant = setup.gain("drift", 0.005, "Q of the constant, in squared scales per second");
        let linear = setup.gain("linear_drift", 0.005, "Q of the linear terms");
        let deep = setup.gain("feature_drift", 0.002, "Q of the features");
        Self {
            posterior: WeightPosterior::new(setup, 0),
            regression: FilteredRegression::new(setup),
            process_noise: setup.layout.per_term(constant, linear, deep) * scale,
            label_noise: scale * setup.gain("label_noise", 1e-4, "R, in squared scales times seconds").max(1e-12),
            damping: setup.gain("leakage", 0.003, "λ, 1/s"),
            tracking: setup.gain("tracking", 0.3 / setup.channel.error_gain, "weight of the tracking error"),
            p_phi: DVector::zeros(setup.layout.terms()),
            squared_innovation: 0.0,
        }
    }
}

impl OutputLayer for Composite {
    fn update(&mut self, step: &Step) {
        if !self.regression.update(step) || !step.adapt {
            return;
        }
        let FilteredRegression { phi, label, .. } = &self.regression;
        let kept = (-self.damping * step.dt).exp();
        self.posterior.mean *= kept;
        self.posterior.covariance *= kept * kept;
        self.posterior.add_process_noise(|term| self.process_noise[term] * step.dt);

        let mut innovations: Outputs = zeros(label.len());
        self.posterior.predict(phi, &mut innovations);
        innovations.iter_mut().zip(label).for_each(|(estimate, label)| *estimate = label - *estimate);
        self.squared_innovation = innovations.iter().map(|innovation| innovation * innovation).sum();
        self.posterior.covariance_times(phi, &mut self.p_phi);
        self.posterior.correct(&self.p_phi, phi.dot(&self.p_phi).max(0.0) + self.label_noise / step.dt, &innovations);
        self.posterior.shift(self.p_phi.as_slice(), self.tracking * step.dt, step.error);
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

    fn squared_innovation(&self) -> f64 {
        self.squared_innovation
    }
}
