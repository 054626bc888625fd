//! Trains the features that all segments share, solving each segment's head inside the step.

use anyhow::Result;
use candle_core::{Device, Tensor};
use dmrac_control::adaptation::model::Scaling;
use dmrac_control::{Model, Spec};
use nalgebra::{DMatrix, DVector};
use rand::distr::weighted::WeightedIndex;
use rand::seq::index;
use rand::{RngExt, SeedableRng};
use rand_xoshiro::Xoshiro256PlusPlus;
use serde::{Deserialize, Serialize};

use super::Settings;
use super::design::Table;
use super::regression::Fit;
use super::validation::{DECAY, Group};
use crate::net::{Net, Objective, Optimiser};

/// The share of the way that the mean head and the noise levels move towards those of each batch.
const FOLLOW: f32 = 0.05;
/// Samples beyond this many weaken the weights' prior no further. No model is exactly right, and given the freedom the
/// network learns the accidents of the fleet's paths, which mislead a vehicle on another.
const MAX_EVIDENCE: usize = 900;
/// The least variance of a label's error, in squared scales.
const LEAST_NOISE: f32 = 1e-6;
/// A miss counts for at most this many standard deviations. Larger ones are glitches, or a wind that was changing.
const CLIP: f32 = 2.5;

/// A head that was solved on a batch from a larger group serves up to this many batches of it.
const HEAD_STEPS: usize = 4;

type Head = Option<DMatrix<f32>>;

pub struct Trainer {
    spec: Spec,
    settings: Settings,
    pub net: Net,
    pub scaling: Scaling,
    /// The mean of the segments' heads.
    anchor: DMatrix<f32>,
    /// For each output, the variance of its channel's misses. It weighs the channels against each other and the prior.
    noise: Vec<f32>,
    pub random: Xoshiro256PlusPlus,
}

/// All that training needs to go on where it stopped.
#[derive(Serialize, Deserialize)]
pub struct Progress {
    net: Optimiser,
    centre: Vec<f64>,
    scale: Vec<f64>,
    /// By columns.
    anchor: Vec<f32>,
    noise: Vec<f32>,
}

impl Trainer {
    /// Goes on from `model` if that has the configured shape.
    pub fn new(spec: &Spec, settings: &Settings, model: Option<&Model>) -> Result<Self> {
        let mut random = Xoshiro256PlusPlus::seed_from_u64(settings.seed);
        let scale: Vec<f64> = spec.deep_inputs().map(|(_, input)| input.scale).collect();
        let (net, scaling) = match model.filter(|model| model.widths().eq(settings.layers.iter().copied())) {
            Some(model) => (Net::starting_from(model.mean.layers.clone(), spec.bayesian)?, model.scaling.clone()),
            None => (
                Net::new(scale.len(), &settings.layers, spec.bayesian, &mut random)?,
                Scaling { centre: vec![0.0; scale.len()], scale },
            ),
        };
        let anchor = DMatrix::zeros(1 + spec.head_inputs().count() + settings.features(), spec.outputs());
        Ok(Self {
            spec: spec.clone(),
            settings: settings.clone(),
            net,
            scaling,
            anchor,
            noise: vec![1e-3; spec.outputs()],
            random,
        })
    }

    pub fn progress(&self) -> Progress {
        let Scaling { centre, scale } = self.scaling.clone();
        let (anchor, noise) = (self.anchor.as_slice().into(), self.noise.clone());
        Progress { net: self.net.optimiser(), centre, scale, anchor, noise }
    }

    /// Progress with a network of another shape than the configured one is of no use, and changes nothing.
    pub fn resume(&mut self, Progress { net, centre, scale, anchor, noise }: Progress) {
        let sizes = [self.scaling.centre.len(), self.scaling.scale.len(), self.anchor.len(), self.noise.len()];
        if [centre.len(), scale.len(), anchor.len(), noise.len()] == sizes && self.net.resume(net) {
            self.anchor.copy_from_slice(&anchor);
            (self.scaling, self.noise) = (Scaling { centre, scale }, noise);
        }
    }

    /// Scales anew each input whose samples have left the range that it was scaled for. The rest stay, since any
    /// change undoes some training.
    fn rescale(&mut self, groups: &[Group]) {
        let points = groups.iter().flat_map(|group| &group.training);
        for (index, (at, input)) in self.spec.deep_inputs().enumerate() {
            let values = DVector::from_vec(points.clone().map(|point| point.now[at]).collect());
            let (mean, spread) = (values.mean(), values.variance().sqrt().max(input.scale));
            let (centre, scale) = (&mut self.scaling.centre[index], &mut self.scaling.scale[index]);
            if (mean - *centre).abs() > 1.5 * *scale || !(0.4..2.5).contains(&(spread / *scale)) {
                (*centre, *scale) = (mean, spread);
            }
        }
    }

    /// Takes `steps` steps, with a learning rate that falls towards zero so that the last weights are settled.
    pub fn train(&mut self, groups: &[Group], steps: usize) -> Result<()> {
        self.rescale(groups);
        let total: usize = groups.iter().map(|group| group.training.len()).sum();
        let objective = Objective {
            prior: self.settings.weight_prior as f32,
            penalty: (self.settings.temperature / total.min(MAX_EVIDENCE) as f64) as f32,
        };
        let masses = WeightedIndex::new(groups.iter().map(Group::mass))?;
        // The network's inputs for each group, once it has been chosen.
        let (mut inputs, mut last): (Vec<Option<Tensor>>, _) = (vec![None; groups.len()], None);
        for step in 0..steps {
            let chosen = self.random.sample(&masses);
            let table = &groups[chosen].table;
            let x = inputs[chosen].take().map_or_else(|| self.inputs(table), Ok)?;
            let x = inputs[chosen].insert(x);
            let rate = (self.settings.learning_rate * (2.0 * (steps - step) as f64 / steps as f64).min(1.0)) as f32;
            if table.size() > self.settings.batch {
                let batch =
                    table.select(&index::sample(&mut self.random, table.size(), self.settings.batch).into_vec());
                let places = Tensor::from_iter(batch.samples.iter().map(|at| *at as u32), &Device::Cpu)?;
                let head =
                    last.take().filter(|(group, _)| *group == chosen && step % HEAD_STEPS > 0).map(|(_, head)| head);
                last =
                    self.step(&batch, &x.index_select(&places, 0)?, head, objective, rate)?.map(|head| (chosen, head));
            } else {
                last = self.step(table, x, None, objective, rate).map(|_| None)?;
            }
        }
        Ok(())
    }

    fn inputs(&self, table: &Table<&[f64]>) -> Result<Tensor> {
        let deep: Vec<usize> = self.spec.deep_inputs().map(|(at, _)| at).collect();
        let mut x = Vec::with_capacity(table.samples.len() * deep.len());
        table.samples.iter().for_each(|sample| x.extend(self.scaling.apply(deep.iter().map(|at| sample[*at]))));
        Ok(Tensor::from_vec(x, (table.samples.len(), deep.len()), &Device::Cpu)?)
    }

    /// Solves the head unless it is given one, and returns it.
    fn step<S>(
        &mut self,
        batch: &Table<S>,
        x: &Tensor,
        mut head: Head,
        objective: Objective,
        rate: f32,
    ) -> Result<Head> {
        let Self { spec, settings, net, anchor, noise, random, .. } = self;
        let slope = |features: &[f32]| {
            let rows = batch.rows(features, settings.features());
            let head = head.get_or_insert_with(|| rows.solve(anchor, settings.ridge as f32));
            let Fit { squares, gradient } = rows.fit(head, noise, CLIP, settings.features());
            if (head.sum() + squares.sum()).is_finite() {
                anchor.zip_apply(head, |anchor, head| *anchor += FOLLOW * (head - (1.0 + DECAY) * *anchor));
                for outputs in spec.ranges() {
                    let found = squares.rows_range(outputs.clone()).mean() / batch.size() as f32 + LEAST_NOISE;
                    noise[outputs].iter_mut().for_each(|noise| *noise += FOLLOW * (found - *noise));
                }
            }
            batch.feature_gradient(gradient)
        };
        net.step(x, slope, objective, rate, random)?;
        Ok(head)
    }
}
