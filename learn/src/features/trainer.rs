//! Trains the features that all groups share.
//!
//! Each step picks one group at random, computes its features, and solves its output-layer weights by ridge regression.
//! The optimiser then moves the network to reduce the error that those weights leave.

use anyhow::Result;
use candle_core::{Device, Tensor};
use dmrac_control::adaptation::model::Scaling;
use dmrac_control::adaptation::network::Layer;
use dmrac_control::{Model, Spec};
use nalgebra::{DMatrix, DVector};
use rand::distr::weighted::WeightedIndex;
use rand::seq::index;
use rand::{RngExt, SeedableRng};
use rand_xoshiro::Xoshiro256PlusPlus;
use serde::{Deserialize, Serialize};

use super::design::Table;
use super::group::{Group, MEAN_DECAY};
use super::loss::BatchLoss;
use super::network::{FeatureNetwork, StoredNetwork};
use super::settings::Settings;
use crate::Activation::Tanh;
use crate::Mlp;
use crate::tensor::with_values;

/// In each step, the fleet's mean weights and the noise variances move this fraction of the way to the batch's. They
/// then average over about 20 batches, and still settle within one round of training.
const AVERAGING_GAIN: f32 = 0.05;
/// The likelihood counts at most this many samples. Samples along one path are correlated, and counting them all makes
/// the network overfit the fleet's paths, which misleads a vehicle on another.
const MAX_EVIDENCE: usize = 900;
/// The variance of a label's error that training starts with, in squared scales of the residual. The first batches
/// replace it.
const INITIAL_VARIANCE: f32 = 1e-3;
/// Added to each measured variance, in squared scales, so that labels without noise cannot make the loss infinite.
const MIN_VARIANCE: f32 = 1e-6;
/// When a group is larger than a batch, weights that were solved on one of its batches serve for up to this many steps.
/// That saves most of the time of solving, and the features change little in so few steps.
const STEPS_PER_SOLUTION: usize = 4;
/// An input is scaled anew when its mean has moved by more than this many scales, or its standard deviation has left
/// this range of scales. Within these limits most samples stay where `tanh` is not saturated.
const MAX_SHIFT: f64 = 1.5;
const DEVIATION_RANGE: std::ops::Range<f64> = 0.4..2.5;

pub struct Trainer {
    spec: Spec,
    settings: Settings,
    network: FeatureNetwork,
    pub scaling: Scaling,
    /// The running mean of the groups' output-layer weights, towards which the ridge pulls each of them.
    mean_weights: DMatrix<f32>,
    /// For each output, the variance of its channel's prediction errors. It weighs the channels against each other and
    /// against the prior.
    variances: Vec<f32>,
    random: Xoshiro256PlusPlus,
}

/// All that training needs to continue where it stopped. The service stores this, so its names are fixed.
#[derive(Serialize, Deserialize)]
pub struct Progress {
    #[serde(rename = "net")]
    network: StoredNetwork,
    centre: Vec<f64>,
    scale: Vec<f64>,
    /// Column by column.
    #[serde(rename = "anchor")]
    mean_weights: Vec<f32>,
    #[serde(rename = "noise")]
    variances: Vec<f32>,
}

impl Trainer {
    /// Starts from `model` if that has the configured layers, and otherwise from random weights.
    pub fn new(spec: &Spec, settings: &Settings, model: Option<&Model>) -> Result<Self> {
        let mut random = Xoshiro256PlusPlus::seed_from_u64(settings.seed);
        let scale: Vec<f64> = spec.deep_inputs().map(|(_, input)| input.scale).collect();
        let (mlp, scaling) = match model.filter(|model| model.widths().eq(settings.layers.iter().copied())) {
            Some(model) => (Mlp::from_layers(&model.mean.layers, Tanh, Tanh)?, model.scaling.clone()),
            None => (
                Mlp::new(&[&[scale.len()], &settings.layers[..]].concat(), Tanh, Tanh, &mut random)?,
                Scaling { centre: vec![0.0; scale.len()], scale },
            ),
        };
        Ok(Self {
            spec: spec.clone(),
            settings: settings.clone(),
            network: FeatureNetwork::new(mlp, spec.bayesian, settings.weight_prior as f32)?,
            scaling,
            mean_weights: DMatrix::zeros(1 + spec.linear_inputs().count() + settings.features(), spec.outputs()),
            variances: vec![INITIAL_VARIANCE; spec.outputs()],
            random,
        })
    }

    pub fn progress(&self) -> Result<Progress> {
        let Scaling { centre, scale } = self.scaling.clone();
        let (mean_weights, variances) = (self.mean_weights.as_slice().into(), self.variances.clone());
        Ok(Progress { network: self.network.stored()?, centre, scale, mean_weights, variances })
    }

    /// Continues from stored progress. If that is for other layers than the configured ones, it is ignored.
    pub fn resume(&mut self, Progress { network, centre, scale, mean_weights, variances }: Progress) {
        let sizes =
            [self.scaling.centre.len(), self.scaling.scale.len(), self.mean_weights.len(), self.variances.len()];
        if [centre.len(), scale.len(), mean_weights.len(), variances.len()] == sizes && self.network.restore(network) {
            self.mean_weights.copy_from_slice(&mean_weights);
            (self.scaling, self.variances) = (Scaling { centre, scale }, variances);
        }
    }

    /// The network with the posterior's mean weights.
    pub fn mean_network(&mut self) -> Result<Vec<Layer>> {
        Ok(self.network.mean()?)
    }

    /// The configured number of networks from the posterior. A deterministic network gives none.
    pub fn draw_networks(&mut self) -> Result<Vec<Vec<Layer>>> {
        Ok(self.network.draws(self.settings.draws, &mut self.random)?)
    }

    /// Scales anew each input whose samples have left the range that it was scaled for. The others keep their scaling,
    /// because any change of it undoes some training.
    fn rescale(&mut self, groups: &[Group]) {
        let points = groups.iter().flat_map(|group| &group.points);
        for (index, (at, input)) in self.spec.deep_inputs().enumerate() {
            let values = DVector::from_vec(points.clone().map(|point| point.now[at]).collect());
            let (mean, deviation) = (values.mean(), values.variance().sqrt().max(input.scale));
            let (centre, scale) = (&mut self.scaling.centre[index], &mut self.scaling.scale[index]);
            if (mean - *centre).abs() > MAX_SHIFT * *scale || !DEVIATION_RANGE.contains(&(deviation / *scale)) {
                (*centre, *scale) = (mean, deviation);
            }
        }
    }

    /// Takes `steps` steps. In the second half of them the learning rate falls linearly to zero, so that the weights
    /// have settled when they are published.
    pub fn train(&mut self, groups: &[Group], steps: usize) -> Result<()> {
        self.rescale(groups);
        let samples: usize = groups.iter().map(|group| group.points.len()).sum();
        self.network.set_prior_weight((self.settings.temperature / samples.min(MAX_EVIDENCE) as f64) as f32);
        let choice = WeightedIndex::new(groups.iter().map(Group::total_weight))?;
        // Each group's network inputs are computed when the group is first chosen.
        let mut inputs: Vec<Option<Tensor>> = vec![None; groups.len()];
        // The group of the last step and its output-layer weights, if they may be used again.
        let mut solved: Option<(usize, DMatrix<f32>)> = None;
        for step in 0..steps {
            let chosen = self.random.sample(&choice);
            let table = &groups[chosen].training;
            let x = inputs[chosen].take().map_or_else(|| self.network_inputs(table), Ok)?;
            let x = inputs[chosen].insert(x);
            let rate = self.settings.learning_rate * (2.0 * (steps - step) as f64 / steps as f64).min(1.0);
            let reusable = solved.take().filter(|(group, _)| *group == chosen && step % STEPS_PER_SOLUTION > 0);
            if table.size() > self.settings.batch {
                let rows = index::sample(&mut self.random, table.size(), self.settings.batch).into_vec();
                let batch = table.select(&rows);
                let indices = Tensor::from_iter(batch.samples.iter().map(|at| *at as u32), &Device::Cpu)?;
                let weights = self.step(&batch, &x.index_select(&indices, 0)?, reusable.unzip().1, rate)?;
                solved = weights.map(|weights| (chosen, weights));
            } else {
                self.step(table, x, None, rate)?;
            }
        }
        Ok(())
    }

    /// The scaled inputs of the table's samples, with a row for each.
    fn network_inputs(&self, table: &Table<&[f64]>) -> Result<Tensor> {
        let deep: Vec<usize> = self.spec.deep_inputs().map(|(at, _)| at).collect();
        let mut x = Vec::with_capacity(table.samples.len() * deep.len());
        table.samples.iter().for_each(|sample| x.extend(self.scaling.apply(deep.iter().map(|at| sample[*at]))));
        Ok(Tensor::from_vec(x, (table.samples.len(), deep.len()), &Device::Cpu)?)
    }

    /// One step on `batch`, whose network inputs are `x`. It solves the output-layer weights unless it is given some,
    /// and returns them. A batch whose weights cannot be solved is skipped.
    fn step<S>(
        &mut self,
        batch: &Table<S>,
        x: &Tensor,
        weights: Option<DMatrix<f32>>,
        learning_rate: f64,
    ) -> Result<Option<DMatrix<f32>>> {
        let features = self.network.forward(x, &mut self.random)?;
        let regression = with_values(&features, |values| Ok(batch.regression(values, self.settings.features())))?;
        let solve = || regression.solve(self.settings.ridge as f32, &self.mean_weights);
        let Some(weights) = weights.or_else(solve) else { return Ok(None) };
        let loss = BatchLoss::new(batch, &regression, &weights, &self.variances);
        self.update_averages(&weights, &loss.squared_errors, batch.size());
        if let Some(loss) = loss.into_tensor(&features)? {
            self.network.step(&loss, learning_rate)?;
        }
        Ok(Some(weights))
    }

    fn update_averages(&mut self, weights: &DMatrix<f32>, squared_errors: &DVector<f32>, rows: usize) {
        if !(weights.sum() + squared_errors.sum()).is_finite() {
            return;
        }
        self.mean_weights
            .zip_apply(weights, |mean, weight| *mean += AVERAGING_GAIN * (weight - (1.0 + MEAN_DECAY) * *mean));
        for outputs in self.spec.channel_ranges() {
            let measured = squared_errors.rows_range(outputs.clone()).mean() / rows as f32 + MIN_VARIANCE;
            self.variances[outputs]
                .iter_mut()
                .for_each(|variance| *variance += AVERAGING_GAIN * (measured - *variance));
        }
    }
}
