//! Turns a target that may jump, or leave the fence, into a reference that a multirotor can fly.
//!
//! The reference is the target plus an offset `e`. The offset is normally zero, so a smooth target inside the fence
//! passes through without lag. When the target jumps, the offset absorbs the jump and the reference stays continuous.
//! The offset is then driven to zero as a chain of four integrators, by a cascade whose four poles are all at `-λ`:
//!
//! ```text
//! v* = -λ/4 · e        a* = 2λ/3 · (v* - e')        j* = 3λ/2 · (a* - e'')        e'''' = 4λ · (j* - e''')
//! ```
//!
//! The desired velocity `v*`, acceleration `a*` and jerk `j*` are limited to what the airframe can do. The fence's
//! barrier function limits the total acceleration. On an axis where it does, the reference ignores the target and only
//! brakes.

use nalgebra::Vector3;

use crate::GRAVITY;
use crate::dynamics::actuator::steps;
use crate::dynamics::multirotor::airframe::Airframe;
use crate::math::low_pass::smoothing_factor;
use crate::safety::fence::Fence;
use crate::signal::setpoint::Setpoint;

/// The limit on the offset's velocity, in m/s. It trades the time that a long step takes against the distance to stop.
const MAX_SPEED: f64 = 3.0;
/// The limit on the offset's acceleration, in m/s², which is a tilt of 22°.
const MAX_ACCELERATION: f64 = 4.0;
/// The limit on the offset's jerk, in m/s³, which is a tilt rate of 1.5 rad/s.
const MAX_JERK: f64 = 15.0;
/// The offset may use this fraction of the acceleration that the airframe has. The rest is left for the feedback.
const AIRFRAME_FRACTION: f64 = 0.5;

/// `λ` after a change of phase, in rad/s. It is the lowest, because nothing is lost by arriving late.
const NEW_PHASE_BANDWIDTH: f64 = 3.0;
/// `λ` after a step of the target, in rad/s. It trades the time to settle against the tilt that a step causes.
const STEP_BANDWIDTH: f64 = 5.0;
/// For a slowly sampled target, `λ` is this number divided by the sample interval. That is a seventh of the sampling
/// frequency, so the reference does not ripple with the samples.
const BANDWIDTH_TIMES_INTERVAL: f64 = 0.9;
/// The highest `λ` for a sampled target, in rad/s. It trades lag against the noise of the samples.
const MAX_SAMPLED_BANDWIDTH: f64 = 12.0;
/// `λ` while the fence brakes the reference, in rad/s. With less, the reference would lag the barrier and overshoot it.
const BRAKING_BANDWIDTH: f64 = 7.0;
/// For an offset of more than this many metres, `λ` is lowered in proportion, but not below [`STEP_BANDWIDTH`]. The
/// high bandwidths are meant for the small corrections between samples.
const LARGE_OFFSET: f64 = 0.2;

/// The largest acceleration, jerk and snap, in SI units, that the reference keeps across a jump. A vehicle cannot have
/// been following larger ones, so they come from a faulty target.
const MAX_KEPT_DERIVATIVES: [f64; 3] = [20.0, 100.0, 1000.0];
/// The bandwidth of the filter on the offset's snap, in rad/s. It equals the highest `λ`, and is below the sampling
/// frequency of a planner.
const SNAP_BANDWIDTH: f64 = 12.0;
/// The longest step of the integration, in seconds. It is a quarter of the longest step that is stable.
const MAX_INTEGRATION_STEP: f64 = 0.01;
/// An offset is set to exactly zero once it and its derivatives are all below this, in SI units. That saves the
/// integration in most ticks.
const NEGLIGIBLE_OFFSET: f64 = 1e-7;

/// Why the target does not continue the previous one.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Discontinuity {
    /// The phase of flight, or the source of the target, has changed.
    NewPhase,
    /// The target has stepped, or the reference has been moved.
    Step,
    /// The target is sampled more slowly than the states, and a sample has come this many seconds after the previous
    /// one.
    NextSample(f64),
}

impl Discontinuity {
    /// Returns the `λ` with which the resulting offset is removed, in rad/s.
    fn bandwidth(self) -> f64 {
        match self {
            Self::NewPhase => NEW_PHASE_BANDWIDTH,
            Self::Step => STEP_BANDWIDTH,
            Self::NextSample(interval) => {
                (BANDWIDTH_TIMES_INTERVAL / interval).clamp(STEP_BANDWIDTH, MAX_SAMPLED_BANDWIDTH)
            }
        }
    }
}

/// The state of the smoothing filter.
#[derive(Clone, Copy)]
pub(super) struct Smoother {
    /// The latest reference.
    pub output: Setpoint,
    /// The reference minus the target.
    offset: Setpoint,
    /// The offset's snap after a low-pass filter, in m/s⁴.
    filtered_snap: Vector3<f64>,
    /// The `λ` of the latest discontinuity, in rad/s.
    bandwidth: f64,
    /// For each axis, whether the fence is braking the reference.
    braking: [bool; 3],
    /// The limits on the offset's acceleration for this airframe, in m/s².
    max_horizontal_acceleration: f64,
    max_vertical_acceleration: f64,
}

impl Smoother {
    pub fn new(airframe: &Airframe) -> Self {
        let max_thrust = airframe.max_thrust / airframe.mass;
        let allowed_by_tilt = GRAVITY * airframe.max_tilt.tan();
        let allowed_by_thrust = (max_thrust * max_thrust - GRAVITY * GRAVITY).sqrt();
        let limit = |available: f64| MAX_ACCELERATION.min(AIRFRAME_FRACTION * available);
        Self {
            output: Setpoint::default(),
            offset: Setpoint::default(),
            filtered_snap: Vector3::zeros(),
            bandwidth: NEW_PHASE_BANDWIDTH,
            braking: [false; 3],
            max_horizontal_acceleration: limit(allowed_by_tilt.min(allowed_by_thrust)),
            max_vertical_acceleration: limit(max_thrust - GRAVITY),
        }
    }

    /// Makes `setpoint` the reference, with no offset.
    pub fn restart_at(&mut self, setpoint: Setpoint) {
        (self.output, self.offset, self.braking) = (setpoint, Setpoint::default(), [false; 3]);
        self.filtered_snap = Vector3::zeros();
    }

    /// Returns the reference for the controller, in which the offset's snap is low-pass filtered.
    ///
    /// The unfiltered snap jumps with each sample of a slow target, and the controller would feed those jumps straight
    /// to the motors.
    pub fn with_filtered_snap(&self) -> Setpoint {
        let mut reference = self.output;
        reference.motion[4] += self.filtered_snap - self.offset.motion[4];
        reference
    }

    /// Advances the reference by `dt` seconds towards `target`.
    ///
    /// `speed_fraction`, from 0 to 1, scales the limit on the offset's velocity.
    pub fn follow(
        &mut self,
        target: &Setpoint,
        jump: Option<Discontinuity>,
        fence: Option<Fence>,
        speed_fraction: f64,
        dt: f64,
    ) {
        let coasting_offset = self.offset.advanced(dt);
        let braking = fence.map_or([false; 3], |fence| self.axes_to_brake(target, &coasting_offset, fence));
        let is_negligible = coasting_offset.motion.iter().all(|derivative| derivative.amax() < NEGLIGIBLE_OFFSET);
        if jump.is_none() && braking == [false; 3] && is_negligible {
            return self.restart_at(*target);
        }
        if let Some(jump) = jump {
            self.bandwidth = jump.bandwidth();
            for (derivative, limit) in self.output.motion[2..].iter_mut().zip(MAX_KEPT_DERIVATIVES) {
                *derivative = derivative.cap_magnitude(limit);
            }
        }
        // Where the reference must not move with the target, choose the offset that continues the previous reference.
        let target_one_step_ago = target.advanced(-dt);
        for axis in (0..3).filter(|axis| jump.is_some() || braking[*axis]) {
            for (order, offset) in self.offset.motion.iter_mut().enumerate() {
                offset[axis] = self.output.motion[order][axis] - target_one_step_ago.motion[order][axis];
            }
        }
        let (count, step) = steps(dt, MAX_INTEGRATION_STEP);
        for steps_left in (0..count.max(1)).rev() {
            self.offset = self.offset.advanced(step);
            self.control_offset(&target.advanced(-step * steps_left as f64), fence, speed_fraction);
        }
        self.filtered_snap += (self.offset.motion[4] - self.filtered_snap) * smoothing_factor(SNAP_BANDWIDTH, dt);
    }

    /// Returns, for each axis, whether the fence is already braking the reference or would limit `target + offset`.
    fn axes_to_brake(&self, target: &Setpoint, offset: &Setpoint, fence: Fence) -> [bool; 3] {
        let [position, velocity, acceleration] = [0, 1, 2].map(|order| target.motion[order] + offset.motion[order]);
        let allowed = fence.filter(position, velocity, acceleration, f64::MAX);
        [0, 1, 2].map(|axis| self.braking[axis] || allowed[axis] != acceleration[axis])
    }

    /// Runs the cascade once, which sets the offset's snap, and makes `target + offset` the output.
    fn control_offset(&mut self, target: &Setpoint, fence: Option<Fence>, speed_fraction: f64) {
        let bandwidth = self.scheduled_bandwidth();
        let desired = self.desired_acceleration(bandwidth, speed_fraction);
        self.output = Setpoint { motion: std::array::from_fn(|n| target.motion[n] + self.offset.motion[n]), ..*target };
        let [position, velocity, acceleration, jerk, _] = self.output.motion;
        let [_, _, offset_acceleration, offset_jerk, _] = self.offset.motion;

        let desired_total = target.motion[2] + desired;
        let allowed = fence.map_or(desired_total, |fence| fence.filter(position, velocity, desired_total, f64::MAX));
        self.braking = [0, 1, 2].map(|axis| allowed[axis] != desired_total[axis]);
        self.offset.motion[4] = Vector3::from_fn(|axis, _| {
            if self.braking[axis] {
                // The inner loops act on the whole reference here, so the target's own snap is cancelled.
                let limit = desired_total[axis].abs().max(MAX_ACCELERATION);
                let error = allowed[axis].clamp(-limit, limit) - acceleration[axis];
                inner_loops(BRAKING_BANDWIDTH, error, jerk[axis]) - target.motion[4][axis]
            } else {
                inner_loops(bandwidth, desired[axis] - offset_acceleration[axis], offset_jerk[axis])
            }
        });
        self.output.motion[4] = target.motion[4] + self.offset.motion[4];
    }

    /// Returns `λ`, lowered for an offset that is large or is about to become so.
    fn scheduled_bandwidth(&self) -> f64 {
        let size = self.offset.motion[0].norm() + self.offset.motion[1].norm() / self.bandwidth;
        (self.bandwidth / (size / LARGE_OFFSET).max(1.0)).max(self.bandwidth.min(STEP_BANDWIDTH))
    }

    /// Returns `a*`, from the position and velocity loops of the cascade.
    fn desired_acceleration(&self, bandwidth: f64, speed_fraction: f64) -> Vector3<f64> {
        let [position, velocity, ..] = self.offset.motion;
        let (horizontal, vertical) = (self.max_horizontal_acceleration, self.max_vertical_acceleration);
        // From this speed, half of the acceleration limit is enough to stop at the target.
        let stoppable_speed = (position.norm() * horizontal.min(vertical)).sqrt();
        let max_speed = stoppable_speed.min(speed_fraction * MAX_SPEED);
        let desired_velocity = (position * (-bandwidth / 4.0)).cap_magnitude(max_speed);
        let unlimited = (desired_velocity - velocity) * (2.0 * bandwidth / 3.0);
        // Scaling the whole vector into the ellipsoid of the two limits keeps its direction.
        unlimited / (unlimited.xy() / horizontal).push(unlimited.z / vertical).norm().max(1.0)
    }
}

/// Returns the snap on one axis, from the acceleration and jerk loops of the cascade.
fn inner_loops(bandwidth: f64, acceleration_error: f64, jerk: f64) -> f64 {
    let desired_jerk = (1.5 * bandwidth * acceleration_error).clamp(-MAX_JERK, MAX_JERK);
    4.0 * bandwidth * (desired_jerk - jerk)
}
