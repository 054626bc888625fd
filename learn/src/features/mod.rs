//! One fleet's learning, with no clock or thread of its own: samples go in, and better models come out.

mod buffer;
mod design;
mod regression;
mod screening;
mod settings;
mod trainer;
mod validation;

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::{Result, ensure};
use dmrac_control::adaptation::features::{Deep, Features};
use dmrac_control::adaptation::label::Sample;
use dmrac_control::adaptation::model::{Extractor, Prior};
use dmrac_control::adaptation::network::Network;
use dmrac_control::adaptation::spec::Labels;
use dmrac_control::{Model, Spec};
use nalgebra::{DMatrix, DVector};
use serde::{Deserialize, Serialize};

pub use self::buffer::Source;
use self::buffer::{Buffer, Segment};
use self::design::Design;
pub use self::screening::{Standing, Suspicion};
pub use self::settings::Settings;
use self::trainer::{Progress, Trainer};
use self::validation::{Group, appraise, groups};

/// A round of training is due after this many new samples: a second of one vehicle's flight.
const ROUND: usize = 20;
/// A round goes through the whole buffer, so it also waits for one new sample in this many.
const ROUND_SHARE: usize = 50;
/// The most steps in a round, so that a large fleet still gets its models often.
const MAX_STEPS: usize = 2000;
/// A model is judged on no fewer held-out samples than this.
const MIN_HELD_OUT: usize = 10;
/// To be published, a model's held-out loss must be below this share of the last one's.
const MARGIN: f64 = 0.995;
/// The share of the training samples whose disagreement counts as familiar.
const FAMILIAR: f64 = 0.95;

pub struct Learner {
    spec: Spec,
    settings: Settings,
    design: Design,
    buffer: Buffer,
    trainer: Trainer,
    /// What the independence test and the eviction see of a sample.
    features: Features,
    published: Option<Model>,
    suspects: BTreeMap<Arc<str>, Standing>,
    fresh: usize,
    /// Training steps so far.
    pub steps: u64,
}

/// A learner's buffer and optimiser, to be stored.
#[derive(Serialize, Deserialize)]
pub struct Checkpoint {
    segments: Vec<Segment>,
    progress: Progress,
}

/// What a round of training came to.
pub struct Round {
    /// The held-out loss of the new features, and of those that they had to beat.
    pub loss: f64,
    pub loss_to_beat: f64,
    pub published: Option<Model>,
}

impl Learner {
    /// `settings` and `spec` have been checked. `published` is the fleet's last model, if it has one.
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
            suspects: BTreeMap::new(),
            fresh: 0,
            steps: 0,
        };
        learner.adopt_features(&learner.snapshot());
        Ok(learner)
    }

    pub fn checkpoint(&self) -> Checkpoint {
        Checkpoint { segments: self.buffer.segments().cloned().collect(), progress: self.trainer.progress() }
    }

    /// For a learner that has seen no samples.
    pub fn resume(&mut self, Checkpoint { segments, progress }: Checkpoint) -> Result<()> {
        let width = self.spec.inputs.len() + self.spec.outputs();
        let mut points = segments.iter().flat_map(|segment| &segment.points);
        ensure!(points.all(|point| point.now.len() == width && point.earlier.len() == width), "it is another fleet's");
        self.trainer.resume(progress);
        self.buffer.restore(segments);
        self.adopt_features(&self.snapshot());
        self.screen();
        Ok(())
    }

    /// Forgets the training since `model`, and keeps the samples.
    pub fn go_back_to(&mut self, model: Option<Model>) -> Result<()> {
        let settings = Settings { seed: self.settings.seed.wrapping_add(self.steps), ..self.settings.clone() };
        self.trainer = Trainer::new(&self.spec, &settings, model.as_ref())?;
        self.published = model;
        self.adopt_features(&self.snapshot());
        Ok(())
    }

    pub fn ingest(&mut self, source: &Source, samples: &[Sample]) {
        for sample in samples {
            let mut phi = DVector::zeros(self.features.layout().terms());
            self.features.evaluate(&sample.inputs, phi.as_mut_slice());
            self.fresh += usize::from(self.buffer.offer(source, sample, phi));
        }
    }

    /// Whatever else comes on this connection does not follow on.
    pub fn end(&mut self, connection: u64) {
        self.buffer.end(connection);
    }

    pub fn buffered(&self) -> usize {
        self.buffer.size()
    }

    /// For each vehicle in the buffer, how many samples it has there and how its latest ones were judged.
    pub fn standings(&self) -> BTreeMap<Arc<str>, (usize, Standing)> {
        let mut standings = BTreeMap::<_, (usize, Standing)>::new();
        for segment in self.buffer.segments() {
            let (held, standing) = standings.entry(segment.vehicle.clone()).or_default();
            *held += segment.points.len();
            if segment.points.len() >= buffer::MIN_SEGMENT && segment.standing.judged {
                *standing = segment.standing;
            }
        }
        self.suspects.iter().for_each(|(name, standing)| standings.entry(name.clone()).or_default().1 = *standing);
        standings
    }

    fn screen(&mut self) {
        self.buffer.rate(screening::standings(
            &self.buffer.segments().collect::<Vec<_>>(),
            &self.spec,
            &mut self.suspects,
        ));
    }

    /// Trains for as long as the new samples have earned, if a round is due.
    pub fn train(&mut self) -> Result<Option<Round>> {
        if self.fresh < ROUND.max(self.buffer.size() / ROUND_SHARE) {
            return Ok(None);
        }
        self.round(MAX_STEPS.min((self.fresh as f64 * self.settings.steps_per_sample) as usize), false)
    }

    /// Only the steps of a round, for timing them.
    pub fn practise(&mut self, steps: usize) -> Result<()> {
        self.trainer.train(&groups(&self.buffer, &self.design, self.spec.labels), steps)
    }

    /// Trains for `steps` steps, and judges the result if there are samples enough. With `anyway` it is published even if it
    /// is no better.
    pub fn round(&mut self, steps: usize, anyway: bool) -> Result<Option<Round>> {
        self.fresh = 0;
        self.screen();
        let groups = groups(&self.buffer, &self.design, self.spec.labels);
        if groups.is_empty() {
            return Ok(None);
        }
        self.trainer.train(&groups, steps)?;
        self.steps += steps as u64;
        let mut candidate = self.snapshot();
        let draws = self.trainer.net.draws(self.settings.draws, &mut self.trainer.random);
        candidate.draws = draws.into_iter().map(Extractor::new).collect();
        describe_samples(&mut candidate, &groups);
        let round = self.judge(candidate.clone(), &groups, anyway);
        self.adopt_features(&candidate);
        if let Some(model) = round.as_ref().and_then(|round| round.published.as_ref()) {
            self.published = Some(model.clone());
        }
        Ok(round)
    }

    fn judge(&self, mut candidate: Model, groups: &[Group], anyway: bool) -> Option<Round> {
        if groups.iter().map(|group| group.held_out.size()).sum::<usize>() < MIN_HELD_OUT {
            return None;
        }
        let appraise = |model| appraise(groups, model, &self.spec, &self.settings);
        let (appraisal, loss_to_beat) = (appraise(Some(&candidate))?, appraise(self.published.as_ref())?.loss);
        let loss = appraisal.loss;
        let published = (anyway || loss < MARGIN * loss_to_beat).then(|| {
            candidate.prior = appraisal.prior(groups, &candidate);
            candidate
        });
        Some(Round { loss, loss_to_beat, published })
    }

    /// The network as it stands, as the next version, with no draws and no prior yet.
    fn snapshot(&self) -> Model {
        Model {
            version: self.published.as_ref().map_or(0, |model| model.version) + 1,
            spec: self.spec.clone(),
            scaling: self.trainer.scaling.clone(),
            mean: Extractor::new(self.trainer.net.mean()),
            draws: Vec::new(),
            familiar: 0.0,
            calibration: None,
            origin: self.published.as_ref().and_then(|model| model.origin.clone()),
            prior: Prior { mean: DMatrix::zeros(0, 0), covariance: Vec::new() },
        }
    }

    fn adopt_features(&mut self, model: &Model) {
        self.features = Features::default().with_linear(self.spec.head_inputs()).with_basis(Deep::new(model));
        self.buffer.refresh(|inputs, phi| self.features.evaluate(inputs, phi));
    }
}

/// Records in `model` each network's average on the training samples, and how far its draws disagree there.
fn describe_samples(model: &mut Model, groups: &[Group]) {
    let samples = || groups.iter().flat_map(|group| &group.training).map(|point| &point.now);
    let scaled: Vec<f32> =
        samples().flat_map(|sample| model.scaling.apply(model.spec.deep_inputs().map(|(at, _)| sample[at]))).collect();
    let count = samples().count() as f32;
    for Extractor { layers, average } in std::iter::once(&mut model.mean).chain(&mut model.draws) {
        let mut network = Network::new(layers);
        for x in scaled.chunks_exact(layers[0].inputs) {
            average.iter_mut().zip(network.forward(x)).for_each(|(average, output)| *average += output / count);
        }
        average.iter_mut().for_each(|average| *average = average.clamp(-1.0, 1.0));
    }
    let mut deep = Deep::new(model);
    let mut disagreements: Vec<f32> = samples().map(|sample| deep.disagreement(sample)).collect();
    let rank = (FAMILIAR * disagreements.len() as f64) as usize;
    model.familiar = *disagreements.select_nth_unstable_by(rank, f32::total_cmp).1;
}
