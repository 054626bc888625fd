//! The inputs `z` of a multirotor's features.

use nalgebra::Vector3;

use super::body::UP;
use crate::signal::{MAX_STATES, States};

/// Says which of the velocity, the thrust vector, the position, the body rate and the battery's voltage are inputs.
pub(crate) struct FeatureInputs {
    pub used: [bool; 5],
    /// The last voltage that the plant sent.
    pub battery: f64,
}

impl FeatureInputs {
    /// `thrust` is the thrust vector over the mass, in the world frame. The input is its difference from hover.
    #[inline]
    pub fn at(
        &self,
        position: Vector3<f64>,
        velocity: Vector3<f64>,
        thrust: Vector3<f64>,
        body_rate: Vector3<f64>,
    ) -> States {
        let (mut values, mut count) = ([0.0; MAX_STATES], 0);
        for (vector, used) in [velocity, thrust - UP, position, body_rate].iter().zip(self.used) {
            values[count..count + 3].copy_from_slice(vector.as_slice());
            count += if used { 3 } else { 0 };
        }
        values[count] = self.battery;
        let mut inputs = States::from(values);
        inputs.truncate(count + usize::from(self.used[4]));
        inputs
    }
}
