//! An autopilot's rate loop as the firmwares have it: a slewed setpoint, a filtered gyro and a PID controller.
//!
//! The proportional gain is the airframe's, one over `rate_lag`. The other gains keep the ratios to it that the
//! firmware's defaults have.

use std::f64::consts::{SQRT_2, TAU};

use dmrac_control::math::low_pass::smoothing_factor;
use nalgebra::{UnitQuaternion, Vector3};

/// The integral term's limit, as the rate error in rad/s that the proportional term would need for as much.
const INTEGRAL_LIMIT: f64 = 2.0;
/// The attitude that ArduCopter aims for stays within this angle of the real one, rad.
const LARGEST_ATTITUDE_ERROR: f64 = 0.52;

#[derive(Clone, Copy, Debug)]
pub struct RateTuning {
    /// How fast the setpoint may change about each axis, rad/s².
    pub slew_limit: Vector3<f64>,
    /// Of the gyro's second-order Butterworth filter and of the derivative's first-order filter, Hz.
    pub gyro_cutoff: f64,
    pub derivative_cutoff: f64,
    /// The integral gain in 1/s and the derivative gain in s, each over the proportional gain.
    pub integral: Vector3<f64>,
    pub derivative: Vector3<f64>,
    /// ArduCopter integrates the setpoint to an attitude, and corrects the error from that with this gain, 1/s.
    pub attitude_gain: f64,
}

pub(super) struct RateLoop {
    tuning: RateTuning,
    state: State,
}

#[derive(Default)]
struct State {
    setpoint: Vector3<f64>,
    attitude: UnitQuaternion<f64>,
    /// The filtered gyro and its slope, and that slope filtered once more.
    gyro: Vector3<f64>,
    slope: Vector3<f64>,
    derivative: Vector3<f64>,
    integral: Vector3<f64>,
}

impl RateLoop {
    pub fn new(tuning: RateTuning) -> Self {
        Self { tuning, state: State::default() }
    }

    pub fn aimed_attitude(&self) -> Option<UnitQuaternion<f64>> {
        (self.tuning.attitude_gain > 0.0).then_some(self.state.attitude)
    }

    /// On the ground the firmwares keep their integrators empty.
    pub fn relax(&mut self, attitude: UnitQuaternion<f64>) {
        self.state = State { attitude, ..State::default() };
    }

    /// Returns the controller's output over its proportional gain, rad/s.
    pub fn step(
        &mut self,
        wanted: Vector3<f64>,
        attitude: UnitQuaternion<f64>,
        rate: Vector3<f64>,
        dt: f64,
    ) -> Vector3<f64> {
        let Self { tuning, state } = self;
        let most = tuning.slew_limit * dt;
        state.setpoint += (wanted - state.setpoint).sup(&-most).inf(&most);
        let aim = state.attitude * UnitQuaternion::from_scaled_axis(state.setpoint * dt);
        let attitude_error = (attitude.inverse() * aim).scaled_axis().cap_magnitude(LARGEST_ATTITUDE_ERROR);
        state.attitude = attitude * UnitQuaternion::from_scaled_axis(attitude_error);

        // The filter is integrated by the trapezoidal rule, which keeps its phase lag at any step.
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
