//! From thrust to the autopilot's throttle, and back.

use nalgebra::{Quaternion, UnitQuaternion, Vector3};

/// What ArduCopter's angle boost multiplies the throttle by, when this is the attitude that it aims for.
pub fn angle_boost(q_world_body: Quaternion<f64>) -> f64 {
    1.0 / (UnitQuaternion::new_normalize(q_world_body) * Vector3::z()).z.max(0.1)
}

/// Thrust is proportional to `(1 - curve)·throttle + curve·throttle²`, and carries the weight at `hover`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Throttle {
    pub hover: f64,
    pub curve: f64,
}

impl Throttle {
    fn shape(self, throttle: f64) -> f64 {
        throttle * (1.0 - self.curve + self.curve * throttle)
    }

    /// The thrust over the weight.
    pub fn load(self, throttle: f64) -> f64 {
        self.shape(throttle) / self.shape(self.hover)
    }

    /// From 0 to 1.
    pub fn for_load(self, load: f64) -> f64 {
        let (wanted, linear) = (load.max(0.0) * self.shape(self.hover), 1.0 - self.curve);
        (2.0 * wanted / (linear + (linear * linear + 4.0 * self.curve * wanted).sqrt() + f64::MIN_POSITIVE)).min(1.0)
    }
}
