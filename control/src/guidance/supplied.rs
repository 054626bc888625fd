//! Turns the reference samples that a plant supplies into a target for every tick.
//!
//! A planner often runs more slowly than the states arrive, and the plant then repeats its last sample or leaves it
//! out. So only a reference that has changed counts as a new sample. For each new sample, this module
//!
//! 1. decides whether it continues the previous one or is a step, by comparing it with that sample's extrapolation;
//! 2. estimates the derivatives that the planner left out, so that the controller can still feed them forward.
//!
//! Between samples, the last one is extrapolated by its Taylor series. If it keeps being repeated, it is held at rest.

use std::f64::consts::{PI, TAU};

use nalgebra::Vector3;

use super::smoother::Discontinuity;
use crate::math::differentiator::Differentiator;
use crate::signal::Reference;
use crate::signal::setpoint::Setpoint;

/// Samples that are more than this many seconds apart are separate steps, and no velocity is estimated from them. It
/// admits a planner of 4 Hz with some jitter.
const MAX_SAMPLE_INTERVAL: f64 = 0.27;
/// A repeated sample is extrapolated for this many sample intervals, which bridges one lost sample, and is then held.
const MAX_EXTRAPOLATED_INTERVALS: f64 = 2.0;
/// The planner runs at the rate of the states if its samples are less than this many ticks apart. It is half way
/// between one tick and two.
const FULL_RATE_TICKS: f64 = 1.5;
/// A sample is a step if its position differs from the extrapolation by more than this many metres, plus the allowances
/// for motion. The feedback absorbs a smaller jump with a tilt of about 10°.
const POSITION_STEP: f64 = 0.04;
/// The allowance for motion assumes that the reference may accelerate by this much between samples, in m/s². It is 2 g.
const PLAUSIBLE_ACCELERATION: f64 = 20.0;
/// A sample is also a step if its velocity, acceleration, jerk or snap differs from the extrapolation by more than
/// these values, in SI units. Each is what a vehicle can make up within a few tenths of a second.
const DERIVATIVE_STEPS: [f64; 4] = [2.0, 15.0, 200.0, 4000.0];
/// Directly after a step, those thresholds are multiplied by this. If the step was an outlier, the return from it must
/// count as a step too, or the outlier's jump would stay in the smoother's offset.
const THRESHOLD_FACTOR_AFTER_STEP: f64 = 0.5;
/// The bandwidth of the α-β-γ filter that estimates a slow planner's derivatives, in rad/s. It is about twice the
/// smoother's, which then removes the noise that uneven sampling causes.
const ESTIMATOR_BANDWIDTH: f64 = 22.0;
/// The filter's discrete-time poles are at least this, so that it averages a few samples however slow the planner is.
const MIN_ESTIMATOR_POLE: f64 = 0.25;

/// Returns the same angle in the range from -π to π.
fn wrapped(angle: f64) -> f64 {
    (angle + PI).rem_euclid(TAU) - PI
}

/// Returns the order of the highest derivative that `reference` gives without leaving out a lower one. The position has
/// order 0. Returns `None` if no derivative is missing.
fn highest_given_order(reference: &Reference) -> Option<usize> {
    reference.derivatives.iter().position(Option::is_none)
}

/// A sample that has just arrived.
struct Arrival<'a> {
    sample: &'a Reference,
    /// The seconds since the previous sample.
    interval: f64,
    /// Whether the planner is running at the rate of the states.
    at_full_rate: bool,
    /// The previous sample, extrapolated to this instant.
    prediction: Setpoint,
}

/// The latest sample of the plant's reference, and what is needed to interpret the next one.
#[derive(Clone, Copy)]
pub(super) struct SuppliedReference {
    /// The latest sample, as the plant sent it.
    sample: Option<Reference>,
    /// That sample with its missing derivatives filled in.
    completed: Setpoint,
    /// The extrapolation that the sample was compared with.
    prediction: Setpoint,
    /// The seconds since the sample arrived.
    age: f64,
    /// The seconds between the sample and the one before it.
    interval: f64,
    /// Whether the sample was a step.
    was_step: bool,
    /// For each axis, the differentiator of the highest derivative that the planner gives.
    differentiators: [Differentiator; 3],
    yaw_differentiator: Differentiator,
}

impl SuppliedReference {
    /// The target keeps the heading `yaw`, in radians, until the plant sends one.
    pub fn new(yaw: f64) -> Self {
        Self {
            sample: None,
            completed: Setpoint::at_rest(Vector3::zeros(), yaw),
            prediction: Setpoint::default(),
            age: f64::INFINITY,
            interval: f64::INFINITY,
            was_step: false,
            differentiators: Default::default(),
            yaw_differentiator: Differentiator::default(),
        }
    }

    /// Returns the target `dt` seconds after the previous one, and the kind of jump if it does not continue that one.
    pub fn update(&mut self, reference: Option<&Reference>, dt: f64) -> (Setpoint, Option<Discontinuity>) {
        self.age += dt;
        let max_age =
            (MAX_EXTRAPOLATED_INTERVALS * self.interval + dt).min(MAX_EXTRAPOLATED_INTERVALS * MAX_SAMPLE_INTERVAL);
        let jump = match reference {
            Some(sample) if Some(sample) != self.sample.as_ref() => self.accept(sample, dt),
            // The supervisor ends a mission whose reference is missing. It cannot tell a stalled planner from a hover,
            // so a repeated sample is stopped here.
            Some(_) if self.age > max_age => self.hold(),
            _ => None,
        };
        (self.completed.advanced(self.age), jump)
    }

    /// Puts the target at rest on the latest sample. That is a step if it was being extrapolated.
    fn hold(&mut self) -> Option<Discontinuity> {
        let was_moving = self.completed.motion[1..].iter().any(|derivative| *derivative != Vector3::zeros());
        self.completed = Setpoint::at_rest(self.completed.motion[0], self.completed.yaw);
        was_moving.then_some(Discontinuity::Step)
    }

    /// Makes `sample` the latest one, and returns the kind of jump that it causes.
    fn accept(&mut self, sample: &Reference, dt: f64) -> Option<Discontinuity> {
        let interval = std::mem::take(&mut self.age);
        let at_full_rate = interval < FULL_RATE_TICKS * dt;
        let prediction = self.completed.advanced(interval.min(MAX_SAMPLE_INTERVAL));
        let arrival = Arrival { sample, interval, at_full_rate, prediction };
        let is_consecutive = interval > 0.0 && interval <= MAX_SAMPLE_INTERVAL;
        let is_step = !is_consecutive || self.is_step(&arrival, dt);

        let mut next = Setpoint::at_rest(sample.position, sample.yaw.unwrap_or(self.completed.yaw));
        for (derivative, given) in next.motion[1..].iter_mut().zip(sample.derivatives) {
            *derivative = given.unwrap_or_default();
        }
        if is_consecutive {
            self.estimate_missing_derivatives(&mut next, &arrival, is_step);
            next.yaw_rate = self.yaw_differentiator.update(wrapped(next.yaw - self.completed.yaw), interval);
        } else {
            (self.differentiators, self.yaw_differentiator) = Default::default();
        }
        (self.sample, self.completed, self.prediction) = (Some(*sample), next, prediction);
        (self.interval, self.was_step) = (interval, is_step);
        if is_step { Some(Discontinuity::Step) } else { (!at_full_rate).then_some(Discontinuity::NextSample(interval)) }
    }

    /// Returns whether the new sample is too far from the extrapolation to be a continuation of the motion.
    fn is_step(&self, arrival: &Arrival, dt: f64) -> bool {
        let Arrival { sample, interval, at_full_rate, ref prediction } = *arrival;
        // A slow planner's sample waits for up to one tick before it is seen, and the reference moves meanwhile.
        let timing_error = if at_full_rate { 0.0 } else { prediction.motion[1].norm() * dt };
        let max_distance = POSITION_STEP + timing_error + PLAUSIBLE_ACCELERATION * interval * interval / 2.0;
        let factor = if self.was_step && at_full_rate { THRESHOLD_FACTOR_AFTER_STEP } else { 1.0 };
        let differs_from = |expected: &Setpoint| {
            let mut derivatives = sample.derivatives.iter().zip(&expected.motion[1..]).zip(DERIVATIVE_STEPS);
            (sample.position - expected.motion[0]).norm() > max_distance
                || derivatives.any(|((given, expected), threshold)| {
                    given.is_some_and(|given| (given - expected).norm() > factor * threshold)
                })
        };
        // If the previous sample was an outlier that was just too small to be a step, the return from it must not be
        // one either. So a sample that matches the extrapolation from two samples ago also passes.
        differs_from(prediction) && (self.was_step || differs_from(&self.prediction.advanced(interval)))
    }

    /// Fills in the first derivative that the planner left out. For a slow planner it also fills in the second.
    fn estimate_missing_derivatives(&mut self, next: &mut Setpoint, arrival: &Arrival, is_step: bool) {
        let Arrival { sample, interval, at_full_rate, ref prediction } = *arrival;
        let Some(given) = highest_given_order(sample) else { return };
        let missing = given + 1;
        if self.sample.as_ref().and_then(highest_given_order) != Some(given) {
            // The differentiators get another signal from now on, so they start from its predicted derivative.
            self.differentiators = [0, 1, 2].map(|axis| Differentiator::starting_at(prediction.motion[missing][axis]));
        }
        let change = next.motion[given] - self.completed.motion[given];
        let differentiated = Vector3::from_fn(|axis, _| self.differentiators[axis].update(change[axis], interval));
        // Two steps in a row, or a sample soon after the first of a sequence, show that a motion has started.
        let motion_starts = self.was_step && (is_step || self.interval > MAX_SAMPLE_INTERVAL);
        if at_full_rate {
            next.motion[missing] = differentiated;
        } else if motion_starts {
            next.motion[missing] = change / interval;
        } else if is_step {
            // A single step moves the path, and leaves the motion along it as it was.
            next.motion[missing] = prediction.motion[missing];
        } else {
            alpha_beta_gamma_update(next, prediction, given, interval);
        }
    }
}

/// Estimates the two derivatives above the order `given`, with a critically damped α-β-γ filter. Its α is one, because
/// the sample itself is exact.
fn alpha_beta_gamma_update(next: &mut Setpoint, prediction: &Setpoint, given: usize, interval: f64) {
    let pole = (-ESTIMATOR_BANDWIDTH * interval).exp().max(MIN_ESTIMATOR_POLE);
    let gamma = (1.0 - pole).powi(2);
    let beta = 1.0 - pole * pole + gamma / 2.0;
    let innovation = next.motion[given] - prediction.motion[given];
    for (order, gain) in (given + 1..5).zip([beta / interval, gamma / (interval * interval)]) {
        next.motion[order] = prediction.motion[order] + innovation * gain;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_estimated_rates_ignore_a_step_of_the_position_and_a_wrap_of_the_yaw() {
        for states_per_sample in [1, 5] {
            let mut supplied = SuppliedReference::new(0.0);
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
