//! Turns a target that may jump, or leave the fence, into a reference that the vehicle can fly.
//!
//! The reference is the target plus a gap, so a smooth target inside the fence passes unchanged. Where the target jumps,
//! the gap takes up the jump, and then closes as a chain of four integrators with all poles at `-λ`:
//!
//! ```text
//! velocity* = -λ/4 · gap     acceleration* = 2λ/3 (velocity* - gap')
//! jerk* = 3λ/2 (acceleration* - gap'')     snap = 4λ (jerk* - gap''')
//! ```
//!
//! `velocity*` and `acceleration*` are limited to what the airframe can do, and the fence's barrier cuts the total
//! acceleration. On an axis where it does, the reference stops following the target's derivatives and only brakes.

use nalgebra::Vector3;

use crate::GRAVITY;
use crate::dynamics::actuator::steps;
use crate::dynamics::multirotor::airframe::Airframe;
use crate::math::low_pass::smoothing_factor;
use crate::safety::fence::Fence;
use crate::signal::setpoint::Setpoint;

/// A gap closes at no more than this speed, in m/s, and this acceleration, in m/s², which is a tilt of 22°.
const MAX_SPEED: f64 = 3.0;
const MAX_ACCELERATION: f64 = 4.0;
/// That acceleration changes by no more than this, in m/s³, which is a tilt rate of 1.5 rad/s.
const MAX_JERK: f64 = 15.0;
/// A gap takes no more than this share of the acceleration that the airframe has. The feedback needs the rest.
const SHARE_OF_AIRFRAME: f64 = 0.5;
/// The poles while the fence brakes the reference, rad/s. Slower ones would lag the barrier and overshoot it.
const BRAKING_RATE: f64 = 7.0;
/// A gap of over this many metres is closed at a lower rate in proportion, though never more slowly than a step.
const WIDE_GAP: f64 = 0.2;
/// The most acceleration, jerk and snap that is carried on across a jump, in SI units. No vehicle was following more.
const MAX_CARRIED: [f64; 3] = [20.0, 100.0, 1000.0];
/// Of the filter on the snap, rad/s. It is as fast as the gap's fastest poles, and slower than a planner's samples.
const SNAP_BANDWIDTH: f64 = 12.0;
/// The longest step of the integration, in seconds. It is a quarter of the longest that is stable.
const LONGEST_STEP: f64 = 0.01;
/// A gap whose derivatives are all smaller than this has closed.
const CLOSED: f64 = 1e-7;

/// Why the target does not follow on from the last one.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Discontinuity {
    NewPhase,
    Step,
    /// The next sample of a reference that is slower than the states, this many seconds after the last.
    NextSample(f64),
}

impl Discontinuity {
    /// The `λ` that closes its gap, rad/s. A change of phase is gentle, and a stream of samples must not fall behind,
    /// but its poles stay well below its sampling frequency.
    fn rate(self) -> f64 {
        match self {
            Self::NewPhase => 3.0,
            Self::Step => 5.0,
            Self::NextSample(interval) => (0.9 / interval).clamp(Self::Step.rate(), 12.0),
        }
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Smoother {
    /// The last reference that it gave.
    pub output: Setpoint,
    gap: Setpoint,
    /// The gap's snap through a low-pass filter. The snap itself jumps with each sample of a slow target, and the
    /// controller feeds it straight to the motors.
    gentle_snap: Vector3<f64>,
    rate: f64,
    /// The axes on which the fence is braking it.
    braking: [bool; 3],
    /// The horizontal and the vertical acceleration with which a gap may close, m/s².
    limits: [f64; 2],
}

impl Smoother {
    pub fn new(airframe: &Airframe) -> Self {
        let most = airframe.max_thrust / airframe.mass;
        let horizontal = (GRAVITY * airframe.max_tilt.tan()).min((most * most - GRAVITY * GRAVITY).sqrt());
        Self {
            output: Setpoint::default(),
            gap: Setpoint::default(),
            gentle_snap: Vector3::zeros(),
            rate: Discontinuity::NewPhase.rate(),
            braking: [false; 3],
            limits: [horizontal, most - GRAVITY].map(|most| MAX_ACCELERATION.min(SHARE_OF_AIRFRAME * most)),
        }
    }

    /// Gives `setpoint` as it is, with no gap.
    pub fn restart_at(&mut self, setpoint: Setpoint) {
        (self.output, self.gap, self.braking) = (setpoint, Setpoint::default(), [false; 3]);
        self.gentle_snap = Vector3::zeros();
    }

    /// The reference for the controller.
    pub fn reference(&self) -> Setpoint {
        let mut reference = self.output;
        reference.motion[4] += self.gentle_snap - self.gap.motion[4];
        reference
    }

    /// Moves the reference on by `dt` seconds. `pace`, from 0 to 1, is the share of the top speed at which a gap may close.
    pub fn follow(&mut self, target: &Setpoint, jump: Option<Discontinuity>, fence: Option<Fence>, pace: f64, dt: f64) {
        let free = self.gap.advanced(dt);
        let braking = fence.map_or([false; 3], |fence| {
            let [position, velocity, acceleration] = [0, 1, 2].map(|order| target.motion[order] + free.motion[order]);
            let safe = fence.filter(position, velocity, acceleration, f64::MAX);
            [0, 1, 2].map(|axis| self.braking[axis] || safe[axis] != acceleration[axis])
        });
        if jump.is_none() && braking == [false; 3] && free.motion.iter().all(|part| part.amax() < CLOSED) {
            return self.restart_at(*target);
        }
        self.rate = jump.map_or(self.rate, Discontinuity::rate);
        if jump.is_some() {
            let carried = self.output.motion[2..].iter_mut().zip(MAX_CARRIED);
            carried.for_each(|(derivative, most)| *derivative = derivative.cap_magnitude(most));
        }
        let earlier = target.advanced(-dt);
        for axis in (0..3).filter(|axis| jump.is_some() || braking[*axis]) {
            for order in 0..5 {
                self.gap.motion[order][axis] = self.output.motion[order][axis] - earlier.motion[order][axis];
            }
        }
        let (count, step) = steps(dt, LONGEST_STEP);
        for remaining in (0..count.max(1)).rev() {
            self.gap = self.gap.advanced(step);
            self.steer(&target.advanced(-step * remaining as f64), fence, pace);
        }
        self.gentle_snap += (self.gap.motion[4] - self.gentle_snap) * smoothing_factor(SNAP_BANDWIDTH, dt);
    }

    /// Chooses the snap, and gives the reference for this `target`.
    fn steer(&mut self, target: &Setpoint, fence: Option<Fence>, pace: f64) {
        let [offset, velocity, acceleration, jerk, _] = self.gap.motion;
        let size = offset.norm() + velocity.norm() / self.rate;
        let rate = (self.rate / (size / WIDE_GAP).max(1.0)).max(self.rate.min(Discontinuity::Step.rate()));
        let [horizontal, vertical] = self.limits;
        // From this speed it can stop within the gap, on half of its acceleration.
        let stoppable = (offset.norm() * horizontal.min(vertical)).sqrt();
        let wanted_velocity = (offset * (-rate / 4.0)).cap_magnitude(stoppable.min(pace * MAX_SPEED));
        let closing = (wanted_velocity - velocity) * (2.0 * rate / 3.0);
        let closing = closing / (closing.xy() / horizontal).push(closing.z / vertical).norm().max(1.0);

        self.output = Setpoint { motion: std::array::from_fn(|n| target.motion[n] + self.gap.motion[n]), ..*target };
        let [position, total_velocity, total_acceleration, total_jerk, _] = self.output.motion;
        let wanted = target.motion[2] + closing;
        let safe = fence.map_or(wanted, |fence| fence.filter(position, total_velocity, wanted, f64::MAX));
        let snap = |rate: f64, acceleration_error: f64, jerk: f64| {
            4.0 * rate * ((1.5 * rate * acceleration_error).clamp(-MAX_JERK, MAX_JERK) - jerk)
        };
        self.braking = [0, 1, 2].map(|axis| safe[axis] != wanted[axis]);
        self.gap.motion[4] = Vector3::from_fn(|axis, _| match self.braking[axis] {
            true => {
                let most = wanted[axis].abs().max(MAX_ACCELERATION);
                let error = safe[axis].clamp(-most, most) - total_acceleration[axis];
                snap(BRAKING_RATE, error, total_jerk[axis]) - target.motion[4][axis]
            }
            false => snap(rate, closing[axis] - acceleration[axis], jerk[axis]),
        });
        self.output.motion[4] = target.motion[4] + self.gap.motion[4];
    }
}
