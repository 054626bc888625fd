//! The safety filter of a multirotor. It changes the wanted thrust vector as little as the fence and the limits on thrust
//! and tilt allow.

use nalgebra::Vector3;

use super::fence::Fence;
use crate::dynamics::multirotor::body::{Body, UP};
use crate::dynamics::multirotor::limits::Limits;
use crate::tracking::anti_windup::without_windup;
use crate::tracking::geometric::ThrustDemand;

/// The fence counts as acting on an axis when it changes the thrust vector by more than this, in m/s².
const FENCE_ACTS: f64 = 0.1;

/// `residual` is the estimate of the force channel, and `bandwidth` is the position loop's velocity gain, in 1/s.
pub(crate) fn filter_thrust(
    demand: &mut ThrustDemand,
    body: &Body,
    residual: Vector3<f64>,
    fence: Option<Fence>,
    limits: &Limits,
    bandwidth: f64,
) {
    // The fence limits the acceleration, which is the thrust vector plus the acceleration without thrust.
    let (wanted, without_thrust) = (demand.vector, residual - UP);
    let fenced = fence.map_or(wanted, |fence| {
        fence.filter(body.position, body.velocity, wanted + without_thrust, bandwidth) - without_thrust
    });
    demand.vector = limits.nearest_thrust(fenced);
    demand.withheld = wanted - demand.vector;
    demand.tracking_error = Vector3::from_fn(|axis, _| {
        let (error, cut) = (demand.tracking_error[axis], wanted[axis] - fenced[axis]);
        // If the fence brakes for a wall that the vehicle is moving away from, the residual's estimate is wrong. The
        // estimate must then be allowed to shrink, although that looks like windup.
        let misled = cut.abs() > FENCE_ACTS && body.velocity[axis] * cut < 0.0;
        if misled && error * residual[axis] < 0.0 { error } else { without_windup(error, demand.withheld[axis]) }
    });
}
