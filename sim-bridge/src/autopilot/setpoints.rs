//! Which setpoint an autopilot follows. ArduCopter follows the last. PX4 keeps the last of each kind, and looks at
//! which kind came last only twice a second and when its mode changes.

use dmrac_control::signal::Steering;
use dmrac_proto::autopilot::Firmware;

/// Seconds between PX4's looks.
const PX4_PERIOD: f64 = 0.5;

#[derive(Clone, Copy)]
pub(super) enum Setpoint {
    Throttle(f64, Steering),
    ZeroVelocity,
}

#[derive(Default)]
pub(super) struct Setpoints {
    by_kind: [Option<Setpoint>; 3],
    last: usize,
    /// The kind that is followed, and when it was chosen.
    followed: Option<(usize, f64)>,
}

impl Setpoints {
    pub fn take(&mut self, setpoint: Setpoint) {
        self.last = match setpoint {
            Setpoint::Throttle(_, Steering::Attitude(_)) => 0,
            Setpoint::Throttle(..) => 1,
            Setpoint::ZeroVelocity => 2,
        };
        self.by_kind[self.last] = Some(setpoint);
    }

    pub fn in_force(&mut self, firmware: Firmware, in_our_mode: bool, t: f64) -> Option<Setpoint> {
        let kept = self.followed.filter(|(_, chosen)| firmware == Firmware::Px4 && t - chosen < PX4_PERIOD);
        self.followed = in_our_mode.then(|| kept.unwrap_or((self.last, t)));
        self.by_kind[self.followed?.0]
    }
}
