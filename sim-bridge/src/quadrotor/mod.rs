//! A quadrotor with six degrees of freedom, four lagging motors, an autopilot's inner loops, and the ground at z = 0.

mod airframe;
mod faults;
mod rate_loop;

use anyhow::Result;
use dmrac_control::dynamics::actuator::{Lag, steps};
use dmrac_control::dynamics::multirotor::airframe::{Airframe as NominalAirframe, Mode};
use dmrac_control::guidance::departure::Departure;
use dmrac_control::guidance::trajectory::Trajectory;
use dmrac_control::signal::{MultirotorInput, Outputs, Reference, Steering};
use dmrac_control::{Command, GRAVITY, Input, check, vectorised};
use nalgebra::{Quaternion, UnitQuaternion, Vector3, Vector4};

pub(crate) use self::airframe::Airframe;
use self::airframe::Rotors;
use self::faults::Condition;
pub(crate) use self::faults::Faults;
use self::rate_loop::RateLoop;
pub(crate) use self::rate_loop::RateTuning;
use crate::Setup;
use crate::plant::{Plant, Truth};
use crate::random::{Random, Stream};
use crate::setup::Sensors;
use crate::wind::Wind;

/// The longest step of the integration and of the autopilot, in seconds.
const STEP: f64 = 0.0025;
/// Touching the ground faster than this, in m/s, or tilted further than this cosine, is a crash.
const CRASH_SPEED: f64 = 1.5;
const CRASH_TILT: f64 = 0.7;
const DEFAULT_START: [f64; 3] = [0.0, 0.0, 2.0];

#[derive(Clone, Copy, Default)]
struct State {
    position: Vector3<f64>,
    velocity: Vector3<f64>,
    q_world_body: UnitQuaternion<f64>,
    body_rate: Vector3<f64>,
}

impl State {
    /// This state after `dt` seconds at the rates of `at`, under these accelerations.
    #[inline(always)]
    fn moved(&self, at: &Self, (linear, angular): (Vector3<f64>, Vector3<f64>), dt: f64) -> Self {
        let turned = self.q_world_body.into_inner() * Quaternion::from_parts(1.0, at.body_rate * (dt / 2.0));
        Self {
            position: self.position + at.velocity * dt,
            velocity: self.velocity + linear * dt,
            q_world_body: UnitQuaternion::new_unchecked(turned * turned.norm().recip()),
            body_rate: self.body_rate + angular * dt,
        }
    }
}

pub(crate) struct Quadrotor {
    airframe: Airframe,
    mode: Mode,
    /// Takes the place of the proportional rate loop.
    rate_loop: Option<RateLoop>,
    nominal_mass: f64,
    state: State,
    rotors: Rotors,
    speeds: Vector4<f64>,
    wrecked: bool,
    wind: Wind,
    /// The wind at each rotor, by axis, held for a tick.
    winds: [Vector4<f64>; 3],
    condition: Condition,
    sensors: Sensors,
    random: Random,
    trajectory: Trajectory,
    departure: Departure,
    supplies_reference: bool,
    wanted: (f64, [Vector3<f64>; 5]),
}

impl Quadrotor {
    /// `nominal` and `own_trajectory` are the controller's. They say what is commanded, and serve to keep the score.
    pub fn new(
        setup: &Setup,
        airframe: &Airframe,
        nominal: &NominalAirframe,
        own_trajectory: &Trajectory,
        seed: u64,
    ) -> Result<Self> {
        check::under("quadrotor", airframe.check())?;
        let start = setup.start.as_deref().unwrap_or(&DEFAULT_START);
        check::vector("start", start, 3)?;
        check::not_negative("start[2]", start[2])?;
        let position = Vector3::from_column_slice(start);
        let trajectory = setup.trajectory.as_ref().unwrap_or(own_trajectory).clone();
        check::under("trajectory", trajectory.check(3))?;
        let condition = Condition::new(&setup.faults, seed);
        let weight = (airframe.mass + condition.payload().map_or(0.0, |payload| payload.mass)) * GRAVITY;
        Ok(Self {
            airframe: airframe.clone(),
            mode: nominal.command,
            rate_loop: None,
            nominal_mass: nominal.mass,
            state: State { position, ..State::default() },
            rotors: airframe.rotors(),
            wanted: (f64::NEG_INFINITY, Default::default()),
            speeds: airframe.rotors().mix(if position.z > 0.0 { weight } else { 0.0 }, Vector3::zeros()),
            wrecked: false,
            wind: Wind::new(&setup.wind, seed),
            winds: Default::default(),
            condition,
            sensors: setup.sensors,
            random: Random::new(seed, Stream::Sensors),
            departure: Departure::new(&trajectory, position, position),
            trajectory,
            supplies_reference: setup.trajectory.is_some(),
        })
    }

    /// The torque that the autopilot asks of the motors.
    #[inline(always)]
    fn autopilot(&mut self, steering: &[f64], dt: f64) -> Vector3<f64> {
        let vector = Vector3::from_column_slice(&steering[..3]);
        let body_rate = match self.mode {
            Mode::Torque => return vector,
            Mode::BodyRate => vector,
            Mode::Attitude => {
                let wanted = UnitQuaternion::new_normalize(Quaternion::from_parts(steering[3], vector));
                (self.state.q_world_body.inverse() * wanted).scaled_axis() / self.airframe.attitude_lag
            }
        };
        let error = match &mut self.rate_loop {
            None => body_rate - self.state.body_rate,
            Some(rate_loop) => {
                if self.state.position.z <= 0.0 {
                    rate_loop.relax(self.state.q_world_body);
                }
                rate_loop.step(body_rate, self.state.q_world_body, self.state.body_rate, dt)
            }
        };
        self.airframe.inertia.component_mul(&error) * self.airframe.rate_lag.recip()
    }

    /// The thrust of sound rotors at their present speeds, in still air and on a full battery.
    fn still_air_thrust(&self) -> f64 {
        self.speeds.iter().map(|speed| self.airframe.thrust_coefficient * speed * speed).sum()
    }

    fn mean_wind(&self) -> Vector3<f64> {
        Vector3::new(self.winds[0].sum(), self.winds[1].sum(), self.winds[2].sum()) / 4.0
    }

    /// The reference, which each tick needs twice.
    fn wanted(&self, t: f64) -> [Vector3<f64>; 5] {
        if self.wanted.0 == t { self.wanted.1 } else { self.departure.motion(&self.trajectory, t) }
    }

    /// The acceleration in the world frame, and the angular one in the body frame.
    #[inline(always)]
    fn accelerations(&self, state: &State, speeds: Vector4<f64>) -> (Vector3<f64>, Vector3<f64>) {
        let frame = state.q_world_body.to_rotation_matrix().into_inner();
        let through = |axis: usize| Vector4::repeat(state.velocity[axis]) - self.winds[axis];
        let (x, y, z) = (through(0), through(1), through(2));
        let turned = |axis: usize| x * frame[(0, axis)] + y * frame[(1, axis)] + z * frame[(2, axis)];
        let air = [turned(0), turned(1), turned(2)];
        let heights = || self.rotors.along(frame.row(2).transpose()).add_scalar(state.position.z);
        let efficiency = self.condition.efficiency(|| heights().sup(&Vector4::zeros()) / self.airframe.rotor_radius);
        let mut wrench = self.rotors.wrench(speeds * self.condition.voltage, air, state.body_rate, efficiency);
        let airspeed = Vector3::new(air[0].sum(), air[1].sum(), air[2].sum()) / 4.0;
        wrench.force -= self.airframe.body_drag.component_mul(&airspeed) * airspeed.norm();
        if let Some((point, force)) = self.condition.cloth(airspeed) {
            wrench.add_at(point, force);
        }
        let (mut mass, mut inertia) = (self.airframe.mass, self.airframe.inertia);
        if let Some(payload) = self.condition.payload() {
            // The centre of mass moves towards the payload. Products of inertia are left out.
            let share = payload.mass / (mass + payload.mass);
            wrench.torque -= (payload.offset * share).cross(&wrench.force);
            inertia += payload.offset.map(|along| mass * share * (payload.offset.norm_squared() - along * along));
            mass += payload.mass;
        }
        let gyroscopic = inertia.component_mul(&state.body_rate).cross(&state.body_rate);
        let angular = (wrench.torque + gyroscopic).component_mul(&inertia.map(f64::recip));
        (frame * wrench.force * mass.recip() - Vector3::z() * GRAVITY, angular)
    }

    fn touch_ground(&mut self) {
        let state = &mut self.state;
        if state.position.z < 0.0 {
            self.wrecked |= state.velocity.norm() > CRASH_SPEED || (state.q_world_body * Vector3::z()).z < CRASH_TILT;
            let level = UnitQuaternion::from_euler_angles(0.0, 0.0, state.q_world_body.euler_angles().2);
            *state = State { position: state.position.xy().push(0.0), q_world_body: level, ..State::default() };
        }
    }
}

impl Plant for Quadrotor {
    fn neutral(&self) -> Command {
        let steering = match self.mode {
            Mode::Torque => Steering::Torque(Vector3::zeros()),
            Mode::BodyRate => Steering::BodyRate(Vector3::zeros()),
            Mode::Attitude => Steering::Attitude(UnitQuaternion::identity()),
        };
        Command::Multirotor { thrust: if self.is_landed() { 0.0 } else { self.nominal_mass * GRAVITY }, steering }
    }

    fn measure(&mut self, t: f64) -> Input {
        self.wanted = (t, self.wanted(t));
        let reference = self.supplies_reference.then(|| {
            let [position, derivatives @ ..] = self.wanted.1;
            Reference { position, derivatives: derivatives.map(Some), yaw: None }
        });
        let tremor = UnitQuaternion::from_scaled_axis(self.random.vector(self.sensors.attitude));
        Input::Multirotor(MultirotorInput {
            position: self.state.position + self.random.vector(self.sensors.position),
            velocity: self.state.velocity + self.random.vector(self.sensors.velocity),
            q_world_body: (self.state.q_world_body * tremor).into_inner(),
            body_rate: self.state.body_rate
                + self.random.vector(self.sensors.body_rate.hypot(self.condition.vibration())),
            battery: self.condition.volts(),
            reference,
            situation: Default::default(),
        })
    }

    fn advance(&mut self, t: f64, dt: f64, command: &Outputs) {
        self.wind.advance(t, dt);
        let midway = self.state.position + self.state.velocity * (dt / 2.0);
        let frame = self.state.q_world_body.to_rotation_matrix();
        for rotor in 0..4 {
            let hub = Vector3::new(self.rotors.x[rotor], self.rotors.y[rotor], self.airframe.rotor_height);
            self.winds.iter_mut().zip(&self.wind.at(midway + frame * hub)).for_each(|(axis, wind)| axis[rotor] = *wind);
        }
        let load = self.still_air_thrust() / (self.airframe.mass * GRAVITY);
        self.condition.advance(t, dt, (self.state.velocity - self.mean_wind()).norm(), load);

        // The midpoint rule, with each motor at its mean speed over the step.
        let (count, dt) = steps(dt, STEP);
        let lag = Lag::new(self.airframe.motor_lag, dt);
        vectorised!(for _ in 0..count {
            let torque = self.autopilot(&command[1..], dt);
            let wanted = self.rotors.mix(command[0], torque);
            let speeds = Vector4::from_fn(|rotor, _| lag.follow(&mut self.speeds[rotor], wanted[rotor]));
            let middle = self.state.moved(&self.state, self.accelerations(&self.state, speeds), dt / 2.0);
            self.state = self.state.moved(&middle, self.accelerations(&middle, speeds), dt);
            self.touch_ground();
        });
    }

    fn error(&self, t: f64) -> f64 {
        (self.state.position - self.wanted(t)[0]).norm()
    }

    fn use_rate_loop(&mut self, tuning: RateTuning) -> bool {
        (self.mode, self.rate_loop) = (Mode::BodyRate, Some(RateLoop::new(tuning)));
        true
    }

    fn aimed_attitude(&self) -> Option<UnitQuaternion<f64>> {
        self.rate_loop.as_ref().and_then(RateLoop::aimed_attitude)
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
            [self.state.position, self.wanted(t)[0], residual].map(|vector| vector.as_slice().into());
        Truth { t, output, reference, residual }
    }
}
