//! Where the multirotor should be: the plant's reference if it sends one, else the configured trajectory.

use std::f64::consts::{PI, TAU};

use nalgebra::Vector3;

use crate::signal::Reference;
use crate::trajectory::{EASE, Trajectory, mix, still};
use crate::vehicle::slope::Slope;

/// Seconds for which a supplied reference is carried forward when the next states have none.
const PATIENCE: f64 = 0.25;
/// The mean speed at which a distant trajectory is joined, m/s.
const JOINING_SPEED: f64 = 0.7;

#[derive(Clone, Copy, Default)]
pub struct Setpoint {
    /// Position, velocity, acceleration, jerk and snap.
    pub motion: [Vector3<f64>; 5],
    pub yaw: f64,
    pub yaw_rate: f64,
}

impl Setpoint {
    /// The derivative of this `order`, `seconds` later, by Taylor's series.
    pub(super) fn later(&self, order: usize, seconds: f64) -> Vector3<f64> {
        let rest = (order..4).rev();
        rest.fold(self.motion[4], |sum, n| self.motion[n] + sum * (seconds / (n - order + 1) as f64))
    }
}

pub(super) fn wrapped(angle: f64) -> f64 {
    (angle + PI).rem_euclid(TAU) - PI
}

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
        let axes = [0, 1, 2].map(|axis| {
            mix(still(self.from[axis]), trajectory.sample(t, axis, self.home[axis], EASE), t, self.seconds)
        });
        std::array::from_fn(|order| Vector3::from_fn(|axis, _| axes[axis][order]))
    }
}

enum Source {
    Nothing,
    Plant { at: f64, slopes: [Slope; 4] },
    Trajectory { since: f64, departure: Departure },
}

pub(super) struct Guidance {
    trajectory: Trajectory,
    source: Source,
    setpoint: Setpoint,
}

impl Guidance {
    pub fn new(trajectory: Trajectory) -> Self {
        Self { trajectory, source: Source::Nothing, setpoint: Setpoint::default() }
    }

    /// The vehicle is at `position` with this `heading`, which it keeps until a reference gives a yaw.
    pub fn update(
        &mut self,
        t: f64,
        reference: Option<&Reference>,
        position: Vector3<f64>,
        heading: impl Fn() -> f64,
    ) -> Setpoint {
        if let Source::Nothing = self.source {
            self.setpoint.yaw = heading();
        }
        match (reference, &self.source) {
            (Some(reference), _) => self.follow(t, reference),
            (None, Source::Plant { at, .. }) if t - at <= PATIENCE => {
                return Setpoint {
                    motion: std::array::from_fn(|order| self.setpoint.later(order, t - at)),
                    ..self.setpoint
                };
            }
            (None, Source::Trajectory { since, departure }) => {
                self.setpoint.motion = departure.motion(&self.trajectory, t - since)
            }
            (None, _) => {
                let departure = Departure::new(&self.trajectory, position, position);
                self.setpoint =
                    Setpoint { motion: departure.motion(&self.trajectory, 0.0), yaw_rate: 0.0, ..self.setpoint };
                self.source = Source::Trajectory { since: t, departure };
            }
        }
        self.setpoint
    }

    /// The first derivative that the plant leaves out is taken from the one before it. Later ones are zero.
    fn follow(&mut self, t: f64, reference: &Reference) {
        let last = self.setpoint;
        let mut next = Setpoint { yaw: reference.yaw.unwrap_or(last.yaw), ..Setpoint::default() };
        next.motion[0] = reference.position;
        for (order, derivative) in reference.derivatives.iter().enumerate() {
            next.motion[order + 1] = derivative.unwrap_or_default();
        }
        let mut slopes = [Slope::default(); 4];
        if let Source::Plant { at, slopes: before } = self.source {
            slopes = before;
            if let Some(order) = reference.derivatives.iter().position(Option::is_none) {
                let change = next.motion[order] - last.motion[order];
                next.motion[order + 1] = Vector3::from_fn(|axis, _| slopes[axis].update(change[axis], t - at));
            }
            next.yaw_rate = slopes[3].update(wrapped(next.yaw - last.yaw), t - at);
        }
        (self.setpoint, self.source) = (next, Source::Plant { at: t, slopes });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn supply(guidance: &mut Guidance, t: f64, x: f64, yaw: f64) -> Setpoint {
        let reference =
            Reference { position: Vector3::new(x, 0.0, 1.0), derivatives: [None; 4], yaw: Some(wrapped(yaw)) };
        guidance.update(t, Some(&reference), Vector3::zeros(), || 0.0)
    }

    #[test]
    fn a_moving_position_gets_its_velocity_and_a_jump_does_not() {
        let mut guidance = Guidance::new(Trajectory::default());
        for tick in 0..200 {
            let t = f64::from(tick) * 0.01;
            let setpoint = supply(&mut guidance, t, 0.5 * t + if tick >= 100 { 3.0 } else { 0.0 }, 2.0 * t);
            if tick > 30 {
                assert!((setpoint.motion[1].x - 0.5).abs() < 1e-3 && (setpoint.yaw_rate - 2.0).abs() < 1e-3, "at {t}");
            }
        }
    }

    #[test]
    fn when_the_reference_stops_the_trajectory_starts_from_the_vehicle() {
        let mut guidance = Guidance::new(Trajectory::default());
        supply(&mut guidance, 0.0, 1.0, 0.0);
        let here = Vector3::new(2.0, 0.0, 1.0);
        assert_eq!(guidance.update(0.1, None, here, || 0.0).motion[0].x, 1.0);
        assert_eq!(guidance.update(0.5, None, here, || 0.0).motion[0], here);
    }
}
