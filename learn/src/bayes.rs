//! Bayes by Backprop (Blundell et al., 2015), as an optimiser for any candle module.
//!
//! The optimiser keeps an independent Gaussian posterior for each weight. Before each step, [`BayesByBackprop::draw`]
//! writes one sample of the weights into the module's variables:
//!
//! ```text
//! w = mean + root² · ε,    ε ~ N(0, 1)
//! ```
//!
//! The standard deviation is written as a square, which cannot be negative and needs no exponential. candle's backward
//! pass gives the loss's gradient for the drawn weights. The step turns that into gradients for `mean` and `root` by
//! the chain rule, and applies Adam to minimise
//!
//! ```text
//! E[loss] + divergence_weight · KL(posterior ‖ prior),    prior = N(0, prior_deviation²)
//! ```
//!
//! With automatic relevance determination, each row of the first variable learns the variance of its own prior. In an
//! [`crate::Mlp`] a row holds the weights of one input, so the inputs that do not matter are switched off.

use candle_core::backprop::GradStore;
use candle_core::{Result, Var};
use candle_nn::Optimizer;
use dmrac_control::vectorised;
use rand::Rng;

use crate::adam::{AdamConfig, AdamStep, OptimiserState, Parameters};
use crate::noise;
use crate::tensor::{self, update_values, with_values};

/// Each standard deviation starts at the square of this, 0.01. That is small beside the initial weights, so early
/// training is nearly deterministic.
const INITIAL_ROOT: f32 = 0.1;
/// The least root, for a standard deviation of 1e-4. The divergence's gradient divides by the root.
const MIN_ROOT: f32 = 0.01;
/// In relevance determination, the configured prior counts for as much as this many weights. It is small, so that the
/// data decide, and above zero, so that the variance of an unused input cannot collapse to nothing.
pub(crate) const PRIOR_EVIDENCE: f32 = 0.05;

#[derive(Clone, Copy, Debug)]
pub struct BayesConfig {
    /// Its weight decay applies to the means, in addition to the prior.
    pub adam: AdamConfig,
    /// The standard deviation of each weight's prior.
    pub prior_deviation: f32,
    /// The factor on the divergence. For a loss that is the mean negative log-likelihood of `n` independent samples,
    /// Bayes's rule has `1 / n`.
    pub divergence_weight: f32,
    /// Whether the first variable has automatic relevance determination.
    pub relevance: bool,
}

/// The posterior of one variable's weights.
struct Posterior {
    var: Var,
    means: Parameters,
    roots: Parameters,
    /// The `ε` of the weights that are in the variable.
    noise: Vec<f32>,
}

#[inline(always)]
fn sample(means: &Parameters, roots: &Parameters, noise: &[f32], weights: &mut [f32]) {
    for (((weight, mean), root), noise) in weights.iter_mut().zip(&means.values).zip(&roots.values).zip(noise) {
        *weight = mean + root * root * noise;
    }
}

impl Posterior {
    /// One step for the weights in `part`, which share a prior with this `precision`.
    #[inline(always)]
    fn update(
        &mut self,
        part: std::ops::Range<usize>,
        gradient: &[f32],
        precision: f32,
        config: &BayesConfig,
        step: AdamStep,
    ) {
        let (gradient, noise) = (&gradient[part.clone()], &self.noise[part.clone()]);
        let (weight, pull) = (config.divergence_weight, config.divergence_weight * precision);
        let decay = pull + config.adam.weight_decay;
        for ((mean, (first, second)), gradient) in self.means.part(part.clone()).zip(gradient) {
            *mean = step.apply(*mean, gradient + decay * *mean, first, second);
        }
        for ((root, (first, second)), (gradient, noise)) in self.roots.part(part).zip(gradient.iter().zip(noise)) {
            let gradient = 2.0 * (*root * (noise * gradient + pull * *root * *root) - weight / *root);
            let moved = step.apply(*root, gradient, first, second);
            *root = if moved > MIN_ROOT { moved } else { MIN_ROOT };
        }
    }

    /// The precision of the prior that fits the weights in `part` best.
    #[inline(always)]
    fn learned_precision(&self, part: std::ops::Range<usize>, prior_deviation: f32) -> f32 {
        let weights = self.means.values[part.clone()].iter().zip(&self.roots.values[part.clone()]);
        let expected_squares: f32 = weights.map(|(mean, root)| mean * mean + root.powi(4)).sum();
        (part.len() as f32 + PRIOR_EVIDENCE) / (expected_squares + PRIOR_EVIDENCE * prior_deviation * prior_deviation)
    }
}

/// For variables of `f32` in main memory, whose values at the start become the posterior's means.
///
/// A training step is [`Self::draw`], the forward pass, and then `backward_step`. Call [`Self::load_means`] before
/// using the module for predictions, since it otherwise still holds the last draw.
pub struct BayesByBackprop {
    config: BayesConfig,
    steps: i32,
    posteriors: Vec<Posterior>,
}

impl BayesByBackprop {
    /// Writes a new sample of the posterior into the variables.
    pub fn draw(&mut self, random: &mut impl Rng) -> Result<()> {
        self.posteriors.iter_mut().try_for_each(|Posterior { var, means, roots, noise }| {
            update_values(var, |weights| {
                vectorised!({
                    noise::fill(noise, random);
                    sample(means, roots, noise, weights);
                })
            })
        })
    }

    /// Writes the posterior's means into the variables.
    pub fn load_means(&mut self) -> Result<()> {
        self.posteriors.iter_mut().try_for_each(|Posterior { var, means, noise, .. }| {
            noise.fill(0.0);
            update_values(var, |weights| weights.copy_from_slice(&means.values))
        })
    }

    /// Returns `count` samples of the posterior, each with the values of every variable. They come in pairs on opposite
    /// sides of the mean, so that a few of them already average to it.
    pub fn antithetic_samples(&self, count: usize, random: &mut impl Rng) -> Vec<Vec<Vec<f32>>> {
        let mut noises = Vec::<Vec<f32>>::new();
        let next = |index: usize| {
            if index.is_multiple_of(2) {
                noises = self.posteriors.iter().map(|one| noise::standard_normal(one.noise.len(), random)).collect();
            } else {
                noises.iter_mut().flatten().for_each(|noise| *noise = -*noise);
            }
            let values = |(posterior, noise): (&Posterior, &Vec<f32>)| {
                let mut values = vec![0.0; noise.len()];
                sample(&posterior.means, &posterior.roots, noise, &mut values);
                values
            };
            self.posteriors.iter().zip(&noises).map(values).collect()
        };
        (0..count).map(next).collect()
    }

    pub fn set_divergence_weight(&mut self, divergence_weight: f32) {
        self.config.divergence_weight = divergence_weight;
    }

    /// It has two entries for each variable: the means, and then the roots of the standard deviations.
    pub fn state(&self) -> OptimiserState {
        let parameters = self.posteriors.iter().flat_map(|one| [one.means.clone(), one.roots.clone()]).collect();
        OptimiserState { steps: self.steps, parameters }
    }

    /// Restores the posterior, and loads its means. A state of another shape is an error, and changes nothing.
    pub fn restore(&mut self, state: OptimiserState) -> Result<()> {
        state.check_sizes(self.posteriors.iter().flat_map(|posterior| [posterior.noise.len(); 2]))?;
        self.steps = state.steps;
        let own = self.posteriors.iter_mut().flat_map(|posterior| [&mut posterior.means, &mut posterior.roots]);
        own.zip(state.parameters).for_each(|(own, stored)| *own = stored);
        self.load_means()
    }
}

impl Optimizer for BayesByBackprop {
    type Config = BayesConfig;

    fn new(vars: Vec<Var>, config: BayesConfig) -> Result<Self> {
        let posterior = |var: Var| {
            let (means, size) = (Parameters::new(tensor::to_vec(&var)?), var.elem_count());
            Ok(Posterior { var, means, roots: Parameters::new(vec![INITIAL_ROOT; size]), noise: vec![0.0; size] })
        };
        Ok(Self { config, steps: 0, posteriors: vars.into_iter().map(posterior).collect::<Result<_>>()? })
    }

    fn step(&mut self, gradients: &GradStore) -> Result<()> {
        self.steps = self.steps.saturating_add(1);
        let (config, step) = (&self.config, AdamStep::new(&self.config.adam, self.steps));
        for (index, posterior) in self.posteriors.iter_mut().enumerate() {
            let Some(gradient) = gradients.get(&posterior.var) else { continue };
            let row = posterior.var.dims().last().map_or(1, |row| *row.max(&1));
            with_values(&gradient.contiguous()?, |gradient| {
                vectorised!(if index == 0 && config.relevance {
                    for part in (0..gradient.len()).step_by(row).map(|start| start..start + row) {
                        let precision = posterior.learned_precision(part.clone(), config.prior_deviation);
                        posterior.update(part, gradient, precision, config, step);
                    }
                } else {
                    posterior.update(0..gradient.len(), gradient, config.prior_deviation.powi(-2), config, step);
                });
                Ok(())
            })?;
        }
        Ok(())
    }

    fn learning_rate(&self) -> f64 {
        self.config.adam.learning_rate
    }

    fn set_learning_rate(&mut self, learning_rate: f64) {
        self.config.adam.learning_rate = learning_rate;
    }
}
