//! Keeps the body-rate command within an autopilot's slew limit, which is the largest rate of change of its setpoint.
//!
//! A limit that the autopilot has reported is applied to the command here. The nominal model then stays true, and the
//! law does not mistake the limit for a disturbance. The time that a limited command needs to catch up is called its
//! *backlog*. It acts as extra delay, so the bandwidths are lowered for it at once. They are also lowered for a limit that
//! the slew monitor has found, but that one is not applied.

use nalgebra::Vector3;

use crate::GRAVITY;

/// The share of a reported limit that is used. The rest allows for commands that arrive unevenly.
const USED_SHARE: f64 = 0.9;
/// The share of the limit that the command's RMS change may take, so that noise leaves room for a disturbance.
const NOISE_SHARE: f64 = 0.5;
/// The change of the tilt rate that an ordinary gust asks for, rad/s.
const USUAL_CHANGE: f64 = 0.4;
/// Under a slew limit `L`, removing a velocity error `v` takes a time of the order of `∛(v / gL)`. The loop is tuned as
/// for a latency of this many times that, which is about twice the latency at which it would oscillate.
const LATENCY_PER_TIME_SCALE: f64 = 1.2;
/// The backlog is forgotten at this rate, rad/s, which is slower than the oscillation that it prevents.
const RELEASE_RATE: f64 = 1.0;
/// The backlog lowers the bandwidths to this factor at most, where the loop is as slow as an autopilot's own.
const LEAST_FACTOR: f64 = 0.25;
/// Above this factor the backlog no longer matters, and is set to zero.
const RELEASED_FACTOR: f64 = 0.99;

pub(crate) struct SlewLimiter {
    /// The loop's own latency, and the recent peak of the backlog, in seconds.
    latency: f64,
    backlog: f64,
    /// The autopilot's limit about each axis, rad/s².
    reported: Option<Vector3<f64>>,
    /// The limit on the tilt rate that the slew monitor has established, rad/s².
    found: Option<f64>,
}

impl SlewLimiter {
    pub fn new(latency: f64) -> Self {
        Self { latency, backlog: 0.0, reported: None, found: None }
    }

    /// Takes the limits that have been reported and found, and forgets `dt` seconds' worth of the backlog.
    pub fn update(&mut self, reported: Option<Vector3<f64>>, found: Option<f64>, dt: f64) {
        self.found = found;
        self.reported = reported.filter(|limit| limit.iter().all(|limit| *limit > 0.0));
        let matters = self.transient_factor() < RELEASED_FACTOR;
        self.backlog = if matters { self.backlog / (1.0 + RELEASE_RATE * dt) } else { 0.0 };
    }

    /// Raises the backlog to this many seconds, as far as the least factor allows.
    pub fn raise_backlog(&mut self, seconds: f64) {
        self.backlog = self.backlog.max(seconds.min(self.latency * (1.0 / LEAST_FACTOR - 1.0)));
    }

    pub fn clear_backlog(&mut self) {
        self.backlog = 0.0;
    }

    /// Slows the loop to what the limit allows at this horizontal velocity error, in m/s.
    pub fn allow_for(&mut self, velocity_error: f64) {
        let Some(limit) = self.tilt_limit() else { return };
        let time_scale = (velocity_error / (GRAVITY * limit)).cbrt();
        let extra = LATENCY_PER_TIME_SCALE * time_scale - self.latency;
        if extra > self.usual_backlog() {
            self.raise_backlog(extra);
        }
    }

    /// The seconds that even a usual change takes under the limit.
    fn usual_backlog(&self) -> f64 {
        self.tilt_limit().map_or(0.0, |limit| USUAL_CHANGE / limit)
    }

    /// Limits the change from `last` to `rate`, which are `period` seconds apart.
    pub fn apply(&mut self, rate: &mut Vector3<f64>, last: Vector3<f64>, period: f64) {
        let Some(limit) = self.reported else { return };
        let (change, most) = (*rate - last, limit * (USED_SHARE * period));
        *rate = last + change.zip_map(&most, |change, most| change.clamp(-most, most));
        self.raise_backlog((change.xy().component_div(&most.xy()).amax() - 1.0) * period);
    }

    /// The factor on the bandwidths for the backlog alone. It is 1 while the command keeps up.
    pub fn transient_factor(&self) -> f64 {
        self.latency / (self.latency + self.backlog)
    }

    /// The factor on the bandwidth of the horizontal position, which also allows for usual changes.
    pub fn bandwidth_factor(&self) -> f64 {
        self.latency / (self.latency + self.backlog.max(self.usual_backlog()))
    }

    /// The limit on the roll and pitch rates, rad/s².
    pub fn tilt_limit(&self) -> Option<f64> {
        self.reported.map(|limit| limit.xy().min()).or(self.found)
    }

    /// The RMS change of the command in `period` seconds that the limit leaves room for, rad/s.
    pub fn allowed_rms_change(&self, period: f64) -> f64 {
        self.tilt_limit().map_or(f64::INFINITY, |limit| NOISE_SHARE * limit * period)
    }
}
