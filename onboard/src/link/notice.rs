//! What a link tells the user. The tick's thread must not format or print, so it sends these values instead.

use std::fmt;

use super::mavlink::Check;

pub enum Notice {
    /// Why a state of the plant protocol was dropped. It is shown with the count of dropped states.
    Unreadable(serde_json::Error),
    Text(&'static str),
    Warning(&'static str),
    /// A line of the pre-flight check that does not simply pass.
    Check(Check),
    SlowStream {
        hertz: f64,
        asked: f64,
    },
    /// The autopilot is a simulator, so what is learned does not describe a real vehicle. It is sent once.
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
            Self::Text(_) | Self::Simulated => Severity::Info,
            Self::Check(_) | Self::Warning(_) | Self::Unreadable(_) | Self::SlowStream { .. } => Severity::Warning,
        }
    }
}

impl fmt::Display for Notice {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Unreadable(error) => error.fmt(out),
            Self::Text(text) | Self::Warning(text) => out.write_str(text),
            Self::Check(check) if check.objection().is_some() => write!(out, "refusing to fly: {check}"),
            Self::Check(check) => check.fmt(out),
            Self::SlowStream { hertz, asked } => {
                write!(out, "the autopilot sends {hertz:.0} states a second; asking again for {asked:.0}")
            }
            Self::Simulated => out.write_str("the autopilot is a simulator, so this flight is a rehearsal"),
        }
    }
}
