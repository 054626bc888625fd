//! Judges features on held-out samples, and gathers the prior that ships with them.

use dmrac_control::features::{Basis, Deep};
use dmrac_control::model::Prior;
use dmrac_control::spec::Labels;
use dmrac_control::{Model, Spec};
use nalgebra::{DMatrix, RowDVector};

use super::Settings;
use super::buffer::{Buffer, MIN_SEGMENT, Point};
use super::heads::{Design, Normal, Rows};

/// How strongly the fleet's mean head is held towards zero, beside a segment's ridge.
pub const DECAY: f64 = 0.01;

/// Points that share a head.
pub struct Group<'a> {
    pub training: Vec<&'a Point>,
    pub held_out: Vec<&'a Point>,
}

/// The segments that are large enough, or for the thesis's laws all points together.
pub fn groups<'a>(buffer: &'a Buffer, labels: Labels) -> Vec<Group<'a>> {
    fn group<'a>(points: impl Iterator<Item = &'a Point>) -> Group<'a> {
        let (held_out, training) = points.partition(|point| point.held_out);
        Group { training, held_out }
    }
    let mut groups = match labels {
        Labels::Measured => buffer.segments().map(|segment| group(segment.iter())).collect(),
        Labels::Estimated => vec![group(buffer.points())],
    };
    groups.retain(|group| group.training.len() >= MIN_SEGMENT);
    groups
}

pub struct Appraisal {
    /// The geometric mean over the channels of the mean squared miss on held-out samples.
    pub loss: f64,
    /// Each group's head and their anchor, in scales of the residual.
    heads: Vec<DMatrix<f64>>,
    anchor: DMatrix<f64>,
}

/// The thesis's laws fly the mean of the draws, and the others the mean weights.
fn as_flown(model: &Model) -> Deep {
    if model.spec.labels == Labels::Estimated { Deep::new(model).averaged() } else { Deep::new(model) }
}

fn rows(design: &Design, points: &[&Point], deep: &mut Option<Deep>) -> Rows {
    let Some(deep) = deep else { return design.rows(points, &[], 0) };
    let (mut one, mut all) = (vec![0.0; deep.count()], Vec::new());
    for sample in design.samples(points) {
        deep.evaluate(sample, &mut one);
        all.extend(one.iter().map(|feature| *feature as f32));
    }
    design.rows(points, &all, one.len())
}

/// Fits heads to the training samples, on the features of `model` or on none.
pub fn appraise(
    groups: &[Group],
    design: &Design,
    model: Option<&Model>,
    spec: &Spec,
    settings: &Settings,
) -> Option<Appraisal> {
    let mut deep = model.map(as_flown);
    let normals: Vec<Normal> = groups.iter().map(|group| rows(design, &group.training, &mut deep).normal()).collect();
    let anchor = Normal::best_anchor(&normals, settings.ridge, DECAY * settings.ridge)?;
    let heads: Vec<DMatrix<f64>> = normals.iter().map(|normal| normal.solve(&anchor, settings.ridge)).collect();
    let mut squares = vec![0.0; spec.channels.len()];
    for (group, head) in groups.iter().zip(&heads) {
        let misses = rows(design, &group.held_out, &mut deep).misses(head);
        squares
            .iter_mut()
            .zip(spec.ranges())
            .for_each(|(sum, outputs)| *sum += misses.columns_range(outputs).norm_squared());
    }
    let count: usize = groups.iter().map(|group| group.held_out.len()).sum();
    let loss = squares.iter().map(|sum| sum / count as f64 + 1e-12).product::<f64>().powf(1.0 / squares.len() as f64);
    loss.is_finite().then_some(Appraisal { loss, heads, anchor })
}

impl Appraisal {
    /// The mean and covariance of the heads. The arguments are those that were appraised.
    pub fn prior(mut self, groups: &[Group], model: &Model) -> Prior {
        // Differences say little about a constant, so each head's is set from the samples themselves.
        let (plain, mut deep) = (Design::new(&model.spec, 0.0), Some(as_flown(model)));
        let total: usize = groups.iter().map(|group| group.training.len()).sum();
        let shares: Vec<f64> = groups.iter().map(|group| group.training.len() as f64 / total as f64).collect();
        let mut constant = RowDVector::zeros(self.anchor.ncols());
        for ((group, head), share) in groups.iter().zip(&mut self.heads).zip(&shares) {
            let rows = rows(&plain, &group.training, &mut deep);
            let levelled = |head: &DMatrix<f64>| head.row(0) + rows.misses(head).row_mean();
            head.set_row(0, &levelled(head));
            constant += levelled(&self.anchor) * *share;
        }
        self.anchor.set_row(0, &constant);

        let covariance = model.spec.channels.iter().zip(model.spec.ranges()).map(|(channel, outputs)| {
            let mut scatter = DMatrix::zeros(self.anchor.nrows(), self.anchor.nrows());
            for (head, share) in self.heads.iter().zip(&shares) {
                let offset = (head - &self.anchor).columns_range(outputs.clone()) * channel.scale;
                scatter += &offset * offset.transpose() * (share / channel.outputs as f64);
            }
            (&scatter + scatter.transpose()) / 2.0
        });
        let covariance = covariance.collect();
        self.anchor.column_iter_mut().zip(model.spec.output_scales()).for_each(|(mut column, scale)| column *= scale);
        Prior { mean: self.anchor, covariance }
    }
}
