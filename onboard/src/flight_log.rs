//! What the controller estimated and commanded, as one JSON object for each tick.

use std::fs::File;
use std::io::{BufRead, BufReader, BufWriter, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use dmrac_control::signal::Outputs;
use dmrac_control::supervisor::{Phase, Rung};
use serde::{Deserialize, Serialize};

use crate::Record;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Line {
    /// The plant's time.
    pub t: f64,
    pub phase: Phase,
    pub rung: Rung,
    pub model: Option<u64>,
    pub estimate: Outputs,
    pub command: Outputs,
}

impl From<&Record> for Line {
    fn from(record: &Record) -> Self {
        Self {
            t: record.stamp,
            phase: record.status.phase,
            rung: record.status.rung,
            model: record.model,
            estimate: record.observation.estimate.clone(),
            command: record.command.clone(),
        }
    }
}

pub struct Writer {
    path: PathBuf,
    file: BufWriter<File>,
}

impl Writer {
    /// Refuses to replace a file.
    pub fn create(path: &Path) -> Result<Self> {
        let file = File::create_new(path).with_context(|| format!("cannot create the log {}", path.display()))?;
        Ok(Self { path: path.into(), file: BufWriter::new(file) })
    }

    pub fn write(&mut self, line: &Line) -> Result<()> {
        let written =
            serde_json::to_writer(&mut self.file, line).map_err(Into::into).and_then(|()| writeln!(self.file));
        self.named(written)
    }

    pub fn flush(&mut self) -> Result<()> {
        let flushed = self.file.flush();
        self.named(flushed)
    }

    fn named(&self, result: std::io::Result<()>) -> Result<()> {
        result.with_context(|| format!("cannot write the log {}", self.path.display()))
    }
}

pub fn read(path: &Path) -> Result<Vec<Line>> {
    let lines = || {
        BufReader::new(File::open(path)?).lines().map(|line| Ok(serde_json::from_str(&line?)?)).collect::<Result<_>>()
    };
    lines().with_context(|| path.display().to_string())
}
