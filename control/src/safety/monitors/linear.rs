//! Screens a linear plant's states for outliers, and watches for divergence and lasting saturation.

use crate::dynamics::linear::model::difference;
use crate::estimation::outliers::{FIRST_STATES, InnovationGate, SampleClass};
use crate::math::low_pass::smoothing_factor;
use crate::signal::{MAX_STATES, States};
use crate::status::{Alert, Alerts};

/// The least width of a state's outlier gate is this many standard deviations of its noise, plus its change in one step
/// at this many typical sizes per second. The second part leaves room for a residual that has not been learned yet.
const NOISE_FLOOR: f64 = 10.0;
const RATE_FLOOR: f64 = 10.0;
/// The plant is diverging when its error is this many times the sum of the state's typical size and the reference's own peak. A stable
/// loop that merely fails to move has an error of the reference's size.
const DIVERGED: f64 = 3.0;
/// The saturation lasts when it has held for this share of the time, averaged at this rate in rad/s. That takes 1.6 s,
/// which is longer than the response to a step should saturate.
const SATURATED_SHARE: f64 = 0.8;
const SATURATION_BANDWIDTH: f64 = 1.0;

pub(crate) struct LinearMonitor {
    /// The alerts of the last tick.
    pub alerts: Alerts,
    /// The typical size of each state, and the standard deviation of its measurement.
    scales: States,
    noise: f64,
    gates: [InnovationGate; MAX_STATES],
    /// The number of states so far. It stops counting at 255.
    states: u8,
    /// The largest [`Self::scaled_size`] of the reference so far.
    peak_reference: f64,
    /// The recent share of the time for which the command was at a limit.
    saturated: f64,
}

impl LinearMonitor {
    pub fn new(scales: States, noise: f64) -> Self {
        let gates = [InnovationGate::default(); MAX_STATES];
        Self { alerts: Alerts::default(), scales, noise, gates, states: 0, peak_reference: 0.0, saturated: 0.0 }
    }

    /// Whether the last state was one of the first, so that the one before it may have been the wrong one.
    pub fn is_starting(&self) -> bool {
        self.states <= 1 + FIRST_STATES
    }

    /// Notes that the flight began under another controller, so the next states are not its first.
    pub fn skip_start(&mut self) {
        self.states = u8::MAX;
    }

    /// Replaces the outliers in `x` by their `predicted` values. Returns whether `x` has jumped, so that the model should
    /// start again from it.
    pub fn screen(&mut self, x: &mut States, predicted: &[f64], dt: f64) -> bool {
        (self.alerts, self.states) = (Alerts::default(), self.states.saturating_add(1));
        let mut jumped = false;
        for (((x, predicted), gate), scale) in x.iter_mut().zip(predicted).zip(&mut self.gates).zip(&self.scales) {
            match gate.classify((*x - predicted).abs(), NOISE_FLOOR * self.noise + RATE_FLOOR * scale * dt, dt) {
                SampleClass::Outlier => *x = *predicted,
                SampleClass::Jump | SampleClass::Unchecked => jumped |= dt > 0.0 && !gate.is_continuous(),
                SampleClass::Plausible => {}
            }
            self.alerts.raise_if(gate.has_recovered(), Alert::Outlier);
        }
        if jumped {
            self.gates.iter_mut().for_each(InnovationGate::distrust_prediction);
        }
        jumped
    }

    /// The largest entry of `x`, in multiples of that state's typical size.
    pub fn scaled_size(&self, x: &[f64]) -> f64 {
        x.iter().zip(&self.scales).map(|(x, scale)| (x / scale).abs()).fold(0.0, f64::max)
    }

    /// Raises the alerts for divergence and for lasting saturation.
    pub fn watch(&mut self, x: &[f64], reference: &[f64], saturated: bool, dt: f64) {
        let (error, size) = (self.scaled_size(&difference(x, reference)), self.scaled_size(reference));
        self.peak_reference = if self.is_starting() { size } else { self.peak_reference.max(size) };
        self.alerts.raise_if(error > DIVERGED * (1.0 + self.peak_reference), Alert::Divergence);
        self.saturated += smoothing_factor(SATURATION_BANDWIDTH, dt) * (f64::from(saturated) - self.saturated);
        self.alerts.raise_if(self.saturated > SATURATED_SHARE, Alert::Saturation);
    }
}
