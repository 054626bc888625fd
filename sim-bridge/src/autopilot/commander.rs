//! The autopilot's state machine: arming, the flight mode, the failsafe for lost setpoints, and the land detector.

use dmrac_proto::autopilot::Firmware;

use super::Parameters;

/// Both firmwares report a landing once the vehicle has been at rest with low thrust for this long, s.
const LANDING_SECONDS: f64 = 1.0;
/// For the land detector, the thrust is low if it is less than this fraction of the weight.
const LOW_THRUST: f64 = 0.3;
/// For the land detector, the vehicle is at rest if it is slower than this, m/s.
const AT_REST: f64 = 0.25;
/// ArduCopter keeps its motors off for this long after arming, s.
const ARMING_DELAY: f64 = 2.0;
/// ArduCopter then takes this long to spool its motors up, s.
const SPOOL_UP: f64 = 0.5;

pub(super) struct Commander {
    /// The time at which the autopilot was armed, or `None` while it is disarmed.
    pub armed: Option<f64>,
    /// Whether the pilot's switch selects our mode, which is Offboard on PX4 and GUIDED on ArduCopter.
    pub pilot_chose_ours: bool,
    /// Whether our mode is in force. During a failsafe it is selected but not in force.
    pub in_our_mode: bool,
    /// The time of the newest setpoint.
    pub last_setpoint: f64,
    pub landed: bool,
    pub has_flown: bool,
    /// Whether the vehicle was descending at the last velocity setpoint. If it was not, ArduCopter may fail to detect a
    /// landing.
    pub expects_descent: bool,
    /// The time of the last arming, take-off or landing. The timer for disarming starts there.
    resting_since: f64,
    /// For how long the condition for a change of `landed` has held, s.
    condition_held_for: f64,
}

impl Commander {
    pub fn new() -> Self {
        Self {
            armed: None,
            pilot_chose_ours: false,
            in_our_mode: false,
            last_setpoint: f64::MIN,
            landed: true,
            has_flown: false,
            expects_descent: false,
            resting_since: 0.0,
            condition_held_for: 0.0,
        }
    }

    pub fn arm(&mut self, t: f64) {
        if self.armed.is_none() {
            (self.armed, self.resting_since, self.has_flown) = (Some(t), t, false);
        }
    }

    /// Whether the newest setpoint is younger than the firmware's time-out.
    pub fn has_fresh_setpoint(&self, parameters: &Parameters, t: f64) -> bool {
        let timeout = match parameters.firmware {
            Firmware::Px4 => parameters.get("COM_OF_LOSS_T"),
            Firmware::ArduCopter => parameters.get("GUID_TIMEOUT").max(0.1),
        };
        t - self.last_setpoint < timeout
    }

    pub fn in_failsafe(&self) -> bool {
        self.armed.is_some() && self.pilot_chose_ours && !self.in_our_mode
    }

    /// Moves on by one tick. `load` is the commanded thrust divided by the weight.
    pub fn step(&mut self, parameters: &Parameters, load: f64, speed: f64, t: f64, dt: f64) {
        let px4 = parameters.firmware == Firmware::Px4;
        // PX4 leaves its failsafe as soon as setpoints arrive again, and returns to the mode that the pilot selected.
        self.in_our_mode = self.pilot_chose_ours && (!px4 || self.has_fresh_setpoint(parameters, t));
        let Some(armed) = self.armed else { return };
        let (condition_holds, time_needed) = match (self.landed, px4) {
            (false, _) => ((px4 || self.expects_descent) && load < LOW_THRUST && speed < AT_REST, LANDING_SECONDS),
            (true, true) => (load > LOW_THRUST, 0.0),
            (true, false) => (load > 0.0 && t - armed > ARMING_DELAY, SPOOL_UP),
        };
        self.condition_held_for = if condition_holds { self.condition_held_for + dt } else { 0.0 };
        if self.condition_held_for > time_needed {
            (self.landed, self.has_flown, self.resting_since, self.condition_held_for) = (!self.landed, true, t, 0.0);
            self.expects_descent = false;
        }
        let disarm_delay = parameters.get(match (px4, self.has_flown) {
            (true, false) => "COM_DISARM_PRFLT",
            (true, true) => "COM_DISARM_LAND",
            (false, _) => "DISARM_DELAY",
        });
        if self.landed && disarm_delay > 0.0 && t - self.resting_since > disarm_delay {
            self.armed = None;
        }
    }
}
