//! What a link tells the user. The tick's thread must not format or print, so it sends these values instead.

use std::fmt;

pub(crate) enum Notice {
    /// Why a state of the plant protocol was dropped. It is shown with the count of dropped states.
    Unreadable(serde_json::Error),
    Text(&'static str),
    SlowStream {
        hertz: f64,
        asked: f64,
    },
    /// The autopilot is a simulator, so what is learned does not describe a real vehicle. It is sent once.
    Simulated,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Severity {
    Info,
    Warning,
}

impl Notice {
    pub fn severity(&self) -> Severity {
        match self {
            Self::Text(_) | Self::Simulated => Severity::Info,
            Self::Unreadable(_) | Self::SlowStream { .. } => Severity::Warning,
        }
    }
}

impl fmt::Display for Notice {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Unreadable(error) => error.fmt(out),
            Self::Text(text) => out.write_str(text),
            Self::SlowStream { hertz, asked } => {
                write!(out, "the autopilot sends {hertz:.0} states a second; asking again for {asked:.0}")
            }
            Self::Simulated => out.write_str("the autopilot is a simulator, so this flight is a rehearsal"),
        }
    }
}
