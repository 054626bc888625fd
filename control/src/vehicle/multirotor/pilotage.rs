//! Joins the supervisor to a multirotor: gathers its facts, and turns its phase into a reference.

use super::body::Body;
use super::guidance::{Course, Setpoint};
use crate::GRAVITY;
use crate::clock::Instant;
use crate::ladder::Estimator;
use crate::signal::MultirotorInput;
use crate::supervisor::watch::Watch;
use crate::supervisor::{Facts, Fence, Order, Phase, STALE, Settings, Supervisor};
use crate::trajectory::Trajectory;

/// Within this height of the ground, in metres, the ground may be carrying the vehicle.
const CLEARANCE: f64 = 0.04;
/// A state older than this, in seconds, was extrapolated, and teaches nothing.
const FRESH: f64 = 0.04;
/// A landing has ended when the vehicle is at rest this far above its reference, in metres, on less than this share
/// of its weight in thrust, for this many seconds.
const BLOCKED: (f64, f64, f64) = (0.03, 0.6, 0.15);

/// Everything about a flight that outlasts a change of law.
#[derive(Clone, Copy)]
pub(crate) struct Pilotage {
    pub supervisor: Supervisor,
    course: Course,
    pub watch: Watch,
    pub order: Option<Order>,
    pub on_ground: bool,
    blocked_for: f64,
    resets: Option<u8>,
}

/// What the supervisor makes of a state.
pub(super) struct Verdict {
    pub phase: Phase,
    /// The state is too old to use.
    pub stale: bool,
    /// The vehicle is in free flight on our commands, and the state is fresh.
    pub may_learn: bool,
}

impl Pilotage {
    pub(super) fn new(settings: Settings) -> Self {
        Self {
            supervisor: Supervisor::new(settings),
            course: Course::default(),
            watch: Watch::default(),
            order: None,
            on_ground: false,
            blocked_for: 0.0,
            resets: None,
        }
    }

    /// `body` is the estimate at the last tick, and `rate_error` the error of its tilt rate.
    pub(super) fn judge(
        &mut self,
        now: Instant,
        state: &MultirotorInput,
        body: &Body,
        rate_error: f64,
        estimator: &mut Estimator,
    ) -> Verdict {
        let (situation, settings, before) = (state.situation, self.supervisor.settings, self.supervisor.phase);
        let stale = situation.age > STALE;
        let reset = self.resets.replace(situation.resets).is_some_and(|resets| resets != situation.resets);
        if reset {
            self.course
                .shift(state.position - body.position - body.velocity * now.dt, state.heading() - body.heading());
        }
        let off_path = state.position - self.course.flown.later(0, now.dt);
        let watched = before.is_flying() && !stale && !reset && now.dt > 0.0;
        let fault =
            watched.then(|| self.watch.update(off_path.norm(), rate_error, settings.max_error, now.dt)).flatten();

        let held_up =
            before == Phase::Landing && off_path.z > BLOCKED.0 && state.velocity.z > -settings.landing_speed / 3.0;
        self.blocked_for = if held_up && body.thrust < BLOCKED.1 * GRAVITY { self.blocked_for + now.dt } else { 0.0 };
        let on_ground = situation.landed == Some(true)
            || settings.ground.is_some_and(|ground| state.position.z < ground + CLEARANCE);
        let phase = self.supervisor.step(&Facts {
            t: now.t,
            stale,
            obeyed: situation.obeyed,
            objection: situation.objection,
            on_ground,
            reference_supplied: state.reference.is_some(),
            arrived: match before {
                Phase::Landing => self.blocked_for > BLOCKED.2 || situation.landed == Some(true),
                _ => self.course.has_risen(now.t),
            },
            order: self.order.take(),
            alarm: fault.filter(|cause| !estimator.demote(*cause)),
        });
        let may_learn =
            phase.is_flying() && before.is_flying() && !(on_ground || held_up || reset) && situation.age <= FRESH;
        self.on_ground = on_ground;
        Verdict { phase, stale, may_learn }
    }

    /// The position of the last setpoint.
    pub(super) fn wanted(&self) -> &nalgebra::Vector3<f64> {
        &self.course.flown.motion[0]
    }

    pub(super) fn fence(&self) -> Option<Fence> {
        let fence = self.supervisor.settings.fence();
        match self.supervisor.phase {
            Phase::Mission | Phase::Hold => fence,
            Phase::TakeOff | Phase::Landing => fence.map(Fence::floorless),
            _ => None,
        }
    }

    pub(super) fn setpoint(
        &mut self,
        now: Instant,
        state: &MultirotorInput,
        body: &Body,
        trajectory: &Trajectory,
    ) -> Setpoint {
        let expected = if now.t > 0.0 { self.course.flown.later(0, now.dt) } else { body.position };
        let mut setpoint = self.course.update(now.t, &self.supervisor, state.reference.as_ref(), body, trajectory);
        self.fence().inspect(|fence| fence.confine(&mut setpoint));
        let jump = (setpoint.motion[0] - expected).norm();
        if jump > CLEARANCE {
            self.watch.allow(jump);
        }
        self.course.flown = setpoint;
        setpoint
    }
}
