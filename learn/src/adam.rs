//! Adam (Kingma and Ba, 2015), as one pass over each variable.
//!
//! `candle_nn::AdamW` makes over a dozen passes and allocates a tensor for each, and it cannot store its state.
//! `docs/learning.md` gives the measured gain.

use candle_core::backprop::GradStore;
use candle_core::{Result, Var, bail};
use candle_nn::Optimizer;
use dmrac_control::vectorised;
use serde::{Deserialize, Serialize};

use crate::tensor::{self, update_values, with_values};

/// Added to each squared gradient. It is the square of Adam's usual ε, and also keeps the second moment from decaying
/// to a subnormal number, on which arithmetic is slow.
const EPSILON_SQUARED: f32 = 1e-16;

#[derive(Clone, Copy, Debug)]
pub struct AdamConfig {
    pub learning_rate: f64,
    /// The decay per step of the running mean of the gradient, and of its square.
    pub beta1: f32,
    pub beta2: f32,
    /// The factor `λ` of a penalty `λ/2 · Σ w²` that is added to the loss. Unlike AdamW's, it is part of the gradient.
    pub weight_decay: f32,
}

/// The values that Kingma and Ba recommend.
impl Default for AdamConfig {
    fn default() -> Self {
        Self { learning_rate: 1e-3, beta1: 0.9, beta2: 0.999, weight_decay: 0.0 }
    }
}

/// The update of one parameter, with the constants of one step.
#[derive(Clone, Copy)]
pub(crate) struct AdamStep {
    beta1: f32,
    beta2: f32,
    /// The learning rate, corrected for moments that started from zero.
    rate: f32,
}

impl AdamStep {
    /// For the step with this number, counted from one.
    pub fn new(&AdamConfig { learning_rate, beta1, beta2, .. }: &AdamConfig, number: i32) -> Self {
        let correction = (1.0 - beta2.powi(number)).sqrt() / (1.0 - beta1.powi(number));
        Self { beta1, beta2, rate: learning_rate as f32 * correction }
    }

    /// Updates the two moments, and returns the parameter's new value.
    #[inline(always)]
    pub fn apply(self, value: f32, gradient: f32, first: &mut f32, second: &mut f32) -> f32 {
        *first = (gradient - *first).mul_add(1.0 - self.beta1, *first);
        *second = gradient.mul_add(gradient, EPSILON_SQUARED).mul_add(1.0 - self.beta2, self.beta2 * *second);
        (*first / second.sqrt()).mul_add(-self.rate, value)
    }
}

/// Some parameters, with Adam's running means of their gradients and of the squares of those.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Parameters {
    pub values: Vec<f32>,
    #[serde(rename = "momentum")]
    pub first_moment: Vec<f32>,
    #[serde(rename = "energy")]
    pub second_moment: Vec<f32>,
}

impl Parameters {
    pub(crate) fn new(values: Vec<f32>) -> Self {
        Self { first_moment: vec![0.0; values.len()], second_moment: vec![0.0; values.len()], values }
    }

    /// Each parameter in `range`, with its two moments.
    #[inline(always)]
    pub(crate) fn part(
        &mut self,
        range: std::ops::Range<usize>,
    ) -> impl Iterator<Item = (&mut f32, (&mut f32, &mut f32))> {
        let moments = self.first_moment[range.clone()].iter_mut().zip(&mut self.second_moment[range.clone()]);
        self.values[range].iter_mut().zip(moments)
    }
}

/// All that an optimiser needs to continue where it stopped, including the weights.
#[derive(Clone, Debug, PartialEq)]
pub struct OptimiserState {
    pub steps: i32,
    pub parameters: Vec<Parameters>,
}

impl OptimiserState {
    /// Fails unless the parameters have these `sizes`.
    pub(crate) fn check_sizes(&self, sizes: impl Iterator<Item = usize>) -> Result<()> {
        let found =
            self.parameters.iter().map(|one| [&one.values, &one.first_moment, &one.second_moment].map(Vec::len));
        if !found.eq(sizes.map(|size| [size; 3])) {
            bail!("the optimiser's state is for a network of another shape");
        }
        Ok(())
    }
}

struct Tracked {
    var: Var,
    first_moment: Vec<f32>,
    second_moment: Vec<f32>,
}

/// For variables of `f32` in main memory. A step leaves alone any variable that the loss does not depend on.
pub struct Adam {
    config: AdamConfig,
    steps: i32,
    variables: Vec<Tracked>,
}

impl Adam {
    pub fn set_weight_decay(&mut self, weight_decay: f32) {
        self.config.weight_decay = weight_decay;
    }

    /// It has one entry for each variable.
    pub fn state(&self) -> Result<OptimiserState> {
        let parameters = |Tracked { var, first_moment, second_moment }: &Tracked| {
            let (first_moment, second_moment) = (first_moment.clone(), second_moment.clone());
            Ok(Parameters { values: tensor::to_vec(var)?, first_moment, second_moment })
        };
        Ok(OptimiserState {
            steps: self.steps,
            parameters: self.variables.iter().map(parameters).collect::<Result<_>>()?,
        })
    }

    /// Restores the moments and the variables' values. A state of another shape is an error, and changes nothing.
    pub fn restore(&mut self, state: OptimiserState) -> Result<()> {
        state.check_sizes(self.variables.iter().map(|tracked| tracked.var.elem_count()))?;
        self.steps = state.steps;
        for (tracked, stored) in self.variables.iter_mut().zip(state.parameters) {
            update_values(&tracked.var, |values| values.copy_from_slice(&stored.values))?;
            (tracked.first_moment, tracked.second_moment) = (stored.first_moment, stored.second_moment);
        }
        Ok(())
    }
}

impl Optimizer for Adam {
    type Config = AdamConfig;

    fn new(vars: Vec<Var>, config: AdamConfig) -> Result<Self> {
        let track = |var: Var| {
            let zeros = vec![0.0; var.elem_count()];
            Tracked { var, first_moment: zeros.clone(), second_moment: zeros }
        };
        Ok(Self { config, steps: 0, variables: vars.into_iter().map(track).collect() })
    }

    fn step(&mut self, gradients: &GradStore) -> Result<()> {
        self.steps = self.steps.saturating_add(1);
        let (step, decay) = (AdamStep::new(&self.config, self.steps), self.config.weight_decay);
        for Tracked { var, first_moment, second_moment } in &mut self.variables {
            let Some(gradient) = gradients.get(var) else { continue };
            with_values(&gradient.contiguous()?, |gradient| {
                update_values(var, |values| {
                    vectorised!({
                        let moments = first_moment.iter_mut().zip(second_moment.iter_mut());
                        for ((value, gradient), (first, second)) in values.iter_mut().zip(gradient).zip(moments) {
                            *value = step.apply(*value, gradient + decay * *value, first, second);
                        }
                    })
                })
            })?;
        }
        Ok(())
    }

    fn learning_rate(&self) -> f64 {
        self.config.learning_rate
    }

    fn set_learning_rate(&mut self, learning_rate: f64) {
        self.config.learning_rate = learning_rate;
    }
}
