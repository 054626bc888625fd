//! The transition from a hover onto a configured trajectory, which may start somewhere else and in motion.

use nalgebra::Vector3;

use super::derivatives::{TRANSITION_SECONDS, constant, transition};
use super::trajectory::Trajectory;

/// The mean speed at which a multirotor flies to the start of a distant trajectory, in m/s. The peak is 2.5 times as
/// high, so the value trades the time that this takes against a speed that is safe indoors.
pub(super) const TRANSIT_SPEED: f64 = 0.7;

/// A smooth path from rest at one point onto a trajectory, and then along that trajectory.
#[derive(Clone, Copy)]
pub struct TrajectoryEntry {
    default_centre: Vector3<f64>,
    from: Vector3<f64>,
    /// The seconds that the transition takes.
    duration: f64,
}

impl TrajectoryEntry {
    /// Plans the transition from rest at `from`. A trajectory that has no centre is flown around `default_centre`.
    pub fn new(trajectory: &Trajectory, default_centre: Vector3<f64>, from: Vector3<f64>) -> Self {
        let start =
            Vector3::from_fn(|axis, _| trajectory.sample(0.0, axis, default_centre[axis], TRANSITION_SECONDS)[0]);
        Self { default_centre, from, duration: TRANSITION_SECONDS.max((start - from).norm() / TRANSIT_SPEED) }
    }

    /// Returns the position and its first four derivatives, `t` seconds after the transition began.
    pub fn motion(&self, trajectory: &Trajectory, t: f64) -> [Vector3<f64>; 5] {
        // Every waypoint must be visited, so their times start only when the vehicle has reached the first one.
        let start_delay = if matches!(trajectory, Trajectory::Waypoints(_)) { self.duration } else { 0.0 };
        let sample =
            |axis: usize| trajectory.sample(t - start_delay, axis, self.default_centre[axis], TRANSITION_SECONDS);
        let axes = [0, 1, 2].map(|axis| transition(constant(self.from[axis]), sample(axis), t, self.duration));
        std::array::from_fn(|order| Vector3::from_fn(|axis, _| axes[axis][order]))
    }
}
