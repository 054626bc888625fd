//! Screens each measured state before anything else sees it: outliers are replaced by their predictions, and the parts
//! of the state are checked against each other.

use nalgebra::{UnitQuaternion, Vector3};

use super::consistency::{ConsistencyCheck, Mismatch, Rates};
use super::outliers::{FIRST_STATES, InnovationGate, SampleClass};
use crate::dynamics::multirotor::body::Body;
use crate::math::rotation::{from_rotation_vector, rotation_between};
use crate::math::timer::Timer;
use crate::signal::{Dropped, MultirotorInput, Reference, STALE};
use crate::status::{Alert, Alerts};

/// The floors of the gates. Each is a size that barely moves the vehicle if a wrong sample passes, and the acceleration
/// that the prediction may have missed: m and m/s², m/s and m/s², rad and rad/s², rad/s and rad/s².
const POSITION_FLOOR: (f64, f64) = (0.03, 20.0);
const VELOCITY_FLOOR: (f64, f64) = (0.1, 20.0);
const ATTITUDE_FLOOR: (f64, f64) = (0.06, 100.0);
const BODY_RATE_FLOOR: (f64, f64) = (0.3, 100.0);
/// In volts. A battery sags by less than this from one state to the next.
const BATTERY_FLOOR: f64 = 1.0;
/// A velocity, in m/s, and a body rate, in rad/s, may be this far from the derived one.
const TOLERANCES: [f64; 2] = [0.4, 0.25];
/// An autopilot's estimator corrects its position and attitude, and on satellites its velocity can be 0.5 m/s off.
/// MAVLink fixes the frames and units, so wider tolerances hide no mistake.
const AUTOPILOT_TOLERANCES: [f64; 2] = [1.5, 0.35];
/// A body rate of over this many rad/s, plus as many times the derived one, is more than the derived one's lag explains.
const ABSURD: f64 = 4.0;
/// A link's extrapolation of a pose knows nothing of the commands since. After this many seconds the model's is better.
const LONGEST_EXTRAPOLATION: f64 = 0.025;
/// Above this speed, in m/s, two true states are never the same.
const MOVING: f64 = 1e-3;

/// What the screen has found in one state.
#[derive(Clone, Copy, Default)]
pub(crate) struct Findings {
    /// By how much the position has jumped for good.
    pub jump: Option<Vector3<f64>>,
    /// The states so far disagree, so nothing should be kept from the earlier ones.
    pub false_start: bool,
    /// The parts of the state contradict each other.
    pub inconsistent: bool,
    /// No new pose has come for a while, so the model's prediction was used in its place.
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
    /// Of the position, velocity, attitude, body rate and battery.
    gates: [InnovationGate; 5],
    translation: ConsistencyCheck,
    rotation: ConsistencyCheck,
    /// Of the last state. A link extrapolates an old one, so the next may be further from its prediction.
    age: f64,
    ageing: Timer,
    repeating: Timer,
    states: u8,
}

impl Screen {
    /// Repairs `state`. `predicted` is the model's state for the same instant, and `dt` is zero if `state` does not
    /// follow on from the last one.
    pub fn apply(&mut self, state: &mut MultirotorInput, predicted: &Body, flying: bool, dt: f64) -> Findings {
        let (mut findings, raw) = (Findings::default(), Body::measured(state));
        let reference = std::mem::take(&mut state.reference);
        state.reference = reference.and_then(Reference::usable);
        findings.alerts.raise_if(state.reference != reference, Alert::BadReference);
        let repeats = raw == std::mem::replace(&mut self.raw, raw) && raw.velocity.norm() > MOVING;
        if self.repeating.run(repeats && flying, dt) > STALE {
            state.situation.age = state.situation.age.max(self.repeating.seconds());
            findings.alerts.raise_if(true, Alert::FrozenState);
        }
        let dt = if state.situation.age > STALE { 0.0 } else { dt };
        let last = self.gated;
        self.gate(raw, predicted, dt, &mut findings);
        let last_age = std::mem::replace(&mut self.age, state.situation.age);
        findings.bridged = self.ageing.run(flying && self.age > last_age + dt / 2.0, dt) > LONGEST_EXTRAPOLATION;
        self.gate_battery(&mut state.battery, dt);
        findings.alerts.raise_if(self.gates.iter().any(InnovationGate::has_recovered), Alert::Outlier);
        findings.false_start = (1..=FIRST_STATES).contains(&self.states)
            && dt > 0.0
            && self.gates[..4].iter().any(|gate| gate.last == SampleClass::Unchecked);
        self.states = self.states.saturating_add(1);

        self.cross_check(&last, state.situation.obeyed.map_or(TOLERANCES, |_| AUTOPILOT_TOLERANCES), flying, dt);
        if findings.false_start {
            self.gates.iter_mut().for_each(InnovationGate::distrust_prediction);
        }
        self.substitute(dt, &mut findings);
        let pose = if findings.bridged { predicted } else { &self.used };
        (state.position, state.velocity) = (pose.position, pose.velocity);
        (state.q_world_body, state.body_rate) = (pose.q_world_body.into_inner(), self.used.body_rate);
        findings
    }

    /// The vehicle has met the ground, and no pair of signals follows an impact alike.
    pub fn excuse_impact(&mut self) {
        self.translation.reset_filters();
        self.rotation.reset_filters();
    }

    fn gate(&mut self, mut next: Body, predicted: &Body, dt: f64, findings: &mut Findings) {
        let (last, [position, velocity, attitude, body_rate, _]) = (self.gated, &mut self.gates);
        let unseen = dt + self.age.max(0.0);
        let of_rate = |(size, acceleration): (f64, f64)| size + acceleration * unseen;
        let of_pose = |(size, acceleration): (f64, f64)| size + acceleration * unseen * unseen / 2.0;
        let change = |now: Vector3<f64>, then: Vector3<f64>| (now - then).norm();
        if velocity.classify(change(next.velocity, last.velocity), of_rate(VELOCITY_FLOOR), dt) == SampleClass::Outlier
        {
            next.velocity = predicted.velocity;
        }
        if body_rate.classify(change(next.body_rate, last.body_rate), of_rate(BODY_RATE_FLOOR), dt)
            == SampleClass::Outlier
        {
            next.body_rate = predicted.body_rate;
        }
        // A position or an attitude is predicted by the measured rate or by its own, whichever fits, so that a wrong
        // rate does not cast doubt on it.
        let rates = [(last.velocity + next.velocity) / 2.0, self.translation.substitute];
        let [expected, other] = rates.map(|rate| last.position + rate * dt);
        let error = change(next.position, expected).min(change(next.position, other));
        match position.classify(error, of_pose(POSITION_FLOOR), dt) {
            SampleClass::Outlier => next.position = expected,
            SampleClass::Jump => findings.jump = Some(next.position - expected),
            SampleClass::Plausible | SampleClass::Unchecked => {}
        }
        let rates = [(last.body_rate + next.body_rate) / 2.0, self.rotation.substitute];
        let turned = rotation_between(last.q_world_body, next.q_world_body);
        let error = change(turned, rates[0] * dt).min(change(turned, rates[1] * dt));
        if attitude.classify(error, of_pose(ATTITUDE_FLOOR), dt) == SampleClass::Outlier {
            next.q_world_body = last.q_world_body * from_rotation_vector(rates[0] * dt);
        }
        self.gated = next;
    }

    fn gate_battery(&mut self, volts: &mut Option<f64>, dt: f64) {
        *volts = volts.filter(|volts| Dropped::unless_finite([volts]).is_ok());
        if let Some((now, last)) = volts.zip(self.battery)
            && self.gates[4].classify((now - last).abs(), BATTERY_FLOOR, dt) == SampleClass::Outlier
        {
            *volts = Some(last);
        }
        self.battery = volts.or(self.battery);
    }

    fn cross_check(&mut self, last: &Body, [velocity_tolerance, body_rate_tolerance]: [f64; 2], flying: bool, dt: f64) {
        let now = &self.gated;
        if self.gates[0].is_continuous() {
            let measured = (last.velocity + now.velocity) / 2.0;
            let derived = (now.position - last.position) / dt;
            let rates = Rates { measured, reframed: now.q_world_body * measured, derived };
            self.translation.update(&rates, velocity_tolerance, flying, dt);
        }
        if self.gates[2].is_continuous() {
            let measured = (last.body_rate + now.body_rate) / 2.0;
            let frozen = last.q_world_body == now.q_world_body;
            let turn = if frozen { Vector3::zeros() } else { rotation_between(last.q_world_body, now.q_world_body) };
            let reframed = now.q_world_body.inverse_transform_vector(&measured);
            self.rotation.update(&Rates { measured, reframed, derived: turn / dt }, body_rate_tolerance, flying, dt);
        }
    }

    /// Replaces the part of a pair that is wrong by what the other part implies, which is good enough to land on.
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
            None if next.body_rate.norm() > ABSURD * (1.0 + self.rotation.substitute.norm()) => {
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
