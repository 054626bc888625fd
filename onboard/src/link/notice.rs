//! A link's messages to the user. The real-time thread must not format or print text, so it queues these values, and
//! the background thread prints them.

use std::fmt;

use super::check::Check;

/// The queue's capacity. It holds a whole pre-flight check twice over, and further notices are dropped.
pub(crate) const MAX_QUEUED_NOTICES: usize = 64;

pub enum Notice {
    /// Why a state could not be parsed. It is shown together with the count of dropped states.
    ParseError(serde_json::Error),
    Info(&'static str),
    Warning(&'static str),
    /// A line of the pre-flight check that is a note or a failure.
    Check(Check),
    /// The autopilot sends states at a lower rate than it was asked for.
    SlowStream {
        hertz: f64,
        asked: f64,
    },
    /// The autopilot is a simulator, so what is learned does not describe a real vehicle. A link sends this only once.
    Simulated,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Severity {
    Info,
    Warning,
}

impl Notice {
    pub fn severity(&self) -> Severity {
        match self {
            Self::Check(check) if check.objection().is_none() => Severity::Info,
            Self::Info(_) | Self::Simulated => Severity::Info,
            Self::Check(_) | Self::Warning(_) | Self::ParseError(_) | Self::SlowStream { .. } => Severity::Warning,
        }
    }
}

impl fmt::Display for Notice {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::ParseError(error) => error.fmt(out),
            Self::Info(text) | Self::Warning(text) => out.write_str(text),
            Self::Check(check) if check.objection().is_some() => write!(out, "refusing to fly: {check}"),
            Self::Check(check) => check.fmt(out),
            Self::SlowStream { hertz, asked } => {
                write!(out, "the autopilot sends {hertz:.0} states a second; asking again for {asked:.0}")
            }
            Self::Simulated => out.write_str("the autopilot is a simulator, so this flight is a rehearsal"),
        }
    }
}
