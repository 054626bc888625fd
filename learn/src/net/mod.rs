//! The feature network in training: deterministic, or Bayes by Backprop (Blundell et al., 2015).
//!
//! A step draws the weights, has candle differentiate the loss for them, and updates the posterior in one pass.

mod noise;
mod ops;
mod posterior;

use std::sync::{Arc, Mutex, PoisonError};

use candle_core::{Device, Result, Tensor, Var};
use dmrac_control::adaptation::network::Layer;
use dmrac_control::vectorised;
use rand_xoshiro::Xoshiro256PlusPlus;
use serde::{Deserialize, Serialize};

use self::ops::{DenseTanh, Loss, update_values, with_values};
pub use self::posterior::Objective;
use self::posterior::{Posterior, warm_up};

/// A larger gradient of the loss could overflow on its way back.
const MAX_GRADIENT: f32 = 1e9;

/// The weights, and Adam's state.
#[derive(Clone, Serialize, Deserialize)]
pub struct Optimiser {
    steps: i32,
    layers: Vec<Posterior>,
}

pub struct Net {
    state: Optimiser,
    drawn: Vec<Drawn>,
}

/// One layer's weights in this step, the noise that drew them, and the loss's gradient for them.
struct Drawn {
    weights: Var,
    noise: Vec<f32>,
    gradient: Arc<Mutex<Vec<f32>>>,
}

fn normal(count: usize, random: &mut Xoshiro256PlusPlus) -> Vec<f32> {
    let mut values = vec![0.0; count];
    noise::fill(&mut values, random);
    values
}

impl Net {
    pub fn new(inputs: usize, widths: &[usize], bayesian: bool, random: &mut Xoshiro256PlusPlus) -> Result<Self> {
        let layer = |(inputs, outputs): (&usize, &usize)| {
            let values = normal((inputs + 1) * outputs, random).iter().map(|x| x / (*inputs as f32).sqrt()).collect();
            Layer { inputs: *inputs, outputs: *outputs, values }
        };
        Self::starting_from(std::iter::once(&inputs).chain(widths).zip(widths).map(layer).collect(), bayesian)
    }

    /// Takes `means` as the weights' means.
    pub fn starting_from(means: Vec<Layer>, bayesian: bool) -> Result<Self> {
        let layers: Vec<Posterior> = means.into_iter().map(|layer| Posterior::around(layer, bayesian)).collect();
        let room = |layer: &Posterior| {
            let weights = Var::from_slice(&layer.means.values, (layer.inputs + 1, layer.outputs), &Device::Cpu)?;
            Ok(Drawn {
                weights,
                noise: layer.roots.values.clone(),
                gradient: Mutex::new(layer.means.values.clone()).into(),
            })
        };
        Ok(Self { drawn: layers.iter().map(room).collect::<Result<_>>()?, state: Optimiser { steps: 0, layers } })
    }

    pub fn optimiser(&self) -> Optimiser {
        self.state.clone()
    }

    /// Returns whether `stored` has this network's shape, and so was taken up.
    pub fn resume(&mut self, stored: Optimiser) -> bool {
        let fits = stored.layers.iter().map(Posterior::shape).eq(self.state.layers.iter().map(Posterior::shape));
        if fits {
            self.state = stored;
        }
        fits
    }

    pub fn mean(&self) -> Vec<Layer> {
        self.state.layers.iter().map(|layer| layer.layer(&[])).collect()
    }

    /// `count` networks from the posterior, or none if there is none. They come in opposite pairs, so that a few of
    /// them already average to the mean.
    pub fn draws(&self, count: usize, random: &mut Xoshiro256PlusPlus) -> Vec<Vec<Layer>> {
        let (layers, mut noises) = (&self.state.layers, Vec::<Vec<f32>>::new());
        let network = |index: usize| {
            if index.is_multiple_of(2) {
                noises = layers.iter().map(|layer| normal(layer.roots.values.len(), random)).collect();
            } else {
                noises.iter_mut().flatten().for_each(|noise| *noise = -*noise);
            }
            layers.iter().zip(&noises).map(|(layer, noise)| layer.layer(noise)).collect()
        };
        (0..if layers[0].roots.values.is_empty() { 0 } else { count }).map(network).collect()
    }

    /// One step of Adam on the rows of `x`. `slope` takes their features, and gives the loss's gradient for them. One
    /// that is not finite changes nothing.
    pub fn step(
        &mut self,
        x: &Tensor,
        slope: impl FnOnce(&[f32]) -> Vec<f32>,
        objective: Objective,
        learning_rate: f32,
        random: &mut Xoshiro256PlusPlus,
    ) -> Result<()> {
        let mut x = x.clone();
        for (layer, Drawn { weights, noise, gradient }) in self.state.layers.iter().zip(&mut self.drawn) {
            update_values(weights, |weights| {
                vectorised!({
                    noise::fill(noise, random);
                    layer.draw(noise, weights);
                })
            })?;
            x = x.apply_op2(weights, DenseTanh(gradient.clone()))?;
        }
        let slope = with_values(&x, |features| Ok(slope(features)))?;
        let mut tame = true;
        vectorised!(for slope in &slope {
            tame &= slope.abs() < MAX_GRADIENT;
        });
        if !tame {
            return Ok(());
        }
        x.apply_op1(Loss(Tensor::from_vec(slope, x.shape(), &Device::Cpu)?))?.backward()?;

        self.state.steps = self.state.steps.saturating_add(1);
        let rate = learning_rate * warm_up(self.state.steps);
        for (index, (layer, drawn)) in self.state.layers.iter_mut().zip(&self.drawn).enumerate() {
            let gradient = drawn.gradient.lock().unwrap_or_else(PoisonError::into_inner);
            vectorised!(layer.update(&gradient, &drawn.noise, index == 0, objective, rate));
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests;
