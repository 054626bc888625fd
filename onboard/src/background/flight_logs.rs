//! Opens and closes a log file for each of a daemon's flights.

use std::path::{Path, PathBuf};
use std::time::SystemTime;

use anyhow::Result;
use dmrac_settings::files;

use crate::configuration::{Configuration, Settings};
use crate::log::{FlightLogger, Recorder, WhenFull};
use crate::realtime::ControlLoop;

#[derive(Default)]
pub(super) struct FlightLogs {
    /// The file that the user named with `--log`.
    requested: Option<PathBuf>,
    /// The logger of the present flight, if it is being recorded.
    pub current: Option<FlightLogger>,
    /// Every file that has been opened.
    pub paths: Vec<PathBuf>,
    /// How many records are missing from the files that have been closed.
    pub records_lost: u64,
}

impl FlightLogs {
    /// Opens the log of the first flight. It is an error if the `requested` file cannot be created.
    pub fn start(requested: Option<&Path>, flown: &Configuration, control_loop: &mut ControlLoop) -> Result<Self> {
        let mut logs = Self { requested: requested.map(PathBuf::from), ..Self::default() };
        match requested {
            Some(path) => logs.open(path, flown, control_loop)?,
            None => logs.open_next(flown, control_loop),
        }
        Ok(logs)
    }

    /// Opens a log under a name that is free. The user did not name this file, so a failure does not prevent the flight.
    pub fn open_next(&mut self, flown: &Configuration, control_loop: &mut ControlLoop) {
        let Settings { name, data, record, .. } = &flown.onboard;
        let time = humantime::format_rfc3339_seconds(SystemTime::now()).to_string().replace(':', "");
        let path = self.requested.clone().or(record.then(|| data.join("logs").join(format!("{name}-{time}.mcap"))));
        if let Some(Err(error)) = path.map(|path| self.open(&files::free_name(&path), flown, control_loop)) {
            tracing::error!("flying without a log: {error:#}");
        }
    }

    fn open(&mut self, path: &Path, flown: &Configuration, control_loop: &mut ControlLoop) -> Result<()> {
        let quota = flown.onboard.quota(self.requested.is_none().then(|| files::folder_of(path).into()));
        let recorder = Recorder::create_within(path, WhenFull::Discard, quota.clone())?;
        self.current = Some(FlightLogger::begin(recorder, flown, control_loop)?);
        tracing::info!("recording to {}, {quota}", path.display());
        self.paths.push(path.into());
        Ok(())
    }

    pub fn close(&mut self) {
        match self.current.take().map_or(Ok(0), FlightLogger::finish) {
            Ok(lost) => self.records_lost += lost,
            Err(error) => tracing::error!("the log is incomplete: {error:#}"),
        }
    }

    /// Records a message, if there is a log.
    pub fn record_text(&mut self, text: String) {
        if let Some(logger) = &mut self.current {
            logger.record_text(text);
        }
    }

    /// Shows the user a warning, and records it.
    pub fn warn(&mut self, text: String) {
        tracing::warn!("{text}");
        self.record_text(text);
    }
}
