//! The feature vector `φ`: a constant, then linear terms, then the law's own basis.

mod deep;
mod radial;
mod structured;

pub use deep::Deep;
pub(crate) use radial::{Local, Radial, spread_evenly};
pub(crate) use structured::Structured;

use super::spec::InputSpec;

/// Bounded functions of the inputs.
pub trait Basis: Send {
    fn count(&self) -> usize;

    /// Called once a tick with the inputs flown, before `evaluate`. Returns how familiar they are, from 0 to 1.
    fn visit(&mut self, _inputs: &[f64], _dt: f64) -> f64 {
        1.0
    }

    fn evaluate(&mut self, inputs: &[f64], out: &mut [f64]);
}

/// How many entries of `φ` each part has, after the constant.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Layout {
    pub linear: usize,
    pub basis: usize,
}

impl Layout {
    pub fn terms(self) -> usize {
        1 + self.linear + self.basis
    }

    /// One value for each entry of `φ`, by its part.
    pub fn per_term(self, constant: f64, linear: f64, basis: f64) -> nalgebra::DVector<f64> {
        nalgebra::DVector::from_fn(self.terms(), |term, _| match term {
            0 => constant,
            _ if term <= self.linear => linear,
            _ => basis,
        })
    }
}

#[derive(Default)]
pub struct Features {
    linear: Vec<(usize, InputSpec)>,
    basis: Option<Box<dyn Basis>>,
}

impl Features {
    pub fn with_linear<'a>(mut self, inputs: impl Iterator<Item = (usize, &'a InputSpec)>) -> Self {
        self.linear = inputs.filter(|(_, input)| input.linear).map(|(at, input)| (at, input.clone())).collect();
        self
    }

    pub fn with_basis(mut self, basis: impl Basis + 'static) -> Self {
        self.basis = Some(Box::new(basis));
        self
    }

    pub fn layout(&self) -> Layout {
        Layout { linear: self.linear.len(), basis: self.basis.as_ref().map_or(0, |basis| basis.count()) }
    }

    pub fn visit(&mut self, inputs: &[f64], dt: f64) -> f64 {
        self.basis.as_mut().map_or(1.0, |basis| basis.visit(inputs, dt))
    }

    pub fn evaluate(&mut self, inputs: &[f64], phi: &mut [f64]) {
        let (head, rest) = phi.split_at_mut(1 + self.linear.len());
        head[0] = 1.0;
        for (term, (at, input)) in head[1..].iter_mut().zip(&self.linear) {
            *term = input.linear_term(inputs[*at]);
        }
        if let Some(basis) = &mut self.basis {
            basis.evaluate(inputs, rest);
        }
    }
}
