//! The multirotor. Its residual has two channels: a force over mass in the world frame, and an angular acceleration
//! in the body frame.
//!
//! A tick asks the supervisor for the phase of flight, runs the nominal model up to the new state, shows the law the difference, and then asks the geometric
//! controller for a command. For a law that anticipates, the state is first filtered and run on across the delay.

mod airframe;
mod body;
mod fence;
mod forecast;
mod geometric;
mod governor;
mod guidance;
mod inputs;
mod observer;
mod pilotage;
mod tuning;

pub use airframe::{Airframe, Mode};
use anyhow::Result;
pub use guidance::Departure;
use nalgebra::{UnitQuaternion, Vector3};

use self::body::{Body, Nominal, Twist, small_turn};
use self::forecast::{Forecast, LookAhead, Outlook};
use self::geometric::Demand;
use self::governor::Governor;
use self::guidance::Setpoint;
use self::inputs::Inputs;
use self::observer::Observer;
pub(crate) use self::pilotage::Pilotage;
use self::tuning::Tuning;
use super::{Briefing, Description, Pace, Vehicle, unwound};
use crate::adaptive::Channel;
use crate::clock::Instant;
use crate::delay::DelayLine;
use crate::gains::Gains;
use crate::ladder::Estimator;
use crate::signal::{MultirotorInput, Observation, Steering, zeros};
use crate::supervisor::{Cause, Phase};
use crate::trajectory::Trajectory;
use crate::{Command, Config, Dropped, GRAVITY, Input, Law, check};

/// The typical sizes of the residual: m/s² and rad/s².
const FORCE_SCALE: f64 = 3.0;
const ROTATION_SCALE: f64 = 10.0;
/// For this many seconds the estimate is still finding the air, and its jumps must not slow the thrust. The steering
/// gets no such grace: with more delay than is stated, it has to slow at once.
const FIRST_GUESSES: f64 = 0.4;

struct Multirotor {
    airframe: Airframe,
    /// The tangent of the largest tilt.
    max_slope: f64,
    tuning: Tuning,
    anticipates: bool,
    look_ahead: Option<LookAhead>,
    /// Of the steering and of the thrust.
    governors: [Governor; 2],
    nominal: Nominal,
    trajectory: Trajectory,
    pilotage: Pilotage,
    observer: Observer,
    pace: Pace,
    started: bool,
}

pub(super) fn build(
    airframe: &Airframe,
    config: &Config,
    law: &Law,
    gains: &mut Gains,
) -> Result<(Box<dyn Vehicle>, Description)> {
    let autopilot = check::under("multirotor", airframe.check())?;
    check::under("trajectory", config.trajectory.check(3))?;
    check::under("supervisor", config.supervisor.check())?;
    let (inputs, specs) = Inputs::new(&config.features)?;
    let tuning = Tuning::new(airframe, law.anticipates, gains);
    let channel = |name, prefix, outputs, scale, noise, bandwidth| Channel {
        name,
        prefix,
        outputs,
        scale,
        noise,
        bandwidth,
        error_gain: 1.0,
    };
    let channels = vec![
        channel("force", "force_", 0..3, FORCE_SCALE, airframe.velocity_noise, tuning.velocity[0]),
        channel("rotation", "rotation_", 3..6, ROTATION_SCALE, airframe.body_rate_noise, tuning.attitude),
    ];
    let vehicle = Multirotor {
        airframe: airframe.clone(),
        max_slope: airframe.max_tilt.tan(),
        tuning,
        anticipates: law.anticipates,
        look_ahead: (law.anticipates && config.adaptation.look_ahead).then(LookAhead::default),
        governors: airframe.max_roughness.map(Governor::new),
        nominal: Nominal {
            autopilot,
            mass: airframe.mass,
            motor_lag: airframe.motor_lag,
            delay: airframe.delay,
            sent: DelayLine::new(zeros(4)),
        },
        trajectory: config.trajectory.clone(),
        pilotage: Pilotage::new(config.supervisor),
        observer: Observer {
            inputs,
            fusion: tuning.fusion,
            body: Body::default(),
            residual: Twist::default(),
            error: Twist::default(),
        },
        pace: Pace::new(tuning.latency, airframe.period),
        started: false,
    };
    Ok((Box::new(vehicle), Description { terms: inputs::default_terms(&specs), inputs: specs, channels }))
}

impl Multirotor {
    /// Hover thrust, and no turning.
    fn neutral(&self, q_world_body: UnitQuaternion<f64>) -> Command {
        let steering = self.nominal.autopilot.steer(q_world_body, Vector3::zeros(), Vector3::zeros());
        Command::Multirotor { thrust: self.airframe.mass * GRAVITY, steering }
    }

    /// Brings the observer up to `state`, as far as the supervisor lets it use that.
    fn observe(
        &mut self,
        now: Instant,
        state: &MultirotorInput,
        estimator: &mut Estimator,
        seen: &mut Observation,
    ) -> Phase {
        let first = !std::mem::replace(&mut self.started, true);
        if first {
            self.observer.adopt(state);
            self.observer.body.thrust = GRAVITY;
            self.nominal.sent.restart(self.neutral(self.observer.body.q_world_body).values());
        }
        let rate_error = self.observer.error.rotation.xy().norm();
        let verdict = self.pilotage.judge(now, state, &self.observer.body, rate_error, estimator);
        self.observer.advance(now, &self.nominal, seen);
        seen.dt = if verdict.may_learn && !first { now.dt } else { 0.0 };
        if !verdict.stale {
            self.observer.correct(state, estimator, seen);
        }
        verdict.phase
    }

    fn fly(&mut self, now: Instant, setpoint: &Setpoint, blind: bool, estimator: &mut Estimator) -> Command {
        let (mut body, mut residual) = (self.observer.body, self.observer.residual);
        let offset = if self.anticipates { self.nominal.delay } else { 0.0 };
        self.nominal.run(&mut body, now.t, offset, &residual);
        let lead = self.nominal.delay + self.airframe.motor_lag / self.tuning.boost + self.pace.period / 2.0;
        let mut setpoint = *setpoint;
        if blind {
            // Nothing level is known, so nothing level is corrected.
            (setpoint.motion[0], setpoint.motion[1]) = (body.position, body.velocity.xy().push(setpoint.motion[1].z));
            setpoint.motion[0] -= setpoint.motion[1] * offset;
            residual.force = Vector3::z() * residual.force.z;
        }
        let outlook = Outlook { body: &body, offset, lead, setpoint: &setpoint, fence: self.pilotage.fence() };
        let forecast = match self.look_ahead.as_mut().filter(|_| !blind) {
            Some(look_ahead) => look_ahead.forecast(&outlook, &residual, &self.observer.inputs, estimator, now.dt),
            None => Forecast::steady(&residual),
        };
        let speeds = self.governors.each_ref().map(|governor| governor.speed * self.pace.speed());
        let demand =
            geometric::demand(&outlook, &forecast, &self.tuning.slowed(speeds), &self.airframe, self.max_slope);
        if demand.fenced {
            self.pilotage.watch.excuse();
        }
        let command = self.actuate(&outlook, &demand);
        if self.anticipates {
            self.govern(&body, &command.values(), now, !estimator.adapt);
        }
        command
    }

    /// Turns what the motors should give into a command within the limits.
    fn actuate(&mut self, outlook: &Outlook, demand: &Demand) -> Command {
        let Outlook { body, offset, lead, .. } = *outlook;
        let Airframe { mass, max_thrust, max_body_rate, max_angular_acceleration: most, .. } = self.airframe;
        let boost = self.tuning.boost;
        let thrust = (mass * (body.thrust + boost * (demand.thrust - body.thrust))).clamp(0.0, max_thrust);
        let wanted = body.torque.lerp(&(demand.rotation - self.nominal.autopilot.gyroscopic(body.body_rate)), boost);
        let torque = wanted.zip_map(&most, |wanted, most| wanted.clamp(-most, most));
        self.observer.error =
            Twist { force: demand.force_error, rotation: demand.rotation_error.zip_map(&(wanted - torque), unwound) };

        // An autopilot compares the command with the state that it finds on arrival, half a period on.
        let wait = self.nominal.delay - offset + self.pace.period / 2.0;
        let body_rate = body.body_rate + demand.rate_change * (wait / (lead - offset));
        let attitude = body.q_world_body * small_turn(body.body_rate * wait);
        let steering = match self.nominal.autopilot.steer(attitude, body_rate, torque) {
            Steering::BodyRate(rate) => Steering::BodyRate(rate.cap_magnitude(max_body_rate)),
            Steering::Attitude(attitude) => Steering::Attitude(self.upright(attitude)),
            torque => torque,
        };
        Command::Multirotor { thrust, steering }
    }

    /// Shows the governors how far the numbers of the `next` command are from those of the last.
    fn govern(&mut self, body: &Body, next: &[f64], Instant { t, dt, .. }: Instant, frozen: bool) {
        let last = self.nominal.sent.last();
        let [from, to] = [last, next].map(|command| self.nominal.autopilot.demand(body, body.body_rate, &command[1..]));
        self.governors[0].update((to - from).norm(), dt, frozen);
        self.governors[1].update((next[0] - last[0]) / self.airframe.mass, dt, frozen);
        if t < FIRST_GUESSES {
            self.governors[1].speed = 1.0;
        }
    }

    /// Limits the tilt, and picks the quaternion's sign nearer to the last command, so that commands can be averaged.
    fn upright(&self, attitude: UnitQuaternion<f64>) -> UnitQuaternion<f64> {
        let turn = geometric::turn_between(attitude * Vector3::z(), Vector3::z());
        let excess = turn - turn.cap_magnitude(self.airframe.max_tilt);
        let attitude = UnitQuaternion::from_scaled_axis(excess) * attitude;
        let agreement: f64 = attitude.coords.iter().zip(&self.nominal.sent.last()[1..]).map(|(a, b)| a * b).sum();
        UnitQuaternion::new_normalize(attitude.into_inner() * agreement.signum())
    }
}

impl Vehicle for Multirotor {
    fn admit(&self, input: &Input) -> Result<(), Dropped> {
        let Input::Multirotor(state) = input else { return Err(Dropped::Malformed) };
        Dropped::unless_finite([&state.position, &state.velocity, &state.body_rate].into_iter().flatten())?;
        Dropped::unless_finite(state.q_world_body.coords.iter().chain(&state.battery).chain([&state.situation.age]))?;
        if let Some(reference) = &state.reference {
            let derivatives = reference.derivatives.iter().flatten().flatten();
            Dropped::unless_finite(reference.position.iter().chain(derivatives).chain(&reference.yaw))?;
        }
        (0.8..1.25).contains(&state.q_world_body.norm_squared()).then_some(()).ok_or(Dropped::Malformed)
    }

    fn step(&mut self, now: Instant, input: &Input, estimator: &mut Estimator, seen: &mut Observation) -> Command {
        let Input::Multirotor(state) = input else { return self.neutral(self.observer.body.q_world_body) };
        self.pace.update(now.dt);
        let phase = self.observe(now, state, estimator, seen);
        let setpoint = self.pilotage.setpoint(now, state, &self.observer.body, &self.trajectory);
        let mut command = match phase {
            Phase::Standby | Phase::Grounded | Phase::HandedBack => self.neutral(self.observer.body.q_world_body),
            _ => self.fly(now, &setpoint, phase == Phase::Descending, estimator),
        };
        if !command.values().iter().all(|value| value.is_finite()) {
            estimator.demote(Cause::NonFinite);
            command = self.neutral(UnitQuaternion::new_normalize(state.q_world_body));
            (self.started, self.observer.body, self.observer.residual, self.observer.error) = Default::default();
            self.look_ahead.iter_mut().for_each(|look_ahead| *look_ahead = LookAhead::default());
            self.governors = self.airframe.max_roughness.map(Governor::new);
        }
        if let Command::Multirotor { thrust, .. } = &mut command
            && (phase == Phase::Grounded || (phase == Phase::Standby && self.pilotage.on_ground))
        {
            *thrust = 0.0;
        }
        self.nominal.sent.push(now.t, command.values());
        command
    }

    fn sent(&mut self) -> &mut DelayLine {
        &mut self.nominal.sent
    }

    fn reference(&self) -> &[f64] {
        self.pilotage.wanted().as_slice()
    }

    fn briefing(&self) -> Briefing {
        Briefing::Multirotor(self.pilotage)
    }

    fn take_over(&mut self, briefing: Briefing) {
        if let Briefing::Multirotor(pilotage) = briefing {
            self.pilotage = pilotage;
        }
    }

    fn pilotage(&mut self) -> Option<&mut Pilotage> {
        Some(&mut self.pilotage)
    }
}
