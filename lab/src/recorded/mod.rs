//! Flights that were recorded: our own logs, and other people's CSV files. Each is read as a stream, as often as it
//! is needed, so memory does not grow with its length.

mod calibration;
mod columns;
mod estimates;
pub mod evaluate;
pub mod export;
pub(crate) mod gauge;
pub mod replay;
mod track;
pub mod train;

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use dmrac_control::adaptation::label::{Labeller, Sample};
use dmrac_control::adaptation::model::Calibration;
use dmrac_control::adaptation::origin::Nominal;
use dmrac_control::signal::Observation;
use dmrac_control::{Config, Spec};
use dmrac_onboard::log::{Entry, Reader, Replay, Substitute};

pub use self::columns::Columns;
pub use self::estimates::Estimates;
use self::track::{Moment, Observer};

pub struct Recording {
    path: PathBuf,
    /// The file's name, without its ending.
    pub name: String,
    /// Only for a CSV file.
    columns: Option<Columns>,
}

pub fn name_of(path: &Path) -> String {
    path.file_stem().unwrap_or_default().to_string_lossy().into()
}

impl Recording {
    pub fn open(path: &Path, columns: Option<&Columns>) -> Result<Self> {
        let own = Reader::is_log(path)?;
        ensure!(
            own || columns.is_some(),
            "{}: it is not an MCAP log. For a CSV file give --columns; `dmrac init nanobench` prints an example",
            path.display()
        );
        Ok(Self { path: path.into(), name: name_of(path), columns: columns.filter(|_| !own).cloned() })
    }

    fn blame<T>(&self, result: Result<T>) -> Result<T> {
        result.with_context(|| self.path.display().to_string())
    }

    /// Of a log: what flew, and what its features would be under `law`.
    fn flown(&self, law: &str) -> Result<(Config, Spec)> {
        let substitute = Substitute { law: Some(law.into()), model: None };
        let replay = self.blame(Replay::new(&Reader::open(&self.path)?.setup, Some(substitute)))?;
        Ok((replay.config, replay.spec))
    }

    /// Of a log: the vehicle that flew. One from release 0.1 does not say whether that was a simulator.
    fn origin(&self) -> Result<(Nominal, Option<bool>)> {
        let mut log = Reader::open(&self.path)?;
        let config = self.blame(Replay::new(&log.setup, None))?.config;
        let at_first = log.setup.simulated;
        let turns_out =
            at_first == Some(false) && log.any(|entry| matches!(entry, Ok(Entry::Event(event)) if event.simulated));
        Ok((config.origin(false)?.vehicle, at_first.map(|simulated| simulated || turns_out)))
    }

    /// A multirotor's flight, tick by tick.
    fn moments(&self, visit: impl FnMut(&Moment)) -> Result<()> {
        match &self.columns {
            Some(columns) => self.blame(track::of_sheet(&self.path, columns, visit)),
            None => track::of_log(Reader::open(&self.path)?, visit),
        }
    }

    /// Its samples for `spec`. A CSV file gives one for each of `thrusts`, and a log has its own thrust for all.
    fn samples<const N: usize>(
        &self,
        spec: &Spec,
        thrusts: [Calibration; N],
        mut visit: impl FnMut([Sample; N]),
    ) -> Result<()> {
        let mut labellers = thrusts.map(|_| Labeller::new(spec.labels));
        let mut label = |seen: [&Observation; N]| {
            let samples: Vec<Sample> =
                labellers.iter_mut().zip(seen).filter_map(|(one, seen)| one.push(seen)).collect();
            samples.try_into().into_iter().for_each(&mut visit);
        };
        if self.columns.is_some() {
            let observer = self.blame(Observer::new(spec))?;
            let mut observers = thrusts.map(|thrust| (observer.clone(), thrust));
            return self.moments(|moment| label(observers.each_mut().map(|(one, thrust)| one.observe(moment, thrust))));
        }
        for tick in Reader::open(&self.path)?.ticks() {
            label([&self.blame(tick?.checked_observation(spec))?; N]);
        }
        Ok(())
    }
}
