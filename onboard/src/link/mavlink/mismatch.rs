//! Explains each disagreement between the pose feed and the autopilot, and says how to correct it.

use dmrac_control::estimation::agreement::Mismatch;
use dmrac_control::status::Cause;

use crate::link::check::{Check, Verdict};

pub(super) fn failed_check(mismatch: Mismatch) -> Check {
    let (text, figure) = match mismatch {
        Mismatch::UpAxis => (
            "its up axis disagrees with the autopilot's: add ?up=y to the URL of a y-up feed such as Motive's, and \
                 leave that out otherwise. If the URL is right, create the tracked object again with the vehicle level",
            0.0,
        ),
        Mismatch::UpsideDown => (
            "its z axis points down, according to the autopilot's sensors; z must be up, in the world and in the object",
            0.0,
        ),
        Mismatch::BodyYaw(angle) => (
            "the tracked object's x axis is about {}° of yaw from the autopilot's forward axis; create the object \
                 again with the nose along the arena's x axis. At one heading, a wrong rotation order looks the same",
            angle.to_degrees(),
        ),
        Mismatch::RotationOrder => (
            "its angles have the wrong rotation order, according to the autopilot; they must compose as Rx·Ry·Rz, \
                 which Tracker calls Euler XYZ. At one heading, an error of yaw between the tracked object's x axis \
                 and the nose looks the same",
            0.0,
        ),
        Mismatch::Inverted => {
            ("its attitude is the inverse of the autopilot's; it must give the rotation from body to world", 0.0)
        }
        Mismatch::QuaternionOrder => (
            "its quaternion is in the order w, x, y, z, according to the autopilot; it must be x, y, z, w. \
                 If it is, create the tracked object again with the vehicle level",
            0.0,
        ),
        Mismatch::Tilt(angle) => (
            "its attitude is tilted {}° from the autopilot's; check its up axis, level the autopilot, and create the \
                 tracked object again with the vehicle level",
            angle.to_degrees().round(),
        ),
        Mismatch::Rotation => (
            "its attitude does not turn as the autopilot's gyro does; check that the tracked object is this \
                 vehicle, and its axes, rotation order and units",
            0.0,
        ),
        Mismatch::Scale(scale) => (
            "it moves {} times as far as the autopilot measures, so its unit is wrong; VRPN must give metres, and \
                 Vicon millimetres",
            (10.0 * scale).round() / 10.0,
        ),
        Mismatch::HorizontalAxes => (
            "its positions move along other axes than the autopilot measures; they must be in the same \
                 right-handed frame as its attitudes",
            0.0,
        ),
        Mismatch::Noise => (
            "its position shakes by centimetres while the vehicle stands still; its unit may be wrong (VRPN must \
                 give metres, and Vicon millimetres), or markers may be hidden",
            0.0,
        ),
        Mismatch::Jump(distance) => (
            "it came back from a gap {} m from where the autopilot estimates the vehicle to be, so it may be following \
                 another object; land, and check the tracked object",
            distance,
        ),
    };
    Check::new("the pose feed", None, (Verdict::Fail(Cause::FeedDisagrees), text)).with_figure(figure)
}
