//! The residual that the next command must cancel, and how it is changing.
//!
//! An observer only knows the residual that was. A model can be evaluated along the reference, at the time the command
//! acts and at two moments after, and the differences give the derivatives that the attitude must follow. The force
//! depends on the thrust vector that cancels it, so each moment is a fixed point, found by damped steps from the last
//! tick's answer.

use nalgebra::Vector3;

use crate::dynamics::multirotor::body::{Accelerations, Body, UP};
use crate::safety::fallback::FallbackChain;
use crate::signal::setpoint::Setpoint;
use crate::vehicles::multirotor::inputs::Inputs;

const DAMPING: f64 = 0.8;
const STEPS: usize = 2;
/// No vehicle could follow a force that changes faster than this, in m/s³ and m/s⁴, so a model that says so is wrong.
const MAX_SLOPE: f64 = 40.0;
const MAX_CURVATURE: f64 = 300.0;
/// Nor is the force to be cancelled further than this from the present one, m/s².
const MAX_STRAY: f64 = 3.0;
/// The least seconds between the moments. Closer ones would magnify the network's rounding.
const MIN_SPACING: f64 = 0.02;

#[derive(Clone, Copy, Default)]
pub(crate) struct Forecast {
    /// The force residual and its first two derivatives.
    pub force: [Vector3<f64>; 3],
    pub rotation: Vector3<f64>,
}

impl Forecast {
    /// The forecast that the residual stays as it is.
    pub fn steady(residual: &Accelerations) -> Self {
        Self { force: [residual.force, Vector3::zeros(), Vector3::zeros()], rotation: residual.rotation }
    }

    /// This forecast with only `share` of its difference from a steady `residual`.
    pub fn damped(self, residual: &Accelerations, share: f64) -> Self {
        let [force, slope, curvature] = self.force;
        let Accelerations { force, rotation } =
            residual.towards(&Accelerations { force, rotation: self.rotation }, share);
        Self { force: [force, slope * share, curvature * share], rotation }
    }
}

#[derive(Default)]
pub(crate) struct LookAhead {
    forces: [Vector3<f64>; 3],
    slope: Vector3<f64>,
}

/// The moment that a command is computed for.
pub(crate) struct CommandContext<'a> {
    /// The vehicle, as it is known or predicted `offset` seconds from now.
    pub body: &'a Body,
    pub offset: f64,
    /// Seconds from now until the command is felt.
    pub lead: f64,
    pub setpoint: &'a Setpoint,
    pub fence: Option<crate::safety::fence::Fence>,
}

impl LookAhead {
    /// `dt` is the time since the last call.
    pub fn forecast(
        &mut self,
        outlook: &CommandContext,
        present: &Accelerations,
        inputs: &Inputs,
        estimator: &mut FallbackChain,
        dt: f64,
    ) -> Forecast {
        let CommandContext { body, offset, lead, setpoint, .. } = *outlook;
        let spacing = (lead - offset).max(MIN_SPACING);
        let off_path = body.position - setpoint.later(0, offset);
        let off_speed = body.velocity - setpoint.later(1, offset);
        let mut residual = [0.0; 6];
        for (moment, force) in self.forces.iter_mut().enumerate() {
            let ahead = moment as f64 * spacing;
            let position = setpoint.later(0, offset + ahead) + off_path + off_speed * ahead;
            let velocity = setpoint.later(1, offset + ahead) + off_speed;
            let acceleration = setpoint.later(2, offset + ahead);
            let body_rate = body.body_rate;
            *force += self.slope * dt;
            for step in 1..=STEPS {
                // Only the middle moment's rotation is used.
                let (there, whole) = (
                    inputs.at(position, velocity, acceleration + UP - *force, body_rate),
                    moment == 1 && step == STEPS,
                );
                estimator.foresee(&there, &mut residual[..if whole { 6 } else { 3 }]);
                *force += (Accelerations::from_outputs(&residual).force - *force) * DAMPING;
            }
        }
        // A model with a wrong gain on the thrust has a fixed point far from anything measured.
        let stray = self.forces[0] - present.force;
        let excess = stray - stray.cap_magnitude(MAX_STRAY);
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
