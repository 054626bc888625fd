//! How well a flight went, measured on the plant's true state.

use dmrac_control::Command;
use serde::{Deserialize, Serialize};

/// The plant's true outputs at one time, with no noise or delay. No controller sees this.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Truth {
    pub t: f64,
    /// The outputs that are scored: a multirotor's position, or another plant's tracked states. There is at least one.
    pub output: Vec<f64>,
    /// What each output should be.
    pub reference: Vec<f64>,
    /// The part of the dynamics that the controller's nominal model leaves out, in the order in which the controller
    /// estimates it: a multirotor's unmodelled acceleration, or the `f` of `x' = A·x + B·(u + f)`. A plant that cannot
    /// compute it leaves it empty.
    pub residual: Vec<f64>,
}

impl Truth {
    /// The distance of the outputs from their reference.
    pub fn error(&self) -> f64 {
        let squares = self.output.iter().zip(&self.reference).map(|(output, reference)| (output - reference).powi(2));
        squares.sum::<f64>().sqrt()
    }
}

/// The fields have the names of their JSON keys.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Score {
    /// The RMS tracking error over the scored part of the flight, in the plant's unit. After a crash, every remaining
    /// tick counts with an error of `crash_error`.
    pub rms_error: f64,
    /// The largest tracking error of the whole flight.
    pub peak_error: f64,
    pub crashed: bool,
    /// The RMS command change from one tick to the next: of `u`, or of a multirotor's torque, body rate or attitude.
    pub roughness: f64,
    /// The RMS change of a multirotor's thrust from one tick to the next, N.
    pub thrust_roughness: f64,
}

/// A running root mean square.
#[derive(Default)]
struct Rms {
    sum_of_squares: f64,
    count: f64,
}

impl Rms {
    fn add(&mut self, square: f64, repeats: f64) {
        self.sum_of_squares += square * repeats;
        self.count += repeats;
    }

    fn value(&self) -> f64 {
        (self.sum_of_squares / self.count.max(1.0)).sqrt()
    }
}

/// Accumulates a [`Score`] during a flight.
#[derive(Default)]
pub(crate) struct Scorer {
    error: Rms,
    peak_error: f64,
    crashed: bool,
    command_change: Rms,
    thrust_change: Rms,
}

impl Scorer {
    /// An error that is not `scored` counts only towards the peak.
    pub fn add_error(&mut self, error: f64, scored: bool) {
        self.peak_error = self.peak_error.max(error);
        self.error.add(error * error, f64::from(scored));
    }

    /// `previous` holds the values of the command before this one.
    pub fn add_command(&mut self, previous: &[f64], command: &Command) {
        let values = command.values();
        let mut squares = values.iter().zip(previous).map(|(value, previous)| (value - previous).powi(2));
        if let Command::Multirotor { .. } = command {
            self.thrust_change.add(squares.next().unwrap_or(0.0), 1.0);
        }
        self.command_change.add(squares.sum(), 1.0);
    }

    pub fn add_crash(&mut self, crash_error: f64, scored_ticks_left: u64) {
        (self.crashed, self.peak_error) = (true, self.peak_error.max(crash_error));
        self.error.add(crash_error * crash_error, scored_ticks_left as f64);
    }

    pub fn score(&self) -> Score {
        Score {
            rms_error: self.error.value(),
            peak_error: self.peak_error,
            crashed: self.crashed,
            roughness: self.command_change.value(),
            thrust_roughness: self.thrust_change.value(),
        }
    }
}
