//! The position loop of geometric tracking control on SE(3) (Lee, Leok and McClamroch, 2010).
//!
//! It computes the thrust vector over the mass, in the world frame:
//!
//! ```text
//! F = a_ref + g e₃ - f̂ - K_p (p - p_ref) - K_v (v - v_ref)
//! ```
//!
//! The gains are higher along the thrust than across it, because the motors change the thrust directly, while a
//! sideways force has to wait for the vehicle to tilt. The allocation stage turns `F` into a command.

use nalgebra::Vector3;

use super::geometric_gains::GeometricGains;
use crate::adaptation::look_ahead::Forecast;
use crate::dynamics::multirotor::body::UP;
use crate::dynamics::multirotor::limits::Limits;
use crate::prediction::multirotor::MultirotorPreview;

/// A large position error is closed at no more than this speed, in m/s, and braked for at this deceleration, in m/s².
/// Both leave most of the tilt for the feedback, in a room of a few metres.
const APPROACH_SPEED: f64 = 3.0;
const APPROACH_BRAKING: f64 = 2.0;
/// When the vehicle is tilted, the higher gains along the thrust act on horizontal errors too. That part is limited to
/// this many m/s², or a large horizontal error would change the height.
const MAX_COUPLING: f64 = 4.0;

/// The thrust vector that the position loop asks for, over the mass and in the world frame.
pub(crate) struct ThrustDemand {
    /// `F`, in m/s².
    pub vector: Vector3<f64>,
    /// The first and second derivatives of its feed-forward part.
    pub rate: Vector3<f64>,
    pub curvature: Vector3<f64>,
    /// The part of `F` that the safety filter has removed.
    pub withheld: Vector3<f64>,
    /// The tracking error `s` on which the force channel adapts, m/s.
    pub tracking_error: Vector3<f64>,
}

pub(crate) fn position_control(
    preview: &MultirotorPreview,
    forecast: &Forecast,
    gains: &GeometricGains,
    limits: &Limits,
) -> ThrustDemand {
    let MultirotorPreview { horizon, lead, setpoint, .. } = preview;
    let feed_forward = setpoint.derivative_after(2, *horizon) + UP - forecast.force[0];
    let (position_error, velocity_error) = (limited_error(preview.position_error(), gains), preview.velocity_error());
    let [position, velocity] = [gains.position, gains.velocity];
    let feedback = position_error * position.across + velocity_error * velocity.across;
    let extra =
        position_error * (position.along - position.across) + velocity_error * (velocity.along - velocity.across);
    let thrust_axis = limits.nearest_thrust(feed_forward).normalize();
    let extra_along = thrust_axis.dot(&extra.xy().cap_magnitude(MAX_COUPLING).push(extra.z));
    ThrustDemand {
        vector: feed_forward - feedback - thrust_axis * extra_along,
        rate: setpoint.derivative_after(3, *horizon) - forecast.force[1],
        curvature: setpoint.derivative_after(4, *lead) - forecast.force[2],
        withheld: Vector3::zeros(),
        tracking_error: velocity_error + position_error * gains.force_blend,
    }
}

/// Limits the position error to the size at which the feedback settles on the approach speed. The vertical error is
/// limited on its own, so that a large horizontal error does not reduce it.
fn limited_error(error: Vector3<f64>, gains: &GeometricGains) -> Vector3<f64> {
    let limit = |distance: f64| {
        let speed = APPROACH_SPEED.min((2.0 * APPROACH_BRAKING * distance).sqrt());
        speed * gains.velocity.across / gains.position.across.max(1e-9)
    };
    let vertical_limit = limit(error.z.abs());
    error.xy().cap_magnitude(limit(error.xy().norm())).push(error.z.clamp(-vertical_limit, vertical_limit))
}
