//! Detects whether a multirotor is at rest, and whether it is falling.
//!
//! Both tests use low-pass filtered rates, so that noise and vibration do not affect them.

use nalgebra::Vector3;

use crate::GRAVITY;
use crate::dynamics::multirotor::body::Body;
use crate::math::low_pass::smoothing_factor;
use crate::math::timer::Timer;

/// The bandwidth of the filter, in rad/s. At 100 Hz it leaves a quarter of the noise, and it lags by less than 0.1 s.
const BANDWIDTH: f64 = 12.0;
/// The highest speed of a vehicle at rest, in m/s. It is several times an autopilot's estimation error on the ground.
const MAX_REST_SPEED: f64 = 0.15;
/// The highest body rate of a vehicle at rest, in rad/s. It has the same margin.
const MAX_REST_BODY_RATE: f64 = 0.5;
/// A falling vehicle accelerates downwards by more than this, in m/s². It is half way between hovering and free fall.
const MIN_FALL_ACCELERATION: f64 = GRAVITY / 2.0;
/// The acceleration must last this many seconds. It is briefer when a vehicle is put down by hand.
const MIN_FALL_SECONDS: f64 = 0.06;
/// The vehicle must also drop by this many metres meanwhile, so that an error in the velocity alone is not a fall.
const MIN_FALL_HEIGHT: f64 = 0.05;

/// The filtered motion of the vehicle, and what it shows.
#[derive(Clone, Copy, Default)]
pub(crate) struct MotionMonitor {
    /// The filtered velocity in the world frame, in m/s.
    pub velocity: Vector3<f64>,
    /// Whether the vehicle is falling.
    pub falling: bool,
    /// The filtered body rate, in rad/s.
    body_rate: Vector3<f64>,
    resting: Timer,
    accelerating_down: Timer,
    /// The z at which the downward acceleration began, in metres.
    fall_start_z: f64,
    started: bool,
}

impl MotionMonitor {
    /// Takes the measured state, `dt` seconds after the previous one.
    pub fn update(&mut self, body: &Body, dt: f64) {
        if !std::mem::replace(&mut self.started, true) {
            // A vehicle that is at rest in its first state is assumed to have been so before, and may take off at once.
            (self.velocity, self.body_rate, self.resting) = (body.velocity, body.body_rate, Timer::ALWAYS_TRUE);
        }
        let alpha = smoothing_factor(BANDWIDTH, dt);
        let vertical_acceleration = BANDWIDTH * (body.velocity.z - self.velocity.z);
        self.velocity += (body.velocity - self.velocity) * alpha;
        self.body_rate += (body.body_rate - self.body_rate) * alpha;
        let at_rest = self.velocity.norm() < MAX_REST_SPEED && self.body_rate.norm() < MAX_REST_BODY_RATE;
        self.resting.run(at_rest, dt);

        let fall_seconds = self.accelerating_down.run(vertical_acceleration < -MIN_FALL_ACCELERATION, dt);
        if fall_seconds == 0.0 {
            self.fall_start_z = body.position.z;
        }
        self.falling = fall_seconds >= MIN_FALL_SECONDS && self.fall_start_z - body.position.z > MIN_FALL_HEIGHT;
    }

    /// Returns the seconds for which the vehicle has been at rest, or zero if it is moving.
    pub fn seconds_at_rest(&self) -> f64 {
        self.resting.seconds()
    }

    /// Returns whether the vehicle is at rest.
    pub fn is_at_rest(&self) -> bool {
        self.seconds_at_rest() > 0.0
    }
}
