//! Chooses a multirotor's gains and limits for each tick. The bandwidths come down for a slow loop, a rough command, a
//! slew limit or an oscillation, and the tilt is limited further near the ground.

use nalgebra::Vector3;

use super::flight_manager::FlightManager;
use crate::GRAVITY;
use crate::allocation::slew::SlewLimiter;
use crate::dynamics::multirotor::airframe::{Airframe, Autopilot};
use crate::dynamics::multirotor::body::{Accelerations, Body};
use crate::dynamics::multirotor::limits::Limits;
use crate::dynamics::multirotor::model::MultirotorModel;
use crate::safety::derating::Derating;
use crate::safety::monitors::slew::{SlewEvidence, SlewMonitor};
use crate::signal::clock::Instant;
use crate::status::Phase;
use crate::tracking::geometric_gains::{ByDirection, GeometricGains};
use crate::tracking::governor::Governor;
use crate::tracking::period::LoopPeriod;
use crate::vehicles::Context;

/// The residual's estimate takes this many seconds to converge after start-up. Its first steps must not make the thrust's
/// governor lower the gains. The steering's governor acts from the start, because an undeclared delay needs it at once.
const CONVERGENCE_SECONDS: f64 = 0.4;
/// After an oscillation, the tangent of the tilt exceeds that for the steady residual by at most this, which is 30°. Up to
/// there the acceleration is nearly proportional to the tilt, and costs little height.
const CAUTIOUS_SLOPE: f64 = 0.58;
/// The tilt is then corrected at no more than this many rad/s. Stopped 0.1 s late, that overshoots by under 20°.
const CAUTIOUS_RATE: f64 = 3.0;
/// The same tangent just after lift-off, which is 20°. The thrust drops after a brisk lift-off, and the same horizontal
/// correction would then take a far larger tilt.
const LIFT_OFF_SLOPE: f64 = 0.36;
/// A sudden upward force of this many m/s² on a landing vehicle may come from the ground. The tangent is then limited to
/// the second value, which is 3°.
const GROUND_FORCE: f64 = 2.0;
const GROUND_SLOPE: f64 = 0.05;

pub(super) struct GainSchedule {
    pub designed: GeometricGains,
    pub slew: SlewLimiter,
    pub slew_monitor: SlewMonitor,
    steering_governor: Governor,
    thrust_governor: Governor,
    /// The limits that the airframe's table gives.
    configured: Limits,
    autopilot: Autopilot,
}

impl GainSchedule {
    pub fn new(airframe: &Airframe, autopilot: Autopilot, designed: GeometricGains) -> Self {
        let [steering_governor, thrust_governor] = airframe.max_command_change.map(Governor::new);
        let configured = Limits {
            max_thrust: airframe.max_thrust / airframe.mass,
            max_slope: airframe.max_tilt.tan(),
            max_body_rate: airframe.max_body_rate,
            max_correction: f64::MAX,
            slew: None,
        };
        let (slew, slew_monitor) = (SlewLimiter::new(designed.latency), SlewMonitor::default());
        Self { designed, slew, slew_monitor, steering_governor, thrust_governor, configured, autopilot }
    }

    /// Takes the slew limit that the autopilot reports, and the modelled and measured accelerations of `dt` seconds if
    /// those were flown freely. `saturated` says whether the thrust was at its limit.
    pub fn watch_slew(
        &mut self,
        reported: Option<Vector3<f64>>,
        accelerations: Option<[Accelerations; 2]>,
        saturated: bool,
        dt: f64,
    ) {
        self.slew.update(reported, self.slew_monitor.established, dt);
        // Only an autopilot's rate loop has a slew limit.
        let Some(accelerations) = accelerations.filter(|_| self.autopilot.rate_lag().is_some()) else { return };
        match self.slew_monitor.update(accelerations, saturated, dt) {
            SlewEvidence::FallingBehind => self.slew.raise_backlog(f64::INFINITY),
            SlewEvidence::Disproved => self.slew.clear_backlog(),
            SlewEvidence::None => {}
        }
    }

    /// Whether the gains have been lowered for a slew limit that the autopilot has not reported.
    pub fn has_found_slew_limit(&self) -> bool {
        self.slew_monitor.established.is_some()
    }

    /// The factor on the horizontal bandwidth that the governor and a slew limit leave.
    pub fn steering_factor(&self) -> f64 {
        self.steering_governor.factor.min(self.slew.bandwidth_factor())
    }

    /// The factors on the force channel's tracking error, along each axis, at the time `t`. A law that adapts on that
    /// error is an integrator in the loop, whose gain must come down with the cube of the bandwidth. A governor does not
    /// slow the adaptation while the estimate first converges, since the rough command is then caused by that.
    pub fn adaptation_factors(&self, derating: &Derating, t: f64) -> Vector3<f64> {
        let ByDirection { mut across, mut along } = self.allowed_factors(derating);
        if t >= CONVERGENCE_SECONDS {
            (across, along) = (across.min(self.steering_governor.factor), along.min(self.thrust_governor.factor));
        }
        Vector3::new(across, across, along).map(|factor| factor.powi(3))
    }

    /// The largest factors on the bandwidths that a slew limit and past oscillations allow.
    fn allowed_factors(&self, derating: &Derating) -> ByDirection {
        let ByDirection { across, along } = derating.factors();
        ByDirection { across: across.min(self.slew.bandwidth_factor()), along }
    }

    pub fn gains(&self, derating: &Derating, period: &LoopPeriod) -> GeometricGains {
        // A governor may exceed 1 when the weights are frozen, but not once anything else has lowered the gains.
        let factor = |governor: &Governor, allowed: f64| {
            period.bandwidth_factor() * if allowed < 1.0 { governor.factor.min(allowed) } else { governor.factor }
        };
        let ByDirection { across, along } = self.allowed_factors(derating);
        let position = ByDirection {
            across: factor(&self.steering_governor, across),
            along: factor(&self.thrust_governor, along),
        };
        // An unmodelled lag needs a wider separation between the loops, so the attitude's bandwidth is lowered less.
        let mut gains = self.designed.scaled(position, factor(&self.steering_governor, across.sqrt()));
        if let Some(rate_lag) = self.autopilot.rate_lag().filter(|_| derating.factors().across < 1.0) {
            // A gain below the autopilot's own works by cancelling its loop, which needs an exact model of that loop.
            gains.body_rate = gains.body_rate.max(self.designed.body_rate.min(1.0 / rate_lag));
        }
        gains
    }

    /// `steady` is the steady residual, which the tilt must always be allowed to cancel.
    pub fn limits(&self, flight: &FlightManager, steady: &Accelerations, may_touch_ground: bool) -> Limits {
        let mut limits = Limits { slew: self.slew.tilt_limit().or(self.slew_monitor.limit()), ..self.configured };
        let steady_slope = steady.force.xy().norm() / GRAVITY;
        if flight.derating.adaptation() == 0.0 {
            limits.max_slope = limits.max_slope.min(steady_slope + CAUTIOUS_SLOPE);
            limits.max_correction = CAUTIOUS_RATE;
        }
        if flight.ground.has_just_lifted_off() {
            limits.max_slope = limits.max_slope.min(steady_slope + LIFT_OFF_SLOPE);
        }
        // The ground's friction looks like a gust, and tilting against it would tip the vehicle over.
        if flight.ground.is_settling() {
            limits.max_slope = 0.0;
        } else if may_touch_ground {
            limits.max_slope = limits.max_slope.min(steady_slope + GROUND_SLOPE);
        }
        limits
    }

    /// Shows the governors the change from the `last` command to the `next`, for a vehicle in the state `body`.
    pub fn govern(&mut self, context: &Context<MultirotorModel>, body: &Body, next: &[f64], frozen: bool) {
        let (Instant { t, dt }, last) = (context.now, context.predictor.sent.last());
        let [from, to] = [last, next].map(|command| self.autopilot.demand(body, body.body_rate, &command[1..]));
        let slew_room = self.slew.allowed_rms_change(context.period.seconds);
        let slew_room = self.autopilot.rate_lag().map_or(f64::MAX, |rate_lag| slew_room / rate_lag);
        self.steering_governor.update((to - from).norm(), slew_room, dt, frozen);
        if t >= CONVERGENCE_SECONDS {
            self.thrust_governor.update((next[0] - last[0]) / context.predictor.model.mass, f64::MAX, dt, frozen);
        }
    }
}

/// Whether the ground may be pushing on a landing vehicle, whose residual has this `estimate` and this `steady` part.
pub(super) fn may_touch_ground(
    flight: &FlightManager,
    phase: Phase,
    estimate: &Accelerations,
    steady: &Accelerations,
) -> bool {
    flight.ground.is_settling() || (phase == Phase::Landing && estimate.force.z - steady.force.z > GROUND_FORCE)
}
