//! The running second moments of two vector signals that ought to be equal.

use nalgebra::Vector3;

#[derive(Clone, Copy, Default)]
pub(crate) struct Correlation {
    /// The mean squares of the two signals, and their mean product.
    pub squares: [f64; 2],
    product: f64,
}

impl Correlation {
    /// `share` is the weight of this sample in the means.
    pub fn add(&mut self, [a, b]: [Vector3<f64>; 2], share: f64) {
        self.squares[0] += share * (a.norm_squared() - self.squares[0]);
        self.squares[1] += share * (b.norm_squared() - self.squares[1]);
        self.product += share * (a.dot(&b) - self.product);
    }

    pub fn squared_difference(&self) -> f64 {
        self.squares[0] + self.squares[1] - 2.0 * self.product
    }

    /// The correlation coefficient: 1 for signals that are proportional, and -1 for opposite ones.
    pub fn coefficient(&self) -> f64 {
        self.product / (self.squares[0] * self.squares[1]).sqrt().max(f64::MIN_POSITIVE)
    }

    /// The RMS of the smaller signal.
    pub fn smaller(&self) -> f64 {
        self.squares[0].min(self.squares[1]).sqrt()
    }

    pub fn larger(&self) -> f64 {
        self.squares[0].max(self.squares[1]).sqrt()
    }
}
