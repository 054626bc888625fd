//! Checks a motion-capture feed against the autopilot's own sensors, and identifies mistakes in the feed's set-up.
//!
//! Both measure the same motion, so a feed with a wrong axis, rotation order or unit contradicts the autopilot. Each
//! common mistake is a hypothesis, with a correction that would undo it. The check applies every correction to the
//! feed, and reports the mistake whose correction removes the contradiction.
//!
//! The feed's world frame may have any heading relative to the autopilot's. No comparison depends on it.

mod rotation;
mod translation;

use nalgebra::{UnitQuaternion, Vector3};

use self::rotation::RotationCheck;
use self::translation::TranslationCheck;
use super::pose::Fix;

/// Consecutive samples that are this many seconds apart or more are not differenced. Telemetry at 10 Hz still passes.
const MAX_STEP: f64 = 0.12;

/// What is wrong with a motion-capture feed.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Mismatch {
    /// The feed's world frame has y up and is read as z up, or the reverse.
    UpAxis,
    /// The feed's world frame or body frame has z down.
    UpsideDown,
    /// The feed's body x axis points this many radians to the left of the autopilot's forward direction.
    BodyYaw(f64),
    /// The feed's Euler angles are composed in the wrong order.
    RotationOrder,
    /// The feed gives the rotation from the world frame to the body frame, which is the inverse of the attitude.
    Inverted,
    /// The feed's quaternion has its scalar part first instead of last.
    QuaternionOrder,
    /// The feed's tilt differs from the autopilot's by this many radians, and no hypothesis explains it.
    Tilt(f64),
    /// The feed's attitude does not change as the gyro says, and no hypothesis explains it.
    Rotation,
    /// The feed's distances are too large by this factor.
    Scale(f64),
    /// The horizontal axes of the feed's positions are mirrored, exchanged or rotated relative to those of its
    /// attitudes.
    HorizontalAxes,
    /// The feed's pose jitters while the vehicle stands still.
    Noise,
    /// After a dropout, the feed resumed this many metres from where the vehicle can be.
    Jump(f64),
}

/// What the autopilot measures at one instant.
#[derive(Clone, Copy, Debug)]
pub struct AutopilotSample {
    /// The time of the measurement, in seconds.
    pub t: f64,
    /// The autopilot's estimate of the attitude, in its own world frame.
    pub q_world_body: UnitQuaternion<f64>,
    /// The gyro's body rate, in rad/s.
    pub body_rate: Vector3<f64>,
    /// The horizontal velocity in the autopilot's world frame, in m/s, if the autopilot reports it as valid.
    pub horizontal_velocity: Option<nalgebra::Vector2<f64>>,
    /// The upward velocity, in m/s, if the autopilot reports it as valid.
    pub vertical_velocity: Option<f64>,
}

/// Compares a feed with an autopilot, sample by sample.
#[derive(Default)]
pub struct Agreement {
    rotation: RotationCheck,
    translation: TranslationCheck,
    last_time: Option<f64>,
}

impl Agreement {
    /// Compares the feed's `fix` with the autopilot's measurement for the same instant. All values must be finite.
    pub fn update(&mut self, fix: &Fix, autopilot: &AutopilotSample) {
        let elapsed = self.last_time.replace(autopilot.t).map(|last| autopilot.t - last);
        let dt = elapsed.filter(|dt| *dt > 0.0 && *dt < MAX_STEP);
        self.rotation.update(fix.pose.q_world_body, autopilot, dt);
        self.translation.update(fix, autopilot, dt);
    }

    /// Returns the mismatch that has been found, if any.
    ///
    /// Most mistakes cannot be seen at rest. So a mismatch is cleared only when the vehicle has moved in a way that
    /// would reveal it, and the feed has agreed with the autopilot.
    pub fn mismatch(&self) -> Option<Mismatch> {
        self.rotation.mismatch().or(self.translation.mismatch())
    }
}

/// Returns the rotation about the vertical from the feed's world frame to the autopilot's, given the vehicle's attitude
/// in each.
pub fn heading_offset(feed: UnitQuaternion<f64>, autopilot: UnitQuaternion<f64>) -> UnitQuaternion<f64> {
    let q_autopilot_feed = autopilot * feed.inverse();
    UnitQuaternion::from_scaled_axis(Vector3::z() * 2.0 * q_autopilot_feed.k.atan2(q_autopilot_feed.w))
}

#[cfg(test)]
mod tests;
