//! One line of a link's pre-flight check. It holds no allocated text, so the real-time thread can create it.

use std::fmt;

use dmrac_control::status::Cause;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    Pass,
    /// The vehicle may fly, but the user should know this.
    Note,
    /// Something that a flight needs has not arrived yet.
    Missing(Cause),
    /// Something is known to be unsafe.
    Fail(Cause),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Check {
    /// A parameter's name, or what else was checked.
    pub subject: &'static str,
    pub value: Option<f64>,
    pub verdict: Verdict,
    /// What the value means, or what to set. Any `{}` in it is replaced by `figure`.
    pub(super) text: &'static str,
    pub(super) figure: f64,
}

impl Check {
    pub(super) fn new(subject: &'static str, value: Option<f64>, (verdict, text): (Verdict, &'static str)) -> Self {
        Self { subject, value, verdict, text, figure: 0.0 }
    }

    pub(super) fn with_figure(self, figure: f64) -> Self {
        Self { figure, ..self }
    }

    /// Why this forbids a flight, if it does.
    pub fn objection(&self) -> Option<Cause> {
        match self.verdict {
            Verdict::Pass | Verdict::Note => None,
            Verdict::Missing(cause) | Verdict::Fail(cause) => Some(cause),
        }
    }

    pub(super) fn has_same_finding(&self, other: &Self) -> bool {
        (self.subject, self.text) == (other.subject, other.text)
    }
}

impl fmt::Display for Check {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let rounded = |value: f64| (value * 1e3).round() / 1e3;
        out.write_str(self.subject)?;
        self.value.iter().try_for_each(|value| write!(out, " = {}", rounded(*value)))?;
        write!(out, ": {}", self.text.replace("{}", &rounded(self.figure).to_string()))
    }
}
