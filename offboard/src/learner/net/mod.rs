//! The feature network in training: deterministic, or Bayes by Backprop (Blundell et al., 2015).
//!
//! The objective is the data's loss plus `penalty` times the weights' divergence from the prior `N(0, prior²)`. For a
//! deterministic network only the part that depends on the means remains, which is weight decay.
//!
//! In the first layer of a Bayesian network each input learns the variance of its own prior (automatic relevance determination). Most
//! residuals depend on few inputs, and a few seconds of flight cannot pin down the others.

mod matmul;
mod ops;

use candle_core::{Device, Result, Tensor, Var};
use dmrac_control::network::Layer;
use rand::RngExt;
use rand_distr::StandardNormal;
use rand_xoshiro::Xoshiro256PlusPlus;

use self::ops::{DenseTanh, Draw, Loss, update_values, with_values};

/// The roots of the standard deviations start here, and are kept above the least.
const FIRST_ROOT: f32 = 0.1;
const LEAST_ROOT: f32 = 0.01;
/// How many weights' worth of evidence the configured prior is, in the first layer.
const CONFIDENCE: f32 = 0.05;
/// Adam's decay rates.
const MOMENTUM: f32 = 0.9;
const SMOOTHING: f32 = 0.995;

#[derive(Clone, Copy)]
pub struct Objective {
    pub prior: f32,
    pub penalty: f32,
}

impl Objective {
    /// Adds the gradient of one layer's divergence. `values` holds its means, and then any roots.
    fn add_gradient(self, gradient: &mut [f32], values: &[f32], layer: &Parameters, relevance: bool) {
        let ((means, roots), (of_means, of_roots)) =
            (values.split_at(layer.means()), gradient.split_at_mut(layer.means()));
        for start in (0..means.len()).step_by(layer.outputs) {
            let row = start..start + layer.outputs;
            let (means, roots) = (&means[row.clone()], roots.get(row.clone()).unwrap_or_default());
            let precision = if relevance {
                let energy =
                    means.iter().map(|mean| mean * mean).chain(roots.iter().map(|root| root.powi(4))).sum::<f32>();
                (means.len() as f32 + CONFIDENCE) / (energy + CONFIDENCE * self.prior * self.prior)
            } else {
                self.prior.powi(-2)
            };
            for (gradient, mean) in of_means[row.clone()].iter_mut().zip(means) {
                *gradient += self.penalty * precision * mean;
            }
            for (gradient, root) in of_roots.get_mut(row).unwrap_or_default().iter_mut().zip(roots) {
                *gradient += self.penalty * 2.0 * (precision * root * root * root - 1.0 / root);
            }
        }
    }
}

struct Parameters {
    inputs: usize,
    outputs: usize,
    /// The means, and for a Bayesian network the roots after them.
    values: Var,
    momentum: Vec<f32>,
    energy: Vec<f32>,
}

impl Parameters {
    fn means(&self) -> usize {
        (self.inputs + 1) * self.outputs
    }

    fn draw(&self, random: &mut Xoshiro256PlusPlus) -> Draw {
        Draw { noise: (0..self.means()).map(|_| random.sample(StandardNormal)).collect() }
    }

    fn layer(&self, values: impl FnOnce(&[f32]) -> Vec<f32>) -> Result<Layer> {
        with_values(&self.values, |all| Ok(Layer { inputs: self.inputs, outputs: self.outputs, values: values(all) }))
    }
}

pub struct Net {
    layers: Vec<Parameters>,
    bayesian: bool,
    steps: i32,
}

impl Net {
    pub fn new(inputs: usize, widths: &[usize], bayesian: bool, random: &mut Xoshiro256PlusPlus) -> Result<Self> {
        let layer = |(inputs, outputs): (&usize, &usize)| {
            let size = (*inputs as f32).powf(-0.5);
            let values = (0..(inputs + 1) * outputs).map(|_| size * random.sample::<f32, _>(StandardNormal)).collect();
            Layer { inputs: *inputs, outputs: *outputs, values }
        };
        Self::starting_from(std::iter::once(&inputs).chain(widths).zip(widths).map(layer).collect(), bayesian)
    }

    /// Takes `means` as the weights' means.
    pub fn starting_from(means: Vec<Layer>, bayesian: bool) -> Result<Self> {
        let parameters = |Layer { inputs, outputs, mut values }| {
            let values = if bayesian {
                values.resize(2 * values.len(), FIRST_ROOT);
                Var::from_vec(values, (2, inputs + 1, outputs), &Device::Cpu)?
            } else {
                Var::from_vec(values, (inputs + 1, outputs), &Device::Cpu)?
            };
            let zeros = vec![0.0; values.elem_count()];
            Ok(Parameters { inputs, outputs, values, momentum: zeros.clone(), energy: zeros })
        };
        Ok(Self { layers: means.into_iter().map(parameters).collect::<Result<_>>()?, bayesian, steps: 0 })
    }

    pub fn mean(&self) -> Result<Vec<Layer>> {
        self.layers.iter().map(|layer| layer.layer(|all| all[..layer.means()].into())).collect()
    }

    /// `count` networks from the posterior, or none if there is none. They come in opposite pairs, so that a few of
    /// them already average to the mean.
    pub fn draws(&self, count: usize, random: &mut Xoshiro256PlusPlus) -> Result<Vec<Vec<Layer>>> {
        let mut draws: Vec<Draw> = Vec::new();
        let network = |index: usize| {
            if index.is_multiple_of(2) {
                draws = self.layers.iter().map(|layer| layer.draw(random)).collect();
            } else {
                draws.iter_mut().flat_map(|draw| &mut draw.noise).for_each(|noise| *noise = -*noise);
            }
            self.layers.iter().zip(&draws).map(|(layer, draw)| layer.layer(|all| draw.values(all))).collect()
        };
        (0..if self.bayesian { count } else { 0 }).map(network).collect()
    }

    /// The data's loss on the rows of `x`, and the objective's gradient for each layer. `loss` takes the features of
    /// the rows, and gives its value and its gradient with respect to them.
    fn gradients(
        &self,
        x: Vec<f32>,
        loss: impl FnOnce(&[f32]) -> (f32, Vec<f32>),
        objective: Objective,
        random: &mut Xoshiro256PlusPlus,
    ) -> Result<(f32, Vec<Vec<f32>>)> {
        let shape = (x.len() / self.layers[0].inputs, self.layers[0].inputs);
        let mut x = Tensor::from_vec(x, shape, &Device::Cpu)?;
        for layer in &self.layers {
            let weights = if self.bayesian {
                layer.values.apply_op1(layer.draw(random))?
            } else {
                layer.values.as_tensor().clone()
            };
            x = x.apply_op2(&weights, DenseTanh)?;
        }
        let (value, gradient) = with_values(&x, |features| Ok(loss(features)))?;
        let store =
            x.apply_op1(Loss { value, gradient: Tensor::from_vec(gradient, x.shape(), &Device::Cpu)? })?.backward()?;
        let gradient = |(index, layer): (usize, &Parameters)| {
            let Some(gradient) = store.get(&layer.values) else { candle_core::bail!("a layer has no gradient") };
            let mut gradient = with_values(gradient, |gradient| Ok(gradient.to_vec()))?;
            with_values(&layer.values, |values| {
                objective.add_gradient(&mut gradient, values, layer, index == 0 && self.bayesian);
                Ok(gradient)
            })
        };
        Ok((value, self.layers.iter().enumerate().map(gradient).collect::<Result<_>>()?))
    }

    /// One step of Adam, on the arguments of [`Self::gradients`]. A gradient that is not finite changes nothing.
    pub fn step(
        &mut self,
        x: Vec<f32>,
        loss: impl FnOnce(&[f32]) -> (f32, Vec<f32>),
        objective: Objective,
        learning_rate: f32,
        random: &mut Xoshiro256PlusPlus,
    ) -> Result<f32> {
        let (value, gradients) = self.gradients(x, loss, objective, random)?;
        if !gradients.iter().flatten().fold(true, |tame, gradient| tame & (gradient.abs() < 1e15)) {
            return Ok(value);
        }
        self.steps = self.steps.saturating_add(1);
        let rate = learning_rate * (1.0 - SMOOTHING.powi(self.steps)).sqrt() / (1.0 - MOMENTUM.powi(self.steps));
        for (layer, gradient) in self.layers.iter_mut().zip(gradients) {
            let means = layer.means();
            update_values(&layer.values, |values| {
                let moments = layer.momentum.iter_mut().zip(&mut layer.energy);
                for ((value, gradient), (momentum, energy)) in values.iter_mut().zip(&gradient).zip(moments) {
                    *momentum += (1.0 - MOMENTUM) * (gradient - *momentum);
                    *energy += (1.0 - SMOOTHING) * (gradient * gradient + 1e-20 - *energy);
                    *value -= rate * *momentum / (energy.sqrt() + 1e-8);
                }
                values[means..].iter_mut().for_each(|root| *root = root.max(LEAST_ROOT));
            })?;
        }
        Ok(value)
    }
}

#[cfg(test)]
mod tests;
