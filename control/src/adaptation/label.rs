//! Turns a flight's observations into labelled samples for training the network. It runs outside the tick.
//!
//! The residual over one step is `Δmeasured/dt - modelled`, which is very noisy. A label is its weighted mean over a
//! window that is centred on the sample's time `t₀`:
//!
//! ```text
//! weight(t) = dt · max(0, 1 - ((t - t₀) / HALF_WINDOW)²)
//! ```
//!
//! With these parabolic weights, the mean of the differences equals the slope of a least-squares line through the
//! measured rates, which has the least noise for the window's width. A centred window has no phase lag. The inputs are
//! averaged with the same weights, so that they stay aligned with the label.

use std::collections::VecDeque;

use super::spec::Labels;
use crate::signal::{Observation, States, zeros};

/// The seconds between samples. The windows already overlap, so more samples would add little information.
pub const PERIOD: f64 = 0.05;
/// Half the width of the window, in seconds. It trades the noise of the labels against blurring a fast residual.
pub const HALF_WINDOW: f64 = 0.08;

/// One training sample: the inputs at some time, and the residual there.
#[derive(Clone, Debug, PartialEq)]
pub struct Sample {
    /// The flight time at the centre of the window, in seconds.
    pub t: f64,
    /// The inputs of the features, unscaled and in the order of the specification.
    pub inputs: States,
    /// The residual, with one entry for each output.
    pub label: States,
}

/// Makes a sample from the observations once in each [`PERIOD`].
pub struct Labeller {
    labels: Labels,
    /// The recent observations, with no gap between them.
    window: VecDeque<Observation>,
    /// The flight time of the next sample, in seconds.
    next_centre: f64,
}

impl Labeller {
    /// `labels` selects what the samples are labelled with.
    pub fn new(labels: Labels) -> Self {
        Self { labels, window: VecDeque::new(), next_centre: 0.0 }
    }

    /// Takes the next observation, and returns a sample if the observation completes that sample's window.
    pub fn push(&mut self, observation: &Observation) -> Option<Sample> {
        if observation.dt == 0.0 || self.window.is_empty() {
            self.window.clear();
            self.next_centre = observation.t + HALF_WINDOW;
        }
        self.window.push_back(observation.clone());
        if observation.t < self.next_centre + HALF_WINDOW {
            return None;
        }
        let centre = self.next_centre;
        self.next_centre = (centre + PERIOD).max(observation.t - HALF_WINDOW);
        let sample = self.average(centre);
        // One observation from before the next window is kept, because the first difference needs it.
        while self.window.get(1).is_some_and(|second| second.t <= self.next_centre - HALF_WINDOW) {
            self.window.pop_front();
        }
        sample
    }

    /// Returns the weighted means around the time `centre`, or `None` if no step lies within the window.
    fn average(&self, centre: f64) -> Option<Sample> {
        let first = self.window.front()?;
        let mut sample = Sample { t: centre, inputs: zeros(first.inputs.len()), label: zeros(first.measured.len()) };
        let mut total_weight = 0.0;
        for (previous, step) in self.window.iter().zip(self.window.iter().skip(1)) {
            let midpoint = step.t - step.dt / 2.0;
            let weight = step.dt * (1.0 - ((midpoint - centre) / HALF_WINDOW).powi(2)).max(0.0);
            total_weight += weight;
            sample.inputs.iter_mut().zip(&step.inputs).for_each(|(sum, input)| *sum += weight * input);
            for (output, sum) in sample.label.iter_mut().enumerate() {
                let residual = match self.labels {
                    Labels::Measured => {
                        (step.measured[output] - previous.measured[output]) / step.dt - step.modelled[output]
                    }
                    Labels::Estimated => step.estimate[output],
                };
                *sum += weight * residual;
            }
        }
        sample.inputs.iter_mut().chain(&mut sample.label).for_each(|sum| *sum /= total_weight);
        (total_weight > 0.0).then_some(sample)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::signal::Outputs;

    /// Observes a rate whose derivative is a modelled 3 plus a residual of `sin(2t)`. The only input is the time.
    fn observation(t: f64, dt: f64) -> Observation {
        let one = |value: f64| [value].into_iter().collect::<Outputs>();
        let measured = one(3.0 * t - (2.0 * t).cos() / 2.0);
        let inputs = [t - dt / 2.0].into_iter().collect();
        Observation { t, dt, inputs, measured, modelled: one(3.0), ..Observation::default() }
    }

    #[test]
    fn labels_have_no_lag_at_any_rate() {
        for dt in [0.001, 0.01, 0.05] {
            let mut labeller = Labeller::new(Labels::Measured);
            let ticks = (0..(4.0 / dt) as usize).map(|tick| observation(tick as f64 * dt, dt));
            let samples: Vec<Sample> = ticks.filter_map(|observation| labeller.push(&observation)).collect();
            assert!((75..=80).contains(&samples.len()), "{} samples at {dt}", samples.len());
            assert!(samples.iter().all(|sample| (sample.label[0] - (2.0 * sample.inputs[0]).sin()).abs() < 0.005));
        }
    }

    #[test]
    fn no_window_spans_a_gap() {
        let mut labeller = Labeller::new(Labels::Measured);
        for tick in 0..200 {
            let mut next = observation(f64::from(tick) * 0.01, if tick == 100 { 0.0 } else { 0.01 });
            next.measured[0] += if tick >= 100 { 50.0 } else { 0.0 };
            assert!(labeller.push(&next).is_none_or(|sample| sample.label[0].abs() <= 1.0));
        }
    }
}
