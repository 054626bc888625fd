//! The attitude loop of geometric control, which turns the vehicle's z axis towards the wanted thrust vector `F`.
//!
//! The direction `n` of `F` turns at the rate `n × F'/|F|`, whose derivative is `n × (F'' - 2(n·F')n')/|F|`. Both are fed
//! forward. The tilt error adds to the wanted body rate, and the error of that rate gives the angular acceleration. Yaw
//! has a separate and slower loop, so a yaw error never disturbs the tilt.

use nalgebra::{UnitQuaternion, Vector3};

use crate::GRAVITY;
use crate::dynamics::multirotor::limits::{Limits, MIN_LIFT};
use crate::math::rotation::rotation_between_directions;
use crate::prediction::multirotor::MultirotorPreview;
use crate::tracking::geometric::ThrustDemand;
use crate::tracking::geometric_gains::GeometricGains;

/// As the tilt error grows from the first of these angles to the second, in radians, holding the height takes priority
/// over pushing in the wanted direction. Ordinary tracking leaves smaller errors.
const UPSET_BEGINS: f64 = 0.3;
const UPSET_COMPLETE: f64 = 0.7;
/// The thrust makes up fully for a tilt with this cosine, which is 45°. Beyond that it would mostly push sideways.
const LEAST_COMPENSATED_COSINE: f64 = 0.7;
/// The fastest correction of a yaw error, rad/s. A faster one would take torque that the tilt needs.
const MAX_YAW_CORRECTION: f64 = 2.0;

/// What the motors should give.
pub(crate) struct MotorDemand {
    /// The thrust over the mass, m/s².
    pub thrust: f64,
    /// The angular acceleration in the body frame, rad/s².
    pub rotation: Vector3<f64>,
    /// The planned change of the body rate between the predicted state and the time when the command has its effect.
    pub rate_change: Vector3<f64>,
    /// The wanted yaw rate, rad/s.
    pub yaw_rate: f64,
    /// The tracking error `s` on which the rotation channel adapts, rad/s.
    pub tracking_error: Vector3<f64>,
}

/// `residual` is the estimate of the rotation channel, which the angular acceleration cancels.
pub(crate) fn attitude_control(
    preview: &MultirotorPreview,
    demand: &ThrustDemand,
    residual: Vector3<f64>,
    gains: &GeometricGains,
    limits: &Limits,
) -> MotorDemand {
    let MultirotorPreview { body, horizon, lead, setpoint } = preview;
    let to_body = |world: Vector3<f64>| body.q_world_body.inverse_transform_vector(&world);

    // The feed-forward describes the unlimited thrust vector, so it is reduced as far as the limits have changed that.
    let reduction = 1.0 + demand.withheld.norm();
    let size = demand.vector.norm().max(GRAVITY / 2.0) * reduction;
    let direction = demand.vector.normalize();
    let direction_rate = (demand.rate - direction * direction.dot(&demand.rate)) / size;
    let tilt_acceleration = direction.cross(&(demand.curvature - direction_rate * (2.0 * direction.dot(&demand.rate))))
        / size
        + direction_rate * body.body_rate.z;
    let planned_rate = to_body(direction.cross(&direction_rate)).xy().push(setpoint.yaw_rate * direction.z);
    let planned_rotation = to_body(tilt_acceleration).xy().push(0.0);

    let axis = body.axis();
    let mut attitude_error = to_body(rotation_between_directions(axis, direction));
    attitude_error.z = yaw_error(body.q_world_body, setpoint.yaw + setpoint.yaw_rate * horizon);
    let tilt_error = attitude_error.xy().norm();
    // Under a slew limit, the vehicle turns no faster than it can stop again with half of that limit.
    let max_correction = limits.max_correction.min(limits.slew.map_or(f64::MAX, |slew| (slew * tilt_error).sqrt()));
    let correction = (attitude_error.xy() * gains.attitude).cap_magnitude(max_correction);
    let tilt_rate = (planned_rate.xy() + correction).cap_magnitude(limits.max_body_rate);
    let yaw_rate = planned_rate.z + (gains.yaw * attitude_error.z).clamp(-MAX_YAW_CORRECTION, MAX_YAW_CORRECTION);
    let yaw_rate = yaw_rate.clamp(-limits.max_body_rate, limits.max_body_rate);
    let rate_error = tilt_rate.push(yaw_rate) - body.body_rate;

    // The thrust is the part of `F` along the body's axis, both as they will be when the motors have responded.
    let remaining = lead - horizon;
    let later_axis = axis + (body.q_world_body * body.body_rate).cross(&axis) * remaining;
    let thrust = (demand.vector + demand.rate * remaining / reduction).dot(&later_axis.normalize());
    MotorDemand {
        thrust: thrust.max(least_thrust(demand.vector.z, axis.z, tilt_error)),
        rotation: planned_rotation - residual + (rate_error.xy() * gains.body_rate).push(rate_error.z * gains.yaw_rate),
        rate_change: planned_rotation * remaining,
        yaw_rate,
        tracking_error: body.body_rate - planned_rate - attitude_error * gains.rotation_blend,
    }
}

/// The angle about the body's z axis that would point its nose towards the heading `yaw`.
fn yaw_error(q_world_body: UnitQuaternion<f64>, yaw: f64) -> f64 {
    let (sin, cos) = yaw.sin_cos();
    let left = q_world_body.inverse_transform_vector(&Vector3::new(-sin, cos, 0.0));
    (-left.x).atan2(left.y)
}

/// The least thrust over mass for a vehicle that is tilted `tilt_error` radians away from its wanted direction.
///
/// The projection of `F` on its axis would let such a vehicle fall. So it keeps the vertical part `lift`, at the cost of
/// being pushed sideways. `cosine` is that of its tilt from the vertical. On its side or its back it keeps a little
/// thrust, because rotors that give no thrust give no torque either.
fn least_thrust(lift: f64, cosine: f64, tilt_error: f64) -> f64 {
    let share = ((tilt_error - UPSET_BEGINS) / (UPSET_COMPLETE - UPSET_BEGINS)).clamp(0.0, 1.0);
    let compensation = cosine.max(0.0) / cosine.powi(2).max(LEAST_COMPENSATED_COSINE * LEAST_COMPENSATED_COSINE);
    share * (lift * compensation).max(2.0 * MIN_LIFT)
}
