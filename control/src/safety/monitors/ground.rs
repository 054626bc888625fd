//! Detects lift-off and touchdown from how a multirotor responds to its thrust.
//!
//! Neither the height nor the thrust is enough by itself, because the configured height of the ground may be wrong and
//! the mass may change. So both events are detected by an experiment:
//!
//! - A take-off raises the thrust gradually until the vehicle moves.
//! - When a landing vehicle seems to have stopped descending, the thrust is ramped down to zero. This is called
//!   *settling*. If the vehicle stays where it is, it has touched down. If it starts to sink, it is still in the air,
//!   and gets its thrust back at once.

use nalgebra::Vector3;

use super::motion::MotionMonitor;
use crate::GRAVITY;
use crate::dynamics::multirotor::body::Body;
use crate::math::low_pass::smoothing_factor;
use crate::math::timer::Timer;
use crate::safety::settings::Settings;
use crate::safety::supervisor::GroundContact;
use crate::status::{Alert, Alerts};

// The configured ground.

/// Up to this many metres above the configured ground, the vehicle may be standing on it. It allows for measurement
/// error.
const CONTACT_HEIGHT: f64 = 0.04;
/// The configured ground is wrong if the vehicle gets this many metres below it, or touches down this far above it.
const GROUND_TOLERANCE: f64 = 0.15;
/// A vehicle that moves horizontally faster than this, in m/s, is flying low and is not standing.
const MAX_STANDING_SPEED: f64 = 0.3;
/// After this many seconds at the height of the ground, the user is told that adaptation is paused. A normal take-off
/// or landing passes through that height sooner.
const GROUND_LEVEL_ALERT_SECONDS: f64 = 3.0;

// Take-off.

/// Until lift-off, the thrust rises from the configured weight towards this multiple of it. That lifts a vehicle which
/// is much heavier than configured, and still bounds the jump if a stuck vehicle comes free.
const MAX_THRUST_FACTOR: f64 = 2.0;
/// The time constant of that rise, in seconds. A vehicle that is 50% heavier than configured lifts off after 2 s, and
/// motors that start late still meet a moderate thrust.
const THRUST_RISE_TIME_CONSTANT: f64 = 3.0;
/// A take-off is aborted after this many seconds without a lift-off. An autopilot may take 3 s to start its motors.
const LIFT_OFF_TIMEOUT: f64 = 8.0;
/// Lift-off needs a vertical displacement of this many metres. Noise in the velocity alone does not give it.
const LIFT_OFF_HEIGHT: f64 = 0.02;
/// Lift-off also needs this vertical speed, in m/s. A slow drift of the estimated height does not give it.
const LIFT_OFF_SPEED: f64 = 0.08;
/// After lift-off, the extra thrust decays at this rate, in 1/s, which is about as fast as adaptation replaces it.
const EXTRA_THRUST_DECAY_RATE: f64 = 4.0;
/// A vehicle that climbs faster than this, in m/s, does not need the extra thrust. The decay rate then grows with the
/// square of the climb rate.
const FAST_CLIMB_SPEED: f64 = 0.25;
/// For this many seconds after lift-off, the thrust varies because the extra thrust and the ground effect are ending.
/// It is about three time constants of the decay.
const LIFT_OFF_TRANSIENT_SECONDS: f64 = 0.7;

// Landing.

/// Settling begins when the vehicle has stopped descending and is this many metres above its reference. At the default
/// landing speed, the reference gets that far ahead in under 0.1 s.
const MIN_HEIGHT_ABOVE_REFERENCE: f64 = 0.03;
/// The vehicle has stopped descending when its vertical speed is below this fraction of the landing speed.
const STOPPED_SPEED_FRACTION: f64 = 1.0 / 3.0;
/// An autopilot's estimator may miss the impact, and report that the vehicle is still descending. So settling also
/// begins when the thrust has stayed below this fraction of the weight, and the vehicle has not gathered speed.
const LOW_THRUST_FRACTION: f64 = 0.4;
/// The thrust must stay that low for this many seconds, in which a vehicle in the air would gain 1.8 m/s.
const LOW_THRUST_SECONDS: f64 = 0.3;
/// The vehicle has not gathered speed if it descends at less than this multiple of the landing speed.
const MAX_LOW_THRUST_SPEED_FACTOR: f64 = 2.0;
/// A settling vehicle is in the air if it moves this many metres up or down from where it stopped. The distance trades
/// tolerance of noise against the height that such a vehicle loses.
const MAX_SETTLING_DISPLACEMENT: f64 = 0.06;
/// The height at which it stopped follows the measured one with this bandwidth, in rad/s, because a barometer drifts.
const HEIGHT_DRIFT_BANDWIDTH: f64 = 2.0;
/// At zero thrust, the tolerances on a settling vehicle's speed and displacement are this many times wider. An
/// autopilot's estimate drifts by 0.25 m/s after an impact, and a vehicle in free fall still exceeds them in about
/// 0.1 s.
const ZERO_THRUST_TOLERANCE_FACTOR: f64 = 4.0;
/// The thrust ramps down over this many latencies of the control loop, so that a vehicle in the air is seen to sink
/// long before it has lost all its thrust.
const RAMP_LATENCIES: f64 = 6.0;
/// The ramp takes at least this many seconds, since the filtered velocity lags even if the loop does not.
const MIN_RAMP_SECONDS: f64 = 0.4;
/// If the autopilot or the configured ground says that the vehicle is in the air, it must rest on zero thrust for this
/// many seconds to overrule them. An autopilot needs about 1 s to report a landing.
const UNCONFIRMED_TOUCHDOWN_SECONDS: f64 = 2.0;

/// The experiment that is in progress.
#[derive(Clone, Copy, Default)]
enum Stage {
    /// There is none, and the controller alone sets the thrust.
    #[default]
    Inactive,
    /// The thrust has been rising for this many seconds, and the vehicle has not yet moved.
    AwaitingLiftOff { seconds: f64 },
    /// The thrust is being ramped down, or has reached zero.
    Settling { seconds: f64, start: SettlingStart },
}

/// How the state estimate looked when settling began. It must stay that way, or the vehicle is in the air.
#[derive(Clone, Copy)]
enum SettlingStart {
    /// The estimate stopped descending, at this `z` in metres.
    Stopped { z: f64 },
    /// The estimate missed the impact, and goes on descending with this negative `vertical_velocity`, in m/s.
    StillDescending { vertical_velocity: f64 },
}

/// Follows take-offs and landings, and checks the configured height of the ground.
#[derive(Clone, Copy)]
pub(crate) struct GroundMonitor {
    /// The configured z of the ground, in metres. It is discarded once it has proved wrong.
    ground_z: Option<f64>,
    /// The configured speed of descent, in m/s.
    landing_speed: f64,
    /// The seconds in which settling ramps the thrust down to zero.
    ramp_seconds: f64,
    stage: Stage,
    take_off_point: Vector3<f64>,
    seconds_since_lift_off: f64,
    /// The thrust that the take-off adds to the controller's, as a fraction of the weight.
    extra_thrust: f64,
    at_ground_level: Timer,
    low_thrust: Timer,
    alerts: Alerts,
}

impl GroundMonitor {
    /// `latency` is the total latency of the control loop, in seconds.
    pub fn new(settings: &Settings, latency: f64) -> Self {
        Self {
            ground_z: settings.ground,
            landing_speed: settings.landing_speed,
            ramp_seconds: MIN_RAMP_SECONDS.max(RAMP_LATENCIES * latency),
            stage: Stage::Inactive,
            take_off_point: Vector3::zeros(),
            seconds_since_lift_off: f64::INFINITY,
            extra_thrust: 0.0,
            at_ground_level: Timer::default(),
            low_thrust: Timer::default(),
            alerts: Alerts::default(),
        }
    }

    /// Returns the alerts that were raised since the last call, and clears them.
    pub fn take_alerts(&mut self) -> Alerts {
        std::mem::take(&mut self.alerts)
    }

    /// Decides whether a vehicle at the height `z` is on the ground, without any experiment.
    ///
    /// `landed` is the autopilot's own report, if it gives one. It overrules the configured ground, because an
    /// autopilot measures z from an origin of its own.
    pub fn contact(&self, z: f64, landed: Option<bool>, motion: &MotionMonitor) -> GroundContact {
        match (landed, self.ground_z.map(|ground_z| z - ground_z)) {
            (Some(true), _) => GroundContact::OnGround,
            (None, Some(height)) if (-GROUND_TOLERANCE..CONTACT_HEIGHT).contains(&height) => GroundContact::OnGround,
            (None, Some(..0.0)) if motion.is_at_rest() => GroundContact::Uncertain,
            _ => GroundContact::Airborne,
        }
    }

    /// Returns whether the ground may be supporting a vehicle that is being flown.
    ///
    /// Adaptation must then pause, or it would learn the ground's force as a residual.
    pub fn may_be_supported(&mut self, z: f64, landed: Option<bool>, motion: &MotionMonitor, dt: f64) -> bool {
        if self.ground_z.is_some_and(|ground_z| z < ground_z - GROUND_TOLERANCE) {
            self.discard_configured_ground();
        }
        let standing = motion.velocity.xy().norm() < MAX_STANDING_SPEED;
        let at_ground_level = standing && self.ground_z.is_some_and(|ground_z| z < ground_z + CONTACT_HEIGHT);
        let in_experiment = !matches!(self.stage, Stage::Inactive);
        let seconds_at_ground_level = self.at_ground_level.run(at_ground_level && !in_experiment, dt);
        self.alerts.raise_if(seconds_at_ground_level > GROUND_LEVEL_ALERT_SECONDS, Alert::AtGroundLevel);
        in_experiment || at_ground_level || (landed == Some(true) && motion.is_at_rest())
    }

    fn discard_configured_ground(&mut self) {
        self.alerts.raise_if(self.ground_z.take().is_some(), Alert::WrongGround);
    }

    /// Moves the take-off point by `shift`, in metres, after the position estimate has jumped by that much.
    pub fn move_frame(&mut self, shift: Vector3<f64>) {
        self.take_off_point += shift;
    }

    /// Starts a new phase of flight at `position`, which ends any experiment that is in progress.
    pub fn begin_phase(&mut self, taking_off: bool, position: Vector3<f64>) {
        if self.awaits_lift_off() {
            self.extra_thrust = 0.0;
        }
        if taking_off {
            (self.stage, self.take_off_point) = (Stage::AwaitingLiftOff { seconds: 0.0 }, position);
        } else {
            self.stage = Stage::Inactive;
        }
    }

    /// Returns where the vehicle stood when the last take-off began.
    pub fn take_off_point(&self) -> Vector3<f64> {
        self.take_off_point
    }

    /// Raises the extra thrust until lift-off, and lets it decay afterwards. Call it in every phase of flight.
    ///
    /// Returns whether the take-off has timed out and must be aborted.
    pub fn follow_take_off(&mut self, z: f64, motion: &MotionMonitor, dt: f64) -> bool {
        let Stage::AwaitingLiftOff { seconds } = &mut self.stage else {
            self.seconds_since_lift_off += dt;
            let speed_up = (motion.velocity.z / FAST_CLIMB_SPEED).max(1.0).powi(2);
            self.extra_thrust /= 1.0 + EXTRA_THRUST_DECAY_RATE * dt * speed_up;
            return false;
        };
        *seconds += dt;
        self.seconds_since_lift_off = 0.0;
        let step_response = smoothing_factor(1.0 / THRUST_RISE_TIME_CONSTANT, *seconds);
        self.extra_thrust = (MAX_THRUST_FACTOR - 1.0) * step_response;
        let timed_out = *seconds > LIFT_OFF_TIMEOUT;
        // Motion in either direction counts, because a state whose z points down shows a lift-off as sinking.
        if (z - self.take_off_point.z).abs() > LIFT_OFF_HEIGHT && motion.velocity.z.abs() > LIFT_OFF_SPEED {
            self.stage = Stage::Inactive;
        }
        timed_out
    }

    /// Advances a landing whose reference is at the height `reference_z`. Returns whether the vehicle has touched down.
    pub fn follow_landing(
        &mut self,
        body: &Body,
        reference_z: f64,
        landed: Option<bool>,
        motion: &MotionMonitor,
        dt: f64,
    ) -> bool {
        let (z, vertical_velocity) = (body.position.z, motion.velocity.z);
        let descends_slowly = (-MAX_LOW_THRUST_SPEED_FACTOR * self.landing_speed..0.0).contains(&vertical_velocity);
        let low_thrust_seconds =
            self.low_thrust.run(body.thrust < LOW_THRUST_FRACTION * GRAVITY && descends_slowly, dt);
        let has_stopped = vertical_velocity.abs() < self.speed_tolerance();
        let (seconds, start) = match self.stage {
            Stage::Inactive if has_stopped && z - reference_z > MIN_HEIGHT_ABOVE_REFERENCE => {
                (0.0, SettlingStart::Stopped { z })
            }
            Stage::Inactive if low_thrust_seconds > LOW_THRUST_SECONDS => {
                (0.0, SettlingStart::StillDescending { vertical_velocity })
            }
            Stage::Inactive => return false,
            Stage::Settling { seconds, mut start } if self.is_unchanged(start, z, vertical_velocity) => {
                if let SettlingStart::Stopped { z: stopped_z } = &mut start {
                    *stopped_z += smoothing_factor(HEIGHT_DRIFT_BANDWIDTH, dt) * (z - *stopped_z);
                }
                (seconds + dt, start)
            }
            Stage::Settling { .. } | Stage::AwaitingLiftOff { .. } => {
                (self.stage, self.low_thrust) = (Stage::Inactive, Timer::default());
                return false;
            }
        };
        self.stage = Stage::Settling { seconds, start };

        let at_ground_level = self.ground_z.is_none_or(|ground_z| (z - ground_z).abs() < GROUND_TOLERANCE);
        let confirmed = landed.unwrap_or(at_ground_level);
        let seconds_on_zero_thrust = if confirmed { self.ramp_seconds / 2.0 } else { UNCONFIRMED_TOUCHDOWN_SECONDS };
        let touched_down = seconds > self.ramp_seconds + seconds_on_zero_thrust;
        if touched_down && !at_ground_level {
            self.discard_configured_ground();
        }
        touched_down
    }

    /// Returns whether a settling vehicle still moves as it did at `start`, which shows that the ground supports it.
    fn is_unchanged(&self, start: SettlingStart, z: f64, vertical_velocity: f64) -> bool {
        match start {
            SettlingStart::Stopped { z: stopped_z } => {
                vertical_velocity.abs() < self.speed_tolerance()
                    && (z - stopped_z).abs() < self.tolerance_factor() * MAX_SETTLING_DISPLACEMENT
            }
            SettlingStart::StillDescending { vertical_velocity: initial } => {
                (vertical_velocity - initial).abs() < self.speed_tolerance()
            }
        }
    }

    /// Returns by how much the vertical velocity of a vehicle on the ground may vary, in m/s.
    fn speed_tolerance(&self) -> f64 {
        self.tolerance_factor() * STOPPED_SPEED_FRACTION * self.landing_speed
    }

    /// Returns the factor on the tolerances. The cube keeps it near one until most of the thrust has gone.
    fn tolerance_factor(&self) -> f64 {
        1.0 + (ZERO_THRUST_TOLERANCE_FACTOR - 1.0) * self.ramp_down_progress().powi(3)
    }

    /// Returns whether a take-off has begun and the vehicle has not yet moved.
    pub fn awaits_lift_off(&self) -> bool {
        matches!(self.stage, Stage::AwaitingLiftOff { .. })
    }

    /// Returns whether the transient of the lift-off is still going on.
    pub fn has_just_lifted_off(&self) -> bool {
        self.seconds_since_lift_off < LIFT_OFF_TRANSIENT_SECONDS
    }

    /// Returns whether a landing is ramping the thrust down to test for a touchdown.
    pub fn is_settling(&self) -> bool {
        matches!(self.stage, Stage::Settling { .. })
    }

    /// Returns the thrust that a take-off adds to the controller's, as a fraction of the weight.
    pub fn extra_thrust(&self) -> f64 {
        self.extra_thrust
    }

    /// Returns the progress of the ramp down. At 0 the controller's command applies, and at 1 the thrust and the
    /// steering are zero.
    pub fn ramp_down_progress(&self) -> f64 {
        match self.stage {
            Stage::Settling { seconds, .. } => (seconds / self.ramp_seconds).min(1.0),
            Stage::Inactive | Stage::AwaitingLiftOff { .. } => 0.0,
        }
    }
}
