//! The feature network together with its optimiser, and the form in which the service stores them.

use candle_core::{Result, Tensor};
use candle_nn::{Module, Optimizer};
use dmrac_control::adaptation::network::Layer;
use rand::Rng;
use serde::{Deserialize, Serialize};

use crate::{Adam, AdamConfig, BayesByBackprop, BayesConfig, Mlp, OptimiserState, Parameters};

/// Adam's second moment remembers about 200 steps, and not the usual 1,000. The scale of the gradient changes as
/// samples arrive and the noise estimates fall, and a round of training may have as few as 60 steps.
const BETA2: f32 = 0.995;

enum Method {
    /// The prior acts as weight decay, which gives the most probable weights.
    Deterministic(Adam),
    Bayesian(BayesByBackprop),
}

pub struct FeatureNetwork {
    mlp: Mlp,
    method: Method,
    prior_deviation: f32,
}

/// The weights and the optimiser's state. The service stores this, so its names and layout are fixed.
#[derive(Serialize, Deserialize)]
pub struct StoredNetwork {
    steps: i32,
    layers: Vec<StoredLayer>,
}

#[derive(Serialize, Deserialize)]
struct StoredLayer {
    inputs: usize,
    outputs: usize,
    means: Parameters,
    /// The square roots of the weights' standard deviations. It is empty for a deterministic network.
    roots: Parameters,
}

impl FeatureNetwork {
    /// `prior_deviation` is the standard deviation of the weights' prior.
    pub fn new(mlp: Mlp, bayesian: bool, prior_deviation: f32) -> Result<Self> {
        let adam = AdamConfig { beta2: BETA2, ..AdamConfig::default() };
        let method = if bayesian {
            // Most residuals depend on few inputs, and a few seconds of flight cannot determine the weights of the
            // rest.
            let config = BayesConfig { adam, prior_deviation, divergence_weight: 0.0, relevance: true };
            Method::Bayesian(BayesByBackprop::new(mlp.vars(), config)?)
        } else {
            Method::Deterministic(Adam::new(mlp.vars(), adam)?)
        };
        Ok(Self { mlp, method, prior_deviation })
    }

    /// Sets how much the weights' prior counts beside the loss.
    pub fn set_prior_weight(&mut self, weight: f32) {
        match &mut self.method {
            Method::Deterministic(adam) => adam.set_weight_decay(weight * self.prior_deviation.powi(-2)),
            Method::Bayesian(bayes) => bayes.set_divergence_weight(weight),
        }
    }

    /// The features of the rows of `x`, for a training step. A Bayesian network first draws new weights.
    pub fn forward(&mut self, x: &Tensor, random: &mut impl Rng) -> Result<Tensor> {
        if let Method::Bayesian(bayes) = &mut self.method {
            bayes.draw(random)?;
        }
        self.mlp.forward(x)
    }

    /// One step of the optimiser, on a loss that was computed from the last [`Self::forward`].
    pub fn step(&mut self, loss: &Tensor, learning_rate: f64) -> Result<()> {
        fn step(optimiser: &mut impl Optimizer, loss: &Tensor, learning_rate: f64) -> Result<()> {
            optimiser.set_learning_rate(learning_rate);
            optimiser.backward_step(loss)
        }
        match &mut self.method {
            Method::Deterministic(adam) => step(adam, loss, learning_rate),
            Method::Bayesian(bayes) => step(bayes, loss, learning_rate),
        }
    }

    /// The weights, or for a Bayesian network their means.
    pub fn mean(&mut self) -> Result<Vec<Layer>> {
        if let Method::Bayesian(bayes) = &mut self.method {
            bayes.load_means()?;
        }
        self.mlp.layers()
    }

    /// `count` networks from the posterior. A deterministic network gives none.
    pub fn draws(&self, count: usize, random: &mut impl Rng) -> Result<Vec<Vec<Layer>>> {
        let Method::Bayesian(bayes) = &self.method else { return Ok(Vec::new()) };
        bayes.antithetic_samples(count, random).into_iter().map(|values| self.mlp.layers_with(values)).collect()
    }

    fn is_bayesian(&self) -> bool {
        matches!(self.method, Method::Bayesian(_))
    }

    pub fn stored(&self) -> Result<StoredNetwork> {
        let OptimiserState { steps, parameters } = match &self.method {
            Method::Deterministic(adam) => adam.state()?,
            Method::Bayesian(bayes) => bayes.state(),
        };
        let mut parameters = parameters.into_iter();
        let layer = |Layer { inputs, outputs, .. }| {
            let means = parameters.next().unwrap_or_default();
            let roots = if self.is_bayesian() { parameters.next() } else { None };
            StoredLayer { inputs, outputs, means, roots: roots.unwrap_or_default() }
        };
        Ok(StoredNetwork { steps, layers: self.mlp.layers()?.into_iter().map(layer).collect() })
    }

    /// Continues from `stored`, and returns true, unless that is a network of another shape or kind.
    pub fn restore(&mut self, StoredNetwork { steps, layers }: StoredNetwork) -> bool {
        let shapes = layers.iter().map(|layer| [layer.inputs.saturating_add(1), layer.outputs]);
        if !self.mlp.vars().iter().map(|var| var.dims()).eq(shapes) {
            return false;
        }
        let parameters = layers.into_iter().flat_map(|layer| [layer.means, layer.roots]);
        let state = OptimiserState { steps, parameters: parameters.filter(|one| !one.values.is_empty()).collect() };
        match &mut self.method {
            Method::Deterministic(adam) => adam.restore(state).is_ok(),
            Method::Bayesian(bayes) => bayes.restore(state).is_ok(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Activation::Tanh;
    use crate::tests::{normal, random};

    fn network(widths: &[usize], bayesian: bool, seed: u64) -> FeatureNetwork {
        FeatureNetwork::new(Mlp::new(widths, Tanh, Tanh, &mut random(seed)).unwrap(), bayesian, 0.35).unwrap()
    }

    /// Takes five steps, always on the same random numbers, and returns the mean weights.
    fn train(network: &mut FeatureNetwork) -> Result<Vec<Layer>> {
        let mut random = random(7);
        for _ in 0..5 {
            let loss = network.forward(&normal(&[8, 3], 1)?, &mut random)?.sqr()?.sum_all()?;
            network.step(&loss, 0.01)?;
        }
        network.mean()
    }

    #[test]
    fn a_restored_network_trains_on_exactly_as_the_stored_one() -> Result<()> {
        for bayesian in [false, true] {
            let (mut first, mut second) = (network(&[3, 5, 4], bayesian, 1), network(&[3, 5, 4], bayesian, 2));
            train(&mut first)?;
            assert!(!network(&[3, 4, 5], bayesian, 3).restore(first.stored()?));
            assert!(!network(&[3, 5, 4], !bayesian, 3).restore(first.stored()?));
            assert!(second.restore(first.stored()?));
            assert_eq!(train(&mut first)?, train(&mut second)?);
        }
        Ok(())
    }
}
