//! What one autopilot has reported: its mode, its status and its state. One wrong message changes none of it for long.

use dmrac_proto::autopilot::dialect::*;
use dmrac_proto::autopilot::{self, Estimate, Firmware, Validity};
use nalgebra::UnitQuaternion;

use crate::source_clock::SourceClock;

/// An autopilot whose heartbeat is this many seconds old may be in any mode. PX4 sends one each second, so one may be
/// lost.
const HEARTBEAT_TIMEOUT: f64 = 2.5;
/// A status that is asked for at 10 Hz has stopped when it is this many seconds old.
const STATUS_TIMEOUT: f64 = 1.0;
/// The stamps of a position and of the attitude after it differ as their arrivals do, to within this many seconds.
const STAMP_TOLERANCE: f64 = 0.05;
/// An attitude this far from the last one, in radians, needs a second sample to confirm it. That is 30 rad/s at 100 Hz.
const LARGEST_TURN: f64 = 0.3;
/// No gyro reads more than this, rad/s.
const LARGEST_RATE: f64 = 100.0;

/// A status that changes only when two reports in a row agree.
#[derive(Default)]
pub(super) struct Confirmed<T> {
    pub value: Option<T>,
    last: Option<(T, f64)>,
}

impl<T: Copy + PartialEq> Confirmed<T> {
    fn hear(&mut self, value: T, now: f64) {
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
    /// When anything last came from it, and when its heartbeat did.
    pub heard: f64,
    heartbeat: f64,
    pub armed: bool,
    pub mode: u32,
    /// Whether the mode that the pilot last chose is ours. PX4 reports that from its release 1.15, and returns to that
    /// mode when a failsafe ends.
    pub pilot_chose_ours: Option<bool>,
    pub in_failsafe: bool,
    /// Whether its sensors are simulated, on real hardware.
    pub hardware_in_the_loop: bool,
    pub landed: Confirmed<bool>,
    pub validity: Confirmed<Validity>,
    /// The last state. Its `t` and `position_t` are steady.
    pub estimate: Option<Estimate>,
    /// Its attitude, without single wild samples.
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
            pilot_chose_ours: None,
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

    pub fn in_our_mode(&self) -> bool {
        self.firmware.follows(self.mode)
    }

    pub fn heartbeat_is_lost(&self, now: f64) -> bool {
        now - self.heartbeat > HEARTBEAT_TIMEOUT
    }

    /// Whether it reports a landing now, and has not just begun to report otherwise.
    pub fn has_landed(&self, now: f64) -> bool {
        self.landed.fresh(now) == Some(true) && self.landed.last.is_some_and(|(landed, _)| landed)
    }

    /// Its estimate, if that has a position which it vouched for when it last said.
    pub fn located(&self) -> Option<&Estimate> {
        let valid = self.validity.value.is_some_and(|validity| validity.position);
        self.estimate.as_ref().filter(|estimate| valid && estimate.position_t.is_some())
    }

    /// Returns whether the message completes a new state.
    pub fn take(&mut self, message: &MavMessage, now: f64) -> bool {
        self.heard = now;
        match message {
            MavMessage::HEARTBEAT(heartbeat) => {
                (self.heartbeat, self.mode) = (now, heartbeat.custom_mode);
                self.armed = heartbeat.base_mode.contains(MavModeFlag::MAV_MODE_FLAG_SAFETY_ARMED);
                self.hardware_in_the_loop = heartbeat.base_mode.contains(MavModeFlag::MAV_MODE_FLAG_HIL_ENABLED);
                self.in_failsafe = heartbeat.system_status == MavState::MAV_STATE_CRITICAL;
                self.pilot_chose_ours = self.pilot_chose_ours.map(|chose| chose || self.in_our_mode());
            }
            MavMessage::CURRENT_MODE(mode) if self.firmware == Firmware::Px4 => {
                self.mode = mode.custom_mode;
                // Zero means that the autopilot does not say.
                self.pilot_chose_ours =
                    (mode.intended_custom_mode != 0).then(|| self.firmware.follows(mode.intended_custom_mode));
            }
            MavMessage::EXTENDED_SYS_STATE(state) => {
                autopilot::is_landed(state).into_iter().for_each(|landed| self.landed.hear(landed, now));
            }
            MavMessage::ESTIMATOR_STATUS(status) => self.validity.hear(Validity::of(status), now),
            _ => return self.take_state(message, now),
        }
        false
    }

    fn take_state(&mut self, message: &MavMessage, now: f64) -> bool {
        let mut raw = self.raw;
        let completes = raw.read(self.firmware, message);
        if !(raw.position + raw.velocity).iter().all(|value| value.is_finite()) {
            (raw.position, raw.velocity) = (self.raw.position, self.raw.velocity);
            raw.position_t = self.raw.position_t.filter(|_| !completes);
        }
        if raw.position_t != self.raw.position_t {
            self.position_arrival = now;
        }
        if completes && !((raw.q_world_body.norm() - 1.0).abs() < 0.1 && raw.body_rate.norm() < LARGEST_RATE) {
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
        let near = |other: UnitQuaternion<f64>| other.angle_to(&attitude) < LARGEST_TURN;
        if near(self.attitude) || last.is_none_or(|last| near(UnitQuaternion::new_normalize(last.q_world_body))) {
            self.attitude = attitude;
        }
        true
    }
}
