//! The steady part of a multirotor's residual, from a slow low-pass filter on the measured accelerations less the
//! modelled ones.
//!
//! It replaces the law's estimate when adaptation is off. It acts as a slow integrator, so that low gains still hold the
//! vehicle against a load or a wind.

use crate::dynamics::multirotor::body::{Accelerations, Body};
use crate::math::low_pass::smoothing_factor;
use crate::signal::MultirotorInput;

/// The bandwidth of the filter, rad/s. It is well below the slowest loop that is ever flown, so no error in the model's
/// lags can make it oscillate.
const BANDWIDTH: f64 = 1.0;
/// The largest estimates, in m/s² and rad/s². A vehicle that is being held would otherwise wind them up without limit.
const MAX_FORCE: f64 = 8.0;
const MAX_ROTATION: f64 = 40.0;

#[derive(Default)]
pub(crate) struct SteadyResidual {
    pub value: Accelerations,
    /// The last measured state.
    last: Body,
}

impl SteadyResidual {
    /// The mean accelerations from the last state to this one, which is `dt` seconds later.
    pub fn measured_accelerations(&self, state: &MultirotorInput, dt: f64) -> Accelerations {
        Accelerations {
            force: (state.velocity - self.last.velocity) / dt,
            rotation: (state.body_rate - self.last.body_rate) / dt,
        }
    }

    /// Takes in `state`, and the modelled and measured accelerations of the `dt` seconds before it if those were flown
    /// freely.
    pub fn update(&mut self, state: &MultirotorInput, accelerations: Option<[Accelerations; 2]>, dt: f64) {
        if let Some([modelled, measured]) = accelerations {
            let residual = Accelerations {
                force: measured.force - modelled.force,
                rotation: measured.rotation - modelled.rotation,
            };
            let Accelerations { force, rotation } = self.value.towards(&residual, smoothing_factor(BANDWIDTH, dt));
            self.value =
                Accelerations { force: force.cap_magnitude(MAX_FORCE), rotation: rotation.cap_magnitude(MAX_ROTATION) };
        }
        (self.last.velocity, self.last.body_rate) = (state.velocity, state.body_rate);
    }
}
