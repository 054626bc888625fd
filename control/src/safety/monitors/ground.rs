//! Leaving the ground and meeting it, judged by how the vehicle responds to its thrust.
//!
//! No single sign is trusted, because the configured ground may be wrong and the mass may change. A take-off raises the
//! thrust until the vehicle moves. A landing that has stopped sinking lowers the thrust to zero, and is a touchdown
//! only if the vehicle then stays where it is. In the air it sinks instead, and gets its thrust back at once.

use nalgebra::Vector3;

use super::motion::Motion;
use crate::GRAVITY;
use crate::dynamics::multirotor::body::Body;
use crate::math::low_pass::smoothing_factor;
use crate::math::timer::Timer;
use crate::safety::settings::Settings;
use crate::safety::supervisor::Footing;
use crate::status::{Alert, Alerts};

/// Within this height above the configured ground, in metres, the ground may be carrying the vehicle.
const CLEARANCE: f64 = 0.04;
/// A vehicle that is this many metres below the configured ground, or lands this far above it, shows that it is wrong.
const GROUND_TOLERANCE: f64 = 0.15;
/// A vehicle that moves sideways faster than this, in m/s, is not standing.
const SLIDING: f64 = 0.3;
/// Seconds at the height of the ground after which the user is told that nothing is learned there.
const LINGERING: f64 = 3.0;
/// Until lift-off, the thrust rises from the configured weight towards this multiple of it, with this time constant in
/// seconds. A vehicle that is 50% heavier leaves after 2 s, and motors that start late still meet a moderate thrust.
const MAX_THRUST_FACTOR: f64 = 2.0;
const THRUST_RISE: f64 = 3.0;
/// Seconds after which a take-off that has not left the ground is given up. An autopilot may take 3 s to start its motors.
const LIFT_OFF_PATIENCE: f64 = 8.0;
/// It has left the ground when it has moved this many metres and has this vertical speed, in m/s. An estimate that only
/// drifts has not both.
const LIFT_OFF: (f64, f64) = (0.02, 0.08);
/// After lift-off, the extra thrust fades at this rate, rad/s, which is about as fast as the laws take it over. It
/// fades much faster on a vehicle that climbs at over this speed, in m/s, and so never needed it.
const FADE_RATE: f64 = 4.0;
const RISING: f64 = 0.25;
/// For this many seconds after lift-off, the thrust swings as the extra thrust and the ground effect end.
const LIFT_OFF_TRANSIENT: f64 = 0.7;
/// A landing vehicle may be on the ground when it is this many metres above its reference, and sinks at less than this
/// share of the landing speed.
const HELD_ABOVE: f64 = 0.03;
const HELD_SPEED: f64 = 1.0 / 3.0;
/// An autopilot's estimate may miss the impact and go on sinking. So a vehicle may also be on the ground when it has had
/// less than this share of its weight in thrust for this many seconds, without gaining speed.
const UNLOADED: (f64, f64) = (0.4, 0.3);
/// It is in the air after all if it moves up or down by this many metres, from a height that follows the measured one
/// at this rate, in rad/s, since a barometer drifts.
const HELD_WITHIN: f64 = 0.06;
const DRIFT_BANDWIDTH: f64 = 2.0;
/// Both bounds are this many times wider at zero thrust. A vehicle in the air would pass them within a tenth of a second,
/// and an autopilot's estimate drifts by 0.25 m/s after an impact.
const IDLE_WIDENING: f64 = 4.0;
/// The thrust falls to zero in this many loop latencies, but no less than this many seconds, so that a vehicle in the
/// air is seen to sink long before it has lost its thrust. It must then rest for half as long again.
const RAMP_LATENCIES: f64 = 6.0;
const SHORTEST_RAMP: f64 = 0.4;
/// Seconds at rest on zero thrust that outweigh an autopilot or a configured ground that says otherwise. An autopilot
/// needs about one to report a landing.
const CONCLUSIVE: f64 = 2.0;

#[derive(Clone, Copy, Default)]
enum Stage {
    #[default]
    Free,
    /// The thrust has been rising for this many seconds.
    Lifting(f64),
    /// The thrust has been falling for this many seconds, the vehicle stopped at this z, and its estimate goes on sinking
    /// with this vertical velocity.
    Settling(f64, f64, f64),
}

#[derive(Clone, Copy)]
pub(crate) struct GroundMonitor {
    /// The configured z of the ground, until it is shown to be wrong.
    ground: Option<f64>,
    landing_speed: f64,
    ramp_seconds: f64,
    stage: Stage,
    take_off_point: Vector3<f64>,
    since_lift_off: f64,
    /// The share of its weight in thrust that the take-off adds.
    extra_thrust: f64,
    lingering: Timer,
    unloaded: Timer,
    alerts: Alerts,
}

impl GroundMonitor {
    /// `latency` is the loop's, in seconds.
    pub fn new(settings: &Settings, latency: f64) -> Self {
        Self {
            ground: settings.ground,
            landing_speed: settings.landing_speed,
            ramp_seconds: SHORTEST_RAMP.max(RAMP_LATENCIES * latency),
            stage: Stage::Free,
            take_off_point: Vector3::zeros(),
            since_lift_off: f64::INFINITY,
            extra_thrust: 0.0,
            lingering: Timer::default(),
            unloaded: Timer::default(),
            alerts: Alerts::default(),
        }
    }

    /// The alerts since the last call.
    pub fn take_alerts(&mut self) -> Alerts {
        std::mem::take(&mut self.alerts)
    }

    /// An autopilot's word, `landed`, outranks the configured ground, since its z counts from an origin of its own.
    pub fn footing(&self, z: f64, landed: Option<bool>, motion: &Motion) -> Footing {
        match (landed, self.ground.map(|ground| z - ground)) {
            (Some(true), _) => Footing::OnGround,
            (None, Some(height)) if (-GROUND_TOLERANCE..CLEARANCE).contains(&height) => Footing::OnGround,
            (None, Some(..0.0)) if motion.resting_for > 0.0 => Footing::Uncertain,
            _ => Footing::Airborne,
        }
    }

    /// Whether the ground may be carrying a vehicle that is being flown, so that nothing should be learned.
    pub fn may_be_supported(&mut self, z: f64, landed: Option<bool>, motion: &Motion, dt: f64) -> bool {
        if self.ground.is_some_and(|ground| z < ground - GROUND_TOLERANCE) {
            self.distrust_ground();
        }
        let standing = motion.velocity.xy().norm() < SLIDING;
        let at_ground_level = standing && self.ground.is_some_and(|ground| z < ground + CLEARANCE);
        let free = matches!(self.stage, Stage::Free);
        self.alerts.raise_if(self.lingering.run(at_ground_level && free, dt) > LINGERING, Alert::AtGroundLevel);
        !free || at_ground_level || (landed == Some(true) && motion.resting_for > 0.0)
    }

    fn distrust_ground(&mut self) {
        self.alerts.raise_if(self.ground.take().is_some(), Alert::WrongGround);
    }

    /// The frame of the measured position has moved by this much.
    pub fn move_frame(&mut self, shift: Vector3<f64>) {
        self.take_off_point += shift;
    }

    /// A new phase begins at `position`. The extra thrust of a take-off that has not left the ground ends with it.
    pub fn begin(&mut self, taking_off: bool, position: Vector3<f64>) {
        if self.awaits_lift_off() {
            self.extra_thrust = 0.0;
        }
        (self.stage, self.take_off_point) =
            if taking_off { (Stage::Lifting(0.0), position) } else { (Stage::Free, self.take_off_point) };
    }

    /// Where the vehicle stood when the last take-off began.
    pub fn take_off_point(&self) -> Vector3<f64> {
        self.take_off_point
    }

    /// Follows a take-off, and the fading of its extra thrust in any phase. Returns whether to give it up.
    pub fn follow_take_off(&mut self, z: f64, motion: &Motion, dt: f64) -> bool {
        let Stage::Lifting(seconds) = &mut self.stage else {
            self.since_lift_off += dt;
            self.extra_thrust /= 1.0 + FADE_RATE * dt * (motion.velocity.z / RISING).max(1.0).powi(2);
            return false;
        };
        *seconds += dt;
        self.since_lift_off = 0.0;
        self.extra_thrust = (MAX_THRUST_FACTOR - 1.0) * smoothing_factor(1.0 / THRUST_RISE, *seconds);
        let given_up = *seconds > LIFT_OFF_PATIENCE;
        if (z - self.take_off_point.z).abs() > LIFT_OFF.0 && motion.velocity.z.abs() > LIFT_OFF.1 {
            self.stage = Stage::Free;
        }
        given_up
    }

    /// Follows a landing whose reference is at `wanted_z`. Returns whether the vehicle has touched down.
    pub fn follow_landing(
        &mut self,
        body: &Body,
        wanted_z: f64,
        landed: Option<bool>,
        motion: &Motion,
        dt: f64,
    ) -> bool {
        let (z, climb) = (body.position.z, motion.velocity.z);
        let widening = 1.0 + (IDLE_WIDENING - 1.0) * self.share_of_idle().powi(3);
        let keeps = |speed: f64| (climb - speed).abs() < widening * HELD_SPEED * self.landing_speed;
        let unloaded = body.thrust < UNLOADED.0 * GRAVITY && (-2.0 * self.landing_speed..0.0).contains(&climb);
        let unloaded = self.unloaded.run(unloaded, dt) > UNLOADED.1;
        let (seconds, at, drift) = match self.stage {
            Stage::Settling(seconds, at, drift)
                if keeps(drift) && (drift < 0.0 || (z - at).abs() < widening * HELD_WITHIN) =>
            {
                (seconds + dt, at + smoothing_factor(DRIFT_BANDWIDTH, dt) * (z - at), drift)
            }
            Stage::Free if keeps(0.0) && z - wanted_z > HELD_ABOVE => (0.0, z, 0.0),
            Stage::Free if unloaded => (0.0, z, climb),
            Stage::Settling(..) | Stage::Lifting(..) => {
                (self.stage, self.unloaded) = Default::default();
                return false;
            }
            Stage::Free => return false,
        };
        self.stage = Stage::Settling(seconds, at, drift);
        let at_ground_level = self.ground.is_none_or(|ground| (z - ground).abs() < GROUND_TOLERANCE);
        let wait = if landed.unwrap_or(at_ground_level) { self.ramp_seconds / 2.0 } else { CONCLUSIVE };
        let touched_down = seconds > self.ramp_seconds + wait;
        if touched_down && !at_ground_level {
            self.distrust_ground();
        }
        touched_down
    }

    pub fn awaits_lift_off(&self) -> bool {
        matches!(self.stage, Stage::Lifting(..))
    }

    /// Whether the thrust is still settling from the lift-off.
    pub fn has_just_lifted_off(&self) -> bool {
        self.since_lift_off < LIFT_OFF_TRANSIENT
    }

    pub fn is_settling(&self) -> bool {
        matches!(self.stage, Stage::Settling(..))
    }

    /// The thrust that a take-off adds to the controller's, as a share of the weight.
    pub fn extra_thrust(&self) -> f64 {
        self.extra_thrust
    }

    /// How far a landing has moved the command towards zero thrust and no steering, from 0 to 1.
    pub fn share_of_idle(&self) -> f64 {
        match self.stage {
            Stage::Settling(seconds, ..) => (seconds / self.ramp_seconds).min(1.0),
            Stage::Free | Stage::Lifting(..) => 0.0,
        }
    }
}
