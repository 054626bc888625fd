//! Reduces a log to what a report needs, in a size that does not grow with the length of the flight.
//!
//! A log does not hold the law's weights or covariance, so they are recovered by replaying it.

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

use super::series::Series;
use crate::recorded::name_of;
use crate::recorded::scoring::{Reading, Scorer};
use crate::units::Units;

/// A report lists at most this many events, and counts the rest.
const MAX_EVENTS: usize = 500;
/// The excitation is measured over this many samples, which is 5 s of flight.
const EXCITATION_WINDOW: usize = 100;

/// The state of the adaptation at one time. For a multirotor, it is that of the force estimate.
pub struct AdaptationSnapshot {
    pub t: f64,
    /// The output-layer weights, with a row for each term and a column for each output. Not every law has them.
    pub weights: Option<DMatrix<f64>>,
    /// The smallest eigenvalue of the recent mean of φφ', where φ is the regressor: first for only its constant and
    /// linear terms, and then for all of them.
    pub excitation: [f64; 2],
}

/// The summary of one log. This is a line of the JSON output.
#[derive(Default, Serialize)]
pub struct Summary {
    pub flight: String,
    pub vehicle: String,
    pub law: String,
    pub seconds: f64,
    pub ticks: u64,
    pub ticks_missing: u64,
    /// The errors are those of the measured state, and count only while the vehicle was flying.
    pub rms_error: f64,
    pub peak_error: f64,
    pub models_installed: u64,
    /// The fraction of the labels (the measured residuals) that fell inside the estimate's 90% band, if it has one.
    pub coverage: Option<f64>,
    /// Whether the log ends abruptly, as it does when the daemon is killed.
    pub cut_off: bool,
    /// Whether the replay reproduced every recorded command exactly.
    pub replayed: bool,
}

/// What a report shows of one log. All times are in seconds from its first tick.
pub struct Digest {
    pub summary: Summary,
    pub(super) units: Units,
    pub(super) spec: Spec,
    /// The measured outputs and their reference, evenly sampled.
    pub(super) path: Series<Truth, 3000>,
    /// The same, but keeping the rows with the largest errors.
    pub(super) errors: Series<Truth, 2000>,
    /// The time, and the magnitudes of the baseline part and the adaptive part of the command.
    pub(super) effort: Series<[f64; 3], 2000>,
    /// The time and the duration of a tick in µs: first evenly sampled, and then keeping the slowest.
    pub(super) timing: [Series<[f64; 2], 1000>; 2],
    pub(super) readings: Series<(Reading, Phase), 1500>,
    pub(super) snapshots: Series<AdaptationSnapshot, 400>,
    /// The times at which the phase or the fallback level changed.
    pub(super) modes: Series<(f64, Phase, FallbackLevel), 1000>,
    pub(super) swaps: Series<f64, 500>,
    pub(super) events: Vec<(f64, String)>,
    /// The number of events beyond `MAX_EVENTS`.
    pub(super) more_events: usize,
    /// The last model that the vehicle flew.
    pub(super) model: Option<Model>,
}

/// The working state while a log is read.
struct ReadingState {
    /// The time stamp of the first tick.
    start: Option<f64>,
    scorer: Scorer,
    recent: VecDeque<Sample>,
    sum_of_squared_errors: f64,
    flying_ticks: f64,
    /// The version of the model on the previous tick.
    version: Option<u64>,
}

fn snapshot(t: f64, adaptive: &mut ResidualEstimator, recent: &VecDeque<Sample>) -> AdaptationSnapshot {
    let layout = adaptive.layout();
    let mut gram = DMatrix::zeros(layout.terms(), layout.terms());
    for sample in recent {
        let phi = adaptive.phi(&sample.inputs);
        gram.ger(1.0 / recent.len() as f64, phi, phi, 1.0);
    }
    let least = |terms: usize| gram.view((0, 0), (terms, terms)).symmetric_eigenvalues().min().max(1e-12);
    AdaptationSnapshot {
        t,
        weights: adaptive.weights().map(|weights| weights.into()),
        excitation: [1 + layout.linear, layout.terms()].map(least),
    }
}

impl Digest {
    /// Reads the logs in parallel, and calls `done` after each.
    pub fn of_all(paths: &[PathBuf], done: impl Fn() + Sync) -> Result<Vec<Self>> {
        paths.par_iter().map(|path| Self::of(path).inspect(|_| done())).collect()
    }

    pub fn of(path: &Path) -> Result<Self> {
        let (log, name) = (Reader::open(path)?, || path.display().to_string());
        let mut replay = Replay::new(&log.setup, None).with_context(name)?;
        let (v1::Setup { vehicle, law, mut model, .. }, cut_off) = (log.setup.clone(), log.cut_off);
        let mut digest = Self {
            summary: Summary { flight: name_of(path), vehicle, law, cut_off, replayed: true, ..Summary::default() },
            units: Units::of_log(replay.config.vehicle()?.state_form()),
            spec: replay.spec.clone(),
            path: Series::new(),
            errors: Series::new(),
            effort: Series::new(),
            timing: [Series::new(), Series::new()],
            readings: Series::new(),
            snapshots: Series::new(),
            modes: Series::new(),
            swaps: Series::new(),
            events: Vec::new(),
            more_events: 0,
            model: None,
        };
        let scorer = Scorer::new(digest.spec.channels[0].outputs);
        let mut state = ReadingState {
            start: None,
            scorer,
            recent: VecDeque::new(),
            sum_of_squared_errors: 0.0,
            flying_ticks: 0.0,
            version: None,
        };
        for entry in log {
            let entry = entry?;
            match (replay.take(&entry).with_context(name)?, entry) {
                (Some(command), Entry::Tick(tick)) => {
                    digest.summary.replayed &= command[..] == tick.command;
                    digest.add_tick(&tick, &mut replay, &mut state).with_context(name)?;
                }
                (_, Entry::Decision(decision)) if decision.outcome() == Outcome::Taken => model = decision.model,
                (_, Entry::Event(event)) => digest.add_event(event.text),
                (_, Entry::Setup(setup)) => digest.add_event(format!("the law changes to {}", setup.law)),
                _ => {}
            }
        }
        ensure!(digest.summary.ticks > 0, "{}: no state reached the controller, so there is nothing to report", name());
        digest.model = (!model.is_empty()).then(|| model_file::decode(&model)).transpose().with_context(name)?;
        digest.summary.rms_error = (state.sum_of_squared_errors / state.flying_ticks.max(1.0)).sqrt();
        digest.summary.coverage = state.scorer.coverage();
        Ok(digest)
    }

    fn add_event(&mut self, text: String) {
        if self.events.len() < MAX_EVENTS {
            self.events.push((self.summary.seconds, text));
        } else {
            self.more_events += 1;
        }
    }

    fn add_tick(&mut self, tick: &v1::Tick, replay: &mut Replay, state: &mut ReadingState) -> Result<()> {
        let (observation, input, summary) =
            (tick.checked_observation(&self.spec)?, tick.checked_input()?, &mut self.summary);
        let (t, Status { phase, fallback, .. }) =
            (tick.t - *state.start.get_or_insert(tick.t), tick.status.unwrap_or_default().into());
        (summary.seconds, summary.ticks_missing) = (t, tick.number.saturating_sub(summary.ticks));
        if std::mem::replace(&mut state.version, tick.model) != tick.model && summary.ticks > 0 {
            summary.models_installed += 1;
            self.swaps.push_sampled(|| t);
        }
        summary.ticks += 1;
        if self.modes.rows.last().is_none_or(|last| (last.1, last.2) != (phase, fallback)) {
            self.modes.push_sampled(|| (t, phase, fallback));
        }
        let time = [t, f64::from(tick.nanoseconds) / 1e3];
        self.timing[0].push_sampled(|| time);
        self.timing[1].push_peak(time, |a, b| a[1] > b[1]);
        if !phase.is_flying() {
            return Ok(());
        }

        ensure!(tick.reference.len() == input.tracked().len(), "tick {} is damaged", tick.number);
        let row = Truth { t, output: input.tracked().into(), reference: tick.reference.clone(), residual: Vec::new() };
        state.sum_of_squared_errors += row.error().powi(2);
        state.flying_ticks += 1.0;
        summary.peak_error = summary.peak_error.max(row.error());
        self.path.push_sampled(|| row.clone());
        self.errors.push_peak(row, |a, b| a.error() > b.error());
        // The adaptive part of the command is minus the estimate, so the baseline part is the command plus the
        // estimate.
        let (command, estimate) = (
            if self.units.is_spatial() { &observation.modelled[..] } else { &tick.command },
            &observation.estimate[self.spec.channel_ranges().next().unwrap_or_default()],
        );
        let size = |share: f64| {
            estimate
                .iter()
                .zip(command)
                .map(|(estimate, command)| (estimate + share * command).powi(2))
                .sum::<f64>()
                .sqrt()
        };
        self.effort.push_sampled(|| [t, size(1.0), size(0.0)]);

        let adaptive = replay.controller().adaptive();
        if let Some(reading) = state.scorer.push(t, &observation, estimate, adaptive.variance(&observation.inputs)) {
            state.recent.truncate(EXCITATION_WINDOW - 1);
            state.recent.push_front(reading.sample.clone());
            self.snapshots.push_sampled(|| snapshot(t, adaptive, &state.recent));
            self.readings.push_sampled(|| (reading, phase));
        }
        Ok(())
    }
}
