//! The thrust vectors that a multirotor may fly.

use nalgebra::Vector3;

use crate::GRAVITY;

/// The thrust vector keeps at least this upward part, in m/s², so that its direction is always defined.
pub(crate) const MIN_LIFT: f64 = 0.2 * GRAVITY;
/// The upward part takes at most this share of the largest thrust, which leaves a quarter of it for horizontal control.
const MAX_LIFT_SHARE: f64 = 0.97;

/// The limits in force in one tick.
#[derive(Clone, Copy)]
pub(crate) struct Limits {
    /// The largest thrust over the mass, m/s².
    pub max_thrust: f64,
    /// The tangent of the largest tilt.
    pub max_slope: f64,
    /// The largest body rate, and the largest part of it that may correct a tilt error, rad/s.
    pub max_body_rate: f64,
    pub max_correction: f64,
    /// The autopilot's slew limit on the tilt rate, rad/s².
    pub slew: Option<f64>,
}

impl Limits {
    /// The allowed thrust vector that is nearest to `wanted`. The vertical part has priority over the horizontal one.
    pub fn nearest_thrust(&self, wanted: Vector3<f64>) -> Vector3<f64> {
        let most = self.max_thrust;
        let lift = wanted.z.max(MIN_LIFT).min(MAX_LIFT_SHARE * most);
        let horizontal = wanted.xy().cap_magnitude((lift * self.max_slope).min((most * most - lift * lift).sqrt()));
        horizontal.push(lift)
    }
}
