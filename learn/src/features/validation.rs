//! Tests a model's features on the held-out samples, and computes the prior that is published with them.

use dmrac_control::adaptation::features::{Basis, Deep};
use dmrac_control::adaptation::model::Prior;
use dmrac_control::adaptation::spec::Labels;
use dmrac_control::math::ridge::NormalEquations;
use dmrac_control::{Model, Spec};
use nalgebra::{DMatrix, RowDVector};

use super::design::{Design, Table};
use super::group::{Group, MEAN_DECAY};
use super::regression::Regression;

/// A few groups say little about how much the weights vary between flights. So the prior of each feature's weight gets
/// a further standard deviation of this many scales of the residual, divided by the number of groups.
const FEW_GROUPS_DEVIATION: f64 = 0.3;
/// Added to each channel's mean squared error, so that a channel without any error does not make the loss zero.
const MIN_SQUARED_ERROR: f64 = 1e-12;

/// Output-layer weights that were fitted to the training samples, and how well they predict the held-out ones.
pub struct Validation {
    /// The mean squared error on the held-out samples, as a geometric mean over the channels.
    pub loss: f64,
    /// Each group's weights, and their common mean. Both are in scales of the residual.
    weights: Vec<DMatrix<f32>>,
    mean_weights: DMatrix<f32>,
}

/// The features as a vehicle computes them. The thesis's laws average over the draws, and the others use the mean
/// weights.
fn flown_features(model: &Model) -> Deep {
    if model.spec.labels == Labels::Estimated { Deep::new(model).averaged() } else { Deep::new(model) }
}

fn regression(table: &Table<&[f64]>, deep: &mut Option<Deep>) -> Regression {
    let Some(deep) = deep else { return table.regression(&[], 0) };
    let mut features = vec![0.0; deep.count()];
    let mut all = Vec::with_capacity(features.len() * table.samples.len());
    for sample in &table.samples {
        deep.evaluate(sample, &mut features);
        all.extend(features.iter().map(|feature| *feature as f32));
    }
    table.regression(&all, features.len())
}

impl Validation {
    /// Uses the features of `model`, or without one only the constant and the linear terms. Returns `None` if the
    /// samples give no finite fit.
    pub fn of(model: Option<&Model>, groups: &[Group], spec: &Spec, ridge: f32) -> Option<Self> {
        let mut deep = model.map(flown_features);
        let equations: Vec<NormalEquations<f32>> =
            groups.iter().map(|group| regression(&group.training, &mut deep).normal_equations()).collect();
        let weighted: Vec<_> = equations.iter().zip(groups).map(|(one, group)| (one.to_f64(), group.weight)).collect();
        let mean_weights = NormalEquations::common_centre(&weighted, ridge.into(), (MEAN_DECAY * ridge).into())?.cast();
        // A group whose equations are singular in single precision keeps the fleet's mean.
        let solve = |equations: NormalEquations<f32>| {
            equations.with_ridge_towards(ridge, &mean_weights).solve().unwrap_or_else(|| mean_weights.clone())
        };
        let weights: Vec<DMatrix<f32>> = equations.into_iter().map(solve).collect();

        let mut squares = vec![0.0; spec.channels.len()];
        for (group, weights) in groups.iter().zip(&weights) {
            let errors = regression(&group.held_out, &mut deep).errors(weights);
            for (sum, outputs) in squares.iter_mut().zip(spec.channel_ranges()) {
                *sum += group.weight * f64::from(errors.rows_range(outputs).norm_squared());
            }
        }
        let count: f64 = groups.iter().map(|group| group.weight * group.held_out.size() as f64).sum();
        let product: f64 = squares.iter().map(|sum| sum / count + MIN_SQUARED_ERROR).product();
        let loss = product.powf(1.0 / squares.len() as f64);
        loss.is_finite().then_some(Self { loss, weights, mean_weights })
    }

    /// The mean and the covariance of the groups' weights, in the residual's own units. The arguments must be those
    /// that were validated.
    pub fn into_prior(mut self, model: &Model, groups: &[Group]) -> Prior {
        let (unwhitened, mut deep) = (Design::new(&model.spec, 0.0), Some(flown_features(model)));
        let total: f64 = groups.iter().map(Group::total_weight).sum();
        let fractions: Vec<f64> = groups.iter().map(|group| group.total_weight() / total).collect();

        // Whitening removes most of a constant, so the constant's weights are fitted again without it.
        let mut mean_constant = RowDVector::zeros(self.mean_weights.ncols());
        for ((group, weights), fraction) in groups.iter().zip(&mut self.weights).zip(&fractions) {
            let regression = regression(&unwhitened.table(&group.points), &mut deep);
            let constant =
                |weights: &DMatrix<f32>| weights.row(0) + regression.errors(weights).column_mean().transpose();
            weights.set_row(0, &constant(weights));
            mean_constant += constant(&self.mean_weights) * *fraction as f32;
        }
        self.mean_weights.set_row(0, &mean_constant);

        let terms = self.mean_weights.nrows();
        let covariance = model.spec.channels.iter().zip(model.spec.channel_ranges()).map(|(channel, outputs)| {
            let mut covariance = DMatrix::zeros(terms, terms);
            for (weights, fraction) in self.weights.iter().zip(&fractions) {
                let offset =
                    (weights - &self.mean_weights).columns_range(outputs.clone()).map(f64::from) * channel.scale;
                covariance += &offset * offset.transpose() * (fraction / channel.outputs as f64);
            }
            let extra = (FEW_GROUPS_DEVIATION * channel.scale / groups.len() as f64).powi(2);
            (unwhitened.plain_terms()..terms).for_each(|feature| covariance[(feature, feature)] += extra);
            (&covariance + covariance.transpose()) / 2.0
        });
        let (covariance, mut mean) = (covariance.collect(), self.mean_weights.map(f64::from));
        mean.column_iter_mut().zip(model.spec.output_scales()).for_each(|(mut column, scale)| column *= scale);
        Prior { mean, covariance }
    }
}
