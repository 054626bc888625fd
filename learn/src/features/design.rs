//! Builds the design matrix of a regression from buffered samples.
//!
//! Much of a measured label's error comes from gusts. A gust lasts for seconds, and the controller responds to it with
//! thrust. A plain regression would therefore learn that thrust causes the very force that it was sent to cancel. To
//! prevent that, the rows are whitened: each is a sample minus `correlation` times the sample 0.1 s earlier. What
//! remains of the gust is the part that is new, to which the controller has not yet responded.

use dmrac_control::adaptation::spec::{InputSpec, Labels};
use dmrac_control::{Spec, vectorised};
use nalgebra::DMatrix;

use super::regression::Regression;
use super::segment::{PAIR_LAG, Point};

/// In a direction in which the rows vary by less than this, in scales, the output-layer weights stay near zero however
/// many rows there are. In a hover only gusts and noise move the inputs, and a fit to those is wrong everywhere else. A
/// larger value would also suppress weak effects that are real.
const MIN_EXCITATION: f32 = 0.003;
/// The same for labels that are the output layer's own estimates. Those repeat the errors of the last model, which
/// would grow from one model to the next without a much stronger ridge.
const MIN_EXCITATION_OF_ESTIMATES: f32 = 0.15;

/// How to turn samples into rows. A row's regressors are a constant, the linear terms, and then the features.
pub struct Design {
    /// The inputs that are linear terms, each with its index among all inputs.
    linear: Vec<(usize, InputSpec)>,
    inputs: usize,
    output_scales: Vec<f64>,
    correlation: f64,
    min_excitation: f32,
}

/// The part of some rows that does not depend on the network, and so is computed once for many training steps.
pub struct Table<S> {
    /// The samples whose features the rows need. A sample that two rows share is listed once.
    pub samples: Vec<S>,
    /// For each row, the indices in `samples` of its present and its earlier sample.
    pairs: Vec<[usize; 2]>,
    /// The constant and the linear terms, with a column for each row.
    plain: DMatrix<f32>,
    /// In scales of the residual, with a column for each row.
    labels: DMatrix<f32>,
    correlation: f32,
    min_excitation: f32,
}

impl Design {
    pub fn new(spec: &Spec, correlation: f64) -> Self {
        Self {
            linear: spec.linear_inputs().map(|(at, input)| (at, input.clone())).collect(),
            inputs: spec.inputs.len(),
            output_scales: spec.output_scales().collect(),
            correlation,
            min_excitation: match spec.labels {
                Labels::Measured => MIN_EXCITATION,
                Labels::Estimated => MIN_EXCITATION_OF_ESTIMATES,
            },
        }
    }

    /// The number of regressors that are not features: the constant and the linear terms.
    pub fn plain_terms(&self) -> usize {
        1 + self.linear.len()
    }

    /// A table with one row for each point.
    pub fn table<'a>(&self, points: &[&'a Point]) -> Table<&'a [f64]> {
        let mut samples: Vec<&[f64]> = points.iter().map(|point| &*point.now).collect();
        let pair = |(row, point): (usize, &&'a Point)| {
            let listed = (row.saturating_sub(PAIR_LAG)..row).find(|before| points[*before].now == point.earlier);
            let append = || {
                samples.push(&point.earlier);
                samples.len() - 1
            };
            [row, if self.correlation > 0.0 { listed.unwrap_or_else(append) } else { row }]
        };
        let pairs = points.iter().enumerate().map(pair).collect();
        let whitened = |row: usize, value: &dyn Fn(&[f64]) -> f64| {
            (value(&points[row].now) - self.correlation * value(&points[row].earlier)) as f32
        };
        let plain = |term: usize, row| match term.checked_sub(1).map(|term| &self.linear[term]) {
            None => 1.0 - self.correlation as f32,
            Some((at, input)) => whitened(row, &|sample| input.linear_term(sample[*at])),
        };
        let label =
            |output: usize, row| whitened(row, &|sample| sample[self.inputs + output] / self.output_scales[output]);
        Table {
            samples,
            pairs,
            plain: DMatrix::from_fn(self.plain_terms(), points.len(), plain),
            labels: DMatrix::from_fn(self.output_scales.len(), points.len(), label),
            correlation: self.correlation as f32,
            min_excitation: self.min_excitation,
        }
    }
}

impl<S> Table<S> {
    /// The number of rows.
    pub fn size(&self) -> usize {
        self.pairs.len()
    }

    pub fn plain_terms(&self) -> usize {
        self.plain.nrows()
    }

    /// A table of only these rows. Its samples are indices into this table's samples.
    pub fn select(&self, rows: &[usize]) -> Table<usize> {
        let per_row = if self.correlation > 0.0 { 2 } else { 1 };
        let columns = |all: &DMatrix<f32>| {
            let mut values = Vec::with_capacity(all.nrows() * rows.len());
            rows.iter().for_each(|row| values.extend_from_slice(&all.as_slice()[row * all.nrows()..][..all.nrows()]));
            DMatrix::from_vec(all.nrows(), rows.len(), values)
        };
        Table {
            samples: rows.iter().flat_map(|row| &self.pairs[*row][..per_row]).copied().collect(),
            pairs: (0..rows.len()).map(|row| [per_row * row, per_row * (row + 1) - 1]).collect(),
            plain: columns(&self.plain),
            labels: columns(&self.labels),
            correlation: self.correlation,
            min_excitation: self.min_excitation,
        }
    }

    /// Completes the rows. `features` holds `width` features for each of [`Self::samples`] in turn.
    pub fn regression(&self, features: &[f32], width: usize) -> Regression {
        let (plain_terms, of) = (self.plain_terms(), |sample: usize| &features[sample * width..][..width]);
        let (mut phi, correlation) = (DMatrix::zeros(plain_terms + width, self.size()), self.correlation);
        vectorised!(for (row, (phi, [now, earlier])) in
            phi.as_mut_slice().chunks_exact_mut(plain_terms + width).zip(&self.pairs).enumerate()
        {
            let (plain, deep) = phi.split_at_mut(plain_terms);
            plain.copy_from_slice(&self.plain.as_slice()[row * plain_terms..][..plain_terms]);
            for ((deep, now), earlier) in deep.iter_mut().zip(of(*now)).zip(of(*earlier)) {
                *deep = now - correlation * earlier;
            }
        });
        Regression { phi, labels: self.labels.clone(), min_ridge: self.min_excitation.powi(2) * self.size() as f32 }
    }

    /// Turns a gradient with respect to the rows' whitened features into one with respect to the samples' features.
    pub fn feature_gradient(&self, gradient: DMatrix<f32>) -> Vec<f32> {
        if self.correlation == 0.0 {
            return gradient.data.into();
        }
        let width = gradient.nrows();
        let mut all = vec![0.0; width * self.samples.len()];
        vectorised!(for (row, pair) in gradient.as_slice().chunks_exact(width).zip(&self.pairs) {
            for (sample, factor) in pair.iter().zip([1.0, -self.correlation]) {
                for (sum, value) in all[sample * width..][..width].iter_mut().zip(row) {
                    *sum += factor * value;
                }
            }
        });
        all
    }
}
