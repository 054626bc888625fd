//! Prints a command's results on standard output, as text or as JSON. Logs and progress go to standard error instead.

use std::fmt::Display;

use anyhow::Result;
use serde::Serialize;

use crate::console::Stream;

#[derive(Clone, Copy)]
pub struct Output {
    pub json: bool,
}

impl Output {
    /// Prints a line of text, unless `--json` was given.
    pub fn text(self, text: impl Display) -> Result<()> {
        if !self.json {
            Stream::Output.line(text)?;
        }
        Ok(())
    }

    /// Prints a line of JSON, if `--json` was given.
    pub fn object(self, object: &impl Serialize) -> Result<()> {
        if self.json {
            Stream::Output.line(serde_json::to_string(object)?)?;
        }
        Ok(())
    }
}

/// Whether the error only means that the program reading our output has closed the pipe, as `head` does.
pub fn is_closed_pipe(error: &anyhow::Error) -> bool {
    error.chain().count() == 1
        && error.downcast_ref::<std::io::Error>().is_some_and(|error| error.kind() == std::io::ErrorKind::BrokenPipe)
}
