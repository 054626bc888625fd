//! Makes training samples from observations, away from the tick.
//!
//! A measured label is the residual averaged over a window centred on the sample, with parabolic weights. That is the
//! slope of a least-squares line through the rates, minus the modelled derivative under the same weights, so it has
//! no phase lag and the least noise for its width. The inputs are averaged alike.

use std::collections::VecDeque;

use super::spec::Labels;
use crate::signal::{Observation, States, zeros};

/// Seconds between samples.
pub const PERIOD: f64 = 0.05;
/// Half the window, in seconds.
const REACH: f64 = 0.08;

/// A state and the residual there.
#[derive(Clone, Debug, PartialEq)]
pub struct Sample {
    /// Seconds of flight.
    pub t: f64,
    pub inputs: States,
    pub label: States,
}

pub struct Labeller {
    labels: Labels,
    /// Observations that follow on from each other.
    window: VecDeque<Observation>,
    next: f64,
}

impl Labeller {
    pub fn new(labels: Labels) -> Self {
        Self { labels, window: VecDeque::new(), next: 0.0 }
    }

    /// Takes the next observation, and returns a sample when one is due.
    pub fn push(&mut self, seen: &Observation) -> Option<Sample> {
        if seen.dt == 0.0 || self.window.is_empty() {
            self.window.clear();
            self.next = seen.t + REACH;
        }
        self.window.push_back(seen.clone());
        if seen.t < self.next + REACH {
            return None;
        }
        let centre = self.next;
        self.next = (centre + PERIOD).max(seen.t - REACH);
        let sample = self.average(centre);
        while self.window.get(1).is_some_and(|second| second.t <= self.next - REACH) {
            self.window.pop_front();
        }
        sample
    }

    fn average(&self, centre: f64) -> Option<Sample> {
        let first = self.window.front()?;
        let mut sample = Sample { t: centre, inputs: zeros(first.inputs.len()), label: zeros(first.measured.len()) };
        let mut total = 0.0;
        for (before, seen) in self.window.iter().zip(self.window.iter().skip(1)) {
            let weight = seen.dt * (1.0 - ((seen.t - seen.dt / 2.0 - centre) / REACH).powi(2)).max(0.0);
            total += weight;
            sample.inputs.iter_mut().zip(&seen.inputs).for_each(|(sum, input)| *sum += weight * input);
            for (output, sum) in sample.label.iter_mut().enumerate() {
                *sum += weight
                    * match self.labels {
                        Labels::Measured => {
                            (seen.measured[output] - before.measured[output]) / seen.dt - seen.modelled[output]
                        }
                        Labels::Estimated => seen.estimate[output],
                    };
            }
        }
        sample.inputs.iter_mut().chain(&mut sample.label).for_each(|sum| *sum /= total);
        (total > 0.0).then_some(sample)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::signal::Outputs;

    /// The rate is driven by a command of 3 and a residual of `sin(2t)`.
    fn seen(t: f64, dt: f64) -> Observation {
        let one = |value: f64| [value].into_iter().collect::<Outputs>();
        let measured = one(3.0 * t - (2.0 * t).cos() / 2.0);
        let inputs = [t - dt / 2.0].into_iter().collect();
        Observation { t, dt, inputs, measured, modelled: one(3.0), ..Observation::default() }
    }

    #[test]
    fn labels_have_no_lag_at_any_rate() {
        for dt in [0.001, 0.01, 0.05] {
            let mut labeller = Labeller::new(Labels::Measured);
            let ticks = (0..(4.0 / dt) as usize).map(|tick| seen(tick as f64 * dt, dt));
            let samples: Vec<Sample> = ticks.filter_map(|seen| labeller.push(&seen)).collect();
            assert!((75..=80).contains(&samples.len()), "{} samples at {dt}", samples.len());
            assert!(samples.iter().all(|sample| (sample.label[0] - (2.0 * sample.inputs[0]).sin()).abs() < 0.005));
        }
    }

    #[test]
    fn no_window_spans_a_gap() {
        let mut labeller = Labeller::new(Labels::Measured);
        for tick in 0..200 {
            let mut seen = seen(f64::from(tick) * 0.01, if tick == 100 { 0.0 } else { 0.01 });
            seen.measured[0] += if tick >= 100 { 50.0 } else { 0.0 };
            assert!(labeller.push(&seen).is_none_or(|sample| sample.label[0].abs() <= 1.0));
        }
    }
}
