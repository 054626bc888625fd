//! Seeded random numbers.
//!
//! Each source of noise draws from a stream of its own. However many numbers one source draws, the others are
//! unchanged, so with the same seed every law meets the same wind and the same faults.

use nalgebra::Vector3;
use rand::{RngExt, SeedableRng};
use rand_distr::StandardNormal;
use rand_xoshiro::Xoshiro256PlusPlus;

/// The order sets each stream's numbers, so add a new stream at the end.
#[derive(Clone, Copy)]
pub(crate) enum Stream {
    Sensors,
    Wind,
    Faults,
}

pub(crate) struct Random(Xoshiro256PlusPlus);

impl Random {
    pub fn new(seed: u64, stream: Stream) -> Self {
        let mut generator = Xoshiro256PlusPlus::seed_from_u64(seed);
        (0..stream as usize).for_each(|_| generator.jump());
        Self(generator)
    }

    /// A sample of a normal distribution with zero mean and this standard deviation.
    pub fn normal(&mut self, deviation: f64) -> f64 {
        deviation * self.0.sample::<f64, _>(StandardNormal)
    }

    /// Three independent samples of [`Self::normal`].
    pub fn vector(&mut self, deviation: f64) -> Vector3<f64> {
        Vector3::from_fn(|_, _| self.normal(deviation))
    }

    /// A sample of the uniform distribution on `low..high`.
    pub fn between(&mut self, [low, high]: [f64; 2]) -> f64 {
        low + (high - low) * self.0.random::<f64>()
    }
}
