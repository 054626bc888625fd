//! Where the multirotor should be in each phase, and how it gets from one reference to the next without a jolt.

use std::f64::consts::{PI, TAU};

use nalgebra::Vector3;

use super::body::Body;
use crate::signal::Reference;
use crate::supervisor::{Phase, Supervisor};
use crate::trajectory::{BINOMIAL, EASE, Trajectory, mix, still};
use crate::vehicle::slope::Slope;

/// The mean speed at which a distant trajectory is joined, m/s.
const JOINING_SPEED: f64 = 0.7;
/// The gap between an old reference and a new one closes with four poles at this rate, rad/s, or slower if it is wide.
const CLOSING_RATE: f64 = 3.0;
/// A vehicle that has lost its state sinks at this speed by its model, m/s. It also keeps this much acceleration,
/// m/s², since drag that the model does not know would otherwise stop it.
const SINKING: (f64, f64) = (0.5, 0.3);

#[derive(Clone, Copy, Default)]
pub(super) struct Setpoint {
    /// Position, velocity, acceleration, jerk and snap.
    pub motion: [Vector3<f64>; 5],
    pub yaw: f64,
    pub yaw_rate: f64,
}

impl Setpoint {
    /// The derivative of this `order`, `seconds` later, by Taylor's series.
    #[inline(always)]
    pub(super) fn later(&self, order: usize, seconds: f64) -> Vector3<f64> {
        let rest = (order..4).rev();
        rest.fold(self.motion[4], |sum, n| {
            self.motion[n] + sum * (seconds * [1.0, 1.0 / 2.0, 1.0 / 3.0, 1.0 / 4.0][n - order])
        })
    }

    fn shifted(&self, seconds: f64) -> [Vector3<f64>; 5] {
        if seconds == 0.0 { self.motion } else { std::array::from_fn(|order| self.later(order, seconds)) }
    }
}

fn wrapped(angle: f64) -> f64 {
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
        // Waypoints have times of their own, which begin once the first is reached.
        let wait = if matches!(trajectory, Trajectory::Waypoints(_)) { self.seconds } else { 0.0 };
        let sample = |axis: usize| trajectory.sample(t - wait, axis, self.home[axis], EASE);
        let axes = [0, 1, 2].map(|axis| mix(still(self.from[axis]), sample(axis), t, self.seconds));
        std::array::from_fn(|order| Vector3::from_fn(|axis, _| axes[axis][order]))
    }
}

/// What is left of the gap between two references: `e^(-rate·t)` times a cubic.
#[derive(Clone, Copy, Default)]
struct Gap {
    since: f64,
    rate: f64,
    cubic: Setpoint,
}

/// The derivatives of `e^(rate·t)·x(t)`, divided by that exponential, from those of `x`.
fn weighted(x: [Vector3<f64>; 5], rate: f64) -> [Vector3<f64>; 5] {
    std::array::from_fn(|n| (0..=n).map(|k| x[k] * (BINOMIAL[n][k] * rate.powi((n - k) as i32))).sum())
}

impl Gap {
    fn new(since: f64, gap: [Vector3<f64>; 5]) -> Self {
        let rate = CLOSING_RATE / gap[0].norm().max(1.0).sqrt();
        let mut cubic = Setpoint { motion: weighted(gap, rate), ..Setpoint::default() };
        cubic.motion[4] = Vector3::zeros();
        Self { since, rate, cubic }
    }

    fn add_to(&self, setpoint: &mut Setpoint, t: f64) {
        let elapsed = t - self.since;
        if self.rate > 0.0 && self.rate * elapsed < 30.0 {
            let gap = weighted(self.cubic.shifted(elapsed), -self.rate);
            setpoint
                .motion
                .iter_mut()
                .zip(gap)
                .for_each(|(derivative, gap)| *derivative += gap * (-self.rate * elapsed).exp());
        }
    }
}

#[derive(Clone, Copy, Default)]
enum Leg {
    /// Wherever the vehicle is, since we are not flying it there.
    #[default]
    Pinned,
    Supplied {
        at: f64,
        last: Setpoint,
        slopes: [Slope; 4],
    },
    Trajectory(Departure),
    Rise {
        from: Vector3<f64>,
        height: f64,
        seconds: f64,
    },
    Line {
        from: Vector3<f64>,
        velocity: Vector3<f64>,
    },
}

#[derive(Clone, Copy, Default)]
pub(super) struct Course {
    /// The reference of the last tick, and that tick's time and phase.
    pub flown: Setpoint,
    at: f64,
    phase: Phase,
    leg: Leg,
    since: f64,
    gap: Gap,
    home: Option<Vector3<f64>>,
    /// How far the estimator's jumps have moved the frame of our own references.
    moved: Vector3<f64>,
}

impl Course {
    pub fn has_risen(&self, t: f64) -> bool {
        matches!(self.leg, Leg::Rise { seconds, .. } if t - self.since >= seconds)
    }

    /// The estimator has jumped by this much, and the references follow so that the vehicle does not.
    pub fn shift(&mut self, position: Vector3<f64>, yaw: f64) {
        self.moved += position;
        self.flown.motion[0] += position;
        self.flown.yaw += yaw;
    }

    pub fn update(
        &mut self,
        t: f64,
        supervisor: &Supervisor,
        reference: Option<&Reference>,
        body: &Body,
        trajectory: &Trajectory,
    ) -> Setpoint {
        let phase = supervisor.phase;
        let reference = reference.filter(|_| phase == Phase::Mission);
        let begins = phase != self.phase || (reference.is_some() && !matches!(self.leg, Leg::Supplied { .. }));
        let pinned = matches!(self.leg, Leg::Pinned);
        if pinned || !phase.is_flying() {
            let sinking = SINKING.0 + if phase == self.phase { SINKING.1 * (t - self.since) } else { 0.0 };
            let velocity = if phase == Phase::Descending { body.velocity.xy().push(-sinking) } else { body.velocity };
            let motion = [body.position, velocity, Vector3::zeros(), Vector3::zeros(), Vector3::zeros()];
            (self.flown, self.at) = (Setpoint { motion, yaw: body.heading(), yaw_rate: 0.0 }, t);
        }
        let old = self.flown.shifted(if begins { t - self.at } else { 0.0 });
        if begins {
            (self.phase, self.since, self.gap) = (phase, t, Gap::default());
            self.leg = self.begin(supervisor, reference.is_some(), old, trajectory);
        }
        self.at = t;
        let mut setpoint = self.sample(t, reference, trajectory);
        // A plant that sends a reference from its first state on gets just that reference.
        if begins && phase.is_flying() && (t > 0.0 || reference.is_none()) {
            self.gap = Gap::new(t, std::array::from_fn(|order| old[order] - setpoint.motion[order]));
        }
        self.gap.add_to(&mut setpoint, t);
        setpoint
    }

    fn begin(
        &mut self,
        supervisor: &Supervisor,
        supplied: bool,
        old: [Vector3<f64>; 5],
        trajectory: &Trajectory,
    ) -> Leg {
        let from = old[0] - self.moved;
        let stop = from + old[1] * (1.5 / CLOSING_RATE);
        match supervisor.phase {
            Phase::Mission if supplied => {
                Leg::Supplied { at: self.since, last: Setpoint::default(), slopes: Default::default() }
            }
            Phase::Mission => Leg::Trajectory(Departure::new(trajectory, *self.home.get_or_insert(from), from)),
            Phase::TakeOff => {
                let height = supervisor.settings.take_off_height;
                Leg::Rise { from, height, seconds: (height / JOINING_SPEED).max(0.75 * EASE) }
            }
            Phase::Hold => Leg::Line { from: stop, velocity: Vector3::zeros() },
            Phase::Landing => Leg::Line { from: stop, velocity: Vector3::z() * -supervisor.settings.landing_speed },
            _ => Leg::Pinned,
        }
    }

    fn sample(&mut self, t: f64, reference: Option<&Reference>, trajectory: &Trajectory) -> Setpoint {
        let (elapsed, mut setpoint) = (t - self.since, Setpoint { yaw: self.flown.yaw, ..Setpoint::default() });
        match &mut self.leg {
            Leg::Pinned => return self.flown,
            Leg::Supplied { at, last, slopes } => {
                if let Some(reference) = reference {
                    (*last, *at) = (complete(reference, setpoint.yaw, last, slopes, t - *at), t);
                }
                return Setpoint { motion: last.shifted(t - *at), ..*last };
            }
            Leg::Trajectory(departure) => setpoint.motion = departure.motion(trajectory, elapsed),
            Leg::Rise { from, height, seconds } => {
                setpoint.motion = mix(still(0.0), still(*height), elapsed, *seconds).map(|rise| Vector3::z() * rise);
                setpoint.motion[0] += *from;
            }
            Leg::Line { from, velocity } => {
                setpoint.motion[..2].copy_from_slice(&[*from + *velocity * elapsed, *velocity])
            }
        }
        setpoint.motion[0] += self.moved;
        setpoint
    }
}

/// The first derivative that the plant leaves out is taken from the one before it. Later ones are zero.
fn complete(reference: &Reference, yaw: f64, last: &Setpoint, slopes: &mut [Slope; 4], dt: f64) -> Setpoint {
    let mut next = Setpoint { yaw: reference.yaw.unwrap_or(yaw), ..Setpoint::default() };
    next.motion[0] = reference.position;
    for (order, derivative) in reference.derivatives.iter().enumerate() {
        next.motion[order + 1] = derivative.unwrap_or_default();
    }
    if dt > 0.0 {
        if let Some(order) = reference.derivatives.iter().position(Option::is_none) {
            let change = next.motion[order] - last.motion[order];
            next.motion[order + 1] = Vector3::from_fn(|axis, _| slopes[axis].update(change[axis], dt));
        }
        next.yaw_rate = slopes[3].update(wrapped(next.yaw - last.yaw), dt);
    }
    next
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_moving_position_gets_its_velocity_and_a_jump_or_a_wrap_of_the_yaw_does_not() {
        let (mut last, mut slopes) = (Setpoint::default(), Default::default());
        for tick in 0..200 {
            let t = f64::from(tick) * 0.01;
            let position = Vector3::x() * (0.5 * t + if tick >= 100 { 3.0 } else { 0.0 });
            last = complete(
                &Reference { position, derivatives: [None; 4], yaw: Some(wrapped(2.0 * t)) },
                0.0,
                &last,
                &mut slopes,
                0.01,
            );
            assert!(
                tick < 30 || ((last.motion[1].x - 0.5).abs() < 1e-3 && (last.yaw_rate - 2.0).abs() < 1e-3),
                "at {t}"
            );
        }
    }

    #[test]
    fn a_gap_starts_as_it_was_given_and_closes_smoothly() {
        let given = [1.0, -2.0, 3.0, 5.0, 0.0].map(Vector3::repeat);
        let at = |t: f64| {
            let mut setpoint = Setpoint::default();
            Gap::new(0.0, given).add_to(&mut setpoint, t);
            setpoint.motion
        };
        for (order, given) in given[..4].iter().enumerate() {
            assert!((at(0.0)[order] - given).norm() < 1e-9 && at(9.0)[order].norm() < 1e-4);
            assert!(((at(0.5 + 1e-6)[order] - at(0.5 - 1e-6)[order]) / 2e-6 - at(0.5)[order + 1]).norm() < 1e-4);
        }
    }
}
