//! Learns one fleet's features: flight samples go in, and better models come out. `docs/learning.md` explains the
//! method.
//!
//! Each sample is offered to the `buffer`. A round of training then runs `screening` on the buffer's segments, the
//! `trainer` on those that pass, and `validation` on the held-out samples, which decides whether to publish the result.

mod buffer;
mod design;
mod group;
mod loss;
mod network;
mod regression;
mod screening;
mod segment;
mod settings;
mod trainer;
mod validation;

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::{Result, ensure};
use dmrac_control::adaptation::features::{Deep, Features};
use dmrac_control::adaptation::label::Sample;
use dmrac_control::adaptation::model::{FeatureExtractor, Prior};
use dmrac_control::adaptation::network::Network;
use dmrac_control::adaptation::spec::Labels;
use dmrac_control::{Model, Spec};
use nalgebra::{DMatrix, DVector};
use serde::{Deserialize, Serialize};

use self::buffer::Buffer;
pub use self::buffer::Source;
use self::design::Design;
use self::group::{Group, groups};
use self::segment::{MIN_SEGMENT, Segment};
pub use self::segment::{Suspicion, Trust};
pub use self::settings::Settings;
use self::trainer::{Progress, Trainer};
use self::validation::Validation;

/// A round of training is due after this many new samples, which is one second of one vehicle's flight.
const MIN_NEW_SAMPLES: usize = 20;
/// A round screens and validates the whole buffer. To bound that cost per new sample, it also waits until one sample in
/// this many is new.
const BUFFERED_PER_NEW_SAMPLE: usize = 50;
/// The most steps in a round, so that a large fleet still gets new models often.
const MAX_STEPS: usize = 2000;
/// The fewest held-out samples on which a model is judged. A larger number would delay the first model.
const MIN_HELD_OUT: usize = 10;
/// A model is published only if its held-out loss is below this fraction of the last one's, so that vehicles do not
/// swap models for no gain.
const REQUIRED_LOSS_RATIO: f64 = 0.995;
/// A model records the disagreement of its draws that this fraction of the training samples stay below. A vehicle takes
/// a much larger disagreement as the sign of an unfamiliar state.
const FAMILIAR_QUANTILE: f64 = 0.95;

pub struct Learner {
    spec: Spec,
    settings: Settings,
    design: Design,
    buffer: Buffer,
    trainer: Trainer,
    /// The latest features, by which the buffer admits and evicts samples.
    features: Features,
    published: Option<Model>,
    /// The vehicles whose latest samples were excluded.
    excluded: BTreeMap<Arc<str>, Trust>,
    /// The samples admitted since the last round.
    new_samples: usize,
    /// The training steps taken so far.
    pub steps: u64,
}

/// A learner's buffer and optimiser, in the form that the service stores.
#[derive(Serialize, Deserialize)]
pub struct Checkpoint {
    segments: Vec<Segment>,
    progress: Progress,
}

/// The result of a round of training.
pub struct Round {
    /// The held-out loss of the new features.
    pub loss: f64,
    /// The held-out loss of the last published features, or of the linear terms alone if there are none.
    pub loss_to_beat: f64,
    pub published: Option<Model>,
}

/// What the learner holds of one vehicle.
#[derive(Clone, Copy, Debug, Default)]
pub struct Contribution {
    /// The number of its samples in the buffer.
    pub samples: usize,
    /// The trust in its latest segment that was screened.
    pub trust: Trust,
}

impl Learner {
    /// `settings` and `spec` must have passed their checks. `published` is the fleet's last model, if it has one.
    pub fn new(spec: &Spec, settings: &Settings, published: Option<Model>) -> Result<Self> {
        let settings = &settings.for_labels(spec.labels);
        let design = Design::new(spec, if spec.labels == Labels::Measured { settings.correlation } else { 0.0 });
        let mut learner = Self {
            spec: spec.clone(),
            settings: settings.clone(),
            buffer: Buffer::new(settings, design.plain_terms() + settings.features()),
            design,
            trainer: Trainer::new(spec, settings, published.as_ref())?,
            features: Features::default(),
            published,
            excluded: BTreeMap::new(),
            new_samples: 0,
            steps: 0,
        };
        learner.refresh_features().map(|()| learner)
    }

    pub fn checkpoint(&self) -> Result<Checkpoint> {
        Ok(Checkpoint { segments: self.buffer.segments().cloned().collect(), progress: self.trainer.progress()? })
    }

    /// Continues from a checkpoint. This learner must not have been given any samples yet.
    pub fn resume(&mut self, Checkpoint { segments, progress }: Checkpoint) -> Result<()> {
        let width = self.spec.inputs.len() + self.spec.outputs();
        let mut points = segments.iter().flat_map(|segment| &segment.points);
        ensure!(
            points.all(|point| point.now.len() == width && point.earlier.len() == width),
            "its samples have other inputs or outputs than this fleet's"
        );
        self.trainer.resume(progress);
        self.buffer.restore(segments);
        self.refresh_features()?;
        self.screen();
        Ok(())
    }

    /// Discards the training since `model`, and keeps the samples. The seed changes, so that training does not simply
    /// repeat what was discarded.
    pub fn restart_from(&mut self, model: Option<Model>) -> Result<()> {
        let settings = Settings { seed: self.settings.seed.wrapping_add(self.steps), ..self.settings.clone() };
        self.trainer = Trainer::new(&self.spec, &settings, model.as_ref())?;
        self.published = model;
        self.refresh_features()
    }

    /// Offers samples to the buffer, in the order in which they were measured.
    pub fn ingest(&mut self, source: &Source, samples: &[Sample]) {
        for sample in samples {
            let mut phi = DVector::zeros(self.features.layout().terms());
            self.features.evaluate(&sample.inputs, phi.as_mut_slice());
            self.new_samples += usize::from(self.buffer.offer(source, sample, phi));
        }
    }

    /// Ends a connection's stream of samples. Any later sample on that connection starts a new segment.
    pub fn end(&mut self, connection: u64) {
        self.buffer.end(connection);
    }

    /// The number of samples in the buffer.
    pub fn buffered(&self) -> usize {
        self.buffer.size()
    }

    /// By name, each vehicle that has samples in the buffer or is excluded.
    pub fn contributions(&self) -> BTreeMap<Arc<str>, Contribution> {
        let mut all = BTreeMap::<_, Contribution>::new();
        for segment in self.buffer.segments() {
            let contribution = all.entry(segment.vehicle.clone()).or_default();
            contribution.samples += segment.points.len();
            if let Some(trust) = segment.trust.filter(|_| segment.points.len() >= MIN_SEGMENT) {
                contribution.trust = trust;
            }
        }
        self.excluded.iter().for_each(|(name, trust)| all.entry(name.clone()).or_default().trust = *trust);
        all
    }

    fn screen(&mut self) {
        let trusts = screening::screen(&self.buffer.segments().collect::<Vec<_>>(), &self.spec, &mut self.excluded);
        self.buffer.set_trust(trusts);
    }

    /// Runs a round if enough new samples have arrived, with a number of steps in proportion to them.
    pub fn train(&mut self) -> Result<Option<Round>> {
        if self.new_samples < MIN_NEW_SAMPLES.max(self.buffer.size() / BUFFERED_PER_NEW_SAMPLE) {
            return Ok(None);
        }
        self.round(MAX_STEPS.min((self.new_samples as f64 * self.settings.steps_per_sample) as usize), false)
    }

    /// Takes training steps without screening or validation, so that they can be timed.
    pub fn take_steps(&mut self, steps: usize) -> Result<()> {
        self.trainer.train(&groups(&self.buffer, &self.design, self.spec.labels), steps)
    }

    /// Trains for `steps` steps, and then validates the result. Returns `None` if there are too few samples for either.
    /// With `always_publish`, the new model is published even if it is no better than the last.
    pub fn round(&mut self, steps: usize, always_publish: bool) -> Result<Option<Round>> {
        self.new_samples = 0;
        self.screen();
        let groups = groups(&self.buffer, &self.design, self.spec.labels);
        if groups.is_empty() {
            return Ok(None);
        }
        self.trainer.train(&groups, steps)?;
        self.steps += steps as u64;
        let mut candidate = Self::snapshot(&mut self.trainer, &self.spec, self.published.as_ref())?;
        candidate.draws = self.trainer.draw_networks()?.into_iter().map(FeatureExtractor::new).collect();
        record_training_statistics(&mut candidate, &groups);
        let round = self.validate(candidate.clone(), &groups, always_publish);
        self.use_features_of(&candidate);
        if let Some(model) = round.as_ref().and_then(|round| round.published.as_ref()) {
            self.published = Some(model.clone());
        }
        Ok(round)
    }

    fn validate(&self, mut candidate: Model, groups: &[Group], always_publish: bool) -> Option<Round> {
        if groups.iter().map(|group| group.held_out.size()).sum::<usize>() < MIN_HELD_OUT {
            return None;
        }
        let validate = |model| Validation::of(model, groups, &self.spec, self.settings.ridge as f32);
        let (validation, loss_to_beat) = (validate(Some(&candidate))?, validate(self.published.as_ref())?.loss);
        let loss = validation.loss;
        let published = (always_publish || loss < REQUIRED_LOSS_RATIO * loss_to_beat).then(|| {
            candidate.prior = validation.into_prior(&candidate, groups);
            candidate
        });
        Some(Round { loss, loss_to_beat, published })
    }

    /// The trainer's network as the next version of the model, still without draws or a prior.
    fn snapshot(trainer: &mut Trainer, spec: &Spec, published: Option<&Model>) -> Result<Model> {
        Ok(Model {
            version: published.map_or(0, |model| model.version) + 1,
            spec: spec.clone(),
            scaling: trainer.scaling.clone(),
            mean: FeatureExtractor::new(trainer.mean_network()?),
            draws: Vec::new(),
            training_disagreement: 0.0,
            calibration: None,
            origin: published.and_then(|model| model.origin.clone()),
            prior: Prior { mean: DMatrix::zeros(0, 0), covariance: Vec::new() },
        })
    }

    /// Makes the buffer use the trainer's present network.
    fn refresh_features(&mut self) -> Result<()> {
        let model = Self::snapshot(&mut self.trainer, &self.spec, self.published.as_ref())?;
        self.use_features_of(&model);
        Ok(())
    }

    fn use_features_of(&mut self, model: &Model) {
        self.features = Features::default().with_linear(self.spec.linear_inputs()).with_basis(Deep::new(model));
        self.buffer.refresh(|inputs, phi| self.features.evaluate(inputs, phi));
    }
}

/// Records in `model` the mean output of each of its networks on the training samples, and how far its draws disagree
/// on them.
fn record_training_statistics(model: &mut Model, groups: &[Group]) {
    let samples = || groups.iter().flat_map(|group| &group.points).map(|point| &point.now);
    let scaled: Vec<f32> =
        samples().flat_map(|sample| model.scaling.apply(model.spec.deep_inputs().map(|(at, _)| sample[at]))).collect();
    let count = samples().count() as f32;
    for FeatureExtractor { layers, average } in std::iter::once(&mut model.mean).chain(&mut model.draws) {
        let mut network = Network::new(layers);
        for x in scaled.chunks_exact(layers[0].inputs) {
            average.iter_mut().zip(network.forward(x)).for_each(|(average, output)| *average += output / count);
        }
        // Rounding may carry the mean of a saturated `tanh` just beyond its range.
        average.iter_mut().for_each(|average| *average = average.clamp(-1.0, 1.0));
    }
    let mut deep = Deep::new(model);
    let mut disagreements: Vec<f32> = samples().map(|sample| deep.disagreement(sample)).collect();
    let rank = (FAMILIAR_QUANTILE * disagreements.len() as f64) as usize;
    model.training_disagreement = *disagreements.select_nth_unstable_by(rank, f32::total_cmp).1;
}
