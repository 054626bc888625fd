//! Neural networks on candle, and the learning of dmrac's features from flight samples.
//!
//! The networks are general. An [`Mlp`] is a `candle_nn::Module`, and [`Adam`] and [`BayesByBackprop`] are
//! `candle_nn::Optimizer`s, so any loss that is written in tensor operations can train them:
//!
//! ```
//! use candle_core::{Device, Tensor};
//! use candle_nn::{Module, Optimizer, loss::mse};
//! use dmrac_learn::{Activation, Adam, AdamConfig, Mlp};
//! use rand::SeedableRng;
//!
//! let mut random = rand_xoshiro::Xoshiro256PlusPlus::seed_from_u64(0);
//! let network = Mlp::new(&[1, 16, 1], Activation::Tanh, Activation::Identity, &mut random)?;
//! let mut adam = Adam::new(network.vars(), AdamConfig { learning_rate: 0.02, ..AdamConfig::default() })?;
//! let x = Tensor::arange_step(-1f32, 1.0, 0.1, &Device::Cpu)?.unsqueeze(1)?;
//! let loss = || mse(&network.forward(&x)?, &x.sqr()?);
//! for _ in 0..500 {
//!     adam.backward_step(&loss()?)?;
//! }
//! assert!(loss()?.to_scalar::<f32>()? < 1e-3);
//! # Ok::<(), candle_core::Error>(())
//! ```
//!
//! [`features`] uses them to learn one fleet's features, as `docs/learning.md` describes. Nothing in this crate reads a
//! clock or opens a socket. On one kind of processor, the same seed and samples give the same model.

mod adam;
mod bayes;
mod dense;
pub mod features;
mod matmul;
mod mlp;
mod noise;
mod tensor;
#[cfg(test)]
mod tests;

pub use adam::{Adam, AdamConfig, OptimiserState, Parameters};
pub use bayes::{BayesByBackprop, BayesConfig};
pub use dense::Activation;
pub use mlp::Mlp;
