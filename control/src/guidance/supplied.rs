//! The reference that a plant supplies, completed with the derivatives that it leaves out and carried on between samples.
//!
//! A planner is often slower than the states, and its last sample is then repeated or left out. Only a reference that
//! has changed is a new sample. Between samples the last one is extrapolated, and if no other follows, it is held.

use std::f64::consts::{PI, TAU};

use nalgebra::Vector3;

use super::smoother::Discontinuity;
use crate::math::differentiator::Differentiator;
use crate::signal::Reference;
use crate::signal::setpoint::Setpoint;

/// Positions that are further apart than this many seconds are steps, and imply no velocity. A sample that has its own
/// velocity is extrapolated for up to twice as long.
const LONGEST_INTERVAL: f64 = 0.27;
/// A sample is a step if its position is further from its prediction than this many metres, plus what this acceleration,
/// in m/s², adds between samples. The feedback takes a smaller jump with a tilt of about 10°.
const POSITION_JUMP: f64 = 0.04;
const PLAUSIBLE_ACCELERATION: f64 = 20.0;
/// It is also a step if its velocity, acceleration, jerk or snap is further from the prediction than this, in SI units.
/// Each is what a vehicle can make up within a few tenths of a second.
const DERIVATIVE_JUMPS: [f64; 4] = [2.0, 15.0, 200.0, 4000.0];
/// The poles of the filter that finds the derivatives of a slow reference, rad/s. They are twice as fast as the
/// smoother's, which removes the noise of uneven sampling.
const TRACKER_BANDWIDTH: f64 = 22.0;
/// In discrete time they stay above this, so that the filter always averages over a few samples.
const FASTEST_POLE: f64 = 0.25;

fn wrapped(angle: f64) -> f64 {
    (angle + PI).rem_euclid(TAU) - PI
}

#[derive(Clone, Copy)]
pub(crate) struct Supplied {
    sample: Option<Reference>,
    /// That sample with all its derivatives.
    completed: Setpoint,
    /// What the sample before it predicted for the same instant.
    predicted: Setpoint,
    /// Seconds since it came, and between it and the one before.
    age: f64,
    interval: f64,
    /// Whether it was a step.
    stepped: bool,
    /// Of x, y, z and the yaw.
    slopes: [Differentiator; 4],
}

impl Supplied {
    /// The vehicle keeps this `yaw` until the plant sends one.
    pub fn new(yaw: f64) -> Self {
        Self {
            sample: None,
            completed: Setpoint::at_rest(Vector3::zeros(), yaw),
            predicted: Setpoint::default(),
            age: f64::INFINITY,
            interval: f64::INFINITY,
            stepped: false,
            slopes: Default::default(),
        }
    }

    /// Returns the target `dt` seconds after the last, and whether it fails to follow on from that.
    pub fn update(&mut self, reference: Option<&Reference>, dt: f64) -> (Setpoint, Option<Discontinuity>) {
        self.age += dt;
        let jump = match reference {
            Some(reference) if Some(reference) != self.sample.as_ref() => self.take(reference, dt),
            // The supervisor ends a mission whose reference is missing, but cannot tell a repeated one from a hover.
            Some(_) if self.age > (2.0 * self.interval + dt).min(2.0 * LONGEST_INTERVAL) => {
                let moving = self.completed.motion[1..].iter().any(|derivative| *derivative != Vector3::zeros());
                self.completed = Setpoint::at_rest(self.completed.motion[0], self.completed.yaw);
                moving.then_some(Discontinuity::Step)
            }
            _ => None,
        };
        (self.completed.advanced(self.age), jump)
    }

    fn take(&mut self, reference: &Reference, dt: f64) -> Option<Discontinuity> {
        let (last, interval) = (self.completed, std::mem::take(&mut self.age));
        let mut next = Setpoint::at_rest(reference.position, reference.yaw.unwrap_or(last.yaw));
        for (order, derivative) in reference.derivatives.iter().enumerate() {
            next.motion[order + 1] = derivative.unwrap_or_default();
        }
        let follows_on = interval > 0.0 && interval <= LONGEST_INTERVAL;
        let with_every_state = interval < 1.5 * dt;
        let predicted = last.advanced(interval.min(LONGEST_INTERVAL));
        // A slow sample waits up to one state to be seen, and has moved on meanwhile.
        let waited = if with_every_state { 0.0 } else { predicted.motion[1].norm() * dt };
        let reach = POSITION_JUMP + waited + PLAUSIBLE_ACCELERATION * interval * interval / 2.0;
        // The return from a wild sample that was a step must be one too, or its jump would stay in the reference.
        let share = if self.stepped && with_every_state { 0.5 } else { 1.0 };
        let misses = |predicted: &Setpoint| {
            let mut derivatives = reference.derivatives.iter().zip(&predicted.motion[1..]).zip(DERIVATIVE_JUMPS);
            (reference.position - predicted.motion[0]).norm() > reach
                || derivatives.any(|((given, predicted), most)| {
                    given.is_some_and(|given| (given - predicted).norm() > share * most)
                })
        };
        // A wild sample that was just too small to be a step must not make one of the return from it.
        let step = !follows_on || (misses(&predicted) && (self.stepped || misses(&self.predicted.advanced(interval))));
        self.predicted = predicted;

        let first_missing = |reference: &Reference| reference.derivatives.iter().position(Option::is_none);
        if !follows_on {
            self.slopes = Default::default();
        } else if let Some(order) = first_missing(reference) {
            if self.sample.as_ref().and_then(first_missing) != Some(order) {
                (0..3).for_each(|axis| {
                    self.slopes[axis] = Differentiator::starting_at(predicted.motion[order + 1][axis])
                });
            }
            let change = next.motion[order] - last.motion[order];
            let slope = Vector3::from_fn(|axis, _| self.slopes[axis].update(change[axis], interval));
            match (with_every_state, step) {
                (true, _) => next.motion[order + 1] = slope,
                // Two steps in a row are the start of a motion, and one alone leaves the motion as it was.
                (false, _) if self.stepped && (step || self.interval > LONGEST_INTERVAL) => {
                    next.motion[order + 1] = change / interval;
                }
                (false, true) => next.motion[order + 1] = predicted.motion[order + 1],
                (false, false) => track(&mut next, &predicted, order, interval),
            }
        }
        if follows_on {
            next.yaw_rate = self.slopes[3].update(wrapped(next.yaw - last.yaw), interval);
        }
        (self.sample, self.completed, self.interval, self.stepped) = (Some(*reference), next, interval, step);
        if step {
            Some(Discontinuity::Step)
        } else {
            (!with_every_state).then_some(Discontinuity::NextSample(interval))
        }
    }
}

/// Estimates the two derivatives after the `order` that was supplied, by a critically damped α-β-γ filter with α = 1.
fn track(next: &mut Setpoint, predicted: &Setpoint, order: usize, interval: f64) {
    let pole = (-TRACKER_BANDWIDTH * interval).exp().max(FASTEST_POLE);
    let gamma = (1.0 - pole).powi(2);
    let gains = [(1.0 - pole * pole + gamma / 2.0) / interval, gamma / (interval * interval)];
    let innovation = next.motion[order] - predicted.motion[order];
    for (derivative, gain) in (order + 1..5).zip(gains) {
        next.motion[derivative] = predicted.motion[derivative] + innovation * gain;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_moving_position_gets_its_velocity_and_a_jump_or_a_wrap_of_the_yaw_does_not() {
        for states_per_sample in [1, 5] {
            let mut supplied = Supplied::new(0.0);
            for tick in 0..200 {
                let t = f64::from(tick - tick % states_per_sample) * 0.01;
                let position = Vector3::x() * (0.5 * t + if tick >= 100 { 3.0 } else { 0.0 });
                let reference = Reference { position, derivatives: [None; 4], yaw: Some(wrapped(2.0 * t)) };
                let (target, jump) = supplied.update(Some(&reference), 0.01);
                let right = (target.motion[1].x - 0.5).abs() < 1e-3 && (target.yaw_rate - 2.0).abs() < 1e-3;
                assert!(tick < 30 || (right && (jump == Some(Discontinuity::Step)) == (tick == 100)), "at {tick}");
            }
        }
    }
}
