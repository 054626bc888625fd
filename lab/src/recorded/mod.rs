//! Recorded flights, which are either dmrac's own logs or CSV files from elsewhere. A file is streamed again for each
//! pass over it, so the memory does not grow with its length.

mod calibration;
mod columns;
mod estimates;
pub mod evaluate;
pub mod export;
pub mod replay;
pub(crate) mod scoring;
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
use self::track::{Observer, TrackPoint};

pub struct Recording {
    path: PathBuf,
    /// The file's name, without its extension.
    pub name: String,
    /// What the columns of a CSV file mean. It is `None` for a log.
    columns: Option<Columns>,
}

pub fn name_of(path: &Path) -> String {
    path.file_stem().unwrap_or_default().to_string_lossy().into()
}

impl Recording {
    pub fn open(path: &Path, columns: Option<&Columns>) -> Result<Self> {
        let is_log = Reader::is_log(path)?;
        ensure!(
            is_log || columns.is_some(),
            "{}: it is not an MCAP log. For a CSV file give --columns; `dmrac init nanobench` prints an example",
            path.display()
        );
        Ok(Self { path: path.into(), name: name_of(path), columns: columns.filter(|_| !is_log).cloned() })
    }

    /// Adds the file's path to an error.
    fn with_path<T>(&self, result: Result<T>) -> Result<T> {
        result.with_context(|| self.path.display().to_string())
    }

    /// For a log: the configuration that flew with its law replaced by `law`, and the inputs and outputs of that law's
    /// model.
    fn config_and_spec(&self, law: &str) -> Result<(Config, Spec)> {
        let substitute = Substitute { law: Some(law.into()), model: None };
        let replay = self.with_path(Replay::new(&Reader::open(&self.path)?.setup, Some(substitute)))?;
        Ok((replay.config, replay.spec))
    }

    /// For a log: the vehicle that flew, and whether it was simulated. A log from release 0.1 does not record that.
    fn origin(&self) -> Result<(Nominal, Option<bool>)> {
        let mut log = Reader::open(&self.path)?;
        let config = self.with_path(Replay::new(&log.setup, None))?.config;
        let at_start = log.setup.simulated;
        let found_later =
            at_start == Some(false) && log.any(|entry| matches!(entry, Ok(Entry::Event(event)) if event.simulated));
        Ok((config.origin(false)?.vehicle, at_start.map(|simulated| simulated || found_later)))
    }

    /// Calls `visit` with each point of a multirotor's track.
    fn track(&self, visit: impl FnMut(&TrackPoint)) -> Result<()> {
        match &self.columns {
            Some(columns) => self.with_path(track::of_csv(&self.path, columns, visit)),
            None => track::of_log(Reader::open(&self.path)?, visit),
        }
    }

    /// Calls `visit` with the flight's samples for `spec`. For a CSV file, each sample is computed once for each of the
    /// `thrusts`. A log records its own thrust, so its copies of a sample are all the same.
    fn samples<const N: usize>(
        &self,
        spec: &Spec,
        thrusts: [Calibration; N],
        mut visit: impl FnMut([Sample; N]),
    ) -> Result<()> {
        let mut labellers = thrusts.map(|_| Labeller::new(spec.labels));
        let mut label = |observations: [&Observation; N]| {
            let samples: Vec<Sample> =
                labellers.iter_mut().zip(observations).filter_map(|(labeller, one)| labeller.push(one)).collect();
            samples.try_into().into_iter().for_each(&mut visit);
        };
        if self.columns.is_some() {
            let observer = self.with_path(Observer::new(spec))?;
            let mut observers = thrusts.map(|thrust| (observer.clone(), thrust));
            return self.track(|point| label(observers.each_mut().map(|(one, thrust)| one.observe(point, thrust))));
        }
        for tick in Reader::open(&self.path)?.ticks() {
            label([&self.with_path(tick?.checked_observation(spec))?; N]);
        }
        Ok(())
    }
}
