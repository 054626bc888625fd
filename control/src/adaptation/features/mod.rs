//! The feature vector `φ(z)` of the adaptive element `f̂ = W'φ(z)`, where `z` holds the vehicle's inputs to the
//! features.
//!
//! ```text
//! φ(z) = [ 1,  linear terms of z,  basis functions of z ]
//! ```
//!
//! Each law chooses its basis functions: a learned network, radial basis functions, terms that the user writes, or
//! none. Every entry of `φ` is bounded, so bounded weights give a bounded estimate.

mod deep;
mod radial;
mod structured;

pub use deep::Deep;
pub(crate) use radial::{NormalisedInputs, Radial, low_discrepancy_points};
pub(crate) use structured::Structured;

use super::spec::InputSpec;

/// A set of bounded basis functions of the inputs.
pub trait Basis: Send {
    /// Returns the number of basis functions.
    fn count(&self) -> usize;

    /// Tells the basis where the vehicle is. It is called once in each tick, before [`Self::evaluate`], which may also
    /// be called for predicted inputs.
    ///
    /// Returns the confidence in the basis at these inputs. That is 1 unless a learned basis is far from its training
    /// data, where it falls towards 0.
    fn observe(&mut self, _inputs: &[f64], _dt: f64) -> f64 {
        1.0
    }

    /// Writes the value of each basis function to `out`, which has [`Self::count`] entries.
    fn evaluate(&mut self, inputs: &[f64], out: &mut [f64]);
}

/// The sizes of the parts of `φ` that follow its constant.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Layout {
    /// The number of linear terms.
    pub linear: usize,
    /// The number of basis functions.
    pub basis: usize,
}

impl Layout {
    /// Returns the length of `φ`.
    pub fn terms(self) -> usize {
        1 + self.linear + self.basis
    }

    /// Returns a vector as long as `φ`, in which each entry has the value that is given for its part.
    pub fn per_term(self, constant: f64, linear: f64, basis: f64) -> nalgebra::DVector<f64> {
        nalgebra::DVector::from_fn(self.terms(), |term, _| match term {
            0 => constant,
            _ if term <= self.linear => linear,
            _ => basis,
        })
    }
}

/// Computes `φ`. The default has only the constant.
#[derive(Default)]
pub struct Features {
    /// The inputs that are linear terms, each with its index in `z`.
    linear: Vec<(usize, InputSpec)>,
    basis: Option<Box<dyn Basis>>,
}

impl Features {
    /// Sets the linear terms to those `inputs` that are marked as linear. Each comes with its index in `z`.
    pub fn with_linear<'a>(mut self, inputs: impl Iterator<Item = (usize, &'a InputSpec)>) -> Self {
        self.linear = inputs.filter(|(_, input)| input.linear).map(|(index, input)| (index, input.clone())).collect();
        self
    }

    /// Sets the basis functions.
    pub fn with_basis(mut self, basis: impl Basis + 'static) -> Self {
        self.basis = Some(Box::new(basis));
        self
    }

    /// Returns the sizes of the parts of `φ`.
    pub fn layout(&self) -> Layout {
        Layout { linear: self.linear.len(), basis: self.basis.as_ref().map_or(0, |basis| basis.count()) }
    }

    /// Calls [`Basis::observe`], and returns its confidence. Without a basis the confidence is 1.
    pub fn observe(&mut self, inputs: &[f64], dt: f64) -> f64 {
        self.basis.as_mut().map_or(1.0, |basis| basis.observe(inputs, dt))
    }

    /// Writes `φ(inputs)` to `phi`, which must have [`Layout::terms`] entries.
    pub fn evaluate(&mut self, inputs: &[f64], phi: &mut [f64]) {
        phi[0] = 1.0;
        let (linear_terms, basis_terms) = phi[1..].split_at_mut(self.linear.len());
        for (term, (index, input)) in linear_terms.iter_mut().zip(&self.linear) {
            *term = input.linear_term(inputs[*index]);
        }
        if let Some(basis) = &mut self.basis {
            basis.evaluate(inputs, basis_terms);
        }
    }
}
