//! What a report needs of a log, in a size that does not grow with the flight. The law's inner state comes from a
//! replay.

use std::collections::VecDeque;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use dmrac_control::adaptation::label::Sample;
use dmrac_control::status::{FallbackLevel, Phase, Status};
use dmrac_control::{Model, ResidualEstimator, Spec};
use dmrac_onboard::log::{Entry, Reader, Replay};
use dmrac_proto::v1::decision::Outcome;
use dmrac_proto::{model_file, v1};
use dmrac_sim_bridge::score::Truth;
use nalgebra::DMatrix;
use rayon::prelude::*;
use serde::Serialize;

use super::Units;
use crate::recorded::gauge::{Gauge, Reading};
use crate::recorded::name_of;

const MAX_EVENTS: usize = 500;
/// Excitation is that of this many samples: 5 s.
const EXCITATION_WINDOW: usize = 100;

/// At most `MOST` rows, evenly through a stream of any length. Each stands for as many as the stride.
pub struct Series<T, const MOST: usize> {
    pub rows: Vec<T>,
    stride: u64,
    seen: u64,
}

impl<T, const MOST: usize> Series<T, MOST> {
    fn new() -> Self {
        Self { rows: Vec::new(), stride: 1, seen: 0 }
    }

    /// Keeps the first row of each stride, and makes no other.
    fn sample(&mut self, row: impl FnOnce() -> T) {
        if self.seen.is_multiple_of(self.stride) {
            self.add(row(), |_, _| false);
        } else {
            self.seen += 1;
        }
    }

    /// Keeps the row of each stride that `beats` the others.
    fn add(&mut self, row: T, beats: fn(&T, &T) -> bool) {
        if !self.seen.is_multiple_of(self.stride) {
            self.rows.last_mut().filter(|kept| beats(&row, kept)).map(|kept| *kept = row).unwrap_or_default();
        } else {
            if self.rows.len() == MOST {
                let mut rows = std::mem::take(&mut self.rows).into_iter();
                while let (Some(first), Some(second)) = (rows.next(), rows.next()) {
                    self.rows.push(if beats(&second, &first) { second } else { first });
                }
                self.stride *= 2;
            }
            self.rows.push(row);
        }
        self.seen += 1;
    }
}

/// The first channel of the law, at one time.
pub struct Insight {
    pub t: f64,
    pub weights: Option<DMatrix<f64>>,
    /// The least eigenvalue of the recent mean of φφ': for the constant and linear terms, and for all.
    pub excitation: [f64; 2],
}

#[derive(Default, Serialize)]
pub struct Summary {
    pub flight: String,
    pub vehicle: String,
    pub law: String,
    pub seconds: f64,
    pub ticks: u64,
    pub ticks_missing: u64,
    /// From the measured state, while it flew.
    pub rms_error: f64,
    pub peak_error: f64,
    pub models_installed: u64,
    /// The share of the labels inside the estimate's 90% band.
    pub coverage: f64,
    pub cut_off: bool,
    /// Whether the replay gave the recorded commands.
    pub replayed: bool,
}

pub struct Digest {
    pub summary: Summary,
    pub(super) units: Units,
    pub(super) spec: Spec,
    /// Times are from the first tick. The path is evenly sampled, and the errors are the peaks.
    pub(super) path: Series<Truth, 3000>,
    pub(super) errors: Series<Truth, 2000>,
    /// The time, and the sizes of the linear and the adaptive part of the command.
    pub(super) effort: Series<[f64; 3], 2000>,
    /// The time and the microseconds, of some ticks and of the slowest.
    pub(super) timing: [Series<[f64; 2], 1000>; 2],
    pub(super) readings: Series<(Reading, Phase), 1500>,
    pub(super) insights: Series<Insight, 400>,
    pub(super) modes: Series<(f64, Phase, FallbackLevel), 1000>,
    pub(super) swaps: Series<f64, 500>,
    pub(super) events: Vec<(f64, String)>,
    pub(super) more_events: usize,
    pub(super) model: Option<Model>,
}

/// What is carried from tick to tick.
struct Carry {
    start: Option<f64>,
    gauge: Gauge,
    recent: VecDeque<Sample>,
    /// The sum of the squared errors, and their number.
    squares: [f64; 2],
    version: Option<u64>,
}

fn insight(t: f64, adaptive: &mut ResidualEstimator, recent: &VecDeque<Sample>) -> Insight {
    let layout = adaptive.layout();
    let mut gram = DMatrix::zeros(layout.terms(), layout.terms());
    for sample in recent {
        let phi = adaptive.phi(&sample.inputs);
        gram.ger(1.0 / recent.len() as f64, phi, phi, 1.0);
    }
    let least = |terms: usize| gram.view((0, 0), (terms, terms)).symmetric_eigenvalues().min().max(1e-12);
    Insight {
        t,
        weights: adaptive.weights().map(|weights| weights.into()),
        excitation: [1 + layout.linear, layout.terms()].map(least),
    }
}

impl Digest {
    /// On all cores. It calls `done` after each.
    pub fn of_all(paths: &[PathBuf], done: impl Fn() + Sync) -> Result<Vec<Self>> {
        paths.par_iter().map(|path| Self::of(path).inspect(|_| done())).collect()
    }

    pub fn of(path: &Path) -> Result<Self> {
        let (log, name) = (Reader::open(path)?, || path.display().to_string());
        let mut replay = Replay::new(&log.setup, None).with_context(name)?;
        let (v1::Setup { vehicle, law, mut model, .. }, cut_off) = (log.setup.clone(), log.cut_off);
        let mut digest = Self {
            summary: Summary { flight: name_of(path), vehicle, law, cut_off, replayed: true, ..Summary::default() },
            units: Units { spatial: replay.config.multirotor.is_some() },
            spec: replay.spec.clone(),
            path: Series::new(),
            errors: Series::new(),
            effort: Series::new(),
            timing: [Series::new(), Series::new()],
            readings: Series::new(),
            insights: Series::new(),
            modes: Series::new(),
            swaps: Series::new(),
            events: Vec::new(),
            more_events: 0,
            model: None,
        };
        let gauge = Gauge::new(digest.spec.channels[0].outputs);
        let mut carry = Carry { start: None, gauge, recent: VecDeque::new(), squares: [0.0; 2], version: None };
        for entry in log {
            let entry = entry?;
            match (replay.take(&entry).with_context(name)?, entry) {
                (Some(command), Entry::Tick(tick)) => {
                    digest.summary.replayed &= command[..] == tick.command;
                    digest.add(&tick, &mut replay, &mut carry).with_context(name)?;
                }
                (_, Entry::Decision(decision)) if decision.outcome() == Outcome::Taken => model = decision.model,
                (_, Entry::Event(event)) => digest.note(event.text),
                (_, Entry::Setup(setup)) => digest.note(format!("changing to the law {}", setup.law)),
                _ => {}
            }
        }
        ensure!(digest.summary.ticks > 0, "{}: no state reached the controller, so there is nothing to report", name());
        digest.model = (!model.is_empty()).then(|| model_file::decode(&model)).transpose().with_context(name)?;
        digest.summary.rms_error = (carry.squares[0] / carry.squares[1].max(1.0)).sqrt();
        digest.summary.coverage = carry.gauge.band.coverage();
        Ok(digest)
    }

    fn note(&mut self, text: String) {
        if self.events.len() < MAX_EVENTS {
            self.events.push((self.summary.seconds, text));
        } else {
            self.more_events += 1;
        }
    }

    fn add(&mut self, tick: &v1::Tick, replay: &mut Replay, carry: &mut Carry) -> Result<()> {
        let (seen, input, summary) = (tick.checked_observation(&self.spec)?, tick.checked_input()?, &mut self.summary);
        let (t, Status { phase, fallback, .. }) =
            (tick.t - *carry.start.get_or_insert(tick.t), tick.status.unwrap_or_default().into());
        (summary.seconds, summary.ticks_missing) = (t, tick.number.saturating_sub(summary.ticks));
        if std::mem::replace(&mut carry.version, tick.model) != tick.model && summary.ticks > 0 {
            summary.models_installed += 1;
            self.swaps.sample(|| t);
        }
        summary.ticks += 1;
        if self.modes.rows.last().is_none_or(|last| (last.1, last.2) != (phase, fallback)) {
            self.modes.sample(|| (t, phase, fallback));
        }
        let time = [t, f64::from(tick.nanoseconds) / 1e3];
        self.timing[0].sample(|| time);
        self.timing[1].add(time, |a, b| a[1] > b[1]);
        if !phase.is_flying() {
            return Ok(());
        }

        ensure!(tick.reference.len() == input.tracked().len(), "tick {} is damaged", tick.number);
        let row = Truth { t, output: input.tracked().into(), reference: tick.reference.clone(), residual: Vec::new() };
        carry.squares = [carry.squares[0] + row.error().powi(2), carry.squares[1] + 1.0];
        summary.peak_error = summary.peak_error.max(row.error());
        self.path.sample(|| row.clone());
        self.errors.add(row, |a, b| a.error() > b.error());
        // The whole command cancels the estimate, and the rest is the baseline's.
        let (whole, estimate) = (
            if self.units.spatial { &seen.modelled[..] } else { &tick.command },
            &seen.estimate[self.spec.ranges().next().unwrap_or_default()],
        );
        let size = |share: f64| {
            estimate.iter().zip(whole).map(|(estimate, whole)| (estimate + share * whole).powi(2)).sum::<f64>().sqrt()
        };
        self.effort.sample(|| [t, size(1.0), size(0.0)]);

        let adaptive = replay.controller().adaptive();
        if let Some(reading) = carry.gauge.push(t, &seen, estimate, adaptive.variance(&seen.inputs)) {
            carry.recent.truncate(EXCITATION_WINDOW - 1);
            carry.recent.push_front(reading.sample.clone());
            self.insights.sample(|| insight(t, adaptive, &carry.recent));
            self.readings.sample(|| (reading, phase));
        }
        Ok(())
    }
}
