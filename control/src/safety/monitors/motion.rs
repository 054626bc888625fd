//! Whether the vehicle is at rest or falling, judged on filtered rates so that noise and vibration do not decide.

use nalgebra::Vector3;

use crate::GRAVITY;
use crate::dynamics::multirotor::body::Body;
use crate::math::low_pass::smoothing_factor;
use crate::math::timer::Timer;

/// Of the filter, rad/s. It leaves a quarter of the noise at 100 Hz, and lags by less than a tenth of a second.
const BANDWIDTH: f64 = 12.0;
/// At rest, the speed is below this, in m/s, and the body rate below this, in rad/s. Both are several times the errors
/// of an autopilot's estimate on the ground.
const REST_SPEED: f64 = 0.15;
const REST_RATE: f64 = 0.5;
/// A fall has lasted this many seconds at over half of gravity, and has gone this many metres. A vehicle that is being
/// put down by hand does neither.
const FALL_SECONDS: f64 = 0.06;
const FALL_HEIGHT: f64 = 0.05;

#[derive(Clone, Copy, Default)]
pub(crate) struct Motion {
    pub velocity: Vector3<f64>,
    body_rate: Vector3<f64>,
    /// Seconds at rest. If the first state is at rest, so is the time before it.
    pub resting_for: f64,
    accelerating_down: Timer,
    /// The z at which that acceleration began.
    top: f64,
    pub falling: bool,
    started: bool,
}

impl Motion {
    pub fn update(&mut self, body: &Body, dt: f64) {
        if !std::mem::replace(&mut self.started, true) {
            (self.velocity, self.body_rate, self.resting_for) = (body.velocity, body.body_rate, f64::INFINITY);
        }
        let share = smoothing_factor(BANDWIDTH, dt);
        let vertical_acceleration = BANDWIDTH * (body.velocity.z - self.velocity.z);
        self.velocity += (body.velocity - self.velocity) * share;
        self.body_rate += (body.body_rate - self.body_rate) * share;
        let at_rest = self.velocity.norm() < REST_SPEED && self.body_rate.norm() < REST_RATE;
        self.resting_for = if at_rest { self.resting_for + dt } else { 0.0 };

        let seconds = self.accelerating_down.run(vertical_acceleration < -GRAVITY / 2.0, dt);
        if seconds == 0.0 {
            self.top = body.position.z;
        }
        self.falling = seconds >= FALL_SECONDS && self.top - body.position.z > FALL_HEIGHT;
    }
}
