//! The model of an actuator: a pure delay, and then a first-order lag.

use std::collections::VecDeque;

use crate::signal::{Outputs, zeros};

/// The longest delay that a configuration may state, in seconds. No small vehicle can be stabilised through a longer one.
pub const MAX_DELAY: f64 = 0.25;
/// The number of commands that are kept, which covers the longest delay at 4 kHz.
const CAPACITY: usize = 1024;

/// The recent commands with their times. Each is held until the next (a zero-order hold).
pub struct DelayLine {
    sent: VecDeque<(f64, Outputs)>,
}

impl DelayLine {
    /// Assumes that `command` has always been applied.
    pub fn new(command: Outputs) -> Self {
        let mut line = Self { sent: VecDeque::with_capacity(CAPACITY) };
        line.restart(command);
        line
    }

    /// Forgets the recorded commands, and assumes that `command` has always been applied.
    pub fn restart(&mut self, command: Outputs) {
        self.sent.clear();
        self.push(f64::NEG_INFINITY, command);
    }

    pub fn push(&mut self, t: f64, command: Outputs) {
        if self.sent.len() == CAPACITY {
            self.sent.pop_front();
        }
        self.sent.push_back((t, command));
    }

    /// Corrects the record, when another command was sent than the one pushed last.
    pub fn replace_last(&mut self, command: Outputs) {
        self.sent.back_mut().into_iter().for_each(|(_, last)| last.clone_from(&command));
    }

    pub fn last(&self) -> &[f64] {
        self.sent.back().map_or(&[], |(_, command)| command)
    }

    /// The time average of the command over the `span` seconds from `start`.
    #[inline]
    pub fn mean(&self, start: f64, span: f64) -> Outputs {
        let mut mean: Outputs = zeros(self.last().len());
        let mut until = start + span;
        for (index, (since, command)) in self.sent.iter().enumerate().rev() {
            let since = if index == 0 { start } else { since.max(start) };
            if since < until {
                let share = (until - since) / span;
                mean.iter_mut().zip(command).for_each(|(sum, value)| *sum += share * value);
                until = since;
            }
            if until <= start {
                break;
            }
        }
        mean
    }
}

/// The exact response of a first-order lag over one time step of constant input.
#[derive(Clone, Copy)]
pub struct Lag {
    /// The share of the initial error that remains at the end of the step, and on average over it.
    left_at_end: f64,
    left_on_average: f64,
}

impl Lag {
    pub fn new(time_constant: f64, dt: f64) -> Self {
        let left_at_end = (-dt / time_constant).exp();
        Self { left_at_end, left_on_average: time_constant * (1.0 - left_at_end) / dt }
    }

    /// Moves `state` to the end of the step, and returns its mean over the step.
    #[inline]
    pub fn follow(self, state: &mut f64, input: f64) -> f64 {
        let gap = *state - input;
        *state = input + gap * self.left_at_end;
        input + gap * self.left_on_average
    }
}

/// Splits `span` seconds into equal steps of at most `longest`, and returns their number and length. A span may exceed a
/// whole number of steps by 1% of one, so that jitter in the period does not add a step.
pub fn steps(span: f64, longest: f64) -> (usize, f64) {
    let count = (span / longest - 0.01).ceil().max(1.0);
    (if span > 1e-9 { count as usize } else { 0 }, span / count)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_mean_weighs_each_command_by_the_time_it_was_held() {
        let mut line = DelayLine::new([1.0].into_iter().collect());
        line.push(0.0, [3.0].into_iter().collect());
        line.push(1.0, [7.0].into_iter().collect());
        assert_eq!(line.mean(-1.0, 4.0)[0], (1.0 + 3.0 + 2.0 * 7.0) / 4.0);
        assert_eq!(line.mean(0.25, 0.5)[0], 3.0);
    }

    #[test]
    fn no_lag_passes_the_input() {
        let mut state = 0.0;
        assert_eq!((Lag::new(0.0, 0.01).follow(&mut state, 2.0), state), (2.0, 2.0));
    }
}
