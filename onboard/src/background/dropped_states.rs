//! Explains to the user why states got no command.

use std::collections::BTreeMap;

use dmrac_control::Dropped;

use crate::realtime::link_loop::Counters;
use crate::source_clock::now;

/// Seconds between warnings. A faulty plant sends a bad state on every tick, so the warnings give counts.
const WARNING_PERIOD: f64 = 2.0;

pub(super) struct DroppedStates {
    /// How many states have been reported for each cause, by its name.
    pub totals: BTreeMap<&'static str, u64>,
    /// Why the link could not parse the last malformed state.
    pub parse_error: Option<serde_json::Error>,
    next_warning: f64,
}

impl DroppedStates {
    pub fn new() -> Self {
        Self { totals: Dropped::ALL.map(|cause| (cause.name(), 0)).into(), parse_error: None, next_warning: 0.0 }
    }

    /// Makes the next call of [`Self::report`] skip its wait, so that the totals are complete.
    pub fn make_due(&mut self) {
        self.next_warning = 0.0;
    }

    /// Calls `warn` once for each cause that has dropped more states, unless it warned too recently.
    pub fn report(&mut self, counters: &Counters, mut warn: impl FnMut(String)) {
        if now() < self.next_warning {
            return;
        }
        for cause in Dropped::ALL {
            let total = counters.dropped(cause);
            let new = total - self.totals.insert(cause.name(), total).unwrap_or(0);
            if new == 0 {
                continue;
            }
            let why = match cause {
                Dropped::Malformed => self.parse_error.take().map_or_else(
                    || "x or r has the wrong length, or the attitude is not a unit quaternion".into(),
                    |error| error.to_string(),
                ),
                Dropped::NonFinite => "a number is too large to be a measurement".into(),
                Dropped::Repeated => "t has not changed".into(),
                Dropped::OutOfOrder => "t went back; a simulator that starts again must open a new socket".into(),
            };
            warn(format!("dropped {new} {} state(s), {total} in all: {why}", cause.name().replace('_', "-")));
            self.next_warning = now() + WARNING_PERIOD;
        }
    }
}
