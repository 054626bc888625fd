//! Judges features on held-out samples, and gathers the prior that ships with them.

use dmrac_control::adaptation::features::{Basis, Deep};
use dmrac_control::adaptation::model::Prior;
use dmrac_control::adaptation::spec::Labels;
use dmrac_control::{Model, Spec};
use nalgebra::{DMatrix, RowDVector};

use super::Settings;
use super::buffer::{Buffer, MIN_SEGMENT, Point};
use super::design::{Design, Table};
use super::regression::{Normal, Rows};

/// How strongly the fleet's mean head is held towards zero, beside a segment's ridge.
pub const DECAY: f32 = 0.01;
/// Few heads say little about how heads vary. So each feature's weight also gets this standard deviation, in scales of
/// the residual, over their number.
const LONE_SPREAD: f64 = 0.3;

/// Points that share a head.
pub struct Group<'a> {
    pub training: Vec<&'a Point>,
    /// Of the training points, and of the rest.
    pub table: Table<&'a [f64]>,
    pub held_out: Table<&'a [f64]>,
    /// How much each of its points counts.
    weight: f64,
}

impl Group<'_> {
    /// How much its training points count together.
    pub fn mass(&self) -> f64 {
        self.weight * self.training.len() as f64
    }
}

/// The segments that are trusted and large enough, or for the thesis's laws all their points together.
pub fn groups<'a>(buffer: &'a Buffer, design: &Design, labels: Labels) -> Vec<Group<'a>> {
    let group = |(points, weight): (Vec<&'a Point>, f64)| {
        let (held_out, training): (Vec<_>, Vec<_>) = points.into_iter().partition(|point| point.held_out);
        let large = training.len() >= MIN_SEGMENT;
        large.then(|| Group { table: design.table(&training), held_out: design.table(&held_out), training, weight })
    };
    let trusted = buffer.segments().filter(|segment| !segment.standing.is_set_aside());
    match labels {
        Labels::Measured => trusted
            .map(|segment| (segment.points.iter().collect(), segment.standing.weight))
            .filter_map(group)
            .collect(),
        Labels::Estimated => group((trusted.flat_map(|segment| &segment.points).collect(), 1.0)).into_iter().collect(),
    }
}

pub struct Appraisal {
    /// The geometric mean over the channels of the mean squared miss on held-out samples.
    pub loss: f64,
    /// Each group's head and their anchor, in scales of the residual.
    heads: Vec<DMatrix<f32>>,
    anchor: DMatrix<f32>,
}

/// The thesis's laws fly the mean of the draws, and the others the mean weights.
fn as_flown(model: &Model) -> Deep {
    if model.spec.labels == Labels::Estimated { Deep::new(model).averaged() } else { Deep::new(model) }
}

fn rows(table: &Table<&[f64]>, deep: &mut Option<Deep>) -> Rows {
    let Some(deep) = deep else { return table.rows(&[], 0) };
    let mut one = vec![0.0; deep.count()];
    let mut all = Vec::with_capacity(one.len() * table.samples.len());
    for sample in &table.samples {
        deep.evaluate(sample, &mut one);
        all.extend(one.iter().map(|feature| *feature as f32));
    }
    table.rows(&all, one.len())
}

/// Fits heads to the training samples, on the features of `model` or on none.
pub fn appraise(groups: &[Group], model: Option<&Model>, spec: &Spec, settings: &Settings) -> Option<Appraisal> {
    let (mut deep, ridge) = (model.map(as_flown), settings.ridge as f32);
    let normals: Vec<Normal> = groups.iter().map(|group| rows(&group.table, &mut deep).normal()).collect();
    let weights: Vec<f32> = groups.iter().map(|group| group.weight as f32).collect();
    let anchor = Normal::best_anchor(&normals, &weights, ridge, DECAY * ridge)?;
    let heads: Vec<DMatrix<f32>> = normals.iter().map(|normal| normal.solve(&anchor, ridge)).collect();
    let mut squares = vec![0.0; spec.channels.len()];
    for (group, head) in groups.iter().zip(&heads) {
        let misses = rows(&group.held_out, &mut deep).misses(head);
        for (sum, outputs) in squares.iter_mut().zip(spec.ranges()) {
            *sum += group.weight * f64::from(misses.rows_range(outputs).norm_squared());
        }
    }
    let count: f64 = groups.iter().map(|group| group.weight * group.held_out.size() as f64).sum();
    let loss = squares.iter().map(|sum| sum / count + 1e-12).product::<f64>().powf(1.0 / squares.len() as f64);
    loss.is_finite().then_some(Appraisal { loss, heads, anchor })
}

impl Appraisal {
    /// The mean and covariance of the heads. The arguments are those that were appraised.
    pub fn prior(mut self, groups: &[Group], model: &Model) -> Prior {
        // Differences say little about a constant, so each head's is set from the samples themselves.
        let (plain, mut deep) = (Design::new(&model.spec, 0.0), Some(as_flown(model)));
        let total: f64 = groups.iter().map(Group::mass).sum();
        let shares: Vec<f64> = groups.iter().map(|group| group.mass() / total).collect();
        let mut constant = RowDVector::zeros(self.anchor.ncols());
        for ((group, head), share) in groups.iter().zip(&mut self.heads).zip(&shares) {
            let rows = rows(&plain.table(&group.training), &mut deep);
            let levelled = |head: &DMatrix<f32>| head.row(0) + rows.misses(head).column_mean().transpose();
            head.set_row(0, &levelled(head));
            constant += levelled(&self.anchor) * *share as f32;
        }
        self.anchor.set_row(0, &constant);

        let covariance = model.spec.channels.iter().zip(model.spec.ranges()).map(|(channel, outputs)| {
            let mut scatter = DMatrix::zeros(self.anchor.nrows(), self.anchor.nrows());
            for (head, share) in self.heads.iter().zip(&shares) {
                let offset = (head - &self.anchor).columns_range(outputs.clone()).map(f64::from) * channel.scale;
                scatter += &offset * offset.transpose() * (share / channel.outputs as f64);
            }
            let doubt = (LONE_SPREAD * channel.scale / groups.len() as f64).powi(2);
            (plain.plain_terms()..scatter.nrows()).for_each(|feature| scatter[(feature, feature)] += doubt);
            (&scatter + scatter.transpose()) / 2.0
        });
        let (covariance, mut mean) = (covariance.collect(), self.anchor.map(f64::from));
        mean.column_iter_mut().zip(model.spec.output_scales()).for_each(|(mut column, scale)| column *= scale);
        Prior { mean, covariance }
    }
}
