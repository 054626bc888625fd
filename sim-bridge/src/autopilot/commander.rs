//! Arming, modes, the failsafe for lost setpoints, and the land detector.

use dmrac_proto::autopilot::Firmware;

use super::Parameters;

/// Seconds at rest on little thrust after which both firmwares report a landing.
const LANDING_SECONDS: f64 = 1.0;
/// Little thrust is less than this share of the weight, and rest is slower than this, m/s.
const LOW_THRUST: f64 = 0.3;
const AT_REST: f64 = 0.25;
/// ArduCopter keeps its motors off for this many seconds after arming, and then needs this many to spool up.
const ARMING_DELAY: f64 = 2.0;
const SPOOL_UP: f64 = 0.5;

pub(super) struct Commander {
    /// Since when it is armed.
    pub armed: Option<f64>,
    /// Whether the pilot's switch is on Offboard or GUIDED, and whether that mode is in force.
    pub pilot_chose_ours: bool,
    pub in_our_mode: bool,
    pub last_setpoint: f64,
    pub landed: bool,
    pub has_flown: bool,
    /// Whether the vehicle was sinking at the last velocity setpoint. ArduCopter may miss a landing otherwise.
    pub expects_descent: bool,
    /// When it armed or landed, and the seconds of evidence for a change of `landed`.
    resting_since: f64,
    evidence: f64,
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
            evidence: 0.0,
        }
    }

    pub fn arm(&mut self, t: f64) {
        if self.armed.is_none() {
            (self.armed, self.resting_since, self.has_flown) = (Some(t), t, false);
        }
    }

    pub fn setpoints_stream(&self, parameters: &Parameters, t: f64) -> bool {
        let timeout = match parameters.firmware {
            Firmware::Px4 => parameters.get("COM_OF_LOSS_T"),
            Firmware::ArduCopter => parameters.get("GUID_TIMEOUT").max(0.1),
        };
        t - self.last_setpoint < timeout
    }

    pub fn in_failsafe(&self) -> bool {
        self.armed.is_some() && self.pilot_chose_ours && !self.in_our_mode
    }

    /// `load` is the thrust that is asked for, over the weight.
    pub fn step(&mut self, parameters: &Parameters, load: f64, speed: f64, t: f64, dt: f64) {
        let px4 = parameters.firmware == Firmware::Px4;
        // PX4's failsafe lasts only while its cause does, and then the pilot's mode is back.
        self.in_our_mode = self.pilot_chose_ours && (!px4 || self.setpoints_stream(parameters, t));
        let Some(armed) = self.armed else { return };
        let (changing, needed) = match (self.landed, px4) {
            (false, _) => ((px4 || self.expects_descent) && load < LOW_THRUST && speed < AT_REST, LANDING_SECONDS),
            (true, true) => (load > LOW_THRUST, 0.0),
            (true, false) => (load > 0.0 && t - armed > ARMING_DELAY, SPOOL_UP),
        };
        self.evidence = if changing { self.evidence + dt } else { 0.0 };
        if self.evidence > needed {
            (self.landed, self.has_flown, self.resting_since, self.evidence) = (!self.landed, true, t, 0.0);
            self.expects_descent = false;
        }
        let patience = parameters.get(match (px4, self.has_flown) {
            (true, false) => "COM_DISARM_PRFLT",
            (true, true) => "COM_DISARM_LAND",
            (false, _) => "DISARM_DELAY",
        });
        if self.landed && patience > 0.0 && t - self.resting_since > patience {
            self.armed = None;
        }
    }
}
