//! Standard output carries results. Logs and progress go to standard error.

use std::fmt::Display;

use anyhow::Result;
use serde::Serialize;

use crate::console::Stream;

#[derive(Clone, Copy)]
pub struct Output {
    pub json: bool,
}

impl Output {
    /// A line for people. `--json` leaves it out.
    pub fn text(self, text: impl Display) -> Result<()> {
        if !self.json {
            Stream::Output.line(text)?;
        }
        Ok(())
    }

    /// A line for programs. Only `--json` prints it.
    pub fn object(self, object: &impl Serialize) -> Result<()> {
        if self.json {
            Stream::Output.line(serde_json::to_string(object)?)?;
        }
        Ok(())
    }
}

/// Whether the reader of the output has left, as `head` does.
pub fn is_closed_pipe(error: &anyhow::Error) -> bool {
    error.chain().count() == 1
        && error.downcast_ref::<std::io::Error>().is_some_and(|error| error.kind() == std::io::ErrorKind::BrokenPipe)
}
