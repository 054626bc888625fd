//! Trains the features that all segments share, solving each segment's head inside the step.

use anyhow::Result;
use dmrac_control::model::Scaling;
use dmrac_control::{Model, Spec};
use nalgebra::{DMatrix, DVector};
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use rand_xoshiro::Xoshiro256PlusPlus;

use super::Settings;
use super::appraisal::{DECAY, Group};
use super::buffer::Point;
use super::heads::Design;
use super::net::{Net, Objective};

/// The share of the way that the mean head and the noise levels move towards those of each batch.
const FOLLOW: f64 = 0.05;
/// The least variance of a label's error, in squared scales.
const LEAST_NOISE: f64 = 1e-6;

pub struct Trainer {
    spec: Spec,
    settings: Settings,
    pub net: Net,
    pub scaling: Scaling,
    /// The mean of the segments' heads.
    anchor: DMatrix<f64>,
    /// The variance of the misses, for each channel. It weighs the channels against each other and the prior.
    noise: Vec<f64>,
    pub random: Xoshiro256PlusPlus,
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
            noise: vec![1e-3; spec.channels.len()],
            random,
        })
    }

    /// Scales anew each input whose samples have left the range that it was scaled for. The rest stay, since any
    /// change undoes some training.
    pub fn rescale<'a>(&mut self, points: impl Iterator<Item = &'a Point> + Clone) {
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
    pub fn train(&mut self, groups: &[Group], design: &Design, steps: usize) -> Result<()> {
        let total: usize = groups.iter().map(|group| group.training.len()).sum();
        let objective = Objective {
            prior: self.settings.weight_prior as f32,
            penalty: (self.settings.temperature / total as f64) as f32,
        };
        for step in 0..steps {
            // Each point is as likely as any other.
            let mut chosen = self.random.random_range(0..total);
            let group = groups
                .iter()
                .find(|group| chosen.checked_sub(group.training.len()).map(|rest| chosen = rest).is_none());
            let points = &group.unwrap_or(&groups[0]).training;
            let batch: Vec<&Point> = points.sample(&mut self.random, self.settings.batch).copied().collect();
            let rate = self.settings.learning_rate * (2.0 * (steps - step) as f64 / steps as f64).min(1.0);
            self.step(&batch, design, objective, rate)?;
        }
        Ok(())
    }

    fn step(&mut self, batch: &[&Point], design: &Design, objective: Objective, rate: f64) -> Result<()> {
        let Self { spec, settings, net, scaling, anchor, noise, random } = self;
        let mut x = Vec::with_capacity(2 * batch.len() * scaling.scale.len());
        for sample in design.samples(batch) {
            x.extend(scaling.apply(spec.deep_inputs().map(|(at, _)| sample[at])));
        }
        let count = batch.len() as f64;
        let loss = |features: &[f32]| {
            let weights = spec
                .channels
                .iter()
                .zip(&*noise)
                .flat_map(|(channel, noise)| std::iter::repeat_n(1.0 / (noise * count), channel.outputs));
            let weights = DVector::from_iterator(spec.outputs(), weights);
            let fit = design.rows(batch, features, settings.features()).loss(
                anchor,
                settings.ridge,
                &weights,
                settings.features(),
            );
            if fit.loss.is_finite() {
                anchor.zip_apply(&fit.head, |anchor, head| *anchor += FOLLOW * (head - (1.0 + DECAY) * *anchor));
                for (noise, outputs) in noise.iter_mut().zip(spec.ranges()) {
                    *noise += FOLLOW * (fit.squares.rows_range(outputs).mean() / count + LEAST_NOISE - *noise);
                }
            }
            (fit.loss as f32, design.feature_gradient(&fit.gradient))
        };
        net.step(x, loss, objective, rate as f32, random)?;
        Ok(())
    }
}
