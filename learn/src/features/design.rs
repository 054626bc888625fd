//! Turns points into the rows of a regression.
//!
//! Much of a measured label's error is gust, which lasts for seconds and which the controller answers. A plain
//! regression would learn that answer backwards: that thrust causes the force it was sent to cancel. So each row is a
//! sample less `correlation` times the one a moment before, which leaves only the news that nobody had yet answered.

use dmrac_control::adaptation::spec::{InputSpec, Labels};
use dmrac_control::{Spec, vectorised};
use nalgebra::DMatrix;

use super::buffer::{PAIR_LAG, Point};
use super::regression::Rows;

/// Where the rows vary by less than this, a head stays near zero however many there are. In a hover nothing moves but
/// by gust and noise, and what is fitted to that is wrong everywhere else.
const LEAST_EXCITATION: f32 = 0.003;
/// The same for labels that the outer layer estimated. They echo the last model, so its errors would grow.
const LEAST_ESTIMATED_EXCITATION: f32 = 0.15;

pub struct Design {
    linear: Vec<(usize, InputSpec)>,
    inputs: usize,
    output_scales: Vec<f64>,
    correlation: f64,
    least_excitation: f32,
}

/// All of some points' rows that does not depend on the features. Each row is a column here, so that it lies together.
pub struct Table<S> {
    /// Those whose features the rows need. One point's present sample is often a later one's earlier sample.
    pub samples: Vec<S>,
    /// Each row's present and earlier sample.
    pairs: Vec<[usize; 2]>,
    plain: DMatrix<f32>,
    labels: DMatrix<f32>,
    correlation: f32,
    least_excitation: f32,
}

impl Design {
    pub fn new(spec: &Spec, correlation: f64) -> Self {
        Self {
            linear: spec.head_inputs().map(|(at, input)| (at, input.clone())).collect(),
            inputs: spec.inputs.len(),
            output_scales: spec.output_scales().collect(),
            correlation,
            least_excitation: match spec.labels {
                Labels::Measured => LEAST_EXCITATION,
                Labels::Estimated => LEAST_ESTIMATED_EXCITATION,
            },
        }
    }

    /// The constant and the linear terms.
    pub fn plain_terms(&self) -> usize {
        1 + self.linear.len()
    }

    pub fn table<'a>(&self, points: &[&'a Point]) -> Table<&'a [f64]> {
        let mut samples: Vec<&[f64]> = points.iter().map(|point| &*point.now).collect();
        let pair = |(row, point): (usize, &&'a Point)| {
            let known = (row.saturating_sub(PAIR_LAG)..row).find(|before| points[*before].now == point.earlier);
            let new = || {
                samples.push(&point.earlier);
                samples.len() - 1
            };
            [row, if self.correlation > 0.0 { known.unwrap_or_else(new) } else { row }]
        };
        let pairs = points.iter().enumerate().map(pair).collect();
        let news = |row: usize, value: &dyn Fn(&[f64]) -> f64| {
            (value(&points[row].now) - self.correlation * value(&points[row].earlier)) as f32
        };
        let plain = |term: usize, row| match term.checked_sub(1).map(|term| &self.linear[term]) {
            None => 1.0 - self.correlation as f32,
            Some((at, input)) => news(row, &|sample| input.linear_term(sample[*at])),
        };
        let label = |output: usize, row| news(row, &|sample| sample[self.inputs + output] / self.output_scales[output]);
        Table {
            samples,
            pairs,
            plain: DMatrix::from_fn(self.plain_terms(), points.len(), plain),
            labels: DMatrix::from_fn(self.output_scales.len(), points.len(), label),
            correlation: self.correlation as f32,
            least_excitation: self.least_excitation,
        }
    }
}

impl<S> Table<S> {
    pub fn size(&self) -> usize {
        self.pairs.len()
    }

    /// Its samples are places among these ones.
    pub fn select(&self, rows: &[usize]) -> Table<usize> {
        let ages = if self.correlation > 0.0 { 2 } else { 1 };
        let columns = |all: &DMatrix<f32>| {
            let mut values = Vec::with_capacity(all.nrows() * rows.len());
            rows.iter().for_each(|row| values.extend_from_slice(&all.as_slice()[row * all.nrows()..][..all.nrows()]));
            DMatrix::from_vec(all.nrows(), rows.len(), values)
        };
        Table {
            samples: rows.iter().flat_map(|row| &self.pairs[*row][..ages]).copied().collect(),
            pairs: (0..rows.len()).map(|row| [ages * row, ages * (row + 1) - 1]).collect(),
            plain: columns(&self.plain),
            labels: columns(&self.labels),
            correlation: self.correlation,
            least_excitation: self.least_excitation,
        }
    }

    /// `features` holds `width` values for each of [`Self::samples`].
    pub fn rows(&self, features: &[f32], width: usize) -> Rows {
        let (plain_terms, of) = (self.plain.nrows(), |sample: usize| &features[sample * width..][..width]);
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
        Rows { phi, labels: self.labels.clone(), floor: self.least_excitation.powi(2) * self.size() as f32 }
    }

    /// Carries a gradient with respect to the rows' features back to the layout of [`Self::rows`]'s `features`.
    pub fn feature_gradient(&self, gradient: DMatrix<f32>) -> Vec<f32> {
        if self.correlation == 0.0 {
            return gradient.data.into();
        }
        let width = gradient.nrows();
        let mut all = vec![0.0; width * self.samples.len()];
        for (row, pair) in gradient.as_slice().chunks_exact(width).zip(&self.pairs) {
            for (sample, factor) in pair.iter().zip([1.0, -self.correlation]) {
                all[sample * width..][..width].iter_mut().zip(row).for_each(|(sum, value)| *sum += factor * value);
            }
        }
        all
    }
}
