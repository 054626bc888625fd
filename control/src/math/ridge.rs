//! Ridge regression, by the normal equations.
//!
//! Each sample has a regressor vector `φ` and a label vector `y`, which is predicted as `W'φ`. The weights `W` have a
//! row for each regressor and a column for each output. They minimise
//!
//! ```text
//! Σ |y - W'φ|² + λ |W - W₀|²,    so that    (Σ φφ' + λI) W = Σ φy' + λW₀
//! ```
//!
//! The penalty `λ` is called the ridge, and `W₀` the centre. Everything here allocates, so none of it may run in the
//! tick.

use nalgebra::{DMatrix, DVector, RealField};

use crate::vectorised;

/// A floating-point type, with the linear solver that suits it.
pub trait Scalar: RealField + Copy {
    /// Solves `matrix · X = right` for a symmetric `matrix`. Returns `None` if that is not positive definite.
    fn solve_symmetric(matrix: &DMatrix<Self>, right: &DMatrix<Self>) -> Option<DMatrix<Self>>;
}

/// The sums that a least-squares fit needs, in memory that does not grow with the number of samples.
#[derive(Clone, Debug)]
pub struct NormalEquations<T> {
    /// `Σ φφ'`, the Gram matrix.
    pub gram: DMatrix<T>,
    /// `Σ φy'`, with a column for each output.
    pub moments: DMatrix<T>,
}

impl<T: Scalar> NormalEquations<T> {
    /// The equations before any sample has been added.
    pub fn new(regressors: usize, outputs: usize) -> Self {
        Self { gram: DMatrix::zeros(regressors, regressors), moments: DMatrix::zeros(regressors, outputs) }
    }

    pub fn add_sample(&mut self, phi: &DVector<T>, label: &[T]) {
        self.gram.ger(T::one(), phi, phi, T::one());
        self.moments.ger(T::one(), phi, &nalgebra::DVectorView::from(label), T::one());
    }

    /// Adds the penalty `ridge · |W|²`.
    pub fn with_ridge(mut self, ridge: T) -> Self {
        (0..self.gram.nrows()).for_each(|term| self.gram[(term, term)] += ridge);
        self
    }

    /// Adds the penalty `ridge · |W - centre|²`.
    pub fn with_ridge_towards(mut self, ridge: T, centre: &DMatrix<T>) -> Self {
        self.moments.zip_apply(centre, |moment, centre| *moment += centre * ridge);
        self.with_ridge(ridge)
    }

    /// The weights that minimise the squared error plus the penalties, or `None` if the equations are singular.
    pub fn solve(&self) -> Option<DMatrix<T>> {
        T::solve_symmetric(&self.gram, &self.moments)
    }

    pub fn to_f64(&self) -> NormalEquations<f64>
    where
        T: Into<f64>,
    {
        NormalEquations { gram: self.gram.map(Into::into), moments: self.moments.map(Into::into) }
    }
}

/// A Gaussian distribution over the weights of one output.
#[derive(Clone, Debug)]
pub struct Gaussian {
    pub mean: DVector<f64>,
    pub covariance: DMatrix<f64>,
}

impl NormalEquations<f64> {
    /// The Bayesian form of the regression, for one output: the posterior of its weights, given a `prior` and labels
    /// with independent errors of this `variance`. The prior's covariance may be singular.
    pub fn posterior(&self, output: usize, prior: &Gaussian, variance: f64) -> Option<Gaussian> {
        let identity = DMatrix::identity(self.gram.nrows(), self.gram.nrows());
        let covariance = (identity + &prior.covariance * &self.gram / variance).lu().solve(&prior.covariance)?;
        let mean = &prior.mean + &covariance * (self.moments.column(output) - &self.gram * &prior.mean) / variance;
        Some(Gaussian { mean, covariance })
    }

    /// The best common centre for several regressions, each of which has its own weights and is pulled towards the
    /// centre by `ridge`. Each group comes with its weight in the total cost, to which `decay · |centre|²` is added.
    ///
    /// Eliminating the groups' own weights leaves normal equations for the centre, to which a group with the Gram
    /// matrix `G` contributes its own equations multiplied by `weight · ridge · (G + ridge·I)⁻¹`.
    pub fn common_centre(groups: &[(Self, f64)], ridge: f64, decay: f64) -> Option<DMatrix<f64>> {
        let (regressors, outputs) = groups.first()?.0.moments.shape();
        let mut total = Self::new(regressors, outputs).with_ridge(decay);
        for (group, weight) in groups {
            let factor = (group.clone().with_ridge(ridge).gram / (ridge * weight)).cholesky()?;
            total.gram += factor.solve(&group.gram);
            total.moments += factor.solve(&group.moments);
        }
        total.solve()
    }
}

impl Scalar for f64 {
    fn solve_symmetric(matrix: &DMatrix<f64>, right: &DMatrix<f64>) -> Option<DMatrix<f64>> {
        Some(matrix.clone().cholesky()?.solve(right))
    }
}

/// Single precision is for the training step, which solves a regression every time. It uses Gauss-Jordan elimination on
/// whole SIMD vectors, because nalgebra's Cholesky works on one number at a time and would take a fifth of the step.
/// A positive definite matrix needs no pivoting.
impl Scalar for f32 {
    fn solve_symmetric(matrix: &DMatrix<f32>, right: &DMatrix<f32>) -> Option<DMatrix<f32>> {
        /// The numbers in one AVX2 vector.
        const LANES: usize = 8;
        let (size, outputs) = right.shape();
        // Each row of the augmented matrix holds an equation's coefficients and then its right-hand sides. Both parts
        // are padded to whole vectors.
        let left_vectors = size.div_ceil(LANES);
        let width = left_vectors + outputs.div_ceil(LANES);
        let mut system = vec![[0.0; LANES]; size * width];
        for (row, equation) in system.chunks_exact_mut(width.max(1)).enumerate() {
            let (coefficients, sides) = equation.as_flattened_mut().split_at_mut(left_vectors * LANES);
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
                    // Without `black_box` the compiler vectorises the enclosing loop instead, with slow gathers.
                    *vector = std::hint::black_box(sum);
                }
            }
            system[row * width + first..(row + 1) * width].copy_from_slice(pivot);
        });
        let solution = |row, output| system.as_flattened()[(row * width + left_vectors) * LANES + output];
        definite.then(|| DMatrix::from_fn(size, outputs, solution))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Numbers between -1 and 1 with no linear pattern.
    fn scrambled(rows: usize, columns: usize, rate: f64) -> DMatrix<f64> {
        DMatrix::from_fn(rows, columns, |row, column| (rate * (column * column + 7 * column * row + row) as f64).sin())
    }

    /// `phi` and `labels` have a column for each sample.
    fn equations(phi: &DMatrix<f64>, labels: &DMatrix<f64>) -> NormalEquations<f64> {
        let mut equations = NormalEquations::new(phi.nrows(), labels.nrows());
        for (phi, label) in phi.column_iter().zip(labels.column_iter()) {
            equations.add_sample(&phi.into(), label.as_slice());
        }
        equations
    }

    #[test]
    fn the_cost_is_stationary_at_the_solution_in_both_precisions() {
        for (regressors, outputs) in [(1, 1), (5, 2), (8, 8), (23, 6), (17, 9)] {
            let (phi, labels) = (scrambled(regressors, 40, 0.37), scrambled(outputs, 40, 1.1));
            let centre = scrambled(regressors, outputs, 2.3);
            let double = equations(&phi, &labels).with_ridge_towards(0.3, &centre);
            let weights = double.solve().unwrap();
            let gradient = &phi * (phi.tr_mul(&weights) - labels.transpose()) + (&weights - &centre) * 0.3;
            assert!(gradient.amax() < 1e-10);

            let single = NormalEquations { gram: double.gram.cast::<f32>(), moments: double.moments.cast() };
            assert!((single.solve().unwrap().cast::<f64>() - weights).amax() < 1e-4);
        }
    }

    #[test]
    fn singular_equations_have_no_solution() {
        assert!(NormalEquations::<f64>::new(3, 1).solve().is_none());
        assert!(NormalEquations::<f32>::new(3, 1).solve().is_none());
    }

    #[test]
    fn an_isotropic_prior_gives_the_ridge_solution() {
        let (data, centre) = (equations(&scrambled(4, 9, 0.37), &scrambled(2, 9, 1.1)), scrambled(4, 2, 2.3));
        let prior = Gaussian { mean: centre.column(1).into(), covariance: DMatrix::identity(4, 4) * 0.5 };
        let posterior = data.posterior(1, &prior, 2.0).unwrap();
        let ridge = data.with_ridge_towards(2.0 / 0.5, &centre);
        assert!((posterior.mean - ridge.solve().unwrap().column(1)).amax() < 1e-12);
        assert!((posterior.covariance * ridge.gram / 2.0 - DMatrix::identity(4, 4)).amax() < 1e-12);
    }

    #[test]
    fn the_cost_is_stationary_at_the_common_centre() {
        let group = |rate: f64, weight| (equations(&scrambled(4, 9, rate), &scrambled(2, 9, 1.0 + rate)), weight);
        let groups = [group(0.37, 1.0), group(0.71, 0.25), group(1.3, 0.5)];
        let centre = NormalEquations::common_centre(&groups, 0.7, 0.01).unwrap();
        let mut gradient = &centre * 0.01;
        for (group, weight) in groups {
            gradient += (&centre - group.with_ridge_towards(0.7, &centre).solve().unwrap()) * (0.7 * weight);
        }
        assert!(gradient.amax() < 1e-12);
    }
}
