//! One layer's weights in training, with Adam's state.
//!
//! A Bayesian weight is drawn as `mean + root² · noise`: a square needs no exponential, and cannot be negative. The
//! objective is the data's loss plus `penalty` times the weights' divergence from the prior `N(0, prior²)`. For a
//! deterministic network only the part that depends on the means remains, which is weight decay.
//!
//! In the first layer of a Bayesian network each input learns the variance of its own prior (automatic relevance
//! determination). Most residuals depend on few inputs, and a few seconds of flight cannot pin down the others.

use dmrac_control::adaptation::network::Layer;
use serde::{Deserialize, Serialize};

/// The roots of the standard deviations start here, and are kept above the least.
const FIRST_ROOT: f32 = 0.1;
const LEAST_ROOT: f32 = 0.01;
/// How many weights' worth of evidence the configured prior is, in the first layer.
pub const CONFIDENCE: f32 = 0.05;
/// Adam's decay rates.
const MOMENTUM: f32 = 0.9;
const SMOOTHING: f32 = 0.995;

#[derive(Clone, Copy)]
pub struct Objective {
    pub prior: f32,
    pub penalty: f32,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Parameters {
    pub values: Vec<f32>,
    pub momentum: Vec<f32>,
    energy: Vec<f32>,
}

/// The factor on a learning rate that makes up for Adam's state starting from zero.
pub fn warm_up(steps: i32) -> f32 {
    (1.0 - SMOOTHING.powi(steps)).sqrt() / (1.0 - MOMENTUM.powi(steps))
}

#[inline(always)]
fn adam(value: f32, gradient: f32, momentum: &mut f32, energy: &mut f32, rate: f32) -> f32 {
    *momentum = (gradient - *momentum).mul_add(1.0 - MOMENTUM, *momentum);
    *energy = gradient.mul_add(gradient, 1e-16).mul_add(1.0 - SMOOTHING, SMOOTHING * *energy);
    (*momentum / energy.sqrt()).mul_add(-rate, value)
}

impl Parameters {
    fn new(values: Vec<f32>) -> Self {
        Self { momentum: vec![0.0; values.len()], energy: vec![0.0; values.len()], values }
    }

    fn sizes(&self) -> [usize; 3] {
        [&self.values, &self.momentum, &self.energy].map(Vec::len)
    }

    #[inline(always)]
    fn part(&mut self, range: std::ops::Range<usize>) -> impl Iterator<Item = (&mut f32, (&mut f32, &mut f32))> {
        let moments = self.momentum[range.clone()].iter_mut().zip(&mut self.energy[range.clone()]);
        self.values[range].iter_mut().zip(moments)
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Posterior {
    pub inputs: usize,
    pub outputs: usize,
    pub means: Parameters,
    /// Empty for a deterministic layer.
    pub roots: Parameters,
}

impl Posterior {
    pub fn around(Layer { inputs, outputs, values }: Layer, bayesian: bool) -> Self {
        let roots = Parameters::new(vec![FIRST_ROOT; if bayesian { values.len() } else { 0 }]);
        Self { inputs, outputs, means: Parameters::new(values), roots }
    }

    pub fn shape(&self) -> impl PartialEq + use<> {
        (self.inputs, self.outputs, self.means.sizes(), self.roots.sizes())
    }

    /// `noise` has a number for each root.
    #[inline(always)]
    pub fn draw(&self, noise: &[f32], weights: &mut [f32]) {
        if noise.is_empty() {
            return weights.copy_from_slice(&self.means.values);
        }
        for (((weight, mean), root), noise) in
            weights.iter_mut().zip(&self.means.values).zip(&self.roots.values).zip(noise)
        {
            *weight = mean + root * root * noise;
        }
    }

    pub fn layer(&self, noise: &[f32]) -> Layer {
        let mut values = vec![0.0; self.means.values.len()];
        self.draw(noise, &mut values);
        Layer { inputs: self.inputs, outputs: self.outputs, values }
    }

    /// One step of Adam. `gradient` is the data's, for the weights that were drawn with `noise`.
    #[inline(always)]
    pub fn update(
        &mut self,
        gradient: &[f32],
        noise: &[f32],
        first: bool,
        Objective { prior, penalty }: Objective,
        rate: f32,
    ) {
        let (bayesian, all) = (!noise.is_empty(), gradient.len());
        let share_a_prior = if first && bayesian { self.outputs } else { all };
        for part in (0..all).step_by(share_a_prior).map(|start| start..start + share_a_prior) {
            let precision = if first && bayesian {
                let weights = self.means.values[part.clone()].iter().zip(&self.roots.values[part.clone()]);
                let energy: f32 = weights.map(|(mean, root)| mean * mean + root.powi(4)).sum();
                (part.len() as f32 + CONFIDENCE) / (energy + CONFIDENCE * prior * prior)
            } else {
                prior.powi(-2)
            };
            let gradient = &gradient[part.clone()];
            for ((mean, (momentum, energy)), gradient) in self.means.part(part.clone()).zip(gradient) {
                *mean = adam(*mean, gradient + penalty * precision * *mean, momentum, energy, rate);
            }
            let Some(noise) = noise.get(part.clone()) else { continue };
            for ((root, (momentum, energy)), (gradient, noise)) in self.roots.part(part).zip(gradient.iter().zip(noise))
            {
                let slope = 2.0 * (*root * (noise * gradient + penalty * precision * *root * *root) - penalty / *root);
                let moved = adam(*root, slope, momentum, energy, rate);
                *root = if moved > LEAST_ROOT { moved } else { LEAST_ROOT };
            }
        }
    }
}
