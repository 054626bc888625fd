//! Rotations, with series for the small angles of one step.

use nalgebra::{Quaternion, UnitQuaternion, Vector3};

/// The direction of the nose, seen from above.
pub(crate) fn heading(q_world_body: UnitQuaternion<f64>) -> f64 {
    let nose = q_world_body * Vector3::x();
    nose.y.atan2(nose.x)
}

/// The turn by a rotation vector. Within one step that is small, and a series is enough.
pub(crate) fn small_turn(angle: Vector3<f64>) -> UnitQuaternion<f64> {
    let square = angle.norm_squared();
    let turn = Quaternion::from_parts(
        1.0 - square * (1.0 / 8.0 - square * (1.0 / 384.0)),
        angle * (0.5 - square * (1.0 / 48.0)),
    );
    // Below this its length is within 1e-12 of one.
    if square < 1e-3 { UnitQuaternion::new_unchecked(turn) } else { UnitQuaternion::from_scaled_axis(angle) }
}

/// The vector of an angle, from that of its sine and from its cosine. Most are small, and a series is enough.
#[inline]
pub(crate) fn angle_of(sine: Vector3<f64>, cosine: f64) -> Vector3<f64> {
    let square = sine.norm_squared();
    if square < 0.01 && cosine > 0.0 {
        sine * (1.0 + square * (1.0 / 6.0 + square * (3.0 / 40.0)))
    } else {
        sine * (square.sqrt().atan2(cosine) / square.sqrt())
    }
}

/// The rotation vector, in the body frame, that turns the attitude `from` into `to` the short way round.
#[inline]
pub(crate) fn rotation_between(from: UnitQuaternion<f64>, to: UnitQuaternion<f64>) -> Vector3<f64> {
    let turn = from.inverse() * to;
    angle_of(turn.imag() * turn.w.signum(), turn.w.abs()) * 2.0
}

/// The rotation vector that takes the unit vector `from` to `to`.
pub(crate) fn turn_between(from: Vector3<f64>, to: Vector3<f64>) -> Vector3<f64> {
    let axis = from.cross(&to);
    let cosine = from.dot(&to);
    if cosine < 0.0 && axis.norm_squared() < 1e-18 { Vector3::x() * cosine } else { angle_of(axis, cosine) }
}
