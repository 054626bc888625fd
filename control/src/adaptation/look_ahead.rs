//! Forecasts the residual that a multirotor's next command must cancel, and its first two derivatives.
//!
//! A disturbance observer only knows the residual of the past. A learned function can be evaluated along the reference.
//! This is done at three equally spaced times, beginning when the command arrives, and finite differences give the
//! derivatives that the attitude must follow. The force depends on the thrust vector that cancels it, so at each time it
//! is the fixed point `f = f̂(position, velocity, a_ref + g e₃ - f)`. Damped iterations from the last tick's answer find it.

use nalgebra::Vector3;

use crate::dynamics::multirotor::body::{Accelerations, UP};
use crate::dynamics::multirotor::inputs::FeatureInputs;
use crate::prediction::multirotor::MultirotorPreview;

/// Each iteration moves this share of the way to the new value. Two of them leave 4% of the first guess's error, and
/// they still converge if the force falls by 1.5 m/s² for each m/s² of thrust.
const DAMPING: f64 = 0.8;
const ITERATIONS: usize = 2;
/// The largest first and second derivatives of the forecast, in m/s³ and m/s⁴. They ask for a tilt rate of 4 rad/s and an
/// angular acceleration of 30 rad/s², so a model that gives more is more likely wrong than right.
const MAX_SLOPE: f64 = 40.0;
const MAX_CURVATURE: f64 = 300.0;
/// The forecast stays within this many m/s² of the present estimate. A model with a wrong dependence on the thrust can
/// have a fixed point far from anything that was measured.
const MAX_DEPARTURE: f64 = 3.0;
/// The three times are at least this many seconds apart. Closer ones would amplify the network's rounding errors.
const MIN_SPACING: f64 = 0.02;

#[derive(Clone, Copy, Default)]
pub(crate) struct Forecast {
    /// The force residual and its first two derivatives.
    pub force: [Vector3<f64>; 3],
    pub rotation: Vector3<f64>,
}

impl Forecast {
    /// The forecast that the residual stays as it is.
    pub fn constant(residual: &Accelerations) -> Self {
        Self { force: [residual.force, Vector3::zeros(), Vector3::zeros()], rotation: residual.rotation }
    }

    /// Keeps only `share` of this forecast's difference from a constant `residual`.
    pub fn reduced(self, residual: &Accelerations, share: f64) -> Self {
        if share >= 1.0 {
            return self;
        }
        let [force, slope, curvature] = self.force;
        let Accelerations { force, rotation } =
            residual.towards(&Accelerations { force, rotation: self.rotation }, share);
        Self { force: [force, slope * share, curvature * share], rotation }
    }
}

/// Keeps the last tick's answer, from which the next iterations start.
#[derive(Default)]
pub(crate) struct LookAhead {
    forces: [Vector3<f64>; 3],
    slope: Vector3<f64>,
}

impl LookAhead {
    /// `estimate` writes `f̂` at the given inputs, `present` is its value now, and `dt` is the time since the last call.
    pub fn forecast(
        &mut self,
        preview: &MultirotorPreview,
        present: &Accelerations,
        inputs: &FeatureInputs,
        mut estimate: impl FnMut(&[f64], &mut [f64]),
        dt: f64,
    ) -> Forecast {
        let MultirotorPreview { body, horizon, lead, setpoint } = preview;
        let spacing = (lead - horizon).max(MIN_SPACING);
        let (position_error, velocity_error) = (preview.position_error(), preview.velocity_error());
        let mut residual = [0.0; 6];
        for (index, force) in self.forces.iter_mut().enumerate() {
            // The vehicle is assumed to keep its present velocity error.
            let ahead = index as f64 * spacing;
            let position = setpoint.derivative_after(0, horizon + ahead) + position_error + velocity_error * ahead;
            let velocity = setpoint.derivative_after(1, horizon + ahead) + velocity_error;
            let acceleration = setpoint.derivative_after(2, horizon + ahead);
            *force += self.slope * dt;
            for iteration in 1..=ITERATIONS {
                // The rotation channel is needed only once, for the middle time.
                let outputs = if index == 1 && iteration == ITERATIONS { 6 } else { 3 };
                let there = inputs.at(position, velocity, acceleration + UP - *force, body.body_rate);
                estimate(&there, &mut residual[..outputs]);
                *force += (Accelerations::from_outputs(&residual).force - *force) * DAMPING;
            }
        }
        let departure = self.forces[0] - present.force;
        let excess = departure - departure.cap_magnitude(MAX_DEPARTURE);
        self.forces.iter_mut().for_each(|force| *force -= excess);
        let [first, second, third] = self.forces;
        self.slope = ((third - first) / (2.0 * spacing)).cap_magnitude(MAX_SLOPE);
        let curvature = ((third - second * 2.0 + first) / (spacing * spacing)).cap_magnitude(MAX_CURVATURE);
        Forecast {
            force: [first, self.slope - curvature * spacing, curvature],
            rotation: Accelerations::from_outputs(&residual).rotation,
        }
    }
}
