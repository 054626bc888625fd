//! Geometric tracking control on SE(3), with tilt before yaw.
//!
//! The thrust vector that flies the reference is `F = a + g - f̂`. Its direction `n` turns at `n × F'/|F|`, with the
//! derivative `n × (F'' - 2(n·F')n')/|F|`, and both are fed forward. Position and velocity errors add to `F`; the
//! tilt error and then the rate error give the angular acceleration.

use nalgebra::{UnitQuaternion, Vector3};

use super::anti_windup::unwound;
use super::geometric_gains::GeometricGains;
use crate::GRAVITY;
use crate::adaptation::look_ahead::{CommandContext, Forecast};
use crate::dynamics::multirotor::airframe::Airframe;
use crate::dynamics::multirotor::body::UP;
use crate::math::rotation::turn_between;

/// A large position error is closed no faster than this, in m/s, and braked for at this, in m/s².
const APPROACH_SPEED: f64 = 3.0;
const APPROACH_BRAKING: f64 = 2.0;
/// The gains along the thrust are higher, and act on horizontal errors too when it is tilted. That share is limited to
/// this many m/s², or a large horizontal error would change the height.
const MAX_COUPLING: f64 = 4.0;
/// The thrust vector keeps this much upward part, in m/s², so that it has a direction.
const MIN_LIFT: f64 = 0.2 * GRAVITY;
/// Between these tilt errors, in radians, the height takes over from the direction. Tracking leaves smaller ones.
const UPSET: [f64; 2] = [0.3, 0.7];
/// Thrust makes up fully for a tilt with this cosine, which is 45°. Beyond that it mostly pushes sideways, and fades.
const STEEPEST_BOOST: f64 = 0.7;
const MAX_YAW_RATE: f64 = 2.0;

/// The limits that change in flight.
#[derive(Clone, Copy)]
pub(crate) struct Limits {
    /// The tangent of the largest tilt.
    pub max_slope: f64,
    /// The largest tilt rate with which a tilt error is corrected, rad/s.
    pub max_correction: f64,
    /// The autopilot's slew limit on the tilt rate, rad/s².
    pub slew: Option<f64>,
}

/// What the motors should give, and the errors that led there.
pub(crate) struct Demand {
    /// Over mass.
    pub thrust: f64,
    /// Angular acceleration in the body frame.
    pub rotation: Vector3<f64>,
    /// The body rate that the vehicle should have when the command is felt, less the one that it should have now.
    pub rate_change: Vector3<f64>,
    /// The yaw rate that it should have, rad/s.
    pub yaw_rate: f64,
    /// `B'Pe` of the force and of the rotation.
    pub force_error: Vector3<f64>,
    pub rotation_error: Vector3<f64>,
}

/// The angle about the body's own z axis that would point its nose towards `yaw`.
fn yaw_error(q_world_body: UnitQuaternion<f64>, yaw: f64) -> f64 {
    let (sin, cos) = yaw.sin_cos();
    let left = q_world_body.inverse_transform_vector(&Vector3::new(-sin, cos, 0.0));
    (-left.x).atan2(left.y)
}

/// The nearest thrust vector that the airframe may fly. Height comes before level motion.
fn limited(wanted: Vector3<f64>, airframe: &Airframe, max_slope: f64) -> Vector3<f64> {
    let most = airframe.max_thrust / airframe.mass;
    let lift = wanted.z.max(MIN_LIFT).min(0.97 * most);
    let level = wanted.xy().cap_magnitude((lift * max_slope).min((most * most - lift * lift).sqrt()));
    level.push(lift)
}

/// The least thrust of a vehicle that is tilted `tilt_error` away from where it should be. The part of the wanted vector
/// along its axis would let it fall, so it keeps its `lift` at the cost of being pushed sideways. `upright` is the
/// cosine of its tilt. On its side or back it keeps a little, since rotors that give no thrust give no torque either.
fn least_thrust(lift: f64, upright: f64, tilt_error: f64) -> f64 {
    let share = ((tilt_error - UPSET[0]) / (UPSET[1] - UPSET[0])).clamp(0.0, 1.0);
    let boost = upright.max(0.0) / upright.powi(2).max(STEEPEST_BOOST * STEEPEST_BOOST);
    share * (lift * boost).max(2.0 * MIN_LIFT)
}

pub(crate) fn demand(
    outlook: &CommandContext,
    forecast: &Forecast,
    gains: &GeometricGains,
    airframe: &Airframe,
    Limits { max_slope, max_correction, slew }: Limits,
) -> Demand {
    let CommandContext { body, offset, lead, setpoint, fence } = *outlook;
    let planned = setpoint.later(2, offset) + UP - forecast.force[0];
    let planned_rate = setpoint.later(3, offset) - forecast.force[1];
    let planned_curve = setpoint.later(4, lead) - forecast.force[2];

    let (off_path, off_speed) = (body.position - setpoint.later(0, offset), body.velocity - setpoint.later(1, offset));
    // The height's error is limited on its own, so that a large horizontal one does not crowd it out.
    let approach = |distance: f64| {
        APPROACH_SPEED.min((2.0 * APPROACH_BRAKING * distance).sqrt()) * gains.velocity[0] / gains.position[0].max(1e-9)
    };
    let most_height = approach(off_path.z.abs());
    let off_path =
        off_path.xy().cap_magnitude(approach(off_path.xy().norm())).push(off_path.z.clamp(-most_height, most_height));
    let feedback = off_path * gains.position[0] + off_speed * gains.velocity[0];
    let stiffer =
        off_path * (gains.position[1] - gains.position[0]) + off_speed * (gains.velocity[1] - gains.velocity[0]);
    let along = limited(planned, airframe, max_slope).normalize();
    let wanted = planned - feedback - along * along.dot(&stiffer.xy().cap_magnitude(MAX_COUPLING).push(stiffer.z));
    let free_fall = forecast.force[0] - UP;
    let safe = fence.map_or(wanted, |fence| {
        fence.filter(body.position, body.velocity, wanted + free_fall, gains.velocity[0]) - free_fall
    });
    let vector = limited(safe, airframe, max_slope);
    let withheld = wanted - vector;
    let force_error = off_speed + off_path * gains.force_blend;
    // A fence that brakes for a wall that the vehicle is leaving is misled by the estimate, so that may still shrink.
    let force_error = Vector3::from_fn(|axis, _| {
        let (error, cut) = (force_error[axis], wanted[axis] - safe[axis]);
        let needless = cut.abs() > 0.1 && body.velocity[axis] * cut < 0.0;
        if needless && error * forecast.force[0][axis] < 0.0 { error } else { unwound(error, withheld[axis]) }
    });

    // Turning with the plan helps only while the plan is being flown.
    let size = vector.norm().max(GRAVITY / 2.0) * (1.0 + withheld.norm());
    let direction = vector.normalize();
    let turning = (planned_rate - direction * direction.dot(&planned_rate)) / size;
    let tilt_rate = direction.cross(&turning);
    let spin = setpoint.yaw_rate * direction.z;
    let tilt_acceleration = direction.cross(&(planned_curve - turning * (2.0 * direction.dot(&planned_rate)))) / size
        + turning * body.body_rate.z;

    let to_body = |world: Vector3<f64>| body.q_world_body.inverse_transform_vector(&world);
    let axis = body.axis();
    let mut turn = to_body(turn_between(axis, direction));
    turn.z = yaw_error(body.q_world_body, setpoint.yaw + setpoint.yaw_rate * offset);
    let planned_body_rate = to_body(tilt_rate).xy().push(spin);
    // Under a slew limit, it turns no faster than it can stop again on half of that limit.
    let tilt_error = turn.xy().norm();
    let correction = (turn.xy() * gains.attitude)
        .cap_magnitude(slew.map_or(max_correction, |slew| max_correction.min((slew * tilt_error).sqrt())));
    let tilt = (planned_body_rate.xy() + correction).cap_magnitude(airframe.max_body_rate);
    let yaw_rate = spin + (gains.yaw * turn.z).clamp(-MAX_YAW_RATE, MAX_YAW_RATE);
    let yaw_rate = yaw_rate.clamp(-airframe.max_body_rate, airframe.max_body_rate);
    let off_rate = tilt.push(yaw_rate) - body.body_rate;
    let planned_rotation = to_body(tilt_acceleration).xy().push(0.0);

    let early = lead - offset;
    let axis_then = axis + (body.q_world_body * body.body_rate).cross(&axis) * early;
    let thrust = (vector + planned_rate * early / (1.0 + withheld.norm())).dot(&axis_then.normalize());
    Demand {
        thrust: thrust.max(least_thrust(vector.z, axis.z, tilt_error)),
        rotation: planned_rotation - forecast.rotation
            + (off_rate.xy() * gains.body_rate).push(off_rate.z * gains.yaw_rate),
        rate_change: planned_rotation * early,
        yaw_rate,
        force_error,
        rotation_error: body.body_rate - planned_body_rate - turn * gains.rotation_blend,
    }
}
