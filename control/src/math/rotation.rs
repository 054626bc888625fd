//! Conversions between quaternions and rotation vectors.
//!
//! A rotation vector points along the axis of a rotation, and its length is the angle in radians. The rotations within
//! one tick are small, so Taylor series replace the trigonometric functions wherever they are accurate enough.

use nalgebra::{Quaternion, UnitQuaternion, Vector3};

/// The series for a quaternion is used below this squared angle, in rad². Its norm is then within 1e-12 of one.
const MAX_SERIES_ANGLE_SQUARED: f64 = 1e-3;
/// The series for the arcsine is used below this squared sine. Its relative error is then below 1e-7.
const MAX_SERIES_SINE_SQUARED: f64 = 0.01;
/// Below this squared length, the cross product of two unit vectors is too short to define an axis.
const MIN_AXIS_LENGTH_SQUARED: f64 = 1e-18;

/// Returns the angle from the world's x axis to the body's, seen from above and anticlockwise, in radians.
pub(crate) fn heading(q_world_body: UnitQuaternion<f64>) -> f64 {
    let nose = q_world_body * Vector3::x();
    nose.y.atan2(nose.x)
}

/// Converts a rotation vector to a quaternion. It is valid for any angle, and fast for small ones.
pub(crate) fn from_rotation_vector(angle: Vector3<f64>) -> UnitQuaternion<f64> {
    let square = angle.norm_squared();
    let series = Quaternion::from_parts(
        1.0 - square * (1.0 / 8.0 - square * (1.0 / 384.0)),
        angle * (0.5 - square * (1.0 / 48.0)),
    );
    if square < MAX_SERIES_ANGLE_SQUARED {
        UnitQuaternion::new_unchecked(series)
    } else {
        UnitQuaternion::from_scaled_axis(angle)
    }
}

/// Returns the rotation vector `θ·n`, given `sine = sin θ · n` for a unit axis `n`, and `cosine = cos θ`.
#[inline]
fn rotation_vector(sine: Vector3<f64>, cosine: f64) -> Vector3<f64> {
    let square = sine.norm_squared();
    if square < MAX_SERIES_SINE_SQUARED && cosine > 0.0 {
        sine * (1.0 + square * (1.0 / 6.0 + square * (3.0 / 40.0)))
    } else {
        sine * (square.sqrt().atan2(cosine) / square.sqrt())
    }
}

/// Returns the shortest rotation vector, in the body frame, that takes the attitude `from` to the attitude `to`.
#[inline]
pub(crate) fn rotation_between(from: UnitQuaternion<f64>, to: UnitQuaternion<f64>) -> Vector3<f64> {
    let relative = from.inverse() * to;
    rotation_vector(relative.imag() * relative.w.signum(), relative.w.abs()) * 2.0
}

/// Returns the shortest rotation vector that takes the unit vector `from` to the unit vector `to`.
///
/// Opposite vectors define no axis. The result is then a rotation of one radian about -x, which breaks the tie.
pub(crate) fn rotation_between_directions(from: Vector3<f64>, to: Vector3<f64>) -> Vector3<f64> {
    let axis = from.cross(&to);
    let cosine = from.dot(&to);
    let opposite = cosine < 0.0 && axis.norm_squared() < MIN_AXIS_LENGTH_SQUARED;
    if opposite { Vector3::x() * cosine } else { rotation_vector(axis, cosine) }
}
