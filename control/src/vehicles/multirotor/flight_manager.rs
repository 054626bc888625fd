//! Joins the supervisor to a multirotor: runs the monitors that give it its facts, and turns its phase into a reference.

use nalgebra::Vector3;

use crate::dynamics::multirotor::airframe::Airframe;
use crate::dynamics::multirotor::body::{Accelerations, Body};
use crate::estimation::screen::{Findings, Screen};
use crate::guidance::generator::{Demands, ReferenceGenerator};
use crate::guidance::trajectory::Trajectory;
use crate::safety::derating::Derating;
use crate::safety::fallback::FallbackChain;
use crate::safety::monitors::ground::GroundMonitor;
use crate::safety::monitors::motion::Motion;
use crate::safety::monitors::oscillation::OscillationMonitor;
use crate::safety::monitors::response::ResponseMonitor;
use crate::safety::monitors::tracking::TrackingMonitor;
use crate::safety::monitors::tumble::TumbleMonitor;
use crate::safety::settings::Settings;
use crate::safety::supervisor::{Facts, Footing, Supervisor};
use crate::signal::clock::Instant;
use crate::signal::setpoint::Setpoint;
use crate::signal::{MultirotorInput, STALE};
use crate::status::{Alert, Alerts, Cause, Order, Phase};

/// A state older than this, in seconds, was extrapolated, and teaches nothing.
const FRESH: f64 = 0.04;
/// A take-off needs a tilt below this, in radians, and this many seconds at rest. The slope is steeper than any that a
/// vehicle is meant to stand on, and the time is longer than a hand holds still.
const UPRIGHT: f64 = 0.44;
const REST_BEFORE_TAKE_OFF: f64 = 0.5;
/// A falling vehicle is caught only below this tilt, in radians. Beyond it, thrust would mostly throw it sideways.
const CATCHABLE: f64 = 1.0;
/// Without an autopilot, a position may jump by this many metres and still be flown back from, since a simulator puts
/// its vehicle back at the start of each episode.
const LONGEST_RESET: f64 = 20.0;

/// Everything about a flight that outlasts a change of law.
#[derive(Clone, Copy)]
pub(crate) struct FlightManager {
    pub supervisor: Supervisor,
    pub order: Option<Order>,
    pub course: ReferenceGenerator,
    pub ground: GroundMonitor,
    pub derating: Derating,
    pub footing: Footing,
    /// Of the last tick.
    pub alerts: Alerts,
    screen: Screen,
    motion: Motion,
    response: ResponseMonitor,
    oscillation: OscillationMonitor,
    /// What the first oscillation was put down to.
    diagnosis: Option<Alert>,
    tracking: TrackingMonitor,
    tumble: TumbleMonitor,
    max_tilt: f64,
    /// The autopilot's count of its estimator's jumps, and whether that has just changed.
    resets: Option<u8>,
    reset: bool,
}

/// What the controller knows when a state has arrived.
pub(crate) struct Evidence<'a> {
    /// As the screen left it.
    pub state: &'a MultirotorInput,
    pub findings: Findings,
    /// The nominal model's state for the same instant.
    pub predicted: &'a Body,
    /// Modelled and measured since the last state, if this one follows on from that.
    pub accelerations: Option<[Accelerations; 2]>,
    /// The angular acceleration that the last command asks for, rad/s².
    pub steering_effort: Vector3<f64>,
    /// The position loop's bandwidth at full speed, rad/s, and the factor on it that is in force.
    pub bandwidth: f64,
    pub speed: f64,
}

/// What the supervisor makes of a state.
pub(crate) struct Verdict {
    pub phase: Phase,
    /// The state is too old to use.
    pub stale: bool,
    /// The vehicle is in free flight on our commands, and the state is fresh.
    pub in_free_flight: bool,
    /// The state is also trusted.
    pub may_learn: bool,
}

impl FlightManager {
    /// `latency` is the loop's, in seconds.
    pub(crate) fn new(settings: Settings, airframe: &Airframe, latency: f64) -> Self {
        Self {
            supervisor: Supervisor::new(settings),
            order: None,
            course: ReferenceGenerator::new(airframe),
            ground: GroundMonitor::new(&settings, latency),
            derating: Derating::default(),
            footing: Footing::default(),
            alerts: Alerts::default(),
            screen: Screen::default(),
            motion: Motion::default(),
            response: ResponseMonitor::default(),
            oscillation: OscillationMonitor::default(),
            diagnosis: None,
            tracking: TrackingMonitor::default(),
            tumble: TumbleMonitor::default(),
            max_tilt: airframe.max_tilt,
            resets: None,
            reset: false,
        }
    }

    /// Begins the flight again, and keeps only what has been seen of the sensors.
    pub(crate) fn restart(&mut self, airframe: &Airframe, latency: f64) {
        *self =
            Self { screen: self.screen, order: self.order, ..Self::new(self.supervisor.settings, airframe, latency) };
    }

    /// Repairs `state`, as [`Screen::apply`] does. A jump that the autopilot has announced is no outlier.
    pub(crate) fn screen(&mut self, state: &mut MultirotorInput, predicted: &Body, dt: f64) -> Findings {
        let resets = state.situation.resets;
        self.reset = self.resets.replace(resets).is_some_and(|last| last != resets);
        self.screen.apply(state, predicted, self.supervisor.phase.is_flying(), if self.reset { 0.0 } else { dt })
    }

    pub(crate) fn judge(&mut self, now: Instant, evidence: &Evidence, estimator: &mut FallbackChain) -> Verdict {
        let (situation, before) = (evidence.state.situation, self.supervisor.phase);
        let body = Body { thrust: evidence.predicted.thrust, ..Body::measured(evidence.state) };
        self.alerts = evidence.findings.alerts;
        let mut facts = Facts {
            t: now.t,
            stale: situation.age > STALE,
            obeyed: situation.obeyed,
            objection: situation.objection.or(evidence.findings.inconsistent.then_some(Cause::InconsistentState)),
            reference_supplied: evidence.state.reference.is_some(),
            order: self.order.take(),
            ..Facts::default()
        };
        let mut in_free_flight = false;
        if !facts.stale {
            self.motion.update(&body, now.dt);
            self.footing = self.ground.footing(body.position.z, situation.landed, &self.motion);
            let jumped = self.follow_jumps(evidence, &body, &mut facts);
            self.check_attitude(evidence, &body, now.dt, &mut facts);
            if before.is_flying() {
                let supported = self.watch_ground(now, &body, situation.landed, &mut facts);
                in_free_flight = !supported && !jumped && evidence.accelerations.is_some();
                if !jumped {
                    self.watch_flight(evidence, &body, now.dt, estimator, &mut facts);
                }
            }
        }
        if self.ground.is_settling() {
            // An impact upsets the checks, and a hand-back would start the motors of a vehicle that is nearly down.
            self.screen.excuse_impact();
            facts.objection = situation.objection;
        }
        facts.footing = self.footing;
        let phase = self.supervisor.step(&facts);
        if phase != before {
            self.ground.begin(phase == Phase::TakeOff, body.position);
        }
        if matches!(phase, Phase::Standby | Phase::Grounded) {
            self.response = ResponseMonitor::default();
            estimator.put_model_on_trial();
        }
        if evidence.findings.inconsistent && phase.is_flying() {
            // The substitute for the wrong signal is late and noisy, and the law may have learned from the wrong one.
            self.derating.lower_for_good();
            estimator.suspend(Cause::InconsistentState);
        } else if self.derating.adaptation() > 0.0 {
            estimator.resume(Cause::Oscillation);
        } else if self.diagnosis.is_some() {
            estimator.suspend(Cause::Oscillation);
        }
        self.add_lasting_alerts(&body);
        let fresh = situation.age <= FRESH && !evidence.findings.bridged;
        let in_free_flight = in_free_flight && phase.is_flying() && fresh;
        Verdict {
            phase,
            stale: facts.stale,
            in_free_flight,
            may_learn: in_free_flight && !evidence.findings.inconsistent,
        }
    }

    /// Moves the reference with a position that has jumped. Returns whether it has.
    fn follow_jumps(&mut self, evidence: &Evidence, body: &Body, facts: &mut Facts) -> bool {
        if self.reset {
            let predicted = evidence.predicted;
            self.move_frame(body.position - predicted.position, body.heading() - predicted.heading());
        } else if let Some(jump) = evidence.findings.jump {
            let longest = if facts.obeyed.is_some() { self.supervisor.settings.max_error } else { LONGEST_RESET };
            if jump.norm() > longest {
                self.move_frame(jump, 0.0);
                facts.alarm = Some(Cause::PositionJump);
            } else {
                self.course.displace(jump);
            }
            self.alerts.raise_if(true, Alert::PositionJump);
        }
        self.reset || evidence.findings.jump.is_some()
    }

    fn move_frame(&mut self, position: Vector3<f64>, yaw: f64) {
        self.course.move_frame(position, yaw);
        self.ground.move_frame(position);
    }

    fn check_attitude(&mut self, evidence: &Evidence, body: &Body, dt: f64, facts: &mut Facts) {
        let (tilt, at_rest) = (body.tilt(), self.motion.resting_for > 0.0);
        // An attitude that the link itself doubts is no reason to stop the motors.
        let believed = self.supervisor.phase != Phase::Standby && evidence.state.situation.objection.is_none();
        if believed && self.tumble.update(tilt, self.max_tilt, at_rest, evidence.steering_effort.xy().norm(), dt) {
            facts.stop = Some(Cause::Tumbled);
        }
        facts.falling = self.motion.falling && tilt < CATCHABLE;
        facts.fit_for_take_off = !self.supervisor.phase.is_flying() && self.obstacle_to_take_off(body).is_none();
    }

    fn obstacle_to_take_off(&self, body: &Body) -> Option<Alert> {
        let inside = self.supervisor.settings.fence().is_none_or(|fence| fence.floorless().contains(body.position));
        let needs = [
            (body.tilt() < UPRIGHT, Alert::NotUpright),
            (inside, Alert::OutsideFence),
            (self.motion.resting_for >= REST_BEFORE_TAKE_OFF, Alert::NotAtRest),
        ];
        needs.into_iter().find_map(|(met, alert)| (!met).then_some(alert))
    }

    /// Follows a take-off or a landing. Returns whether the ground may be carrying the vehicle.
    fn watch_ground(&mut self, now: Instant, body: &Body, landed: Option<bool>, facts: &mut Facts) -> bool {
        let z = body.position.z;
        if self.ground.follow_take_off(z, &self.motion, now.dt) {
            facts.stop = facts.stop.or(Some(Cause::NoLiftOff));
        }
        facts.arrived = match self.supervisor.phase {
            Phase::Landing => {
                self.ground.follow_landing(body, self.course.flown().later(0, now.dt).z, landed, &self.motion, now.dt)
            }
            _ => self.course.has_risen(now.t),
        };
        self.ground.may_be_supported(z, landed, &self.motion, now.dt)
    }

    /// Watches how the vehicle follows its commands and its reference.
    fn watch_flight(
        &mut self,
        evidence: &Evidence,
        body: &Body,
        dt: f64,
        estimator: &mut FallbackChain,
        facts: &mut Facts,
    ) {
        let Some([modelled, measured]) = &evidence.accelerations else { return };
        if let Some(alert) = self.response.update(modelled, measured, body, self.course.flown().yaw_rate, dt) {
            self.alerts.raise_if(true, alert);
            facts.objection = facts.objection.or(Some(Cause::WrongResponse));
        }
        // A vehicle that seems to sink into the ground is in fact leaving it, and is still low enough to drop.
        let sunk = self.supervisor.phase == Phase::TakeOff && body.position.z < self.ground.take_off_point().z;
        if sunk && self.response.falls_under_thrust() {
            facts.stop = Some(Cause::WrongResponse);
        }
        if self.ground.awaits_lift_off() {
            return;
        }
        if self.ground.has_just_lifted_off() {
            self.oscillation.excuse_thrust();
        }
        let wanted = self.course.commanded().advanced(dt);
        self.oscillation.observe_air(measured.force - modelled.force, dt);
        let follows = self.response.follows_steering();
        if let Some(oscillation) = self.oscillation.update(body, evidence.steering_effort, follows, &wanted, dt) {
            let steering_only = !oscillation.of_thrust && !follows;
            let trimmed = oscillation.small && self.derating.trim(evidence.speed);
            let incurable = !trimmed
                && self.derating.lower(oscillation.frequency / evidence.bandwidth, evidence.speed, steering_only);
            self.diagnosis.get_or_insert(match () {
                () if oscillation.of_thrust => Alert::ThrustOscillation,
                () if !follows => Alert::SteeringOscillation,
                () if self.response.accelerates_late() => Alert::DelayOscillation,
                () => Alert::OffsetOscillation,
            });
            facts.alarm = facts.alarm.or(incurable.then_some(Cause::Oscillation));
        }
        // Higher gains may start the oscillation again, which a landing has no height for.
        let waits = self.oscillation.is_swinging() || self.supervisor.phase == Phase::Landing;
        self.derating.update(self.oscillation.tilt_error, waits, dt);
        let error = (body.position - wanted.motion[0]).norm();
        if self.tracking.update(error, self.supervisor.settings.max_error, dt) && !estimator.demote(Cause::LargeError) {
            facts.alarm = facts.alarm.or(Some(Cause::LargeError));
        }
    }

    /// Adds the alerts that explain the state which the supervisor is in.
    fn add_lasting_alerts(&mut self, body: &Body) {
        let Supervisor { phase, cause, .. } = self.supervisor;
        self.alerts.extend(self.ground.take_alerts().iter().chain(self.diagnosis));
        if phase == Phase::Grounded {
            self.alerts.raise_if(cause == Cause::Tumbled, Alert::Tumbled);
            self.alerts.raise_if(cause == Cause::NoLiftOff, Alert::NoLiftOff);
            self.alerts.raise_if(cause == Cause::WrongResponse, Alert::ThrustReversed);
            // A vehicle that is being handled is in nobody's way until a take-off is wanted.
            let wanted = self.supervisor.is_waiting_to_take_off();
            self.alerts.extend(self.obstacle_to_take_off(body).filter(|alert| wanted || *alert != Alert::NotAtRest));
        }
    }

    pub(crate) fn setpoint(
        &mut self,
        now: Instant,
        state: &MultirotorInput,
        body: &Body,
        trajectory: &Trajectory,
    ) -> Setpoint {
        let (supervisor, ground, reference) = (&self.supervisor, &self.ground, state.reference.as_ref());
        self.course.update(now, &Demands { supervisor, ground, reference, trajectory, body })
    }
}
