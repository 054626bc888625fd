//! A quadrotor: a rigid body with four lagging motors, an autopilot's inner loops, and the ground at z = 0.

mod airframe;

use anyhow::{Context, Result};
use dmrac_control::dynamics::actuator::{Lag, steps};
use dmrac_control::dynamics::multirotor::airframe::Mode;
use dmrac_control::guidance::entry::TrajectoryEntry;
use dmrac_control::guidance::trajectory::Trajectory;
use dmrac_control::signal::{MultirotorInput, Outputs, Reference, StateForm, Steering};
use dmrac_control::{Command, GRAVITY, Input, check, vectorised};
use nalgebra::{Quaternion, UnitQuaternion, Vector3, Vector4};

pub(crate) use self::airframe::Airframe;
use self::airframe::Rotors;
use crate::parts::faults::FaultState;
use crate::parts::random::{Random, Stream};
use crate::parts::rate_loop::{RateLoop, RateTuning};
use crate::parts::sensors::Sensors;
use crate::parts::wind::Wind;
use crate::plant::{Conditions, Plant, PlantKind};
use crate::score::Truth;

/// The longest step of the integration and of the autopilot's inner loops, s. The loops therefore run at 400 Hz or
/// more, and the step is shorter than the least `rate_lag` that a scenario may give.
const MAX_STEP: f64 = 0.0025;
/// Touching the ground faster than this is a crash, m/s. A controlled landing is much slower.
const CRASH_SPEED: f64 = 1.5;
/// Touching the ground is also a crash if the cosine of the tilt is less than this, which is a tilt of about 45°.
const CRASH_TILT_COSINE: f64 = 0.7;
/// The position at which a scenario without `start` begins, m.
const DEFAULT_START: [f64; 3] = [0.0, 0.0, 2.0];

/// The rigid body's state. The position and the velocity are in the world frame.
#[derive(Clone, Copy, Default)]
struct State {
    position: Vector3<f64>,
    velocity: Vector3<f64>,
    q_world_body: UnitQuaternion<f64>,
    body_rate: Vector3<f64>,
}

impl State {
    /// One Euler step of `dt` seconds from this state, with the velocity and body rate of `at` and these accelerations.
    #[inline(always)]
    fn stepped(&self, at: &Self, (linear, angular): (Vector3<f64>, Vector3<f64>), dt: f64) -> Self {
        let turned = self.q_world_body.into_inner() * Quaternion::from_parts(1.0, at.body_rate * (dt / 2.0));
        Self {
            position: self.position + at.velocity * dt,
            velocity: self.velocity + linear * dt,
            q_world_body: UnitQuaternion::new_unchecked(turned * turned.norm().recip()),
            body_rate: self.body_rate + angular * dt,
        }
    }
}

struct Quadrotor {
    airframe: Airframe,
    /// Whether the controller commands a torque, a body rate or an attitude.
    mode: Mode,
    /// A firmware's rate loop. Without one, the rate loop is a proportional gain.
    rate_loop: Option<RateLoop>,
    /// The mass that the controller assumes, kg.
    nominal_mass: f64,
    state: State,
    rotors: Rotors,
    /// The rotors' speeds, rad/s.
    speeds: Vector4<f64>,
    wrecked: bool,
    wind: Wind,
    /// `winds[axis][rotor]` is the wind at a rotor, in the world frame. It is held constant over a tick.
    winds: [Vector4<f64>; 3],
    faults: FaultState,
    sensors: Sensors,
    random: Random,
    trajectory: Trajectory,
    /// Joins the trajectory smoothly from the starting position, as the controller does.
    entry: TrajectoryEntry,
    sends_reference: bool,
    /// The last reference that was computed, with its time. Each tick needs it twice.
    cached_reference: (f64, [Vector3<f64>; 5]),
}

impl PlantKind for Airframe {
    fn state_form(&self) -> StateForm {
        StateForm::Multirotor
    }

    fn error_unit(&self) -> &'static str {
        "m"
    }

    fn models_wind_and_faults(&self) -> bool {
        true
    }

    fn check(&self) -> Result<()> {
        self.check_constants()
    }

    fn build(&self, conditions: &Conditions) -> Result<Box<dyn Plant>> {
        let Conditions { trajectory, seed, .. } = *conditions;
        let nominal = conditions.controller.multirotor.as_ref();
        let nominal = nominal.context("controller: this plant needs a controller with a [multirotor] table")?;
        let start = conditions.start.unwrap_or(&DEFAULT_START);
        check::vector("start", start, 3)?;
        check::not_negative("start[2]", start[2])?;
        let position = Vector3::from_column_slice(start);
        let faults = FaultState::new(conditions.faults, seed);
        let weight = (self.mass + faults.payload().map_or(0.0, |payload| payload.mass)) * GRAVITY;
        Ok(Box::new(Quadrotor {
            airframe: self.clone(),
            mode: nominal.command,
            rate_loop: None,
            nominal_mass: nominal.mass,
            state: State { position, ..State::default() },
            rotors: self.rotors(),
            // In the air, the rotors start at the speed of a hover.
            speeds: self.rotors().mix(if position.z > 0.0 { weight } else { 0.0 }, Vector3::zeros()),
            wrecked: false,
            wind: Wind::new(conditions.wind, seed),
            winds: Default::default(),
            faults,
            sensors: conditions.sensors,
            random: Random::new(seed, Stream::Sensors),
            trajectory: trajectory.clone(),
            entry: TrajectoryEntry::new(trajectory, position, position),
            sends_reference: conditions.sends_reference,
            cached_reference: (f64::NEG_INFINITY, Default::default()),
        }))
    }
}

impl Quadrotor {
    /// Runs the autopilot's attitude and rate loops for one step, and returns the torque that they ask of the motors.
    #[inline(always)]
    fn inner_loops(&mut self, steering: &[f64], dt: f64) -> Vector3<f64> {
        let vector = Vector3::from_column_slice(&steering[..3]);
        let body_rate = match self.mode {
            Mode::Torque => return vector,
            Mode::BodyRate => vector,
            Mode::Attitude => {
                let target = UnitQuaternion::new_normalize(Quaternion::from_parts(steering[3], vector));
                (self.state.q_world_body.inverse() * target).scaled_axis() / self.airframe.attitude_lag
            }
        };
        let error = match &mut self.rate_loop {
            None => body_rate - self.state.body_rate,
            Some(rate_loop) => {
                if self.state.position.z <= 0.0 {
                    rate_loop.reset(self.state.q_world_body);
                }
                rate_loop.step(body_rate, self.state.q_world_body, self.state.body_rate, dt)
            }
        };
        self.airframe.inertia.component_mul(&error) * self.airframe.rate_lag.recip()
    }

    /// The thrust that undamaged rotors would give at their present speeds, in still air and on a full battery.
    fn still_air_thrust(&self) -> f64 {
        self.speeds.iter().map(|speed| self.airframe.thrust_coefficient * speed * speed).sum()
    }

    fn mean_wind(&self) -> Vector3<f64> {
        Vector3::new(self.winds[0].sum(), self.winds[1].sum(), self.winds[2].sum()) / 4.0
    }

    /// The reference position and its first four derivatives.
    fn reference(&self, t: f64) -> [Vector3<f64>; 5] {
        if self.cached_reference.0 == t { self.cached_reference.1 } else { self.entry.motion(&self.trajectory, t) }
    }

    /// The linear acceleration in the world frame, and the angular acceleration in the body frame.
    #[inline(always)]
    fn accelerations(&self, state: &State, speeds: Vector4<f64>) -> (Vector3<f64>, Vector3<f64>) {
        let r_world_body = state.q_world_body.to_rotation_matrix().into_inner();
        let relative = |axis: usize| Vector4::repeat(state.velocity[axis]) - self.winds[axis];
        let (x, y, z) = (relative(0), relative(1), relative(2));
        let in_body =
            |axis: usize| x * r_world_body[(0, axis)] + y * r_world_body[(1, axis)] + z * r_world_body[(2, axis)];
        let air = [in_body(0), in_body(1), in_body(2)];
        let heights = || self.rotors.along(r_world_body.row(2).transpose()).add_scalar(state.position.z);
        let efficiency = self.faults.efficiency(|| heights().sup(&Vector4::zeros()) / self.airframe.rotor_radius);
        let mut wrench = self.rotors.wrench(speeds * self.faults.voltage, air, state.body_rate, efficiency);
        let airspeed = Vector3::new(air[0].sum(), air[1].sum(), air[2].sum()) / 4.0;
        wrench.force -= self.airframe.body_drag.component_mul(&airspeed) * airspeed.norm();
        if let Some((point, force)) = self.faults.cloth(airspeed) {
            wrench.add_at(point, force);
        }
        let (mut mass, mut inertia) = (self.airframe.mass, self.airframe.inertia);
        if let Some(payload) = self.faults.payload() {
            // The centre of mass moves towards the payload. Products of inertia are left out.
            let share = payload.mass / (mass + payload.mass);
            wrench.torque -= (payload.offset * share).cross(&wrench.force);
            inertia += payload.offset.map(|along| mass * share * (payload.offset.norm_squared() - along * along));
            mass += payload.mass;
        }
        let gyroscopic = inertia.component_mul(&state.body_rate).cross(&state.body_rate);
        let angular = (wrench.torque + gyroscopic).component_mul(&inertia.map(f64::recip));
        (r_world_body * wrench.force * mass.recip() - Vector3::z() * GRAVITY, angular)
    }

    /// Stops a vehicle that has gone below the ground, sets it upright there, and notes whether the impact was a crash.
    fn touch_ground(&mut self) {
        let state = &mut self.state;
        if state.position.z < 0.0 {
            self.wrecked |=
                state.velocity.norm() > CRASH_SPEED || (state.q_world_body * Vector3::z()).z < CRASH_TILT_COSINE;
            let upright = UnitQuaternion::from_euler_angles(0.0, 0.0, state.q_world_body.euler_angles().2);
            *state = State { position: state.position.xy().push(0.0), q_world_body: upright, ..State::default() };
        }
    }
}

impl Plant for Quadrotor {
    fn initial_command(&self) -> Command {
        let steering = match self.mode {
            Mode::Torque => Steering::Torque(Vector3::zeros()),
            Mode::BodyRate => Steering::BodyRate(Vector3::zeros()),
            Mode::Attitude => Steering::Attitude(UnitQuaternion::identity()),
        };
        Command::Multirotor { thrust: if self.is_landed() { 0.0 } else { self.nominal_mass * GRAVITY }, steering }
    }

    fn measure(&mut self, t: f64) -> Input {
        self.cached_reference = (t, self.reference(t));
        let reference = self.sends_reference.then(|| {
            let [position, derivatives @ ..] = self.cached_reference.1;
            Reference { position, derivatives: derivatives.map(Some), yaw: None }
        });
        let attitude_noise = UnitQuaternion::from_scaled_axis(self.random.vector(self.sensors.attitude));
        Input::Multirotor(MultirotorInput {
            position: self.state.position + self.random.vector(self.sensors.position),
            velocity: self.state.velocity + self.random.vector(self.sensors.velocity),
            q_world_body: (self.state.q_world_body * attitude_noise).into_inner(),
            body_rate: self.state.body_rate + self.random.vector(self.sensors.body_rate.hypot(self.faults.vibration())),
            battery: self.faults.volts(),
            reference,
            situation: Default::default(),
        })
    }

    fn advance(&mut self, t: f64, dt: f64, command: &Outputs) {
        self.wind.advance(t, dt);
        let midway = self.state.position + self.state.velocity * (dt / 2.0);
        let r_world_body = self.state.q_world_body.to_rotation_matrix();
        for rotor in 0..4 {
            let hub = Vector3::new(self.rotors.x[rotor], self.rotors.y[rotor], self.airframe.rotor_height);
            self.winds
                .iter_mut()
                .zip(&self.wind.at(midway + r_world_body * hub))
                .for_each(|(axis, wind)| axis[rotor] = *wind);
        }
        let load = self.still_air_thrust() / (self.airframe.mass * GRAVITY);
        self.faults.advance(t, dt, (self.state.velocity - self.mean_wind()).norm(), load);

        // Integrate by the midpoint rule, with each motor at its mean speed over the step.
        let (count, dt) = steps(dt, MAX_STEP);
        let lag = Lag::new(self.airframe.motor_lag, dt);
        vectorised!(for _ in 0..count {
            let torque = self.inner_loops(&command[1..], dt);
            let commanded = self.rotors.mix(command[0], torque);
            let speeds = Vector4::from_fn(|rotor, _| lag.follow(&mut self.speeds[rotor], commanded[rotor]));
            let middle = self.state.stepped(&self.state, self.accelerations(&self.state, speeds), dt / 2.0);
            self.state = self.state.stepped(&middle, self.accelerations(&middle, speeds), dt);
            self.touch_ground();
        });
    }

    fn error(&self, t: f64) -> f64 {
        (self.state.position - self.reference(t)[0]).norm()
    }

    fn use_rate_loop(&mut self, tuning: RateTuning) -> bool {
        (self.mode, self.rate_loop) = (Mode::BodyRate, Some(RateLoop::new(tuning)));
        true
    }

    fn attitude_target(&self) -> Option<UnitQuaternion<f64>> {
        self.rate_loop.as_ref().and_then(RateLoop::attitude_target)
    }

    fn is_landed(&self) -> bool {
        self.state.position.z <= 0.0
    }

    fn is_wrecked(&self) -> bool {
        self.wrecked
    }

    fn truth(&self, t: f64) -> Truth {
        let modelled = self.state.q_world_body * Vector3::z() * (self.still_air_thrust() / self.nominal_mass)
            - Vector3::z() * GRAVITY;
        let residual = self.accelerations(&self.state, self.speeds).0 - modelled;
        let [output, reference, residual] =
            [self.state.position, self.reference(t)[0], residual].map(|vector| vector.as_slice().into());
        Truth { t, output, reference, residual }
    }
}
