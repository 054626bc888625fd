//! Connects a multirotor to the supervisor. It runs the monitors that give the supervisor its facts, and it turns the
//! supervisor's phase into a reference.

use nalgebra::Vector3;

use crate::dynamics::multirotor::airframe::Airframe;
use crate::dynamics::multirotor::body::{Accelerations, Body};
use crate::dynamics::multirotor::model::MultirotorModel;
use crate::estimation::screen::{Findings, Screen};
use crate::guidance::generator::{GuidanceInputs, ReferenceGenerator};
use crate::guidance::trajectory::Trajectory;
use crate::safety::derating::Derating;
use crate::safety::monitors::ground::GroundMonitor;
use crate::safety::monitors::motion::MotionMonitor;
use crate::safety::monitors::oscillation::OscillationMonitor;
use crate::safety::monitors::response::ResponseMonitor;
use crate::safety::monitors::tracking::TrackingMonitor;
use crate::safety::monitors::tumble::TumbleMonitor;
use crate::safety::settings::Settings;
use crate::safety::supervisor::{Facts, GroundContact, Supervisor};
use crate::signal::clock::Instant;
use crate::signal::setpoint::Setpoint;
use crate::signal::{MultirotorInput, STALE};
use crate::status::{Alert, Alerts, Cause, Phase};
use crate::vehicles::{AdaptationRequest, Context, Verdict};

/// A state that is older than this, in seconds, has been extrapolated by its link, so the law does not learn from it.
const MAX_LEARNING_AGE: f64 = 0.04;
/// A take-off needs a tilt below this, in radians (25°). No vehicle is meant to stand on a steeper slope.
const MAX_TAKE_OFF_TILT: f64 = 0.44;
/// It also needs this many seconds at rest, which is longer than a hand holds a vehicle still.
const REST_BEFORE_TAKE_OFF: f64 = 0.5;
/// A falling vehicle is caught only below this tilt, in radians. Beyond it, thrust would mostly throw it sideways.
const MAX_CATCHING_TILT: f64 = 1.0;
/// Without an autopilot, the vehicle flies back from a position jump of up to this many metres, because a simulator puts
/// its vehicle back at the start of each episode.
const LONGEST_RESET: f64 = 20.0;

/// It holds everything about a flight that continues when the law is changed.
#[derive(Clone, Copy)]
pub(super) struct FlightManager {
    pub reference: ReferenceGenerator,
    pub ground: GroundMonitor,
    pub derating: Derating,
    pub ground_contact: GroundContact,
    /// The alerts of the last tick.
    pub alerts: Alerts,
    screen: Screen,
    /// What the screen found in the last state.
    findings: Findings,
    motion: MotionMonitor,
    response: ResponseMonitor,
    oscillation: OscillationMonitor,
    /// The likely cause of the first oscillation.
    diagnosis: Option<Alert>,
    tracking: TrackingMonitor,
    tumble: TumbleMonitor,
    max_tilt: f64,
    /// The autopilot's count of its estimator's resets, and whether that changed with the last state.
    resets: Option<u8>,
    has_reset: bool,
    /// Whether only our commands and the air acted on the vehicle in the last interval.
    unsupported: bool,
}

/// What the monitors are shown when a state has arrived.
pub(super) struct Evidence<'a> {
    pub supervisor: &'a Supervisor,
    pub now: Instant,
    /// The measured state, with its outliers replaced.
    pub state: &'a MultirotorInput,
    /// The nominal model's state for the same instant.
    pub predicted: &'a Body,
    /// The modelled and measured accelerations since the last state, if this one continues from it.
    pub accelerations: Option<[Accelerations; 2]>,
    /// The angular acceleration that the last command asks for, rad/s².
    pub steering_effort: Vector3<f64>,
    /// The designed bandwidth of the position loop in rad/s, and the factor on it that is in force.
    pub bandwidth: f64,
    pub bandwidth_factor: f64,
}

impl FlightManager {
    /// `latency` is the loop's, in seconds.
    pub fn new(settings: &Settings, airframe: &Airframe, latency: f64) -> Self {
        Self {
            reference: ReferenceGenerator::new(airframe),
            ground: GroundMonitor::new(settings, latency),
            derating: Derating::default(),
            ground_contact: GroundContact::default(),
            alerts: Alerts::default(),
            screen: Screen::default(),
            findings: Findings::default(),
            motion: MotionMonitor::default(),
            response: ResponseMonitor::default(),
            oscillation: OscillationMonitor::default(),
            diagnosis: None,
            tracking: TrackingMonitor::default(),
            tumble: TumbleMonitor::default(),
            max_tilt: airframe.max_tilt,
            resets: None,
            has_reset: false,
            unsupported: false,
        }
    }

    /// Begins the flight again, and keeps only what has been learned about the sensors.
    pub fn restart(&mut self, settings: &Settings, airframe: &Airframe, latency: f64) {
        *self = Self { screen: self.screen, findings: self.findings, ..Self::new(settings, airframe, latency) };
    }

    /// Repairs `state`, as [`Screen::apply`] does, and returns whether the flight must begin again. A jump that the
    /// autopilot has announced is not treated as an outlier.
    pub fn screen(&mut self, context: &Context<MultirotorModel>, state: &mut MultirotorInput) -> bool {
        let resets = state.situation.resets;
        self.has_reset = self.resets.replace(resets).is_some_and(|last| last != resets);
        let dt = if self.has_reset { 0.0 } else { context.now.dt };
        let (flying, after_gap) = (context.supervisor.phase.is_flying(), context.period.was_gap);
        self.findings = self.screen.apply(state, &context.filter.state, flying, after_gap, dt);
        self.findings.false_start
    }

    /// Whether the last state was one of the first, and contradicted the one before it.
    pub fn had_false_start(&self) -> bool {
        self.findings.false_start
    }

    pub fn monitor(&mut self, evidence: &Evidence) -> Facts {
        let situation = evidence.state.situation;
        let body = Body { thrust: evidence.predicted.thrust, ..Body::measured(evidence.state) };
        (self.alerts, self.unsupported) = (self.findings.alerts, false);
        let mut facts = Facts {
            stale: situation.age > STALE,
            obeyed: situation.obeyed,
            objection: situation.objection.or(self.findings.inconsistent.then_some(Cause::InconsistentState)),
            reference_supplied: evidence.state.reference.is_some(),
            ..Facts::default()
        };
        if !facts.stale {
            self.motion.update(&body, evidence.now.dt);
            self.ground_contact = self.ground.contact(body.position.z, situation.landed, &self.motion);
            let jumped = self.follow_jumps(evidence, &body, &mut facts);
            self.check_attitude(evidence, &body, &mut facts);
            if evidence.supervisor.phase.is_flying() {
                let supported = self.watch_ground(evidence, &body, &mut facts);
                self.unsupported = !supported && !jumped && evidence.accelerations.is_some();
                if !jumped {
                    self.watch_flight(evidence, &body, &mut facts);
                }
            }
        }
        if self.ground.is_settling() {
            // An impact upsets the consistency checks, and a hand-back would restart the motors of a vehicle that has
            // almost landed.
            self.screen.excuse_impact();
            facts.objection = situation.objection;
        }
        facts.ground_contact = self.ground_contact;
        facts
    }

    /// Takes note of the supervisor's phase. Also returns whether the vehicle is in free flight on a fresh state.
    pub fn follow_phase(
        &mut self,
        supervisor: &Supervisor,
        state: &MultirotorInput,
        previous: Phase,
    ) -> (Verdict, bool) {
        let (phase, age) = (supervisor.phase, state.situation.age);
        if phase != previous {
            self.ground.begin_phase(phase == Phase::TakeOff, state.position);
        }
        if matches!(phase, Phase::Standby | Phase::Grounded) {
            self.response = ResponseMonitor::default();
        }
        let adaptation = if self.findings.inconsistent && phase.is_flying() {
            // The substitute for the wrong signal is late and noisy, and the law may have learned from the wrong one.
            self.derating.lower_permanently();
            Some(AdaptationRequest::Suspend(Cause::InconsistentState))
        } else if self.derating.adaptation() > 0.0 {
            Some(AdaptationRequest::Resume(Cause::Oscillation))
        } else {
            self.diagnosis.map(|_| AdaptationRequest::Suspend(Cause::Oscillation))
        };
        self.add_lasting_alerts(supervisor, state);
        let in_free_flight = self.unsupported && phase.is_flying() && age <= MAX_LEARNING_AGE && !self.findings.bridged;
        let may_learn = in_free_flight && !self.findings.inconsistent;
        (Verdict { stale: age > STALE, may_learn, adaptation }, in_free_flight)
    }

    /// If the position has jumped, moves the reference with it and returns true.
    fn follow_jumps(&mut self, evidence: &Evidence, body: &Body, facts: &mut Facts) -> bool {
        if self.has_reset {
            let predicted = evidence.predicted;
            self.move_frame(body.position - predicted.position, body.heading() - predicted.heading());
        } else if let Some(jump) = self.findings.jump {
            let longest = if facts.obeyed.is_some() { evidence.supervisor.settings.max_error } else { LONGEST_RESET };
            if jump.norm() > longest {
                self.move_frame(jump, 0.0);
                facts.alarm = Some(Cause::PositionJump);
            } else {
                self.reference.displace(jump);
            }
            self.alerts.raise_if(true, Alert::PositionJump);
        }
        self.has_reset || self.findings.jump.is_some()
    }

    fn move_frame(&mut self, position: Vector3<f64>, yaw: f64) {
        self.reference.move_frame(position, yaw);
        self.ground.move_frame(position);
    }

    fn check_attitude(&mut self, evidence: &Evidence, body: &Body, facts: &mut Facts) {
        let Evidence { supervisor, steering_effort, .. } = evidence;
        let (tilt, at_rest) = (body.tilt(), self.motion.is_at_rest());
        // An attitude that the link itself doubts is no reason to stop the motors.
        let trusted = supervisor.phase != Phase::Standby && evidence.state.situation.objection.is_none();
        if trusted && self.tumble.update(tilt, self.max_tilt, at_rest, steering_effort.xy().norm(), evidence.now.dt) {
            facts.stop = Some(Cause::Tumbled);
        }
        facts.falling = self.motion.falling && tilt < MAX_CATCHING_TILT;
        facts.fit_for_take_off =
            !supervisor.phase.is_flying() && self.obstacle_to_take_off(&supervisor.settings, body).is_none();
    }

    fn obstacle_to_take_off(&self, settings: &Settings, body: &Body) -> Option<Alert> {
        let inside = settings.fence().is_none_or(|fence| fence.without_floor().contains(body.position));
        let conditions = [
            (body.tilt() < MAX_TAKE_OFF_TILT, Alert::NotUpright),
            (inside, Alert::OutsideFence),
            (self.motion.seconds_at_rest() >= REST_BEFORE_TAKE_OFF, Alert::NotAtRest),
        ];
        conditions.into_iter().find_map(|(met, alert)| (!met).then_some(alert))
    }

    /// Follows a take-off or a landing, and returns whether the ground may be carrying the vehicle.
    fn watch_ground(&mut self, evidence: &Evidence, body: &Body, facts: &mut Facts) -> bool {
        let (Instant { t, dt }, z, landed) = (evidence.now, body.position.z, evidence.state.situation.landed);
        if self.ground.follow_take_off(z, &self.motion, dt) {
            facts.stop = facts.stop.or(Some(Cause::NoLiftOff));
        }
        facts.arrived = match evidence.supervisor.phase {
            Phase::Landing => self.ground.follow_landing(
                body,
                self.reference.last_reference().derivative_after(0, dt).z,
                landed,
                &self.motion,
                dt,
            ),
            _ => self.reference.has_finished_climb(t),
        };
        self.ground.may_be_supported(z, landed, &self.motion, dt)
    }

    /// Checks how the vehicle follows its commands and its reference.
    fn watch_flight(&mut self, evidence: &Evidence, body: &Body, facts: &mut Facts) {
        let Some([modelled, measured]) = &evidence.accelerations else { return };
        let (Supervisor { phase, settings, .. }, dt) = (evidence.supervisor, evidence.now.dt);
        if let Some(alert) =
            self.response.update(modelled, measured, body, self.reference.last_reference().yaw_rate, dt)
        {
            self.alerts.raise_if(true, alert);
            facts.objection = facts.objection.or(Some(Cause::WrongResponse));
        }
        // A vehicle that seems to sink into the ground has its z axis reversed. It is really leaving the ground, and is
        // still low enough to be dropped.
        let below_start = *phase == Phase::TakeOff && body.position.z < self.ground.take_off_point().z;
        if below_start && self.response.falls_under_thrust() {
            facts.stop = Some(Cause::WrongResponse);
        }
        if self.ground.awaits_lift_off() {
            return;
        }
        let wanted = self.reference.last_filtered_reference().advanced(dt);
        self.oscillation.observe_turbulence(measured.force - modelled.force, dt);
        if self.watch_oscillation(evidence, body, &wanted) {
            facts.alarm = facts.alarm.or(Some(Cause::Oscillation));
        }
        facts.large_error = self.tracking.update((body.position - wanted.motion[0]).norm(), settings.max_error, dt);
    }

    /// Lowers the gains if the vehicle oscillates, and returns true if it does so although they cannot go lower.
    fn watch_oscillation(&mut self, evidence: &Evidence, body: &Body, wanted: &Setpoint) -> bool {
        let Evidence { steering_effort, bandwidth, bandwidth_factor, now: Instant { dt, .. }, .. } = *evidence;
        if self.ground.has_just_lifted_off() {
            self.oscillation.ignore_thrust_swings();
        }
        let follows_steering = self.response.follows_steering();
        let mut incurable = false;
        if let Some(oscillation) = self.oscillation.update(body, steering_effort, follows_steering, wanted, dt) {
            if !(oscillation.small && self.derating.lower_a_little(bandwidth_factor)) {
                let steering_only = !oscillation.of_thrust && !follows_steering;
                incurable = self.derating.lower(oscillation.frequency / bandwidth, bandwidth_factor, steering_only);
            }
            self.diagnosis.get_or_insert(match () {
                () if oscillation.of_thrust => Alert::ThrustOscillation,
                () if !follows_steering => Alert::SteeringOscillation,
                () if self.response.acceleration_lags_tilt() => Alert::DelayOscillation,
                () => Alert::OffsetOscillation,
            });
        }
        // Higher gains may start the oscillation again, and a landing has no height to spare for that.
        let must_wait = self.oscillation.is_swinging() || evidence.supervisor.phase == Phase::Landing;
        self.derating.update(self.oscillation.tilt_error, must_wait, dt);
        incurable
    }

    /// Adds the alerts that explain the supervisor's present phase.
    fn add_lasting_alerts(&mut self, supervisor: &Supervisor, state: &MultirotorInput) {
        self.alerts.extend(self.ground.take_alerts().iter().chain(self.diagnosis));
        if supervisor.phase == Phase::Grounded {
            self.alerts.raise_if(supervisor.cause == Cause::Tumbled, Alert::Tumbled);
            self.alerts.raise_if(supervisor.cause == Cause::NoLiftOff, Alert::NoLiftOff);
            self.alerts.raise_if(supervisor.cause == Cause::WrongResponse, Alert::ThrustReversed);
            // Moving the vehicle by hand deserves an alert only while a take-off is waiting.
            let obstacle = self.obstacle_to_take_off(&supervisor.settings, &Body::measured(state));
            let is_waiting = supervisor.is_waiting_to_take_off();
            self.alerts.extend(obstacle.filter(|alert| is_waiting || *alert != Alert::NotAtRest));
        }
    }

    pub fn setpoint(
        &mut self,
        context: &Context<MultirotorModel>,
        state: &MultirotorInput,
        trajectory: &Trajectory,
    ) -> Setpoint {
        let (supervisor, body, reference) = (&context.supervisor, &context.filter.state, state.reference.as_ref());
        self.reference
            .update(context.now, &GuidanceInputs { supervisor, ground: &self.ground, reference, trajectory, body })
    }
}
