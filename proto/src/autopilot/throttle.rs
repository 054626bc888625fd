//! Converts between thrust and the autopilot's throttle.

use nalgebra::{Quaternion, UnitQuaternion, Vector3};

/// The factor by which ArduCopter's angle boost multiplies the throttle at this target attitude.
pub fn angle_boost(q_world_body: Quaternion<f64>) -> f64 {
    1.0 / (UnitQuaternion::new_normalize(q_world_body) * Vector3::z()).z.max(0.1)
}

/// A thrust curve. Thrust is proportional to `(1 - curve)·throttle + curve·throttle²`, and equals the weight when the
/// throttle is `hover`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Throttle {
    pub hover: f64,
    pub curve: f64,
}

impl Throttle {
    fn shape(self, throttle: f64) -> f64 {
        throttle * (1.0 - self.curve + self.curve * throttle)
    }

    /// The load factor at this throttle: the thrust divided by the weight.
    pub fn load(self, throttle: f64) -> f64 {
        self.shape(throttle) / self.shape(self.hover)
    }

    /// The throttle, from 0 to 1, that gives this load factor.
    pub fn for_load(self, load: f64) -> f64 {
        let (wanted, linear) = (load.max(0.0) * self.shape(self.hover), 1.0 - self.curve);
        (2.0 * wanted / (linear + (linear * linear + 4.0 * self.curve * wanted).sqrt() + f64::MIN_POSITIVE)).min(1.0)
    }
}
