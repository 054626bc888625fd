//! How well a flight went, from the plant's true state.

use dmrac_control::Command;
use serde::{Deserialize, Serialize};

pub use crate::plant::Truth;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Score {
    /// Over the scored part of the flight, in metres or the unit of the tracked states. After a crash, the error
    /// counts as the crash limit for the rest of the flight.
    pub rms_error: f64,
    /// Over the whole flight.
    pub peak_error: f64,
    pub crashed: bool,
    /// The RMS change from one command to the next: of `u` or of the steering, and of the thrust.
    pub roughness: f64,
    pub thrust_roughness: f64,
}

#[derive(Default)]
struct Rms {
    squares: f64,
    count: f64,
}

impl Rms {
    fn add(&mut self, square: f64, times: f64) {
        self.squares += square * times;
        self.count += times;
    }

    fn value(&self) -> f64 {
        (self.squares / self.count.max(1.0)).sqrt()
    }
}

#[derive(Default)]
pub(crate) struct Tally {
    error: Rms,
    peak: f64,
    crashed: bool,
    steering: Rms,
    thrust: Rms,
}

impl Tally {
    pub fn add_error(&mut self, error: f64, scored: bool) {
        self.peak = self.peak.max(error);
        self.error.add(error * error, f64::from(scored));
    }

    pub fn add_change(&mut self, last: &[f64], next: &Command) {
        let values = next.values();
        let mut squares = values.iter().zip(last).map(|(next, last)| (next - last).powi(2));
        if let Command::Multirotor { .. } = next {
            self.thrust.add(squares.next().unwrap_or(0.0), 1.0);
        }
        self.steering.add(squares.sum(), 1.0);
    }

    pub fn crash(&mut self, limit: f64, scored_ticks_left: u64) {
        (self.crashed, self.peak) = (true, self.peak.max(limit));
        self.error.add(limit * limit, scored_ticks_left as f64);
    }

    pub fn score(&self) -> Score {
        Score {
            rms_error: self.error.value(),
            peak_error: self.peak,
            crashed: self.crashed,
            roughness: self.steering.value(),
            thrust_roughness: self.thrust.value(),
        }
    }
}
