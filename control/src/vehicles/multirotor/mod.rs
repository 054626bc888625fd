//! The multirotor. Its residual has two channels: a force over mass in the world frame, and an angular acceleration
//! in the body frame.
//!
//! A tick runs the nominal model up to the new state, screens that state, asks the supervisor for the phase of flight,
//! shows the law the difference between model and measurement, and then asks the geometric controller for a command.
//! For a law that anticipates, the state is first filtered and run on across the delay.

pub(crate) mod flight_manager;
pub(crate) mod inputs;

use anyhow::Result;
use nalgebra::{UnitQuaternion, Vector3};

use self::flight_manager::{Evidence, FlightManager};
use self::inputs::Inputs;
use super::{Briefing, Description, Vehicle, VehicleKind};
use crate::adaptation::estimator::Channel;
use crate::adaptation::laws::Law;
use crate::adaptation::look_ahead::{CommandContext, Forecast, LookAhead};
use crate::adaptation::origin::Nominal;
use crate::allocation::slew::SlewLimiter;
use crate::config::Config;
use crate::dynamics::actuator::DelayLine;
use crate::dynamics::multirotor::airframe::{Airframe, Mode};
use crate::dynamics::multirotor::body::{Accelerations, Body, MultirotorModel};
use crate::estimation::observer::Observer;
use crate::gains::Gains;
use crate::guidance::trajectory::Trajectory;
use crate::math::rotation::{small_turn, turn_between};
use crate::safety::fallback::FallbackChain;
use crate::safety::supervisor::Footing;
use crate::signal::clock::Instant;
use crate::signal::setpoint::Setpoint;
use crate::signal::{Command, Dropped, Input, MultirotorInput, Observation, StateForm, Steering, zeros};
use crate::status::{Alerts, Cause, FallbackLevel, Phase};
use crate::tracking::anti_windup::unwound;
use crate::tracking::geometric;
use crate::tracking::geometric::{Demand, Limits};
use crate::tracking::geometric_gains::GeometricGains;
use crate::tracking::governor::Governor;
use crate::tracking::period::LoopPeriod;
use crate::{GRAVITY, check};

/// The typical sizes of the residual: m/s² and rad/s².
const FORCE_SCALE: f64 = 3.0;
const ROTATION_SCALE: f64 = 10.0;
/// For this many seconds the estimate is still finding the air, and its jumps must not slow the thrust. The steering
/// gets no such grace: with more delay than is stated, it has to slow at once.
const FIRST_GUESSES: f64 = 0.4;
/// The tangent of 30°. Up to there the acceleration is nearly proportional to the tilt, and costs little height.
const CAUTIOUS_SLOPE: f64 = 0.58;
/// A tilt rate, in rad/s, that overshoots by under 20° when it is stopped a tenth of a second late.
const CAUTIOUS_RATE: f64 = 3.0;
/// The tangent of 20°. The thrust drops after a brisk lift-off, and the same correction would then take a far larger tilt.
const LIFT_OFF_SLOPE: f64 = 0.36;
/// A sudden upward force of this many m/s² on a landing vehicle may be the ground's. It then gets the tangent of 3°.
const CARRIED: f64 = 2.0;
const CARRIED_SLOPE: f64 = 0.05;

struct Multirotor {
    airframe: Airframe,
    /// The tangent of the largest tilt.
    max_slope: f64,
    tuning: GeometricGains,
    anticipates: bool,
    look_ahead: Option<LookAhead>,
    /// Of the steering and of the thrust.
    governors: [Governor; 2],
    slew: SlewLimiter,
    /// What an autopilot was last asked for, rad/s.
    yaw_rate: f64,
    nominal: MultirotorModel,
    trajectory: Trajectory,
    flight: FlightManager,
    observer: Observer,
    pace: LoopPeriod,
    started: bool,
}

pub(crate) fn build(
    airframe: &Airframe,
    config: &Config,
    law: &Law,
    gains: &mut Gains,
) -> Result<(Box<dyn Vehicle>, Description)> {
    let autopilot = check::under("multirotor", airframe.check())?;
    check::under("trajectory", config.trajectory.check(3))?;
    check::under("supervisor", config.supervisor.check())?;
    let (inputs, specs) = Inputs::new(&config.features)?;
    let tuning = GeometricGains::new(airframe, law.anticipates, gains);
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
        slew: SlewLimiter::new(tuning.latency),
        yaw_rate: 0.0,
        nominal: MultirotorModel {
            autopilot,
            mass: airframe.mass,
            motor_lag: airframe.motor_lag,
            delay: airframe.delay,
            sent: DelayLine::new(zeros(4)),
        },
        trajectory: config.trajectory.clone(),
        flight: FlightManager::new(config.supervisor, airframe, tuning.latency),
        observer: Observer::new(inputs, tuning.fusion),
        pace: LoopPeriod::new(tuning.latency, airframe.period),
        started: false,
    };
    Ok((Box::new(vehicle), Description { terms: inputs::default_terms(&specs), inputs: specs, channels }))
}

impl Multirotor {
    /// Hover thrust, and no turning.
    fn neutral(&self, q_world_body: UnitQuaternion<f64>) -> Command {
        Command::Multirotor { thrust: self.airframe.mass * GRAVITY, steering: self.no_steering(q_world_body) }
    }

    /// No thrust, and no turning.
    fn idle(&self) -> Command {
        Command::Multirotor { thrust: 0.0, steering: self.no_steering(self.observer.body.q_world_body) }
    }

    fn no_steering(&self, q_world_body: UnitQuaternion<f64>) -> Steering {
        match self.nominal.autopilot.steer(q_world_body, Vector3::zeros(), Vector3::zeros()) {
            Steering::Attitude(attitude) => Steering::Attitude(self.upright(attitude)),
            other => other,
        }
    }

    /// Repairs `state`, and brings the observer up to it as far as the supervisor allows.
    fn observe(
        &mut self,
        now: Instant,
        state: &mut MultirotorInput,
        estimator: &mut FallbackChain,
        seen: &mut Observation,
    ) -> Phase {
        let first = !std::mem::replace(&mut self.started, true);
        if first {
            self.observer.start_at(state);
            self.nominal.sent.restart(self.neutral(self.observer.body.q_world_body).values());
        }
        self.observer.advance(now, &self.nominal, seen);
        let findings = self.flight.screen(state, &self.observer.body, now.dt);
        if findings.false_start {
            self.flight.restart(&self.airframe, self.tuning.latency);
            self.observer.start_at(state);
        }
        let follows_on = now.dt > 0.0 && !first && !findings.false_start;
        let predicted = &self.observer.body;
        let steering = &self.nominal.sent.last()[1..];
        let evidence = Evidence {
            state,
            findings,
            predicted,
            accelerations: follows_on
                .then(|| [Accelerations::from_outputs(&seen.modelled), self.observer.accelerations(state, now.dt)]),
            steering_effort: self.nominal.autopilot.demand(predicted, predicted.body_rate, steering),
            bandwidth: self.tuning.velocity[0] * self.pace.speed(),
            speed: self.governors[0].speed.min(self.slew.speed()),
        };
        let verdict = self.flight.judge(now, &evidence, estimator);
        // Only an autopilot's rate loop has a slew limit.
        let may_lag = verdict.in_free_flight && self.nominal.autopilot.rate_lag().is_some();
        self.slew.observe(state.situation.slew_limit, evidence.accelerations.filter(|_| may_lag), now.dt);
        seen.dt = if verdict.may_learn { now.dt } else { 0.0 };
        if !verdict.stale {
            self.observer.update_trim(state, seen, if verdict.in_free_flight { now.dt } else { 0.0 });
            self.observer.correct(state, estimator, seen);
        }
        verdict.phase
    }

    /// The largest factors on the bandwidths, across the thrust vector and along it, that a slew limit and past
    /// oscillations allow.
    fn allowed_speeds(&self) -> [f64; 2] {
        let [across, along] = self.flight.derating.speeds();
        [across.min(self.slew.speed()), along]
    }

    /// The gains as the governors, a slew limit and past oscillations leave them.
    fn gains(&self) -> GeometricGains {
        let [steering, thrust] = self.governors.each_ref().map(|governor| governor.speed);
        let limited = |speed: f64, most: f64| self.pace.speed() * if most < 1.0 { speed.min(most) } else { speed };
        let [across, along] = self.allowed_speeds();
        // An unmodelled lag needs more room between the loops, so the attitude's comes down less than the position's.
        let speeds = [limited(steering, across), limited(thrust, along), limited(steering, across.sqrt())];
        let mut gains = self.tuning.slowed(speeds);
        if let Some(rate_lag) = self.nominal.autopilot.rate_lag().filter(|_| self.flight.derating.speeds()[0] < 1.0) {
            // A lower gain than the autopilot's own would work by cancelling its loop, which needs an exact model.
            gains.body_rate = gains.body_rate.max(self.tuning.body_rate.min(1.0 / rate_lag));
        }
        gains
    }

    /// After an oscillation, and on meeting the ground, the tilt is only a little more than the steady residual needs.
    fn limits(&self) -> Limits {
        let slew = self.slew.limit(self.flight.derating.adaptation() < 1.0);
        let steady_slope = self.observer.trim.force.xy().norm() / GRAVITY;
        let mut limits = Limits { max_slope: self.max_slope, max_correction: f64::MAX, slew };
        if self.flight.derating.adaptation() == 0.0 {
            limits.max_slope = self.max_slope.min(steady_slope + CAUTIOUS_SLOPE);
            limits.max_correction = CAUTIOUS_RATE;
        }
        if self.flight.ground.has_just_lifted_off() {
            limits.max_slope = limits.max_slope.min(steady_slope + LIFT_OFF_SLOPE);
        }
        // The ground's friction looks like a gust, and tilting against it would tip the vehicle over.
        if self.flight.ground.is_settling() {
            limits.max_slope = 0.0;
        } else if self.meets_ground() {
            limits.max_slope = limits.max_slope.min(steady_slope + CARRIED_SLOPE);
        }
        limits
    }

    fn meets_ground(&self) -> bool {
        let carried = self.observer.residual.force.z - self.observer.trim.force.z > CARRIED;
        self.flight.ground.is_settling() || (carried && self.flight.supervisor.phase == Phase::Landing)
    }

    fn fly(&mut self, now: Instant, setpoint: &Setpoint, estimator: &mut FallbackChain) -> Command {
        let (mut body, mut residual, ground) = (self.observer.body, self.observer.residual, self.flight.ground);
        let (blind, standing) = (self.flight.supervisor.phase == Phase::Descending, ground.awaits_lift_off());
        let offset = if self.anticipates && !standing { self.nominal.delay } else { 0.0 };
        self.nominal.run(&mut body, now.t, offset, &residual);
        let lead = self.nominal.delay + self.airframe.motor_lag / self.tuning.boost + self.pace.period / 2.0;
        let mut setpoint = *setpoint;
        if blind {
            // Without a position fix, disable horizontal feedback.
            (setpoint.motion[0], setpoint.motion[1]) = (body.position, body.velocity.xy().push(setpoint.motion[1].z));
            setpoint.motion[0] -= setpoint.motion[1] * offset;
            residual.force = Vector3::z() * residual.force.z;
        } else if standing {
            // The estimate is of an earlier flight, and the ground holds the vehicle against any wind.
            residual = Accelerations::default();
        }
        let outlook =
            CommandContext { body: &body, offset, lead, setpoint: &setpoint, fence: self.flight.course.fence() };
        let uses_forecast = !blind && !standing;
        let looks_ahead = uses_forecast && estimator.fallback != FallbackLevel::Baseline;
        let mut forecast = match self.look_ahead.as_mut().filter(|_| looks_ahead) {
            Some(look_ahead) => look_ahead.forecast(&outlook, &residual, &self.observer.inputs, estimator, now.dt),
            None => Forecast::steady(&residual),
        };
        if self.flight.derating.adaptation() < 1.0 && uses_forecast {
            forecast = forecast.damped(&self.observer.trim, self.flight.derating.adaptation());
        }
        self.slew.allow_for((body.velocity - setpoint.later(1, offset)).xy().norm());
        let ease = if self.meets_ground() { 0.0 } else { self.slew.ease() };
        if ease < 1.0 && uses_forecast {
            // Cancelling a fast estimate is feedback too, and needs a fast and free tilt. Only the height keeps all of it.
            let steady =
                Accelerations { force: self.observer.trim.force.xy().push(forecast.force[0].z), ..self.observer.trim };
            forecast = forecast.damped(&steady, ease);
        }
        let mut demand = geometric::demand(&outlook, &forecast, &self.gains(), &self.airframe, self.limits());
        demand.thrust += ground.extra_thrust() * GRAVITY;
        let mut command = self.actuate(&outlook, &demand);
        if let Command::Multirotor { steering: Steering::BodyRate(rate), .. } = &mut command {
            let last = Vector3::from_column_slice(&self.nominal.sent.last()[1..]);
            self.slew.apply(rate, last, self.pace.period);
        }
        if self.anticipates && !standing && !ground.is_settling() {
            self.govern(&body, &command.values(), now, !estimator.adapt);
        }
        if ground.is_settling() { command.towards(&self.idle(), ground.share_of_idle()) } else { command }
    }

    /// Turns what the motors should give into a command within the limits.
    fn actuate(&mut self, outlook: &CommandContext, demand: &Demand) -> Command {
        let CommandContext { body, offset, lead, .. } = *outlook;
        let Airframe { mass, max_thrust, max_body_rate, max_angular_acceleration: most, .. } = self.airframe;
        let boost = self.tuning.boost;
        let thrust = (mass * (body.thrust + boost * (demand.thrust - body.thrust))).clamp(0.0, max_thrust);
        let wanted = body.torque.lerp(&(demand.rotation - self.nominal.autopilot.gyroscopic(body.body_rate)), boost);
        let mut torque = wanted.zip_map(&most, |wanted, most| wanted.clamp(-most, most));
        // A law that learns from this error is an integrator in the loop, which must slow down with the other gains.
        let [across, along] = self.allowed_speeds();
        let force = demand.force_error.component_mul(&Vector3::new(across, across, along).map(|speed| speed.powi(3)));
        self.observer.error =
            Accelerations { force, rotation: demand.rotation_error.zip_map(&(wanted - torque), unwound) };

        // An autopilot compares the command with the state that it finds on arrival, half a period on.
        let wait = self.nominal.delay - offset + self.pace.period / 2.0;
        let body_rate = body.body_rate + demand.rate_change * (wait / (lead - offset));
        if let Some(rate_lag) = self.nominal.autopilot.rate_lag() {
            // An autopilot's yaw loop is much slower than its others, by a factor that nobody states. So it is simply
            // given the wanted yaw rate, which needs no model of it and no adaptation.
            let step = most.z * self.pace.period;
            self.yaw_rate += (demand.yaw_rate - self.yaw_rate).clamp(-step, step);
            torque.z = (self.yaw_rate - body_rate.z) / rate_lag;
            self.observer.error.rotation.z = 0.0;
        }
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
        let most = self
            .nominal
            .autopilot
            .rate_lag()
            .map_or(f64::MAX, |rate_lag| self.slew.smooth_change(self.pace.period) / rate_lag);
        self.governors[0].update((to - from).norm(), most, dt, frozen);
        if t >= FIRST_GUESSES {
            self.governors[1].update((next[0] - last[0]) / self.airframe.mass, f64::MAX, dt, frozen);
        }
    }

    /// Limits the tilt, and picks the quaternion's sign nearer to the last command, so that commands can be averaged.
    fn upright(&self, attitude: UnitQuaternion<f64>) -> UnitQuaternion<f64> {
        let turn = turn_between(attitude * Vector3::z(), Vector3::z());
        let excess = turn - turn.cap_magnitude(self.airframe.max_tilt);
        let attitude = UnitQuaternion::from_scaled_axis(excess) * attitude;
        let agreement: f64 = attitude.coords.iter().zip(&self.nominal.sent.last()[1..]).map(|(a, b)| a * b).sum();
        UnitQuaternion::new_normalize(attitude.into_inner() * if agreement < 0.0 { -1.0 } else { 1.0 })
    }
}

impl Vehicle for Multirotor {
    fn admit(&self, input: &Input) -> Result<(), Dropped> {
        let Input::Multirotor(state) = input else { return Err(Dropped::Malformed) };
        Dropped::unless_finite([&state.position, &state.velocity, &state.body_rate].into_iter().flatten())?;
        Dropped::unless_finite(state.q_world_body.coords.iter().chain([&state.situation.age]))?;
        (0.8..1.25).contains(&state.q_world_body.norm_squared()).then_some(()).ok_or(Dropped::Malformed)
    }

    fn step(&mut self, now: Instant, input: &Input, estimator: &mut FallbackChain, seen: &mut Observation) -> Command {
        let Input::Multirotor(state) = input else { return self.neutral(self.observer.body.q_world_body) };
        let mut state = state.clone();
        self.pace.update(now.dt);
        let phase = self.observe(now, &mut state, estimator, seen);
        let setpoint = self.flight.setpoint(now, &state, &self.observer.body, &self.trajectory);
        if !phase.is_flying() {
            self.yaw_rate = 0.0;
        }
        let mut command = match phase {
            Phase::Grounded => self.idle(),
            Phase::Standby if self.flight.footing == Footing::OnGround => self.idle(),
            Phase::Standby | Phase::HandedBack => self.neutral(self.observer.body.q_world_body),
            _ => self.fly(now, &setpoint, estimator),
        };
        if !command.values().iter().all(|value| value.is_finite()) {
            estimator.demote(Cause::NonFinite);
            command = self.neutral(UnitQuaternion::new_normalize(state.q_world_body));
            (self.started, self.observer.body, self.observer.residual, self.observer.error) = Default::default();
            (self.observer.trim, self.yaw_rate, self.slew) =
                (Accelerations::default(), 0.0, SlewLimiter::new(self.tuning.latency));
            self.look_ahead.iter_mut().for_each(|look_ahead| *look_ahead = LookAhead::default());
            self.governors = self.airframe.max_roughness.map(Governor::new);
        }
        self.nominal.sent.push(now.t, command.values());
        command
    }

    fn sent(&mut self) -> &mut DelayLine {
        &mut self.nominal.sent
    }

    fn reference(&self) -> &[f64] {
        self.flight.course.flown().motion[0].as_slice()
    }

    fn alerts(&self) -> Alerts {
        self.flight.alerts
    }

    fn briefing(&self) -> Briefing {
        Briefing::Multirotor(self.flight)
    }

    fn take_over(&mut self, briefing: Briefing) {
        if let Briefing::Multirotor(flight) = briefing {
            self.flight = flight;
        }
    }

    fn flight(&mut self) -> Option<&mut FlightManager> {
        Some(&mut self.flight)
    }
}

impl VehicleKind for Airframe {
    fn name(&self) -> &'static str {
        "multirotor"
    }

    fn describe(&self) -> String {
        format!(
            "a multirotor of {} kg with {} N of thrust, {} s of delay and {} s of motor lag, commanding {:?}",
            self.mass, self.max_thrust, self.delay, self.motor_lag, self.command
        )
    }

    fn state_form(&self) -> StateForm {
        StateForm::Multirotor
    }

    fn reference_axes(&self) -> usize {
        3
    }

    fn nominal(&self) -> Nominal {
        let command = match self.command {
            Mode::Torque => "torque",
            Mode::BodyRate => "body_rate",
            Mode::Attitude => "attitude",
        };
        Nominal::Multirotor { mass: self.mass, max_thrust: self.max_thrust, command: command.into() }
    }
}
