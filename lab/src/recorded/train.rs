//! Runs the service's learner on recorded flights.

use anyhow::{Context, Result, ensure};
use dmrac_control::adaptation::model::Calibration;
use dmrac_control::adaptation::origin::Origin;
use dmrac_control::{Config, Model, Spec};
use dmrac_learn::features::{Contribution, Learner, Settings, Source};

use super::{Estimates, Recording};

/// Training is divided into this many rounds, and the model that does best on the held-out samples is kept. More rounds
/// would choose more finely, and spend more of the time on validation.
const ROUNDS: usize = 10;
/// The fewest steps in a round, so that a short flight is still trained to convergence.
const MIN_STEPS: usize = 300;

pub struct Trained {
    pub model: Model,
    pub samples: usize,
    /// The held-out loss, divided by that of the linear terms alone.
    pub loss_ratio: f64,
    /// The airframe's estimated parameters, if the flights are of one multirotor.
    pub estimates: Option<Estimates>,
    /// The flights that were excluded or down-weighted, each with the reason.
    pub distrusted: Vec<(String, String)>,
}

/// How many times [`train`] calls `advance`, for a progress bar.
pub fn stages(recordings: &[Recording]) -> usize {
    1 + recordings.len() + ROUNDS
}

/// The learner's settings that have other defaults for these flights. CSV files are assumed to come from still air.
/// There are then no gusts to whiten, and the output-layer weights change little within a minute or between flights.
pub fn defaults(recordings: &[Recording]) -> &'static [(&'static str, f64)] {
    if recordings.iter().all(|one| one.columns.is_some()) {
        &[("correlation", 0.0), ("segment", 60.0), ("ridge", 5.0), ("temperature", 0.2)]
    } else {
        &[]
    }
}

/// The model's inputs and outputs, and whether the vehicle is a multirotor.
fn specification(recordings: &[Recording], controller: &Config) -> Result<(Spec, bool)> {
    let first = recordings.first().context("there is no flight")?;
    ensure!(
        recordings.iter().all(|one| one.columns.is_some() == first.columns.is_some()),
        "give logs or CSV files, not both"
    );
    if first.columns.is_some() {
        return Ok((controller.check()?.spec, true));
    }
    let (config, spec) = first.config_and_spec(&controller.law)?;
    for other in &recordings[1..] {
        other.with_path(
            spec.check_fits(&other.config_and_spec(&controller.law)?.1).context("it does not fit the first log"),
        )?;
    }
    Ok((spec, config.multirotor.is_some()))
}

/// The model's origin, and whether all the flights are of one airframe. The origin counts as simulated if any flight
/// was. CSV files and logs of release 0.1 do not record enough for an origin.
fn origin(recordings: &[Recording]) -> Result<(Option<Origin>, bool)> {
    let logs = recordings.iter().filter(|one| one.columns.is_none());
    let flown: Vec<_> = logs.map(Recording::origin).collect::<Result<_>>()?;
    let Some((first, _)) = flown.first() else { return Ok((None, true)) };
    if let Some(odd) = flown.iter().position(|(vehicle, _)| !vehicle.is_like(first)) {
        let [first, odd] = [0, odd].map(|at| recordings[at].path.display());
        tracing::warn!(
            "{first} and {odd} are of unlike airframes, so the model records no airframe, and none is estimated"
        );
        return Ok((None, false));
    }
    let simulated = match flown.iter().map(|(_, simulated)| *simulated).max().flatten() {
        Some(false) if flown.iter().any(|(_, simulated)| simulated.is_none()) => None,
        simulated => simulated,
    };
    Ok((simulated.map(|simulated| Origin { simulated, vehicle: first.clone() }), true))
}

/// Trains a model for the law of `controller`. Its inputs are those of `controller` for CSV files, and those of the
/// recorded configuration for logs.
pub fn train(
    recordings: &[Recording],
    controller: &Config,
    settings: &Settings,
    advance: impl Fn(),
) -> Result<Trained> {
    let (spec, multirotor) = specification(recordings, controller)?;
    let (origin, one_airframe) = origin(recordings)?;
    let estimates = (multirotor && one_airframe).then(|| Estimates::of(recordings)).transpose()?;
    let calibration = estimates.map(|estimates| estimates.calibration).filter(|_| recordings[0].columns.is_some());
    advance();

    let (mut learner, mut samples) = (Learner::new(&spec, settings, None)?, 0);
    for (connection, recording) in (0..).zip(recordings) {
        let source = Source { vehicle: recording.path.to_string_lossy().into(), connection };
        recording.samples(&spec, [calibration.unwrap_or(Calibration::linear(1.0))], |sample| {
            learner.ingest(&source, &sample);
            samples += 1;
        })?;
        learner.end(connection);
        advance();
    }

    let steps = MIN_STEPS.max((learner.buffered() as f64 * settings.steps_per_sample) as usize / ROUNDS);
    let (mut best, mut linear_loss) = (None, None);
    for _ in 0..ROUNDS {
        let round = learner.round(steps, best.is_none())?;
        let round = round
            .with_context(|| format!("{samples} samples are too few or too alike; give a few seconds of motion"))?;
        let linear_loss = *linear_loss.get_or_insert(round.loss_to_beat);
        best = round.published.map(|model| (model, round.loss / linear_loss)).or(best);
        advance();
    }
    let (model, loss_ratio) = best.context("training gave no model")?;
    let describe = |(name, Contribution { trust, .. }): (std::sync::Arc<str>, _)| {
        let treatment = if trust.is_excluded() { "excluded" } else { "down-weighted" };
        Some((name.to_string(), format!("{treatment}: {}", trust.suspicion?)))
    };
    let distrusted = learner.contributions().into_iter().filter_map(describe).collect();
    Ok(Trained {
        model: Model { version: 1, calibration, origin, ..model },
        samples,
        loss_ratio,
        estimates,
        distrusted,
    })
}
