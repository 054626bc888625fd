//! Where the multirotor should be in each phase. Each phase has a target, which the smoother turns into a reference that
//! has no jumps and stays inside the fence.

use nalgebra::Vector3;

use super::departure::{Departure, JOINING_SPEED};
use super::jet::{EASE, mix, still};
use super::smoother::{Discontinuity, Smoother};
use super::supplied::Supplied;
use super::trajectory::Trajectory;
use crate::GRAVITY;
use crate::dynamics::multirotor::airframe::Airframe;
use crate::dynamics::multirotor::body::Body;
use crate::estimation::outliers::FIRST_STATES;
use crate::safety::fence::Fence;
use crate::safety::monitors::ground::GroundMonitor;
use crate::safety::settings::Settings;
use crate::safety::supervisor::Supervisor;
use crate::signal::Reference;
use crate::signal::clock::Instant;
use crate::signal::setpoint::Setpoint;
use crate::status::{Cause, Phase};

/// A vehicle that has lost its state sinks at this speed by its model, m/s. It also keeps this much acceleration,
/// m/s², since drag that the model does not know would otherwise stop it.
const SINKING: (f64, f64) = (0.5, 0.3);
/// A hold or a landing ends where the reference would be after this many seconds, which is about where it can stop.
const STOPPING: f64 = 0.5;
/// The share of a take-off's smooth rise that is skipped at lift-off. In that part it would only creep by 3% of its
/// height, and the vehicle is already moving.
const SKIPPED_RISE: f64 = 0.22;
/// While a landing vehicle may be on the ground, its reference waits this many metres below it.
const PRESSING: f64 = 0.05;
/// A plant's first reference, or a correction of it in the next states, and any target after a gap in the states, is flown
/// exactly and not joined smoothly if it is within this many metres, and asks for less than gravity's acceleration.
const NEARBY: f64 = 0.3;
/// Its velocity must be within this many m/s too. A first reference gets more, since many begin in motion.
const NEARBY_SPEED: [f64; 2] = [3.0, 0.5];

#[derive(Clone, Copy)]
#[expect(clippy::large_enum_variant, reason = "it is made in the tick, which cannot allocate")]
enum Leg {
    /// Wherever the vehicle is, since we are not flying it anywhere.
    Pinned,
    Supplied(Supplied),
    Trajectory(Departure),
    Rise {
        from: Vector3<f64>,
        height: f64,
        seconds: f64,
    },
    Line {
        from: Vector3<f64>,
        velocity: Vector3<f64>,
    },
}

/// What decides the reference in one tick.
pub(crate) struct Demands<'a> {
    pub supervisor: &'a Supervisor,
    pub ground: &'a GroundMonitor,
    pub reference: Option<&'a Reference>,
    pub trajectory: &'a Trajectory,
    pub body: &'a Body,
}

#[derive(Clone, Copy)]
pub(crate) struct ReferenceGenerator {
    smoother: Smoother,
    /// The phase of the last tick, if there was one, and when its leg began.
    phase: Option<Phase>,
    since: f64,
    /// As far as it counts.
    ticks: u8,
    leg: Leg,
    home: Option<Vector3<f64>>,
    /// How far the estimator's jumps have moved the frame of our own targets.
    moved: Vector3<f64>,
    /// Whether the reference has been moved with the vehicle since the last tick.
    displaced: bool,
    /// The configured fence, widened while a reference that began outside it has yet to come in.
    fence: Option<Fence>,
}

impl ReferenceGenerator {
    pub(crate) fn new(airframe: &Airframe) -> Self {
        let (smoother, moved) = (Smoother::new(airframe), Vector3::zeros());
        Self {
            smoother,
            phase: None,
            since: 0.0,
            ticks: 0,
            leg: Leg::Pinned,
            home: None,
            moved,
            displaced: false,
            fence: None,
        }
    }

    /// The reference of the last tick.
    pub(crate) fn flown(&self) -> &Setpoint {
        &self.smoother.output
    }

    /// The same, with the snap as the controller got it.
    pub(crate) fn commanded(&self) -> Setpoint {
        self.smoother.reference()
    }

    /// The box that the vehicle must stay in now.
    pub(crate) fn fence(&self) -> Option<Fence> {
        match self.phase? {
            Phase::Mission | Phase::Hold => self.fence,
            Phase::TakeOff | Phase::Landing => self.fence.map(Fence::floorless),
            _ => None,
        }
    }

    pub(crate) fn has_risen(&self, t: f64) -> bool {
        matches!(self.leg, Leg::Rise { seconds, .. } if t - self.since >= seconds)
    }

    /// The measured position has jumped by this much. The reference follows at once, and then returns smoothly.
    pub(crate) fn displace(&mut self, position: Vector3<f64>) {
        self.smoother.output.motion[0] += position;
        self.displaced = true;
    }

    /// The frame has moved by this much, and our own targets follow so that the vehicle does not.
    pub(crate) fn move_frame(&mut self, position: Vector3<f64>, yaw: f64) {
        self.displace(position);
        self.moved += position;
        self.smoother.output.yaw += yaw;
    }

    pub(crate) fn update(&mut self, now: Instant, demands: &Demands) -> Setpoint {
        let Demands { supervisor: Supervisor { phase, settings, .. }, ground, body, .. } = *demands;
        let last_phase = self.phase.replace(*phase);
        self.ticks = self.ticks.saturating_add(1);
        if last_phase != self.phase {
            self.since = now.t;
        }
        let mut here = Setpoint::at_rest(body.position, body.heading());
        here.motion[1] = match phase {
            Phase::Descending => body.velocity.xy().push(-SINKING.0 - SINKING.1 * (now.t - self.since)),
            _ if ground.awaits_lift_off() => Vector3::zeros(),
            _ if ground.is_settling() => Vector3::z() * -settings.landing_speed,
            _ => body.velocity,
        };
        if !phase.is_flying() || ground.awaits_lift_off() || ground.is_settling() {
            here.motion[0].z -= if ground.is_settling() { PRESSING } else { 0.0 };
            self.leg = Leg::Pinned;
            self.smoother.restart_at(here);
            self.widen_fence(settings, here.motion[0]);
            return here;
        }

        let reference = demands.reference.filter(|_| *phase == Phase::Mission);
        let pinned = matches!(self.leg, Leg::Pinned);
        let begins =
            pinned || last_phase != self.phase || (reference.is_some() && !matches!(self.leg, Leg::Supplied(_)));
        let error = (self.flown().later(0, now.dt) - body.position).norm();
        // After a gap in the states, or far from a reference that is being given up, the vehicle is the better start.
        let restarts = pinned || now.dt == 0.0 || (begins && error > settings.max_error);
        if restarts {
            here.yaw = if pinned { here.yaw } else { self.flown().yaw };
            if error > settings.max_error && !pinned {
                // A vehicle in trouble may be falling, and must brake as hard as its feedback can.
                here.motion[1].z = 0.0;
            }
            self.smoother.restart_at(here.advanced(-now.dt));
        }
        let displaced = std::mem::take(&mut self.displaced) || restarts;
        let start = self.flown().advanced(now.dt);
        if begins || displaced {
            self.widen_fence(settings, start.motion[0]);
        }
        if begins {
            self.since = now.t;
            self.leg = self.begin(demands, reference.is_some(), &start);
        }
        let (target, jump) = self.target(now, reference, demands.trajectory);
        let first = self.ticks <= FIRST_STATES && reference.is_some() && jump.is_some();
        let nearby = (target.motion[0] - body.position).norm() < NEARBY
            && (target.motion[1] - body.velocity).norm() < NEARBY_SPEED[usize::from(!first)]
            && target.motion[2].norm() < GRAVITY;
        if nearby && (first || (now.dt == 0.0 && !begins)) {
            self.smoother.restart_at(target);
            return target;
        }
        let jump =
            if begins { Some(Discontinuity::NewPhase) } else { displaced.then_some(Discontinuity::Step).or(jump) };
        // A mission returns to the configured fence, and any other phase may stay where it is.
        let fence = if *phase == Phase::Mission { settings.fence() } else { self.fence() };
        // A gap stops closing when the vehicle falls behind, well before that error would count as a fault.
        let pace = if restarts { 1.0 } else { (1.0 - 2.0 * error / settings.max_error).max(0.0) };
        self.smoother.follow(&target, jump, fence, pace, now.dt);
        let position = self.flown().motion[0];
        self.fence = self.fence.zip(settings.fence()).map(|(wide, own)| wide.intersection(own.including(position)));
        self.smoother.reference()
    }

    fn widen_fence(&mut self, settings: &Settings, position: Vector3<f64>) {
        self.fence = settings.fence().map(|fence| fence.including(position));
    }

    fn begin(&mut self, demands: &Demands, supplied: bool, start: &Setpoint) -> Leg {
        let Supervisor { phase, cause, settings, .. } = demands.supervisor;
        // The reference may still be closing its gap to the end of a take-off.
        let from = match self.leg {
            Leg::Rise { from, height, .. } if *cause == Cause::Arrived => from + Vector3::z() * height,
            _ => start.motion[0] - self.moved,
        };
        let stopping_at = |velocity: Vector3<f64>| from + (start.motion[1] - velocity) * STOPPING;
        match phase {
            Phase::Mission if supplied => Leg::Supplied(Supplied::new(self.flown().yaw)),
            Phase::Mission => Leg::Trajectory(Departure::new(demands.trajectory, *self.home.get_or_insert(from), from)),
            Phase::TakeOff => {
                let height = settings.take_off_height;
                let seconds = (height / JOINING_SPEED).max(0.75 * EASE);
                self.since -= SKIPPED_RISE * seconds;
                Leg::Rise { from: demands.ground.take_off_point() - self.moved, height, seconds }
            }
            Phase::Landing => {
                let velocity = Vector3::z() * -settings.landing_speed;
                Leg::Line { from: stopping_at(velocity), velocity }
            }
            _ if *cause == Cause::Arrived => Leg::Line { from, velocity: Vector3::zeros() },
            _ => Leg::Line { from: stopping_at(Vector3::zeros()), velocity: Vector3::zeros() },
        }
    }

    fn target(
        &mut self,
        now: Instant,
        reference: Option<&Reference>,
        trajectory: &Trajectory,
    ) -> (Setpoint, Option<Discontinuity>) {
        let elapsed = (now.t - self.since).max(0.0);
        let mut target = Setpoint::at_rest(Vector3::zeros(), self.flown().yaw);
        match &mut self.leg {
            Leg::Pinned => return (self.smoother.output, None),
            Leg::Supplied(supplied) => return supplied.update(reference, now.dt),
            Leg::Trajectory(departure) => target.motion = departure.motion(trajectory, elapsed),
            Leg::Rise { from, height, seconds } => {
                target.motion = mix(still(0.0), still(*height), elapsed, *seconds).map(|rise| Vector3::z() * rise);
                target.motion[0] += *from;
            }
            Leg::Line { from, velocity } => {
                target.motion[..2].copy_from_slice(&[*from + *velocity * elapsed, *velocity])
            }
        }
        target.motion[0] += self.moved;
        (target, None)
    }
}
