//! What one autopilot has reported: its mode, its status and its state. One corrupt message has no lasting effect.

use dmrac_proto::autopilot::dialect::*;
use dmrac_proto::autopilot::{self, Estimate, Firmware, Validity};
use nalgebra::UnitQuaternion;

use crate::source_clock::SourceClock;

/// If the last heartbeat is older than this many seconds, the autopilot's mode is unknown. PX4 sends one each second,
/// so this tolerates the loss of one.
const HEARTBEAT_TIMEOUT: f64 = 2.5;
/// A status that is requested at 10 Hz counts as stopped when it is this many seconds old, or ten reports overdue.
const STATUS_TIMEOUT: f64 = 1.0;
/// ArduCopter sends its position and its attitude separately. If the gap between their stamps differs by more than this
/// many seconds from the gap between their arrivals, a stamp is wrong, and the arrivals are used.
const STAMP_TOLERANCE: f64 = 0.05;
/// An attitude this many radians from the last one needs a second sample to confirm it. At 100 Hz that is 30 rad/s.
const MAX_ATTITUDE_STEP: f64 = 0.3;
/// No gyro reads more than this, rad/s, so a larger body rate is corrupt.
const MAX_BODY_RATE: f64 = 100.0;

/// A status that changes only when two reports in a row agree.
#[derive(Default)]
pub(super) struct Confirmed<T> {
    pub value: Option<T>,
    last: Option<(T, f64)>,
}

impl<T: Copy + PartialEq> Confirmed<T> {
    fn update(&mut self, value: T, now: f64) {
        if self.last.replace((value, now)).is_none_or(|(last, _)| last == value) {
            self.value = Some(value);
        }
    }

    /// The value, while reports keep coming.
    pub fn fresh(&self, now: f64) -> Option<T> {
        self.value.filter(|_| self.last.is_some_and(|(_, heard)| now - heard < STATUS_TIMEOUT))
    }
}

pub(super) struct Telemetry {
    pub firmware: Firmware,
    /// When the last message of any kind arrived, and when the last heartbeat did.
    pub heard: f64,
    heartbeat: f64,
    pub armed: bool,
    pub mode: u32,
    /// Whether the pilot last chose the external mode. PX4 reports this from its release 1.15 on, and returns to the
    /// chosen mode when a failsafe ends.
    pub pilot_chose_external: Option<bool>,
    pub in_failsafe: bool,
    /// Whether its sensors are simulated, on real hardware.
    pub hardware_in_the_loop: bool,
    pub landed: Confirmed<bool>,
    pub validity: Confirmed<Validity>,
    /// The last state. Its `t` and `position_t` are in the steady time of `clock`.
    pub estimate: Option<Estimate>,
    /// The attitude, with single outliers removed.
    pub attitude: UnitQuaternion<f64>,
    pub clock: SourceClock,
    raw: Estimate,
    position_arrival: f64,
}

impl Telemetry {
    pub fn new(firmware: Firmware, now: f64) -> Self {
        Self {
            firmware,
            heard: now,
            heartbeat: now,
            armed: false,
            mode: 0,
            pilot_chose_external: None,
            in_failsafe: false,
            hardware_in_the_loop: false,
            landed: Confirmed::default(),
            validity: Confirmed::default(),
            estimate: None,
            attitude: UnitQuaternion::identity(),
            clock: SourceClock::default(),
            raw: Estimate::default(),
            position_arrival: now,
        }
    }

    pub fn in_external_mode(&self) -> bool {
        self.firmware.follows(self.mode)
    }

    pub fn heartbeat_is_lost(&self, now: f64) -> bool {
        now - self.heartbeat > HEARTBEAT_TIMEOUT
    }

    /// Whether it reports a landing now, and has not just begun to report otherwise.
    pub fn has_landed(&self, now: f64) -> bool {
        self.landed.fresh(now) == Some(true) && self.landed.last.is_some_and(|(landed, _)| landed)
    }

    /// The last estimate, if it has a position and the autopilot last reported that position to be valid.
    pub fn estimate_with_position(&self) -> Option<&Estimate> {
        let valid = self.validity.value.is_some_and(|validity| validity.position);
        self.estimate.as_ref().filter(|estimate| valid && estimate.position_t.is_some())
    }

    /// Returns whether the message completes a new state.
    pub fn receive(&mut self, message: &MavMessage, now: f64) -> bool {
        self.heard = now;
        match message {
            MavMessage::HEARTBEAT(heartbeat) => {
                (self.heartbeat, self.mode) = (now, heartbeat.custom_mode);
                self.armed = heartbeat.base_mode.contains(MavModeFlag::MAV_MODE_FLAG_SAFETY_ARMED);
                self.hardware_in_the_loop = heartbeat.base_mode.contains(MavModeFlag::MAV_MODE_FLAG_HIL_ENABLED);
                self.in_failsafe = heartbeat.system_status == MavState::MAV_STATE_CRITICAL;
                self.pilot_chose_external = self.pilot_chose_external.map(|chose| chose || self.in_external_mode());
            }
            MavMessage::CURRENT_MODE(mode) if self.firmware == Firmware::Px4 => {
                self.mode = mode.custom_mode;
                // Zero means that the autopilot does not say.
                self.pilot_chose_external =
                    (mode.intended_custom_mode != 0).then(|| self.firmware.follows(mode.intended_custom_mode));
            }
            MavMessage::EXTENDED_SYS_STATE(state) => {
                autopilot::is_landed(state).into_iter().for_each(|landed| self.landed.update(landed, now));
            }
            MavMessage::ESTIMATOR_STATUS(status) => self.validity.update(Validity::of(status), now),
            _ => return self.receive_state(message, now),
        }
        false
    }

    fn receive_state(&mut self, message: &MavMessage, now: f64) -> bool {
        let mut raw = self.raw;
        let completes = raw.read(self.firmware, message);
        if !(raw.position + raw.velocity).iter().all(|value| value.is_finite()) {
            (raw.position, raw.velocity) = (self.raw.position, self.raw.velocity);
            raw.position_t = self.raw.position_t.filter(|_| !completes);
        }
        if raw.position_t != self.raw.position_t {
            self.position_arrival = now;
        }
        if completes && !((raw.q_world_body.norm() - 1.0).abs() < 0.1 && raw.body_rate.norm() < MAX_BODY_RATE) {
            return false;
        }
        self.raw = raw;
        if !completes {
            return false;
        }
        let t = self.clock.steady(raw.t, now);
        if self.estimate.is_some_and(|last| t <= last.t) {
            return false;
        }
        let position_t = raw.position_t.map(|then| {
            let (by_stamps, by_arrivals) = (raw.t - then, now - self.position_arrival);
            t - if (by_stamps - by_arrivals).abs() < STAMP_TOLERANCE { by_stamps } else { by_arrivals }
        });
        let attitude = UnitQuaternion::new_normalize(raw.q_world_body);
        let last = self.estimate.replace(Estimate { t, position_t, ..raw });
        let near = |other: UnitQuaternion<f64>| other.angle_to(&attitude) < MAX_ATTITUDE_STEP;
        if near(self.attitude) || last.is_none_or(|last| near(UnitQuaternion::new_normalize(last.q_world_body))) {
            self.attitude = attitude;
        }
        true
    }
}
