//! Checks a motion-capture feed against the autopilot's own sensors, and names the mistake in its set-up.
//!
//! The two see the same motion, so a feed with a wrong axis, rotation order or unit contradicts the autopilot. Each
//! usual mistake is a hypothesis, and the one whose correction removes the contradiction is named. The heading of the
//! feed's world is free: no comparison depends on it.

mod rotation;
mod translation;

use nalgebra::{UnitQuaternion, Vector3};

use self::rotation::RotationCheck;
use self::translation::TranslationCheck;
use super::pose::Fix;

/// Samples further apart than this, in seconds, are not compared with each other.
const LONGEST_STEP: f64 = 0.12;

/// What is wrong with a feed.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Mismatch {
    /// Its world has y up and is read as z up, or the reverse.
    UpAxis,
    /// Its world or its body has z down.
    UpsideDown,
    /// Its body's x axis is turned this many radians to the left of the autopilot's forward.
    BodyYaw(f64),
    /// Its Euler angles are in another order.
    RotationOrder,
    /// It gives the rotation from the world to the body.
    Inverted,
    /// Its quaternion has the scalar part first.
    QuaternionOrder,
    /// Its tilt differs by this many radians, for no reason that is known here.
    Tilt(f64),
    /// Its attitude does not turn as the gyro does, for no reason that is known here.
    Rotation,
    /// Its distances are this many times too large.
    Scale(f64),
    /// The horizontal axes of its positions are mirrored, exchanged or turned against those of its attitudes.
    HorizontalAxes,
    /// It shakes while the vehicle stands still.
    Noise,
    /// It came back from a gap this many metres from where the vehicle can be.
    Jump(f64),
}

/// What the autopilot measures at one instant.
#[derive(Clone, Copy, Debug)]
pub struct Inertial {
    pub t: f64,
    pub q_world_body: UnitQuaternion<f64>,
    pub body_rate: Vector3<f64>,
    /// In the autopilot's world, as far as it vouches for them.
    pub horizontal_velocity: Option<nalgebra::Vector2<f64>>,
    pub vertical_velocity: Option<f64>,
}

#[derive(Default)]
pub struct Agreement {
    rotation: RotationCheck,
    translation: TranslationCheck,
    last: Option<f64>,
}

impl Agreement {
    /// `fix` is the feed's at the same instant. All values must be finite.
    pub fn update(&mut self, fix: &Fix, inertial: &Inertial) {
        let dt =
            self.last.replace(inertial.t).map(|last| inertial.t - last).filter(|dt| *dt > 0.0 && *dt < LONGEST_STEP);
        self.rotation.update(fix.pose.q_world_body, inertial, dt);
        self.translation.update(fix, inertial, dt);
    }

    /// A mismatch stands until the vehicle has moved in a way that would show it, and has not shown it.
    pub fn mismatch(&self) -> Option<Mismatch> {
        self.rotation.mismatch().or(self.translation.mismatch())
    }
}

/// The rotation about the vertical that takes the feed's world to the autopilot's, from one attitude in each.
pub fn heading_offset(feed: UnitQuaternion<f64>, autopilot: UnitQuaternion<f64>) -> UnitQuaternion<f64> {
    let between = autopilot * feed.inverse();
    UnitQuaternion::from_scaled_axis(Vector3::z() * 2.0 * between.k.atan2(between.w))
}

#[cfg(test)]
mod tests;
