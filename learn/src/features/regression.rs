//! Linear heads on the features, solved by ridge regression. A head has a column for each output.

use dmrac_control::vectorised;
use nalgebra::{DMatrix, DVector};

use crate::matmul::View;

/// A regression, with a column for each of its rows. Labels are in scales of the residual.
pub struct Rows {
    pub phi: DMatrix<f32>,
    pub labels: DMatrix<f32>,
    /// The ridge that holds a head towards zero.
    pub floor: f32,
}

/// The normal equations of some rows.
pub struct Normal {
    pub gram: DMatrix<f32>,
    pub moments: DMatrix<f32>,
}

pub struct Fit {
    /// The sum of each output's squared misses, after clipping.
    pub squares: DVector<f32>,
    /// For the features, with a column for each row.
    pub gradient: DMatrix<f32>,
}

fn stiffened(mut gram: DMatrix<f32>, ridge: f32) -> DMatrix<f32> {
    (0..gram.nrows()).for_each(|term| gram[(term, term)] += ridge);
    gram
}

/// Solves a symmetric positive definite system by elimination. It gives zero where rounding has left `matrix` short of
/// that. nalgebra's Cholesky would take a fifth of a step, as it works on one number at a time.
fn solved(matrix: &DMatrix<f32>, right: &DMatrix<f32>) -> DMatrix<f32> {
    const LANES: usize = 8;
    let (size, outputs) = right.shape();
    // Each equation is its coefficients and then its right sides, both padded to whole vectors.
    let (split, width) = (size.div_ceil(LANES), size.div_ceil(LANES) + outputs.div_ceil(LANES));
    let mut system = vec![[0.0; LANES]; size * width];
    for (row, equation) in system.chunks_exact_mut(width).enumerate() {
        let (coefficients, sides) = equation.as_flattened_mut().split_at_mut(split * LANES);
        coefficients[..size].copy_from_slice(&matrix.as_slice()[row * size..][..size]);
        sides.iter_mut().zip(&right.row(row)).for_each(|(side, value)| *side = *value);
    }
    let (mut pivot, mut definite) = (vec![[0.0; LANES]; width], true);
    vectorised!(for row in 0..size {
        let (first, diagonal) = (row / LANES, system[row * width + row / LANES][row % LANES]);
        definite &= diagonal > 0.0;
        let pivot = &mut pivot[first..];
        for (pivot, vector) in pivot.iter_mut().zip(&system[row * width + first..]) {
            *pivot = vector.map(|value| value / diagonal);
        }
        for equation in system.chunks_exact_mut(width) {
            let factor = equation[first][row % LANES];
            for (vector, pivot) in equation[first..].iter_mut().zip(&*pivot) {
                let (mut sum, pivot) = (*vector, *pivot);
                for lane in 0..LANES {
                    sum[lane] = pivot[lane].mul_add(-factor, sum[lane]);
                }
                // Without this the compiler vectorises across the short loop, and gathers numbers one by one.
                *vector = std::hint::black_box(sum);
            }
        }
        system[row * width + first..(row + 1) * width].copy_from_slice(pivot);
    });
    let solution = |row, output| system.as_flattened()[(row * width + split) * LANES + output];
    DMatrix::from_fn(size, outputs, |row, output| if definite { solution(row, output) } else { 0.0 })
}

impl Rows {
    pub fn normal(&self) -> Normal {
        let phi = View::of(&self.phi);
        let gram = stiffened(phi.times(phi.transposed()), self.floor);
        Normal { gram, moments: phi.times(View::of(&self.labels).transposed()) }
    }

    pub fn misses(&self, head: &DMatrix<f32>) -> DMatrix<f32> {
        let mut misses = View::of(head).transposed().times(View::of(&self.phi));
        misses.as_mut_slice().iter_mut().zip(self.labels.as_slice()).for_each(|(miss, label)| *miss = label - *miss);
        misses
    }

    /// As [`Normal::solve`]. With fewer rows than terms, the same head comes from a smaller system.
    pub fn solve(&self, anchor: &DMatrix<f32>, ridge: f32) -> DMatrix<f32> {
        if self.phi.ncols() >= self.phi.nrows() {
            return self.normal().solve(anchor, ridge);
        }
        let (phi, hold) = (View::of(&self.phi), ridge + self.floor);
        let centre = anchor * (ridge / hold);
        let dual = solved(&stiffened(phi.transposed().times(phi), hold), &self.misses(&centre).transpose());
        centre + phi.times(View::of(&dual))
    }

    /// Gives the gradient of `½ Σ |misses|² / (noise · rows)` over the outputs, for the last `width`
    /// terms. A solved head is at the minimum of that and of what holds it, so how it moves adds nothing to the gradient.
    /// A miss counts for at most `clip` standard deviations, as in Huber's loss.
    pub fn fit(&self, head: &DMatrix<f32>, noise: &[f32], clip: f32, width: usize) -> Fit {
        let (mut misses, mut squares) = (self.misses(head), DVector::zeros(noise.len()));
        let limits: Vec<f32> = noise.iter().map(|noise| clip * noise.sqrt()).collect();
        for row in misses.as_mut_slice().chunks_exact_mut(noise.len()) {
            for ((miss, limit), square) in row.iter_mut().zip(&limits).zip(squares.as_mut_slice()) {
                *miss = miss.max(-limit).min(*limit);
                *square += *miss * *miss;
            }
        }
        let mut slopes = head.rows(head.nrows() - width, width).into_owned();
        slopes.column_iter_mut().zip(noise).for_each(|(mut slope, noise)| slope /= -noise * misses.ncols() as f32);
        Fit { gradient: View::of(&slopes).times(View::of(&misses)), squares }
    }
}

impl Normal {
    /// The head that minimises `|labels - phi·head|² + ridge |head - anchor|²`.
    pub fn solve(&self, anchor: &DMatrix<f32>, ridge: f32) -> DMatrix<f32> {
        solved(&stiffened(self.gram.clone(), ridge), &(&self.moments + anchor * ridge))
    }

    /// The anchor that suits the weighted `segments` best, when each has its own head. `decay` holds it towards zero.
    pub fn best_anchor(segments: &[Self], weights: &[f32], ridge: f32, decay: f32) -> Option<DMatrix<f32>> {
        let (terms, outputs) = segments.first()?.moments.shape();
        let (mut gram, mut moments) =
            (DMatrix::<f64>::identity(terms, terms) * f64::from(decay), DMatrix::zeros(terms, outputs));
        for (segment, weight) in segments.iter().zip(weights) {
            let factor = (stiffened(segment.gram.clone(), ridge) / (ridge * weight)).cast::<f64>().cholesky()?;
            gram += factor.solve(&segment.gram.clone().cast());
            moments += factor.solve(&segment.moments.clone().cast());
        }
        Some(gram.cholesky()?.solve(&moments).cast())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn wavy(rows: usize, columns: usize, rate: f32) -> DMatrix<f32> {
        DMatrix::from_fn(rows, columns, |row, column| (rate * (column * column + 7 * column * row + row) as f32).sin())
    }

    #[test]
    fn the_gradient_through_the_solved_head_matches_finite_differences() {
        let (anchor, noise) = (wavy(5, 2, 2.3), [0.05, 0.02]);
        for count in [3, 20] {
            let mut rows = Rows { phi: wavy(5, count, 0.37), labels: wavy(2, count, 1.1), floor: 0.2 };
            let fit = rows.fit(&rows.solve(&anchor, 0.3), &noise, f32::INFINITY, 3);
            assert!((rows.solve(&anchor, 0.3) - rows.normal().solve(&anchor, 0.3)).amax() < 1e-5);
            for (feature, row) in (0..count).flat_map(|row| (0..3).map(move |feature| (feature, row))) {
                let mut moved = |by: f32| {
                    rows.phi[(2 + feature, row)] += by;
                    let head = rows.solve(&anchor, 0.3);
                    let squares = rows.fit(&head, &noise, f32::INFINITY, 3).squares;
                    let strain = |output| {
                        0.3 * (&head - &anchor).column(output).norm_squared() + 0.2 * head.column(output).norm_squared()
                    };
                    (0..2)
                        .map(|output| (squares[output] + strain(output)) / (2.0 * noise[output] * count as f32))
                        .sum::<f32>()
                };
                let slope = (moved(0.01) - moved(-0.02)) / 0.02;
                moved(0.01);
                assert!(
                    (slope - fit.gradient[(feature, row)]).abs() < 5e-3,
                    "{slope} against {}",
                    fit.gradient[(feature, row)]
                );
            }
        }
    }
}
