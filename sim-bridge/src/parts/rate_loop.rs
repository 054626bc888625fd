//! The body-rate loop of PX4 and ArduCopter: a slew limit on the setpoint, a filter on the gyro, and a PID controller.
//!
//! The proportional gain comes from the airframe, as `1 / rate_lag`. The integral and derivative gains have the same
//! ratios to it as in the firmware's default parameters.

use std::f64::consts::{SQRT_2, TAU};

use dmrac_control::math::low_pass::smoothing_factor;
use nalgebra::{UnitQuaternion, Vector3};

/// The anti-windup limit of the integral term, divided by the proportional gain, rad/s. A larger limit rejects a larger
/// steady torque, and overshoots more after the motors saturate.
const INTEGRAL_LIMIT: f64 = 2.0;
/// ArduCopter's attitude target is kept within this angle of the true attitude, rad. It is 30°.
const MAX_ATTITUDE_ERROR: f64 = 0.52;

#[derive(Clone, Copy, Debug)]
pub(crate) struct RateTuning {
    /// How fast the setpoint may change about each axis, rad/s².
    pub slew_limit: Vector3<f64>,
    /// The cutoff of the second-order Butterworth filter on the gyro, Hz.
    pub gyro_cutoff: f64,
    /// The cutoff of the first-order filter on the derivative term, Hz.
    pub derivative_cutoff: f64,
    /// The integral gain divided by the proportional gain, 1/s.
    pub integral: Vector3<f64>,
    /// The derivative gain divided by the proportional gain, s.
    pub derivative: Vector3<f64>,
    /// ArduCopter integrates the rate setpoint into an attitude target, and feeds the attitude error back with this
    /// gain, 1/s. It is zero for PX4.
    pub attitude_gain: f64,
}

pub(crate) struct RateLoop {
    tuning: RateTuning,
    state: State,
}

#[derive(Default)]
struct State {
    setpoint: Vector3<f64>,
    attitude_target: UnitQuaternion<f64>,
    /// The two states of the gyro's filter: its output, and that output's derivative.
    gyro: Vector3<f64>,
    slope: Vector3<f64>,
    /// `slope` after the derivative term's own filter.
    derivative: Vector3<f64>,
    integral: Vector3<f64>,
}

impl RateLoop {
    pub fn new(tuning: RateTuning) -> Self {
        Self { tuning, state: State::default() }
    }

    pub fn attitude_target(&self) -> Option<UnitQuaternion<f64>> {
        (self.tuning.attitude_gain > 0.0).then_some(self.state.attitude_target)
    }

    /// Resets the loop, as the firmwares do for as long as the vehicle is on the ground.
    pub fn reset(&mut self, attitude: UnitQuaternion<f64>) {
        self.state = State { attitude_target: attitude, ..State::default() };
    }

    /// Runs the loop for `dt` seconds. Returns the PID controller's output divided by its proportional gain, rad/s.
    pub fn step(
        &mut self,
        commanded_rate: Vector3<f64>,
        attitude: UnitQuaternion<f64>,
        rate: Vector3<f64>,
        dt: f64,
    ) -> Vector3<f64> {
        let Self { tuning, state } = self;
        let max_change = tuning.slew_limit * dt;
        state.setpoint += (commanded_rate - state.setpoint).sup(&-max_change).inf(&max_change);
        let target = state.attitude_target * UnitQuaternion::from_scaled_axis(state.setpoint * dt);
        let attitude_error = (attitude.inverse() * target).scaled_axis().cap_magnitude(MAX_ATTITUDE_ERROR);
        state.attitude_target = attitude * UnitQuaternion::from_scaled_axis(attitude_error);

        // The filter is integrated by the trapezoidal rule, so that its phase lag hardly depends on the step.
        let (omega, half) = (TAU * tuning.gyro_cutoff, dt / 2.0);
        let damping = half * omega * (SQRT_2 + half * omega);
        let slope = (state.slope * (1.0 - damping) + (rate - state.gyro) * (dt * omega * omega)) / (1.0 + damping);
        state.gyro += (state.slope + slope) * half;
        state.slope = slope;
        state.derivative += (slope - state.derivative) * smoothing_factor(TAU * tuning.derivative_cutoff, dt);

        let error = state.setpoint + attitude_error * tuning.attitude_gain - state.gyro;
        state.integral = (state.integral + error.component_mul(&tuning.integral) * dt).cap_magnitude(INTEGRAL_LIMIT);
        error + state.integral - state.derivative.component_mul(&tuning.derivative)
    }
}
