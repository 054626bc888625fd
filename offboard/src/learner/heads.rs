//! Linear heads on the features, solved by ridge regression.
//!
//! Much of a measured label's error is gust, which lasts for seconds and which the controller answers. A plain
//! regression would learn that answer backwards: that thrust causes the force it was sent to cancel. So each row is a
//! sample less `correlation` times the one a moment before, which leaves only the news that nobody had yet answered.

use dmrac_control::Spec;
use dmrac_control::spec::{InputSpec, Labels};
use nalgebra::{DMatrix, DVector};

use super::buffer::Point;

/// Where the rows vary by less than this, a head stays near zero however many there are. In a hover nothing moves but
/// by gust and noise, and what is fitted to that is wrong everywhere else.
const LEAST_EXCITATION: f64 = 0.003;
/// The same for labels that the outer layer estimated. They echo the last model, so its errors would grow.
const LEAST_ESTIMATED_EXCITATION: f64 = 0.15;

/// Turns points into the rows of a regression.
pub struct Design {
    linear: Vec<(usize, InputSpec)>,
    inputs: usize,
    output_scales: Vec<f64>,
    correlation: f64,
    least_excitation: f64,
}

/// One row for each point. Labels are in scales of the residual.
pub struct Rows {
    pub phi: DMatrix<f64>,
    pub labels: DMatrix<f64>,
    /// The ridge that holds a head towards zero.
    floor: f64,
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

    /// The samples whose features [`Self::rows`] needs: all the present ones, and then any earlier ones.
    pub fn samples<'a>(&self, points: &'a [&Point]) -> impl Iterator<Item = &'a [f64]> {
        let earlier = points.iter().take(if self.correlation > 0.0 { points.len() } else { 0 });
        points.iter().map(|point| &*point.now).chain(earlier.map(|point| &*point.earlier))
    }

    /// `features` holds `width` values for each of [`Self::samples`].
    pub fn rows(&self, points: &[&Point], features: &[f32], width: usize) -> Rows {
        let (now, earlier) = features.split_at(points.len() * width);
        let news = |now: f64, earlier: f64| now - self.correlation * earlier;
        let phi = DMatrix::from_fn(points.len(), self.plain_terms() + width, |row, term| {
            match term.checked_sub(self.plain_terms()) {
                Some(feature) => {
                    let at = row * width + feature;
                    news(now[at].into(), earlier.get(at).copied().unwrap_or(0.0).into())
                }
                None if term == 0 => news(1.0, 1.0),
                None => {
                    let (at, input) = &self.linear[term - 1];
                    news(input.linear_term(points[row].now[*at]), input.linear_term(points[row].earlier[*at]))
                }
            }
        });
        let labels = DMatrix::from_fn(points.len(), self.output_scales.len(), |row, output| {
            news(points[row].now[self.inputs + output], points[row].earlier[self.inputs + output])
                / self.output_scales[output]
        });
        Rows { phi, labels, floor: self.least_excitation.powi(2) * points.len() as f64 }
    }

    /// Carries a gradient with respect to the rows' features back to the layout of [`Self::rows`]'s `features`.
    pub fn feature_gradient(&self, gradient: &DMatrix<f64>) -> Vec<f32> {
        let mut all: Vec<f32> = gradient.transpose().iter().map(|value| *value as f32).collect();
        if self.correlation > 0.0 {
            all.extend_from_within(..);
            all[gradient.len()..].iter_mut().for_each(|value| *value *= -self.correlation as f32);
        }
        all
    }
}

/// The normal equations of some rows.
pub struct Normal {
    gram: DMatrix<f64>,
    moments: DMatrix<f64>,
}

impl Rows {
    pub fn normal(&self) -> Normal {
        let transposed = self.phi.transpose();
        let floor = DMatrix::identity(self.phi.ncols(), self.phi.ncols()) * self.floor;
        Normal { gram: &transposed * &self.phi + floor, moments: transposed * &self.labels }
    }

    pub fn misses(&self, head: &DMatrix<f64>) -> DMatrix<f64> {
        &self.labels - &self.phi * head
    }

    /// Solves the head, and returns it with the loss `½ Σ weight (|misses|² + what holds the head)` over the
    /// outputs, and that loss's gradient for the last `width` columns of `phi`. The head is at the loss's minimum, so
    /// how it moves with `phi` adds nothing to the gradient.
    pub fn loss(&self, anchor: &DMatrix<f64>, ridge: f64, weights: &DVector<f64>, width: usize) -> Fit {
        let head = self.normal().solve(anchor, ridge);
        let mut misses = self.misses(&head);
        let squares = DVector::from_iterator(weights.len(), misses.column_iter().map(|column| column.norm_squared()));
        let size = |matrix: &DMatrix<f64>| {
            matrix.column_iter().zip(weights).map(|(column, weight)| weight * column.norm_squared()).sum::<f64>()
        };
        let strain = ridge * size(&(&head - anchor)) + self.floor * size(&head);
        misses.column_iter_mut().zip(weights).for_each(|(mut column, weight)| column *= -weight);
        let gradient = misses * head.rows(head.nrows() - width, width).transpose();
        Fit { loss: (squares.dot(weights) + strain) / 2.0, head, squares, gradient }
    }
}

pub struct Fit {
    pub head: DMatrix<f64>,
    /// The sum of squared misses of each output.
    pub squares: DVector<f64>,
    pub loss: f64,
    pub gradient: DMatrix<f64>,
}

impl Normal {
    /// The head that minimises `|labels - phi·head|² + ridge |head - anchor|²`.
    pub fn solve(&self, anchor: &DMatrix<f64>, ridge: f64) -> DMatrix<f64> {
        let stiffened = &self.gram + DMatrix::identity(anchor.nrows(), anchor.nrows()) * ridge;
        stiffened.cholesky().map_or_else(|| anchor.clone(), |factor| factor.solve(&(&self.moments + anchor * ridge)))
    }

    /// The anchor that suits all `segments` best, when each has its own head. `decay` holds it towards zero.
    pub fn best_anchor(segments: &[Self], ridge: f64, decay: f64) -> Option<DMatrix<f64>> {
        let (terms, outputs) = segments.first()?.moments.shape();
        let mut pooled = Self { gram: DMatrix::zeros(terms, terms), moments: DMatrix::zeros(terms, outputs) };
        for segment in segments {
            let factor = (&segment.gram / ridge + DMatrix::identity(terms, terms)).cholesky()?;
            pooled.gram += factor.solve(&segment.gram);
            pooled.moments += factor.solve(&segment.moments);
        }
        Some(pooled.solve(&DMatrix::zeros(terms, outputs), decay))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_gradient_through_the_solved_head_matches_finite_differences() {
        let wavy = |rows, columns, rate: f64| {
            DMatrix::from_fn(rows, columns, |row, column| (rate * (row * row + 7 * column * row + column) as f64).sin())
        };
        let mut rows = Rows { phi: wavy(20, 5, 0.37), labels: wavy(20, 2, 1.1), floor: 0.2 };
        let (anchor, weights) = (wavy(5, 2, 2.3), DVector::from_vec(vec![1.0, 3.0]));
        let gradient = rows.loss(&anchor, 0.3, &weights, 3).gradient;
        for (row, feature) in (0..20).flat_map(|row| (0..3).map(move |feature| (row, feature))) {
            let mut moved = |by: f64| {
                rows.phi[(row, 2 + feature)] += by;
                rows.loss(&anchor, 0.3, &weights, 3).loss
            };
            let slope = (moved(1e-6) - moved(-2e-6)) / 2e-6;
            moved(1e-6);
            assert!((slope - gradient[(row, feature)]).abs() < 1e-6);
        }
    }
}
