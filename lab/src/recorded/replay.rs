//! Runs a log's states through the controller again, either to check that it gives the same commands, or to see what
//! another law or model would have predicted.

use std::io::Write;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use dmrac_onboard::log::{Entry, Reader, Replay, Substitute};
use serde::Serialize;

use super::scoring::Scorer;

#[derive(Serialize)]
pub struct Difference {
    pub tick: u64,
    /// The plant's time.
    pub t: f64,
    pub cause: String,
}

#[derive(Serialize)]
pub struct Check {
    /// The number of ticks that gave the recorded command, bit for bit.
    pub ticks: u64,
    pub identical: bool,
    pub first_difference: Option<Difference>,
    /// Whether the log ends abruptly, as after a crash.
    pub cut_off: bool,
    /// The release of dmrac that recorded the log.
    pub release: String,
}

pub fn check(path: &Path) -> Result<Check> {
    let (log, name) = (Reader::open(path)?, || path.display().to_string());
    let mut replay = Replay::new(&log.setup, None).with_context(name)?;
    let mut check = Check {
        ticks: 0,
        identical: true,
        first_difference: None,
        cut_off: log.cut_off,
        release: log.setup.release.clone(),
    };
    for entry in log {
        let entry = entry?;
        let (Some(command), Entry::Tick(tick)) = (replay.take(&entry).with_context(name)?, &entry) else { continue };
        let cause = if tick.number != check.ticks {
            format!("the ticks from there to {} were not recorded", tick.number)
        } else if command.iter().zip(&tick.command).any(|(now, then)| now.to_bits() != then.to_bits()) {
            format!("the command was {:?}, and the replay gives {command:?}", tick.command)
        } else {
            check.ticks += 1;
            continue;
        };
        let first_difference = Some(Difference { tick: check.ticks, t: tick.t, cause });
        return Ok(Check { identical: false, first_difference, ..check });
    }
    Ok(check)
}

/// Each error is the RMS prediction error on the labels of the residual's first channel.
#[derive(Serialize)]
pub struct Prediction {
    pub ticks: u64,
    pub flown_law: String,
    pub flown_error: f64,
    pub law: String,
    pub error: f64,
}

/// Compares the predictions of the law that flew with those of a `substitute`. Each label and both estimates of it are
/// written to `table` as CSV.
pub fn predict(path: &Path, substitute: Substitute, table: impl Write) -> Result<Prediction> {
    let (log, name) = (Reader::open(path)?, || path.display().to_string());
    let (flown_law, mut replay) =
        (log.setup.law.clone(), Replay::new(&log.setup, Some(substitute)).with_context(name)?);
    let (outputs, mut table) = (replay.spec.channels[0].outputs, csv::Writer::from_writer(table));
    let headings =
        ["label", "flown", "replayed"].map(|kind| (0..outputs).map(move |output| format!("{kind}_{output}")));
    table.write_record(std::iter::once("t".into()).chain(headings.into_iter().flatten()))?;
    let (mut scorers, mut ticks) = ([Scorer::new(outputs), Scorer::new(outputs)], 0);
    for entry in log {
        let entry = entry?;
        let (Some(_), Entry::Tick(tick)) = (replay.take(&entry).with_context(name)?, &entry) else { continue };
        let observation = tick.checked_observation(&replay.spec).with_context(name)?;
        let flown = scorers[0].push(tick.t, &observation, &observation.estimate, 0.0);
        if let Some((flown, other)) =
            flown.zip(scorers[1].push(tick.t, &observation, &replay.controller().observation().estimate, 0.0))
        {
            table.serialize(
                [&[flown.sample.t], &flown.sample.label[..outputs], &flown.estimate, &other.estimate].concat(),
            )?;
        }
        ticks += 1;
    }
    ensure!(ticks > 0, "{}: it holds no ticks", name());
    table.flush()?;
    Ok(Prediction { ticks, flown_law, flown_error: scorers[0].rms(), law: replay.config.law, error: scorers[1].rms() })
}
