//! Which setpoint the autopilot follows.
//!
//! ArduCopter follows the newest. PX4 stores the newest setpoint of each kind (attitude, body rate and velocity). It
//! checks which kind came last only twice a second and when its mode changes, so it is slow to follow a new kind.

use dmrac_control::signal::Steering;
use dmrac_proto::autopilot::Firmware;

/// The time between PX4's checks of which kind of setpoint came last, s.
const PX4_CHECK_PERIOD: f64 = 0.5;

#[derive(Clone, Copy)]
pub(super) enum Setpoint {
    /// A throttle from 0 to 1, with an attitude or a body rate.
    Throttle(f64, Steering),
    /// A velocity setpoint. The only one that dmrac sends is zero.
    ZeroVelocity,
}

#[derive(Default)]
pub(super) struct Setpoints {
    /// The newest attitude, body-rate and velocity setpoints.
    by_kind: [Option<Setpoint>; 3],
    /// The index in `by_kind` of the kind that came last.
    last: usize,
    /// The index of the kind that is followed, and the time at which it was chosen.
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

    /// The setpoint to follow at time `t`. There is none while the pilot is flying.
    pub fn in_force(&mut self, firmware: Firmware, in_our_mode: bool, t: f64) -> Option<Setpoint> {
        let kept = self.followed.filter(|(_, chosen)| firmware == Firmware::Px4 && t - chosen < PX4_CHECK_PERIOD);
        self.followed = in_our_mode.then(|| kept.unwrap_or((self.last, t)));
        self.by_kind[self.followed?.0]
    }
}
