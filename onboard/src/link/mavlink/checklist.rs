//! The pre-flight check: the conditions under which dmrac takes control, and those under which it keeps it.

use arrayvec::ArrayVec;
use dmrac_control::GRAVITY;
use dmrac_control::status::Cause;
use dmrac_proto::autopilot::{Firmware, Throttle};

use super::mismatch;
use super::parameters::{Parameters, SLEW_LIMITS};
use super::pose_monitor::PoseMonitor;
use super::session::Session;
use super::settings::{HOVER_RANGE, MavlinkConfig};
use crate::link::check::Check;
use crate::link::check::Verdict::{self, Fail, Missing, Note, Pass};

/// The safe range of the autopilot's setpoint time-out, s. If dmrac is killed, the vehicle keeps its last body rate for
/// this long. On a figure 8, ArduCopter then tilted 16° in 0.5 s, and 86° in 3 s. A time-out below this range leaves no
/// time to hand back.
const SAFE_TIMEOUTS: std::ops::RangeInclusive<f64> = 0.25..=0.501;
/// Two values of the hover throttle, or of the full thrust, conflict if one is this many times the other. The adaptive
/// law compensates for a smaller error during the take-off.
const MAX_DISAGREEMENT: f64 = 1.25;
/// A flight begins only if states arrive at this fraction of the requested rate or more. That tolerates jitter, and
/// catches a port whose bandwidth is capped.
const MIN_RATE_FRACTION: f64 = 0.5;
/// The bits of `GUID_OPTIONS` that turn off the stabilisation of position and of velocity.
const UNSTABILISED: u32 = 16 | 32;
const UNSAFE: Verdict = Fail(Cause::UnsafeParameter);

pub(super) type Checks = ArrayVec<Check, 24>;
type Finding = (Verdict, &'static str);

pub(super) struct Checklist<'a> {
    pub config: &'a MavlinkConfig,
    pub session: &'a Session,
    pub poses: &'a PoseMonitor,
    /// Whether the vehicle is in the air on dmrac's commands. If so, only what makes those commands unsafe is checked.
    pub airborne: bool,
    pub now: f64,
}

/// The map from thrust to throttle. It uses the user's hover throttle if there is one, and otherwise the autopilot's.
pub(super) fn throttle(config: &MavlinkConfig, parameters: &Parameters) -> Option<Throttle> {
    let given = config.settings.throttle;
    let hover = given.hover.or(parameters.get(parameters.hover_name())).filter(|hover| HOVER_RANGE.contains(hover))?;
    Some(Throttle { hover, curve: given.curve })
}

impl Checklist<'_> {
    pub fn run(&self) -> Checks {
        let always = [self.heartbeat(), self.estimator()].into_iter().chain(self.feed());
        let mut checks: Checks = always.chain(self.guided_options()).collect();
        if !self.airborne {
            checks.extend([self.stream(), self.landed_state(), self.timeout(), self.hover()]);
            checks.extend([self.curve(), self.full_thrust(), self.disarm_delay()].into_iter().flatten());
            match self.session.telemetry.firmware {
                Firmware::Px4 => {
                    checks.extend([Some(self.failsafe()), self.setpoints_accepted()].into_iter().flatten())
                }
                Firmware::ArduCopter => checks.extend((0..3).map(|axis| self.slew(axis)).chain([self.angle_boost()])),
            }
        }
        checks
    }

    /// Checks a parameter that every release of the firmware has.
    fn required(&self, name: &'static str, judge: impl FnOnce(f64) -> Finding) -> Check {
        let unread =
            (Missing(Cause::UnsafeParameter), "the autopilot has not sent this parameter, and dmrac needs to know it");
        self.optional(name, judge).unwrap_or(Check::new(name, None, unread))
    }

    fn optional(&self, name: &'static str, judge: impl FnOnce(f64) -> Finding) -> Option<Check> {
        self.session.parameters.get(name).map(|value| Check::new(name, Some(value), judge(value)))
    }

    fn heartbeat(&self) -> Check {
        let finding = match self.session.telemetry.heartbeat_is_lost(self.now) {
            true => (Fail(Cause::LostHeartbeat), "it has stopped, so the autopilot's mode is unknown; check the link"),
            false => (Pass, "it is being received"),
        };
        Check::new("the autopilot's heartbeat", None, finding)
    }

    fn stream(&self) -> Check {
        let Session { rate, requested_rate, ref telemetry, .. } = *self.session;
        let finding = match telemetry.firmware {
            _ if rate.is_some_and(|rate| rate >= MIN_RATE_FRACTION * requested_rate) => (Pass, "{} were asked for"),
            Firmware::Px4 => (
                Missing(Cause::StaleState),
                "{} are needed, at 245 bytes each; set this port's MAV_n_RATE to 0 (TELEM1 is capped at 1200 bytes a \
                 second by default), and its SER_x_BAUD to 921600",
            ),
            Firmware::ArduCopter => {
                (Missing(Cause::StaleState), "{} are needed; set this port's SERIALn_BAUD to 921, for 921600 baud")
            }
        };
        Check::new("states a second", rate.map(f64::round), finding).with_figure(requested_rate)
    }

    fn landed_state(&self) -> Check {
        let finding = match self.session.telemetry.landed.fresh(self.now) {
            Some(true) => (Pass, "on the ground"),
            Some(false) => (Pass, "in the air"),
            None => (Missing(Cause::InvalidEstimate), "the autopilot does not send EXTENDED_SYS_STATE"),
        };
        Check::new("the landed state", None, finding)
    }

    fn estimator(&self) -> Check {
        let (telemetry, missing) = (&self.session.telemetry, Missing(Cause::InvalidEstimate));
        let validity = if self.airborne { telemetry.validity.value } else { telemetry.validity.fresh(self.now) };
        let has_position = validity.is_some_and(|validity| validity.position) && telemetry.estimate.is_some();
        let finding = match (validity, telemetry.firmware) {
            (None, _) => (missing, "the autopilot does not report whether its estimate is valid"),
            (Some(validity), _) if !validity.attitude => (missing, "its attitude is not valid"),
            _ if has_position && (self.airborne || telemetry.estimate_with_position().is_some()) => {
                (Pass, "its attitude, velocity and position are valid")
            }
            _ if !self.config.has_feed => (
                missing,
                "it has no valid position. Indoors, give a motion-capture feed as onboard.pose, and set \
                 onboard.mavlink.forward_pose",
            ),
            // In flight this is no reason to hand back: dmrac has the feed, and the autopilot would have no position at
            // all.
            _ if self.airborne || !self.config.settings.forward_pose => {
                (Note, "it has no valid position, so after a hand-back the vehicle drifts until the pilot takes over")
            }
            (_, Firmware::Px4) => (
                missing,
                "it has not formed a position from the forwarded poses; set EKF2_EV_CTRL to 15, EKF2_HGT_REF to 3, \
                 EKF2_GPS_CTRL to 0 and EKF2_MAG_TYPE to 5, and start it again",
            ),
            (_, Firmware::ArduCopter) => (
                missing,
                "it has not formed a position from the forwarded poses, which takes some seconds; if this lasts, set \
                 VISO_TYPE to 1 and EK3_SRC1_POSXY, _VELXY, _POSZ, _VELZ and _YAW to 6, and start it again",
            ),
        };
        Check::new("the autopilot's estimator", None, finding)
    }

    fn feed(&self) -> Option<Check> {
        let finding = match self.poses.fix {
            Some(_) => {
                (Pass, "it agrees with the autopilot so far; a wrong axis shows only when the vehicle tilts and moves")
            }
            None => (Missing(Cause::StaleState), "it has given no poses"),
        };
        let check = self.poses.mismatch().map_or(Check::new("the pose feed", None, finding), mismatch::failed_check);
        self.config.has_feed.then_some(check)
    }

    fn guided_options(&self) -> Option<Check> {
        let options = self.session.parameters.get("GUID_OPTIONS").unwrap_or(0.0) as u32;
        let judge = |_| match () {
            () if !self.session.parameters.takes_throttle() => {
                (UNSAFE, "ArduCopter would read thrust as a climb rate; set it to {}")
            }
            () if options & UNSTABILISED != 0 && !self.airborne => {
                (UNSAFE, "ArduCopter would not hold its position after a hand-back; set it to {}")
            }
            () => (Pass, "thrust is read as thrust"),
        };
        let safe = f64::from((options | 8) & !UNSTABILISED);
        (self.session.telemetry.firmware == Firmware::ArduCopter)
            .then(|| self.required("GUID_OPTIONS", judge).with_figure(safe))
    }

    fn timeout(&self) -> Check {
        self.required(self.session.parameters.timeout_name(), |seconds| match () {
            () if SAFE_TIMEOUTS.contains(&seconds) => {
                (Pass, "the autopilot takes over this many seconds after the last setpoint")
            }
            () if seconds < *SAFE_TIMEOUTS.start() => (UNSAFE, "one late setpoint would end the flight; set it to 0.5"),
            () => (UNSAFE, "if dmrac were killed, the vehicle would keep turning for this many seconds; set it to 0.5"),
        })
    }

    fn failsafe(&self) -> Check {
        self.required("COM_OBL_RC_ACT", |action| match action as i32 {
            0 | 1 | 4 | 5 => (Pass, "after a hand-back, PX4 holds or lands"),
            2 => (UNSAFE, "after a hand-back, the throttle stick would set the thrust; set it to 0, for Position mode"),
            3 if self.config.has_feed => {
                (UNSAFE, "after a hand-back, Return mode would climb out of the arena; set it to 0, for Position mode")
            }
            3 => (Pass, "after a hand-back, PX4 returns home"),
            _ => (UNSAFE, "a hand-back could stop the motors in the air; set it to 0, for Position mode"),
        })
    }

    fn setpoints_accepted(&self) -> Option<Check> {
        self.optional("MAV_FWDEXTSP", |on| {
            if on != 0.0 {
                (Pass, "PX4 accepts setpoints")
            } else {
                (UNSAFE, "PX4 would ignore setpoints; set it to 1")
            }
        })
    }

    fn hover(&self) -> Check {
        let name = self.session.parameters.hover_name();
        let Some(given) = self.config.settings.throttle.hover else {
            return self.required(name, |hover| match HOVER_RANGE.contains(&hover) {
                true => (Pass, "the hover throttle"),
                false => (UNSAFE, "no vehicle hovers on this throttle; hover by hand, and set it to what that takes"),
            });
        };
        let judge = |reported: f64| match (MAX_DISAGREEMENT.recip()..MAX_DISAGREEMENT).contains(&(reported / given)) {
            true => (Pass, "it is near onboard.mavlink.throttle.hover, {}, which is used"),
            false => (
                UNSAFE,
                "onboard.mavlink.throttle.hover is {}, so the thrust would jump when control changes hands; set this \
                 parameter to the throttle of a hover, and leave that key out",
            ),
        };
        let own = Check::new("onboard.mavlink.throttle.hover", Some(given), (Pass, "the hover throttle"));
        self.optional(name, judge).map_or(own, |check| check.with_figure(given))
    }

    fn curve(&self) -> Option<Check> {
        let given = self.config.settings.throttle.curve;
        let check = self.optional(self.session.parameters.curve_name(), |reported| match (reported > 0.0, given > 0.0) {
            (true, true) => (
                UNSAFE,
                "the autopilot already corrects the thrust curve, and onboard.mavlink.throttle.curve, {}, would do so \
                 again; leave that key out",
            ),
            (true, false) => (Pass, "the autopilot makes thrust proportional to throttle"),
            (false, true) => (Pass, "onboard.mavlink.throttle.curve, {}, corrects the thrust curve"),
            (false, false) => (
                Note,
                "thrust is taken to be proportional to throttle. For most motors, tracking is better with this \
                 parameter near 0.65",
            ),
        });
        check.map(|check| check.with_figure(given))
    }

    fn full_thrust(&self) -> Option<Check> {
        let (airframe, throttle) =
            self.config.airframe.as_ref().zip(throttle(self.config, &self.session.parameters))?;
        let full = throttle.load(1.0) * airframe.mass * GRAVITY;
        let finding = match airframe.max_thrust <= MAX_DISAGREEMENT * full {
            true => (Pass, "by the hover throttle and the mass, full throttle gives {} N"),
            false => (
                UNSAFE,
                "by the autopilot's hover throttle and multirotor.mass, full throttle gives only {} N; correct the one \
                 that is wrong (MPC_THR_HOVER on PX4, MOT_THST_HOVER on ArduCopter)",
            ),
        };
        Some(
            Check::new("multirotor.max_thrust", Some(airframe.max_thrust), finding)
                .with_figure((10.0 * full).round() / 10.0),
        )
    }

    fn disarm_delay(&self) -> Option<Check> {
        self.optional(self.session.parameters.disarm_name(), |seconds| match seconds > 0.0 {
            true => (Note, "order the take-off within this many seconds of arming, or the autopilot disarms"),
            false => (Pass, "the autopilot stays armed on the ground"),
        })
    }

    fn slew(&self, axis: usize) -> Check {
        let (name, limit) = self.session.parameters.slew_about(axis).unwrap_or((SLEW_LIMITS[axis][0], 0.0));
        let text = if limit > 0.0 { "the body-rate setpoint changes by at most {} rad/s²" } else { "no slew limit" };
        self.required(name, |_| (Pass, text)).with_figure((10.0 * limit).round() / 10.0)
    }

    fn angle_boost(&self) -> Check {
        self.required("ATC_ANGLE_BOOST", |on| match on != 0.0 {
            true => (Pass, "ArduCopter raises the throttle when tilted, and dmrac lowers it by as much"),
            false => (Pass, "the throttle does not depend on the tilt"),
        })
    }
}
