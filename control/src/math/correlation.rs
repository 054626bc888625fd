//! Exponentially weighted second moments of two vector signals `a` and `b`.
//!
//! The means `E|a|²`, `E|b|²` and `E[a·b]` show whether two signals that ought to be equal differ in size or in
//! direction. The signals' own means are not subtracted.

use nalgebra::Vector3;

/// The running second moments of a pair of signals.
#[derive(Clone, Copy, Default)]
pub(crate) struct Correlation {
    mean_square_a: f64,
    mean_square_b: f64,
    mean_product: f64,
}

impl Correlation {
    /// Adds one sample of each signal. `weight`, from 0 to 1, is the weight of this sample in the means.
    pub fn add(&mut self, [a, b]: [Vector3<f64>; 2], weight: f64) {
        self.mean_square_a += weight * (a.norm_squared() - self.mean_square_a);
        self.mean_square_b += weight * (b.norm_squared() - self.mean_square_b);
        self.mean_product += weight * (a.dot(&b) - self.mean_product);
    }

    /// Returns `E|a - b|²`.
    pub fn mean_square_difference(&self) -> f64 {
        self.mean_square_a + self.mean_square_b - 2.0 * self.mean_product
    }

    /// Returns the correlation coefficient, which is 1 for signals that point the same way and -1 for opposite ones.
    pub fn coefficient(&self) -> f64 {
        self.mean_product / (self.mean_square_a * self.mean_square_b).sqrt().max(f64::MIN_POSITIVE)
    }

    /// Returns the least-squares gain `k` in `b ≈ k·a`. It is NaN while `a` has always been zero.
    pub fn gain(&self) -> f64 {
        self.coefficient() * (self.mean_square_b / self.mean_square_a).sqrt()
    }

    /// Returns the RMS value of the smaller signal.
    pub fn smaller_rms(&self) -> f64 {
        self.mean_square_a.min(self.mean_square_b).sqrt()
    }

    /// Returns the RMS value of the larger signal.
    pub fn larger_rms(&self) -> f64 {
        self.mean_square_a.max(self.mean_square_b).sqrt()
    }
}
