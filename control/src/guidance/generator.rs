//! Generates a multirotor's reference in every phase of flight.
//!
//! Each phase has a *target*: a climb for the take-off, the plant's reference or the configured trajectory for the
//! mission, a fixed point for a hold, and a vertical line for the landing. The target may jump, for example when the
//! phase changes. The [`Smoother`] turns it into the *reference*, which is continuous and stays inside the fence.
//!
//! While there is no path to fly, the reference is placed on the vehicle, so that the next path starts from there.

use nalgebra::Vector3;

use super::derivatives::{TRANSITION_SECONDS, constant, transition};
use super::entry::{TRANSIT_SPEED, TrajectoryEntry};
use super::smoother::{Discontinuity, Smoother};
use super::supplied::SuppliedReference;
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

/// A vehicle that has lost its measured state starts to descend at this speed, in m/s, according to its model. It is
/// close to the default landing speed.
const BLIND_DESCENT_SPEED: f64 = 0.5;
/// That speed grows at this rate, in m/s². Otherwise the drag, which the model leaves out, would stop the descent.
const BLIND_DESCENT_ACCELERATION: f64 = 0.3;
/// A hold or a landing is placed where the reference would coast to in this many seconds, which is about where the
/// vehicle can stop.
const STOPPING_SECONDS: f64 = 0.5;
/// The shortest duration of a take-off's climb, in seconds. It keeps the acceleration of a 1 m climb near 1 m/s².
const MIN_CLIMB_SECONDS: f64 = 0.75 * TRANSITION_SECONDS;
/// This fraction of the climb's duration is skipped at lift-off. The climb would cover only 3% of its height in that
/// time, and the vehicle is already moving.
const SKIPPED_CLIMB_FRACTION: f64 = 0.22;
/// While a landing tests for a touchdown, the reference stays this many metres below the vehicle. The feedback then
/// pushes gently down, and a vehicle that is still in the air goes on descending.
const SETTLING_DEPTH: f64 = 0.05;

// The plant's first reference, and the target after a gap in the states, are followed without smoothing if they are
// close to the vehicle. Smoothing would only make the vehicle lag a target that it is already on.

/// The target must be within this many metres of the vehicle. Feedback corrects such an error without a violent tilt.
const MAX_DIRECT_DISTANCE: f64 = 0.3;
/// After a gap, its velocity must be within this many m/s of the vehicle's.
const MAX_DIRECT_VELOCITY_ERROR: f64 = 0.5;
/// The first reference is allowed this many m/s, because many references start in motion while the vehicle is at rest.
const MAX_FIRST_VELOCITY_ERROR: f64 = 3.0;

/// Where the target comes from.
#[derive(Clone, Copy)]
#[expect(clippy::large_enum_variant, reason = "it is created in the tick, which must not allocate")]
enum Source {
    /// There is no path to fly, and the reference is placed on the vehicle.
    Vehicle,
    /// The plant supplies the target.
    Plant(SuppliedReference),
    /// The target follows the configured trajectory.
    Trajectory(TrajectoryEntry),
    /// The target climbs smoothly by `height` metres in `duration` seconds.
    Climb { from: Vector3<f64>, height: f64, duration: f64 },
    /// The target moves at a constant velocity, which is zero in a hold.
    Line { from: Vector3<f64>, velocity: Vector3<f64> },
}

/// Everything that the reference depends on in one tick.
pub(crate) struct GuidanceInputs<'a> {
    pub supervisor: &'a Supervisor,
    pub ground: &'a GroundMonitor,
    /// The reference that the plant sent with this state, if any.
    pub reference: Option<&'a Reference>,
    /// The configured trajectory, which the mission follows if the plant sends no reference.
    pub trajectory: &'a Trajectory,
    /// The estimated state of the vehicle.
    pub body: &'a Body,
}

/// Keeps the reference from one tick to the next.
#[derive(Clone, Copy)]
pub(crate) struct ReferenceGenerator {
    smoother: Smoother,
    /// The phase of the previous tick, if there was one.
    phase: Option<Phase>,
    source: Source,
    /// The flight time, in seconds, from which the source's own time counts.
    source_start: f64,
    /// The number of ticks so far. It saturates, since only the first few are treated differently.
    ticks: u8,
    /// Where the first mission began. A trajectory that has no centre is flown around this point.
    default_centre: Option<Vector3<f64>>,
    /// The sum of the state estimator's position resets, in metres. It is added to every target but the plant's.
    frame_shift: Vector3<f64>,
    /// Whether the reference has been moved with a jump of the position since the previous tick.
    displaced: bool,
    /// The configured fence, enlarged for as long as a reference that started outside it has not come in.
    fence: Option<Fence>,
}

impl ReferenceGenerator {
    pub(crate) fn new(airframe: &Airframe) -> Self {
        Self {
            smoother: Smoother::new(airframe),
            phase: None,
            source: Source::Vehicle,
            source_start: 0.0,
            ticks: 0,
            default_centre: None,
            frame_shift: Vector3::zeros(),
            displaced: false,
            fence: None,
        }
    }

    /// Returns the reference of the last tick.
    pub(crate) fn last_reference(&self) -> &Setpoint {
        &self.smoother.output
    }

    /// Returns the reference of the last tick as the controller received it, which is with a filtered snap.
    pub(crate) fn last_filtered_reference(&self) -> Setpoint {
        self.smoother.with_filtered_snap()
    }

    /// Returns the fence that applies in the present phase.
    pub(crate) fn fence(&self) -> Option<Fence> {
        match self.phase? {
            Phase::Mission | Phase::Hold => self.fence,
            Phase::TakeOff | Phase::Landing => self.fence.map(Fence::without_floor),
            _ => None,
        }
    }

    /// Returns whether a take-off's target has reached its height by the flight time `t`.
    pub(crate) fn has_finished_climb(&self, t: f64) -> bool {
        matches!(self.source, Source::Climb { duration, .. } if t - self.source_start >= duration)
    }

    /// Moves the reference with a `jump` of the measured position, in metres. The target stays, so the vehicle then
    /// flies smoothly back to it.
    pub(crate) fn displace(&mut self, jump: Vector3<f64>) {
        self.smoother.output.motion[0] += jump;
        self.displaced = true;
    }

    /// Moves the reference and the generated targets with a reset of the estimated position and heading, so that the
    /// real vehicle stays where it is. The arguments are the changes, in metres and radians.
    pub(crate) fn move_frame(&mut self, position: Vector3<f64>, yaw: f64) {
        self.displace(position);
        self.frame_shift += position;
        self.smoother.output.yaw += yaw;
    }

    /// Returns the reference for this tick.
    pub(crate) fn update(&mut self, now: Instant, inputs: &GuidanceInputs) -> Setpoint {
        let Supervisor { phase, settings, .. } = inputs.supervisor;
        let phase_changed = self.phase.replace(*phase) != Some(*phase);
        self.ticks = self.ticks.saturating_add(1);
        if phase_changed {
            self.source_start = now.t;
        }
        if phase.is_flying() && !inputs.ground.awaits_lift_off() && !inputs.ground.is_settling() {
            return self.follow_target(now, inputs, phase_changed);
        }
        let reference = self.setpoint_on_vehicle(now, inputs);
        self.source = Source::Vehicle;
        self.smoother.restart_at(reference);
        self.enlarge_fence(settings, reference.motion[0]);
        reference
    }

    /// Returns a setpoint at the vehicle's position, with the velocity that the vehicle should have there.
    fn setpoint_on_vehicle(&self, now: Instant, inputs: &GuidanceInputs) -> Setpoint {
        let GuidanceInputs { supervisor: Supervisor { phase, settings, .. }, ground, body, .. } = *inputs;
        let mut setpoint = Setpoint::at_rest(body.position, body.heading());
        setpoint.motion[1] = match phase {
            Phase::Descending => {
                let gained_speed = BLIND_DESCENT_ACCELERATION * (now.t - self.source_start);
                body.velocity.xy().push(-BLIND_DESCENT_SPEED - gained_speed)
            }
            _ if ground.awaits_lift_off() => Vector3::zeros(),
            _ if ground.is_settling() => Vector3::z() * -settings.landing_speed,
            _ => body.velocity,
        };
        if ground.is_settling() {
            setpoint.motion[0].z -= SETTLING_DEPTH;
        }
        setpoint
    }

    /// Returns the reference in a phase that has a target.
    fn follow_target(&mut self, now: Instant, inputs: &GuidanceInputs, phase_changed: bool) -> Setpoint {
        let GuidanceInputs { supervisor: Supervisor { phase, settings, .. }, body, .. } = *inputs;
        let supplied = inputs.reference.filter(|_| *phase == Phase::Mission);
        let was_on_vehicle = matches!(self.source, Source::Vehicle);
        let plant_takes_over = supplied.is_some() && !matches!(self.source, Source::Plant(_));
        let source_changes = was_on_vehicle || phase_changed || plant_takes_over;

        // The reference normally continues from the previous one. After a gap in the states, or when the vehicle is far
        // from a reference that is being abandoned anyway, the vehicle is the better starting point.
        let error = (self.last_reference().derivative_after(0, now.dt) - body.position).norm();
        let restarts = was_on_vehicle || now.dt == 0.0 || (source_changes && error > settings.max_error);
        if restarts {
            self.restart_from_vehicle(now, inputs, error);
        }
        let displaced = std::mem::take(&mut self.displaced) || restarts;
        let start = self.last_reference().advanced(now.dt);
        if source_changes || displaced {
            self.enlarge_fence(settings, start.motion[0]);
        }
        if source_changes {
            self.change_source(now, inputs, supplied.is_some(), &start);
        }

        let (target, jump) = self.target(now, supplied, inputs.trajectory);
        // The first states may contain an outlier, so a correction within them also counts as the first reference.
        let is_first_reference = self.ticks <= FIRST_STATES && supplied.is_some() && jump.is_some();
        let resumes_after_gap = now.dt == 0.0 && !source_changes;
        let max_velocity_error = if is_first_reference { MAX_FIRST_VELOCITY_ERROR } else { MAX_DIRECT_VELOCITY_ERROR };
        if (is_first_reference || resumes_after_gap) && is_close(&target, body, max_velocity_error) {
            self.smoother.restart_at(target);
            return target;
        }

        let jump = match (source_changes, displaced) {
            (true, _) => Some(Discontinuity::NewPhase),
            (false, true) => Some(Discontinuity::Step),
            (false, false) => jump,
        };
        // A mission must return inside the configured fence. Any other phase may stay where it is.
        let fence = if *phase == Phase::Mission { settings.fence() } else { self.fence() };
        // The reference waits for a vehicle that falls behind. It stops approaching the target at half of the error
        // that would count as a fault.
        let speed_fraction = if restarts { 1.0 } else { (1.0 - 2.0 * error / settings.max_error).max(0.0) };
        self.smoother.follow(&target, jump, fence, speed_fraction, now.dt);
        self.shrink_fence(settings);
        self.smoother.with_filtered_snap()
    }

    /// Restarts the smoother from the vehicle's state. `error` is the vehicle's distance from the old reference.
    fn restart_from_vehicle(&mut self, now: Instant, inputs: &GuidanceInputs, error: f64) {
        let mut start = self.setpoint_on_vehicle(now, inputs);
        if !matches!(self.source, Source::Vehicle) {
            start.yaw = self.last_reference().yaw;
            if error > inputs.supervisor.settings.max_error {
                // A vehicle with so large an error may be falling. The reference must not fall with it, so that the
                // feedback brakes as hard as it can.
                start.motion[1].z = 0.0;
            }
        }
        // The smoother will advance by one step in this tick, so it starts one step in the past.
        self.smoother.restart_at(start.advanced(-now.dt));
    }

    /// Makes the fence the configured one, enlarged as far as is needed to include `position`.
    fn enlarge_fence(&mut self, settings: &Settings, position: Vector3<f64>) {
        self.fence = settings.fence().map(|fence| fence.including(position));
    }

    /// Moves the walls of an enlarged fence in behind the reference, until they are the configured ones.
    fn shrink_fence(&mut self, settings: &Settings) {
        let needed = settings.fence().map(|configured| configured.including(self.last_reference().motion[0]));
        self.fence = self.fence.zip(needed).map(|(present, needed)| present.intersection(needed));
    }

    /// Chooses the source for the present phase. `start` is the reference that the new target takes over from.
    fn change_source(&mut self, now: Instant, inputs: &GuidanceInputs, plant_supplies: bool, start: &Setpoint) {
        let Supervisor { phase, cause, settings, .. } = inputs.supervisor;
        let from = match self.source {
            // The reference may still be catching up with the climb, so the next target starts at the climb's own end.
            Source::Climb { from, height, .. } if *cause == Cause::Arrived => from + Vector3::z() * height,
            _ => start.motion[0] - self.frame_shift,
        };
        let line_after_braking = |velocity: Vector3<f64>| Source::Line {
            from: from + (start.motion[1] - velocity) * STOPPING_SECONDS,
            velocity,
        };
        self.source_start = now.t;
        self.source = match phase {
            Phase::Mission if plant_supplies => Source::Plant(SuppliedReference::new(self.last_reference().yaw)),
            Phase::Mission => Source::Trajectory(TrajectoryEntry::new(
                inputs.trajectory,
                *self.default_centre.get_or_insert(from),
                from,
            )),
            Phase::TakeOff => {
                let height = settings.take_off_height;
                let duration = (height / TRANSIT_SPEED).max(MIN_CLIMB_SECONDS);
                self.source_start -= SKIPPED_CLIMB_FRACTION * duration;
                Source::Climb { from: inputs.ground.take_off_point() - self.frame_shift, height, duration }
            }
            Phase::Landing => line_after_braking(Vector3::z() * -settings.landing_speed),
            _ if *cause == Cause::Arrived => Source::Line { from, velocity: Vector3::zeros() },
            _ => line_after_braking(Vector3::zeros()),
        };
    }

    /// Returns the source's target for this tick, and the kind of jump if it does not continue the previous one.
    fn target(
        &mut self,
        now: Instant,
        supplied: Option<&Reference>,
        trajectory: &Trajectory,
    ) -> (Setpoint, Option<Discontinuity>) {
        let elapsed = (now.t - self.source_start).max(0.0);
        let mut target = Setpoint::at_rest(Vector3::zeros(), self.last_reference().yaw);
        match &mut self.source {
            Source::Vehicle => return (self.smoother.output, None),
            Source::Plant(reference) => return reference.update(supplied, now.dt),
            Source::Trajectory(entry) => target.motion = entry.motion(trajectory, elapsed),
            Source::Climb { from, height, duration } => {
                let climb = transition(constant(0.0), constant(*height), elapsed, *duration);
                target.motion = climb.map(|derivative| Vector3::z() * derivative);
                target.motion[0] += *from;
            }
            Source::Line { from, velocity } => {
                (target.motion[0], target.motion[1]) = (*from + *velocity * elapsed, *velocity);
            }
        }
        target.motion[0] += self.frame_shift;
        (target, None)
    }
}

/// Returns whether the vehicle can follow `target` without smoothing. The target must also accelerate by less than 1 g.
fn is_close(target: &Setpoint, body: &Body, max_velocity_error: f64) -> bool {
    (target.motion[0] - body.position).norm() < MAX_DIRECT_DISTANCE
        && (target.motion[1] - body.velocity).norm() < max_velocity_error
        && target.motion[2].norm() < GRAVITY
}
