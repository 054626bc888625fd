//! Screens each measured state of a multirotor before any other stage sees it. Outliers are replaced by their predictions,
//! and the parts of the state are checked against each other.

use nalgebra::{UnitQuaternion, Vector3};

use super::consistency::{ConsistencyCheck, Mismatch, Rates};
use super::outliers::{FIRST_STATES, InnovationGate, SampleClass};
use crate::dynamics::multirotor::body::Body;
use crate::math::rotation::{from_rotation_vector, rotation_between};
use crate::math::timer::Timer;
use crate::signal::{Dropped, MultirotorInput, Reference, STALE};
use crate::status::{Alert, Alerts};

/// The least width of an outlier gate has two parts. `size` is an error that barely moves the vehicle if a wrong sample
/// passes. `acceleration` is the most that the prediction may lack, in m/s² or rad/s².
struct LeastWidth {
    size: f64,
    acceleration: f64,
}

impl LeastWidth {
    /// The width for a velocity or a body rate that was predicted over this many seconds.
    fn for_rate(&self, seconds: f64) -> f64 {
        self.size + self.acceleration * seconds
    }

    /// The same for a position or an attitude.
    fn for_pose(&self, seconds: f64) -> f64 {
        self.size + self.acceleration * seconds * seconds / 2.0
    }
}

/// The sizes are in m, m/s, rad and rad/s.
const POSITION_GATE: LeastWidth = LeastWidth { size: 0.03, acceleration: 20.0 };
const VELOCITY_GATE: LeastWidth = LeastWidth { size: 0.1, acceleration: 20.0 };
const ATTITUDE_GATE: LeastWidth = LeastWidth { size: 0.06, acceleration: 100.0 };
const BODY_RATE_GATE: LeastWidth = LeastWidth { size: 0.3, acceleration: 100.0 };
/// A battery's voltage changes by less than this many volts from one state to the next.
const BATTERY_GATE: f64 = 1.0;

/// How far a measured rate may be from the derivative of the position or the attitude, in m/s and rad/s.
struct Tolerances {
    velocity: f64,
    body_rate: f64,
}

/// These are above the error of differentiating a noisy pose, and below what a wrong frame or unit causes in slow flight.
const TOLERANCES: Tolerances = Tolerances { velocity: 0.4, body_rate: 0.25 };
/// An autopilot's estimator makes corrections to its position and attitude, and on GPS its velocity can be 0.5 m/s off.
/// MAVLink fixes the frames and the units, so these wider tolerances hide no mistake.
const AUTOPILOT_TOLERANCES: Tolerances = Tolerances { velocity: 1.5, body_rate: 0.35 };
/// A body rate is implausible if it exceeds this many times the sum of 1 rad/s and the attitude's derivative. The lag of
/// that derivative cannot explain so large a difference.
const IMPLAUSIBLE_RATE_FACTOR: f64 = 4.0;
/// A link extrapolates an old pose without knowing the commands since then. After this many seconds, the nominal model's
/// prediction is the better one.
const LONGEST_EXTRAPOLATION: f64 = 0.025;
/// Above this speed, in m/s, two true states are never exactly equal.
const LEAST_MOVING_SPEED: f64 = 1e-3;

/// What the screen has found in one state.
#[derive(Clone, Copy, Default)]
pub(crate) struct Findings {
    /// By how much the position has jumped, if it has stayed at the new value.
    pub jump: Option<Vector3<f64>>,
    /// Whether this is one of the first states and contradicts the one before it, so that the earlier ones cannot be trusted.
    pub false_start: bool,
    /// Whether the parts of the state contradict each other.
    pub inconsistent: bool,
    /// Whether the model's prediction has replaced the pose, because no new one has arrived.
    pub bridged: bool,
    pub alerts: Alerts,
}

#[derive(Clone, Copy, Default)]
pub(crate) struct Screen {
    /// The last state as it arrived, as it passed the gates, and as it was used.
    raw: Body,
    gated: Body,
    used: Body,
    battery: Option<f64>,
    /// The gates of the position, the velocity, the attitude, the body rate and the battery, in that order.
    gates: [InnovationGate; 5],
    translation: ConsistencyCheck,
    rotation: ConsistencyCheck,
    /// The age of the last state. A link extrapolates an old pose, so the next one may be further from its prediction.
    age: f64,
    /// For how long no new pose has arrived, and for how long the whole state has repeated exactly.
    without_pose: Timer,
    repeating: Timer,
    /// The number of states so far. It stops counting at 255.
    states: u8,
}

impl Screen {
    /// Repairs `state`. `predicted` is the model's state for the same instant, and `dt` is zero if `state` does not
    /// continue from the last one.
    ///
    /// A state that comes `after_gap` may have a wrong time stamp, so its pose is not differentiated.
    pub fn apply(
        &mut self,
        state: &mut MultirotorInput,
        predicted: &Body,
        flying: bool,
        after_gap: bool,
        dt: f64,
    ) -> Findings {
        let (mut findings, raw) = (Findings::default(), Body::measured(state));
        let reference = std::mem::take(&mut state.reference);
        state.reference = reference.and_then(Reference::usable);
        findings.alerts.raise_if(state.reference != reference, Alert::BadReference);
        let repeats = raw == std::mem::replace(&mut self.raw, raw) && raw.velocity.norm() > LEAST_MOVING_SPEED;
        if self.repeating.run(repeats && flying, dt) > STALE {
            state.situation.age = state.situation.age.max(self.repeating.seconds());
            findings.alerts.raise_if(true, Alert::FrozenState);
        }
        let dt = if state.situation.age > STALE { 0.0 } else { dt };
        let last = self.gated;
        self.gate(raw, predicted, dt, &mut findings);
        let last_age = std::mem::replace(&mut self.age, state.situation.age);
        findings.bridged = self.without_pose.run(flying && self.age > last_age + dt / 2.0, dt) > LONGEST_EXTRAPOLATION;
        self.gate_battery(&mut state.battery, dt);
        findings.alerts.raise_if(self.gates.iter().any(InnovationGate::has_recovered), Alert::Outlier);
        findings.false_start = (1..=FIRST_STATES).contains(&self.states)
            && dt > 0.0
            && self.gates[..4].iter().any(|gate| gate.last == SampleClass::Unchecked);
        self.states = self.states.saturating_add(1);

        if !after_gap {
            self.cross_check(&last, state.situation.obeyed.map_or(TOLERANCES, |_| AUTOPILOT_TOLERANCES), flying, dt);
        }
        if findings.false_start {
            self.gates.iter_mut().for_each(InnovationGate::distrust_prediction);
        }
        self.substitute(dt, &mut findings);
        let pose = if findings.bridged { predicted } else { &self.used };
        (state.position, state.velocity) = (pose.position, pose.velocity);
        (state.q_world_body, state.body_rate) = (pose.q_world_body.into_inner(), self.used.body_rate);
        findings
    }

    /// Restarts the consistency checks after the vehicle has touched the ground. Different sensors respond differently to an
    /// impact, which is no sign of a fault.
    pub fn excuse_impact(&mut self) {
        self.translation.reset_filters();
        self.rotation.reset_filters();
    }

    fn gate(&mut self, mut next: Body, predicted: &Body, dt: f64, findings: &mut Findings) {
        let (last, [position, velocity, attitude, body_rate, _]) = (self.gated, &mut self.gates);
        let seconds = dt + self.age.max(0.0);
        let change = |now: Vector3<f64>, then: Vector3<f64>| (now - then).norm();
        if velocity.classify(change(next.velocity, last.velocity), VELOCITY_GATE.for_rate(seconds), dt)
            == SampleClass::Outlier
        {
            next.velocity = predicted.velocity;
        }
        if body_rate.classify(change(next.body_rate, last.body_rate), BODY_RATE_GATE.for_rate(seconds), dt)
            == SampleClass::Outlier
        {
            next.body_rate = predicted.body_rate;
        }
        // A position or an attitude is predicted both with the measured rate and with its own derivative. The better
        // prediction counts, so that a wrong rate does not make a good pose look like an outlier.
        let rates = [(last.velocity + next.velocity) / 2.0, self.translation.substitute];
        let [expected, other] = rates.map(|rate| last.position + rate * dt);
        let error = change(next.position, expected).min(change(next.position, other));
        match position.classify(error, POSITION_GATE.for_pose(seconds), dt) {
            SampleClass::Outlier => next.position = expected,
            SampleClass::Jump => findings.jump = Some(next.position - expected),
            SampleClass::Plausible | SampleClass::Unchecked => {}
        }
        let rates = [(last.body_rate + next.body_rate) / 2.0, self.rotation.substitute];
        let turned = rotation_between(last.q_world_body, next.q_world_body);
        let error = change(turned, rates[0] * dt).min(change(turned, rates[1] * dt));
        if attitude.classify(error, ATTITUDE_GATE.for_pose(seconds), dt) == SampleClass::Outlier {
            next.q_world_body = last.q_world_body * from_rotation_vector(rates[0] * dt);
        }
        self.gated = next;
    }

    fn gate_battery(&mut self, volts: &mut Option<f64>, dt: f64) {
        *volts = volts.filter(|volts| Dropped::unless_finite([volts]).is_ok());
        if let Some((now, last)) = volts.zip(self.battery)
            && self.gates[4].classify((now - last).abs(), BATTERY_GATE, dt) == SampleClass::Outlier
        {
            *volts = Some(last);
        }
        self.battery = volts.or(self.battery);
    }

    fn cross_check(&mut self, last: &Body, tolerances: Tolerances, flying: bool, dt: f64) {
        let now = &self.gated;
        if self.gates[0].is_continuous() {
            let measured = (last.velocity + now.velocity) / 2.0;
            let derived = (now.position - last.position) / dt;
            let rates = Rates { measured, reframed: now.q_world_body * measured, derived };
            self.translation.update(&rates, tolerances.velocity, flying, dt);
        }
        if self.gates[2].is_continuous() {
            let measured = (last.body_rate + now.body_rate) / 2.0;
            let frozen = last.q_world_body == now.q_world_body;
            let turn = if frozen { Vector3::zeros() } else { rotation_between(last.q_world_body, now.q_world_body) };
            let reframed = now.q_world_body.inverse_transform_vector(&measured);
            self.rotation.update(&Rates { measured, reframed, derived: turn / dt }, tolerances.body_rate, flying, dt);
        }
    }

    /// Replaces a wrong rate by the derivative of its pose, or a frozen pose by the integral of its rate. That is accurate
    /// enough to land on.
    fn substitute(&mut self, dt: f64, findings: &mut Findings) {
        let mut next = self.gated;
        match self.translation.mismatch {
            Some(Mismatch::Frozen) => next.position = self.used.position + next.velocity * dt,
            Some(_) => next.velocity = self.translation.substitute,
            None => {}
        }
        match self.rotation.mismatch {
            Some(Mismatch::Frozen) => {
                let turned = self.used.q_world_body * from_rotation_vector(next.body_rate * dt);
                next.q_world_body = UnitQuaternion::new_normalize(turned.into_inner());
            }
            Some(_) => next.body_rate = self.rotation.substitute,
            // A rate in degrees would overturn the vehicle before the check could confirm it.
            None if next.body_rate.norm() > IMPLAUSIBLE_RATE_FACTOR * (1.0 + self.rotation.substitute.norm()) => {
                next.body_rate = self.rotation.substitute;
            }
            None => {}
        }
        self.used = next;
        let translation = self.translation.mismatch.map(|mismatch| match mismatch {
            Mismatch::Frame => Alert::VelocityFrame,
            Mismatch::Unit => Alert::VelocityUnit,
            Mismatch::Axes => Alert::VelocityAxes,
            Mismatch::Unexplained => Alert::VelocityDisagrees,
            Mismatch::Frozen => Alert::FrozenPosition,
        });
        let rotation = self.rotation.mismatch.map(|mismatch| match mismatch {
            Mismatch::Frame => Alert::BodyRateFrame,
            Mismatch::Unit => Alert::BodyRateUnit,
            Mismatch::Axes => Alert::BodyRateAxes,
            Mismatch::Unexplained => Alert::BodyRateDisagrees,
            Mismatch::Frozen => Alert::FrozenAttitude,
        });
        findings.inconsistent = translation.or(rotation).is_some();
        findings.alerts.extend(translation.into_iter().chain(rotation));
    }
}
