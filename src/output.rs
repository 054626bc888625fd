//! Standard output carries results. Logs and progress go to standard error.

use std::fmt::Display;
use std::fs::File;
use std::io::Write;
use std::path::Path;

use anyhow::{Context, Result};
use serde::Serialize;

#[derive(Clone, Copy)]
pub struct Output {
    pub json: bool,
}

impl Output {
    /// A line for people. `--json` leaves it out.
    pub fn text(self, text: impl Display) -> Result<()> {
        if !self.json {
            writeln!(std::io::stdout(), "{text}")?;
        }
        Ok(())
    }

    /// A line for programs. Only `--json` prints it.
    pub fn object(self, object: &impl Serialize) -> Result<()> {
        if self.json {
            writeln!(std::io::stdout(), "{}", serde_json::to_string(object)?)?;
        }
        Ok(())
    }
}

/// Whether the reader of the output has left, as `head` does.
pub fn is_closed_pipe(error: &anyhow::Error) -> bool {
    error.chain().count() == 1
        && error.downcast_ref::<std::io::Error>().is_some_and(|error| error.kind() == std::io::ErrorKind::BrokenPipe)
}

/// Refuses, before any long work, a file that could not be written or that would replace another.
#[cfg(feature = "ground")]
pub fn check_new(path: &Path) -> Result<()> {
    write_new(path, &[])?;
    Ok(std::fs::remove_file(path)?)
}

pub fn write_new(path: &Path, bytes: &[u8]) -> Result<()> {
    stream_new(path, |file| file.write_all(bytes).with_context(|| format!("cannot write {}", path.display())))
}

/// Refuses to replace a file, and leaves none behind if `write` fails.
pub fn stream_new<T>(path: &Path, write: impl FnOnce(&mut File) -> Result<T>) -> Result<T> {
    let mut file = File::create_new(path).with_context(|| format!("cannot write {} as a new file", path.display()))?;
    write(&mut file).inspect_err(|_| drop(std::fs::remove_file(path)))
}
