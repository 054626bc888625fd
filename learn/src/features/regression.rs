//! The regression of one batch's labels on its features, which gives the output-layer weights.

use dmrac_control::math::ridge::NormalEquations;
use nalgebra::DMatrix;

use crate::matmul::{multiply, view};

/// Both matrices have a column for each sample, so that a sample's numbers are adjacent in memory. The labels are in
/// scales of the residual.
pub struct Regression {
    pub phi: DMatrix<f32>,
    pub labels: DMatrix<f32>,
    /// A ridge towards zero, which keeps the weights small in directions that the samples do not excite.
    pub min_ridge: f32,
}

impl Regression {
    pub fn normal_equations(&self) -> NormalEquations<f32> {
        let phi = view(&self.phi);
        let (gram, moments) = (multiply(phi, phi.transpose()), multiply(phi, view(&self.labels).transpose()));
        NormalEquations { gram, moments }.with_ridge(self.min_ridge)
    }

    /// The labels less their predictions, with a column for each sample.
    pub fn errors(&self, weights: &DMatrix<f32>) -> DMatrix<f32> {
        let mut errors = multiply(view(weights).transpose(), view(&self.phi));
        for (error, label) in errors.as_mut_slice().iter_mut().zip(self.labels.as_slice()) {
            *error = label - *error;
        }
        errors
    }

    /// The weights that fit best, with this `ridge` towards `centre`. It returns `None` if rounding errors or values
    /// that are not finite make the equations singular.
    pub fn solve(&self, ridge: f32, centre: &DMatrix<f32>) -> Option<DMatrix<f32>> {
        if self.phi.ncols() >= self.phi.nrows() {
            return self.normal_equations().with_ridge_towards(ridge, centre).solve();
        }
        // With fewer samples than regressors, the dual form is the smaller system. The two ridges act as one, towards a
        // point between their centres.
        let (phi, total_ridge) = (view(&self.phi), ridge + self.min_ridge);
        let centre = centre * (ridge / total_ridge);
        let dual = NormalEquations { gram: multiply(phi.transpose(), phi), moments: self.errors(&centre).transpose() };
        Some(centre + multiply(phi, view(&dual.with_ridge(total_ridge).solve()?)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{noise, tests};

    #[test]
    fn the_dual_form_gives_the_weights_of_the_normal_equations() {
        let mut random = tests::random(1);
        let mut matrix =
            |rows, columns| DMatrix::from_vec(rows, columns, noise::standard_normal(rows * columns, &mut random));
        let (regression, centre) =
            (Regression { phi: matrix(9, 4), labels: matrix(2, 4), min_ridge: 0.2 }, matrix(9, 2));
        let primal = regression.normal_equations().with_ridge_towards(0.3, &centre).solve().unwrap();
        assert!((regression.solve(0.3, &centre).unwrap() - primal).amax() < 1e-4);
    }
}
