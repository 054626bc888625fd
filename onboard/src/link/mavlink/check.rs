//! One line of the pre-flight check. It holds no allocated text, so the tick's thread can make it.

use std::fmt;

use dmrac_control::estimation::agreement::Mismatch;
use dmrac_control::status::Cause;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    Pass,
    /// It may fly, and the user should know this.
    Note,
    /// Something that a flight needs has not come, and may yet.
    Missing(Cause),
    /// Something is known to be unsafe.
    Fail(Cause),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Check {
    /// A parameter's name, or what else was checked.
    pub subject: &'static str,
    pub value: Option<f64>,
    pub verdict: Verdict,
    /// What it means, or what to set. `{}` stands for `figure`.
    pub(super) text: &'static str,
    pub(super) figure: f64,
}

impl Check {
    pub(super) fn new(subject: &'static str, value: Option<f64>, (verdict, text): (Verdict, &'static str)) -> Self {
        Self { subject, value, verdict, text, figure: 0.0 }
    }

    pub(super) fn with(self, figure: f64) -> Self {
        Self { figure, ..self }
    }

    /// Why this forbids a flight, if it does.
    pub fn objection(&self) -> Option<Cause> {
        match self.verdict {
            Verdict::Pass | Verdict::Note => None,
            Verdict::Missing(cause) | Verdict::Fail(cause) => Some(cause),
        }
    }

    pub(super) fn says_the_same_as(&self, other: &Self) -> bool {
        (self.subject, self.text) == (other.subject, other.text)
    }

    pub(super) fn of_mismatch(mismatch: Mismatch) -> Self {
        let (text, figure) = match mismatch {
            Mismatch::UpAxis => (
                "its up axis disagrees with the autopilot's: add ?up=y to the URL of a y-up feed such as Motive's, and \
                 leave that out otherwise. If the URL is right, create the tracked object again with the vehicle level",
                0.0,
            ),
            Mismatch::UpsideDown => (
                "its z axis points down, by the autopilot's sensors; z must be up, in the world and in the object",
                0.0,
            ),
            Mismatch::BodyYaw(angle) => (
                "the tracked object's x axis is about {}° of yaw from the autopilot's forward axis; create the object \
                 again with the nose along the arena's x axis. At one heading, a wrong rotation order looks the same",
                angle.to_degrees(),
            ),
            Mismatch::RotationOrder => (
                "its angles have the wrong rotation order, by the autopilot's attitude; they must compose as Rx·Ry·Rz, \
                 which Tracker calls Euler XYZ. At one heading, an error of yaw between the tracked object's x axis \
                 and the nose looks the same",
                0.0,
            ),
            Mismatch::Inverted => {
                ("its attitude is the inverse of the autopilot's; it must give the rotation from body to world", 0.0)
            }
            Mismatch::QuaternionOrder => (
                "its quaternion is in the order w, x, y, z, by the autopilot's attitude; it must be x, y, z, w. \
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
                "it came back from a gap {} m from where the autopilot reckons the vehicle to be, so it may follow \
                 another object; land, and check the tracked object",
                distance,
            ),
        };
        Self::new("the pose feed", None, (Verdict::Fail(Cause::FeedDisagrees), text)).with(figure)
    }
}

impl fmt::Display for Check {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let rounded = |value: f64| (value * 1e3).round() / 1e3;
        out.write_str(self.subject)?;
        self.value.iter().try_for_each(|value| write!(out, " = {}", rounded(*value)))?;
        write!(out, ": {}", self.text.replace("{}", &rounded(self.figure).to_string()))
    }
}
