//! How a configured trajectory is joined from wherever the vehicle is.

use nalgebra::Vector3;

use super::jet::{EASE, mix, still};
use super::trajectory::Trajectory;

/// The mean speed at which a distant trajectory is joined, m/s.
pub(crate) const JOINING_SPEED: f64 = 0.7;

/// A trajectory, joined smoothly from rest at `from`.
#[derive(Clone, Copy)]
pub struct Departure {
    home: Vector3<f64>,
    from: Vector3<f64>,
    seconds: f64,
}

impl Departure {
    /// `home` is where a trajectory without a centre of its own is flown.
    pub fn new(trajectory: &Trajectory, home: Vector3<f64>, from: Vector3<f64>) -> Self {
        let start = Vector3::from_fn(|axis, _| trajectory.sample(0.0, axis, home[axis], EASE)[0]);
        Self { home, from, seconds: EASE.max((start - from).norm() / JOINING_SPEED) }
    }

    /// Position and its first four derivatives, `t` seconds after the departure.
    pub fn motion(&self, trajectory: &Trajectory, t: f64) -> [Vector3<f64>; 5] {
        // Waypoints have times of their own, which begin once the first is reached.
        let wait = if matches!(trajectory, Trajectory::Waypoints(_)) { self.seconds } else { 0.0 };
        let sample = |axis: usize| trajectory.sample(t - wait, axis, self.home[axis], EASE);
        let axes = [0, 1, 2].map(|axis| mix(still(self.from[axis]), sample(axis), t, self.seconds));
        std::array::from_fn(|order| Vector3::from_fn(|axis, _| axes[axis][order]))
    }
}
