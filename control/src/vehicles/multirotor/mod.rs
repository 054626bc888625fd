//! A multirotor under geometric control. Its residual has two channels: a force over the mass in the world frame, and an
//! angular acceleration in the body frame.

mod features;
mod flight_manager;
mod schedule;
mod table;

use anyhow::Result;
use nalgebra::Vector3;

use self::features::describe;
use self::flight_manager::{Evidence, FlightManager};
use self::schedule::{GainSchedule, may_touch_ground};
use super::{Context, Vehicle, VehicleParts, VehicleSetup, Verdict};
use crate::GRAVITY;
use crate::adaptation::look_ahead::{Forecast, LookAhead};
use crate::allocation::attitude::attitude_control;
use crate::allocation::multirotor::Allocator;
use crate::dynamics::multirotor::airframe::{Airframe, Autopilot};
use crate::dynamics::multirotor::body::{Accelerations, Body};
use crate::dynamics::multirotor::limits::Limits;
use crate::dynamics::multirotor::model::MultirotorModel;
use crate::estimation::state_filter::StateFilter;
use crate::estimation::steady_residual::SteadyResidual;
use crate::guidance::trajectory::Trajectory;
use crate::prediction::multirotor::MultirotorPreview;
use crate::prediction::{DelayPredictor, Prediction};
use crate::safety::fallback::FallbackChain;
use crate::safety::supervisor::{Facts, GroundContact};
use crate::safety::thrust_filter::filter_thrust;
use crate::signal::{Command, Dropped, Input, MultirotorInput, Observation, Outputs, Steering};
use crate::status::{Alert, Alerts, FallbackLevel, Phase};
use crate::tracking::geometric::{ThrustDemand, position_control};
use crate::tracking::geometric_gains::GeometricGains;
use crate::tracking::period::LoopPeriod;

/// A quaternion whose squared norm is outside this range is not an attitude that has merely been rounded.
const QUATERNION_SQUARED_NORM: std::ops::Range<f64> = 0.8..1.25;
/// Above this share of the largest thrust, the rotors have little left for torque.
const SATURATED_THRUST: f64 = 0.95;

pub(crate) struct Multirotor {
    airframe: Airframe,
    autopilot: Autopilot,
    trajectory: Trajectory,
    flight: FlightManager,
    steady: SteadyResidual,
    look_ahead: LookAhead,
    look_ahead_share: f64,
    schedule: GainSchedule,
    allocator: Allocator,
    /// The tracking error of the last tick.
    tracking_error: Accelerations,
}

/// The thrust vector that the position loop asks for, with what the later stages need to realise it.
pub(crate) struct MultirotorDemand {
    thrust: ThrustDemand,
    forecast: Forecast,
    gains: GeometricGains,
    limits: Limits,
}

type MultirotorContext = Context<MultirotorModel>;

impl Multirotor {
    /// The modelled and measured accelerations since the last state, if this one continues from it.
    fn accelerations(&self, state: &MultirotorInput, interval: Option<&Observation>) -> Option<[Accelerations; 2]> {
        interval.map(|seen| {
            [Accelerations::from_outputs(&seen.modelled), self.steady.measured_accelerations(state, seen.dt)]
        })
    }

    fn may_touch_ground(&self, context: &MultirotorContext) -> bool {
        let estimate = Accelerations::from_outputs(&context.estimate);
        may_touch_ground(&self.flight, context.supervisor.phase, &estimate, &self.steady.value)
    }

    /// The command with no thrust that does not turn the vehicle.
    fn idle_command(&self, context: &MultirotorContext) -> Command {
        self.allocator.without_steering(0.0, context.filter.state.q_world_body, context.predictor.sent.last())
    }
}

impl Vehicle for Multirotor {
    type Table = Airframe;
    type Dynamics = MultirotorModel;
    type Measurement = MultirotorInput;
    type Preview = MultirotorPreview;
    type AdaptiveTerm = Forecast;
    type Demand = MultirotorDemand;

    fn build(airframe: &Airframe, setup: &mut VehicleSetup) -> Result<VehicleParts<Self>> {
        let autopilot = airframe.check()?;
        let gains = GeometricGains::new(airframe, setup.estimation, setup.gains);
        let (inputs, description) = describe(airframe, &gains, setup.features)?;
        let model = MultirotorModel { autopilot, mass: airframe.mass, motor_lag: airframe.motor_lag, inputs };
        Ok(VehicleParts {
            description,
            predictor: DelayPredictor::new(model, airframe.delay, 4),
            filter: StateFilter::new(Body::default(), 6, gains.fusion),
            period: LoopPeriod::new(gains.latency, airframe.period),
            vehicle: Self {
                airframe: airframe.clone(),
                autopilot,
                trajectory: setup.trajectory.clone(),
                flight: FlightManager::new(&setup.supervisor, airframe, gains.latency),
                steady: SteadyResidual::default(),
                look_ahead: LookAhead::default(),
                look_ahead_share: setup.look_ahead_share,
                schedule: GainSchedule::new(airframe, autopilot, gains),
                allocator: Allocator::new(airframe, autopilot, gains.boost),
                tracking_error: Accelerations::default(),
            },
        })
    }

    fn admit(&self, input: &Input) -> Result<MultirotorInput, Dropped> {
        let Input::Multirotor(state) = input else { return Err(Dropped::Malformed) };
        Dropped::unless_finite([&state.position, &state.velocity, &state.body_rate].into_iter().flatten())?;
        Dropped::unless_finite(state.q_world_body.coords.iter().chain([&state.situation.age]))?;
        let is_attitude = QUATERNION_SQUARED_NORM.contains(&state.q_world_body.norm_squared());
        is_attitude.then(|| state.clone()).ok_or(Dropped::Malformed)
    }

    fn screen(&mut self, context: &MultirotorContext, state: &mut MultirotorInput) -> bool {
        let false_start = self.flight.screen(context, state);
        if false_start {
            self.flight.restart(&context.supervisor.settings, &self.airframe, self.schedule.designed.latency);
        }
        false_start
    }

    fn measured_state(&self, state: &MultirotorInput) -> Body {
        Body { thrust: GRAVITY, ..Body::measured(state) }
    }

    fn monitor(
        &mut self,
        context: &MultirotorContext,
        state: &MultirotorInput,
        interval: Option<&Observation>,
    ) -> Facts {
        let predicted = &context.filter.state;
        let evidence = Evidence {
            supervisor: &context.supervisor,
            now: context.now,
            state,
            predicted,
            accelerations: self.accelerations(state, interval),
            steering_effort: self.autopilot.demand(predicted, predicted.body_rate, &context.predictor.sent.last()[1..]),
            bandwidth: self.schedule.designed.velocity.across * context.period.bandwidth_factor(),
            bandwidth_factor: self.schedule.steering_factor(),
        };
        self.flight.monitor(&evidence)
    }

    fn follow_phase(
        &mut self,
        context: &MultirotorContext,
        state: &MultirotorInput,
        previous: Phase,
        interval: Option<&Observation>,
    ) -> Verdict {
        let (verdict, in_free_flight) = self.flight.follow_phase(&context.supervisor, state, previous);
        let accelerations = self.accelerations(state, interval.filter(|_| in_free_flight));
        let saturated = context.predictor.sent.last()[0] > SATURATED_THRUST * self.airframe.max_thrust;
        self.schedule.watch_slew(state.situation.slew_limit, accelerations, saturated, context.now.dt);
        if !verdict.stale {
            self.steady.update(state, accelerations, context.now.dt);
        }
        if !context.supervisor.phase.is_flying() {
            self.allocator.reset();
        }
        verdict
    }

    fn tracking_error(&self, _: &MultirotorInput) -> Outputs {
        self.tracking_error.outputs()
    }

    fn update_model(model: &mut MultirotorModel, state: &MultirotorInput) {
        model.inputs.battery = state.battery.unwrap_or(model.inputs.battery);
    }

    fn baseline_residual(&self) -> Option<Outputs> {
        Some(self.steady.value.outputs())
    }

    fn follows_model(&self) -> bool {
        !self.flight.ground.awaits_lift_off()
    }

    fn guide(
        &mut self,
        context: &MultirotorContext,
        state: &MultirotorInput,
        Prediction { state: body, horizon }: Prediction<Body>,
    ) -> MultirotorPreview {
        let mut setpoint = self.flight.setpoint(context, state, &self.trajectory);
        if context.supervisor.phase == Phase::Descending {
            // Without a position fix, the reference follows the model, so only the vertical velocity is controlled.
            setpoint.motion[1] = body.velocity.xy().push(setpoint.motion[1].z);
            setpoint.motion[0] = body.position - setpoint.motion[1] * horizon;
        }
        let motor_lag = self.airframe.motor_lag / self.schedule.designed.boost;
        let lead = self.airframe.delay + motor_lag + context.period.seconds / 2.0;
        MultirotorPreview { body, horizon, lead, setpoint }
    }

    fn passive_command(&mut self, context: &MultirotorContext) -> Option<Command> {
        match context.supervisor.phase {
            Phase::Grounded => Some(self.idle_command(context)),
            Phase::Standby if self.flight.ground_contact == GroundContact::OnGround => Some(self.idle_command(context)),
            Phase::Standby | Phase::HandedBack => Some(self.neutral_command(context, &context.filter.state)),
            // It is not yet known which of two contradicting states is the right one.
            _ if self.flight.had_false_start() => Some(self.neutral_command(context, &context.filter.state)),
            _ => None,
        }
    }

    fn adapt(&mut self, context: &MultirotorContext, preview: &MultirotorPreview, law: &mut FallbackChain) -> Forecast {
        self.schedule.slew.allow_for(preview.velocity_error().xy().norm());
        let (present, steady) = (Accelerations::from_outputs(&context.estimate), self.steady.value);
        if context.supervisor.phase == Phase::Descending {
            return Forecast::constant(&Accelerations { force: Vector3::z() * present.force.z, ..present });
        }
        if self.flight.ground.awaits_lift_off() {
            // The estimate is from an earlier flight, and the ground holds the vehicle against any wind.
            return Forecast::default();
        }
        let mut forecast = Forecast::constant(&present);
        if self.look_ahead_share > 0.0 && law.level != FallbackLevel::Baseline {
            let estimate = |inputs: &[f64], residual: &mut [f64]| law.estimate_at(inputs, residual);
            let ahead =
                self.look_ahead.forecast(preview, &present, &context.predictor.model.inputs, estimate, context.now.dt);
            forecast = ahead.reduced(&present, self.look_ahead_share);
        }
        forecast = forecast.reduced(&steady, self.flight.derating.adaptation());
        // Cancelling a fast estimate is feedback too, and it needs a vehicle that can tilt quickly and freely. Under a slew
        // limit or on the ground, only the vertical force is still cancelled in full.
        let share = if self.may_touch_ground(context) { 0.0 } else { self.schedule.slew.transient_factor() };
        forecast.reduced(&Accelerations { force: steady.force.xy().push(forecast.force[0].z), ..steady }, share)
    }

    fn track(&self, context: &MultirotorContext, preview: &MultirotorPreview, forecast: Forecast) -> MultirotorDemand {
        let gains = self.schedule.gains(&self.flight.derating, &context.period);
        let limits = self.schedule.limits(&self.flight, &self.steady.value, self.may_touch_ground(context));
        MultirotorDemand { thrust: position_control(preview, &forecast, &gains, &limits), forecast, gains, limits }
    }

    fn filter_for_safety(&mut self, _: &MultirotorContext, preview: &MultirotorPreview, demand: &mut MultirotorDemand) {
        let MultirotorDemand { thrust, forecast, gains, limits } = demand;
        let fence = self.flight.reference.fence();
        filter_thrust(thrust, &preview.body, forecast.force[0], fence, limits, gains.velocity.across);
    }

    fn allocate(
        &mut self,
        context: &MultirotorContext,
        preview: &MultirotorPreview,
        MultirotorDemand { thrust, forecast, gains, limits }: MultirotorDemand,
        frozen: bool,
    ) -> Command {
        let (ground, last, period) = (&self.flight.ground, context.predictor.sent.last(), context.period.seconds);
        let mut motors = attitude_control(preview, &thrust, forecast.rotation, &gains, &limits);
        motors.thrust += ground.extra_thrust() * GRAVITY;
        let (mut command, rotation_error) = self.allocator.command(preview, &motors, last, self.airframe.delay, period);

        let factors = self.schedule.adaptation_factors(&self.flight.derating, context.now.t);
        let force_error = thrust.tracking_error.component_mul(&factors);
        self.tracking_error = Accelerations { force: force_error, rotation: rotation_error };

        if let Command::Multirotor { steering: Steering::BodyRate(rate), .. } = &mut command {
            self.schedule.slew.apply(rate, Vector3::from_column_slice(&last[1..]), period);
            // The slew limit acts on each axis, so it can turn the command to just outside the limit on its norm.
            *rate = rate.cap_magnitude(limits.max_body_rate);
        }
        if ground.is_settling() {
            return command.towards(&self.idle_command(context), ground.ramp_down_progress());
        }
        if !ground.awaits_lift_off() {
            self.schedule.govern(context, &preview.body, &command.values(), frozen);
        }
        command
    }

    fn neutral_command(&self, context: &MultirotorContext, body: &Body) -> Command {
        self.allocator.without_steering(self.airframe.mass * GRAVITY, body.q_world_body, context.predictor.sent.last())
    }

    fn reset(&mut self) {
        (self.steady, self.look_ahead, self.tracking_error) = Default::default();
        self.schedule = GainSchedule::new(&self.airframe, self.autopilot, self.schedule.designed);
        self.allocator.reset();
    }

    fn reference(&self) -> &[f64] {
        self.flight.reference.last_reference().motion[0].as_slice()
    }

    fn alerts(&self) -> Alerts {
        let mut alerts = self.flight.alerts;
        alerts.raise_if(self.schedule.has_found_slew_limit(), Alert::SlewLimit);
        alerts
    }

    fn take_over(&mut self, flying: &Self) {
        (self.flight, self.schedule.slew_monitor) = (flying.flight, flying.schedule.slew_monitor);
    }
}
