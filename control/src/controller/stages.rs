//! Runs the stages in order, once for each measured state.
//!
//! The order of the stages, the state filter, the delay predictor and the supervisor are the same for every vehicle
//! and every law. A [`Vehicle`] supplies the parts that depend on its dynamics, and a law supplies the estimate of the
//! residual.

use std::any::Any;

use anyhow::Result;

use super::adaptive::AdaptiveStage;
use crate::dynamics::Dynamics;
use crate::dynamics::actuator::DelayLine;
use crate::prediction::Prediction;
use crate::safety::fallback::FallbackChain;
use crate::safety::supervisor::Supervisor;
use crate::signal::clock::{Clock, Instant};
use crate::signal::{Command, Dropped, Input, Observation, zeros};
use crate::status::{Alerts, Cause, FallbackLevel, Order, Phase};
use crate::vehicles::{AdaptationRequest, Context, Description, State, Vehicle, VehicleParts, VehicleSetup, Verdict};

/// The stages for one kind of vehicle.
pub(crate) struct Pipeline<V: Vehicle> {
    vehicle: V,
    context: Context<V::Dynamics>,
    clock: Clock,
    /// Whether the command is computed for the state that is predicted across the delay.
    predicts: bool,
    /// Whether the state filter has been initialised from a measurement.
    started: bool,
    /// The order that the next tick carries out.
    order: Option<Order>,
}

impl<V: Vehicle> Pipeline<V> {
    pub fn build(table: &V::Table, setup: &mut VehicleSetup) -> Result<(Box<dyn Stages>, Description)> {
        let VehicleParts { vehicle, predictor, filter, period, description } = V::build(table, setup)?;
        let supervisor = Supervisor::new(setup.supervisor);
        let estimate = zeros(filter.residual.len());
        let context = Context { now: Instant { t: 0.0, dt: 0.0 }, period, supervisor, filter, predictor, estimate };
        let (clock, predicts) = (Clock::default(), setup.estimation.predict);
        Ok((Box::new(Self { vehicle, context, clock, predicts, started: false, order: None }), description))
    }

    fn run(
        &mut self,
        mut measurement: V::Measurement,
        adaptive: &mut AdaptiveStage,
        seen: &mut Observation,
    ) -> Command {
        self.estimate(&mut measurement, adaptive, seen);
        let prediction = self.predict();
        let (vehicle, context) = (&mut self.vehicle, &self.context);
        let preview = vehicle.guide(context, &measurement, prediction);
        let command = vehicle.passive_command(context).unwrap_or_else(|| {
            let adaptive_term = vehicle.adapt(context, &preview, &mut adaptive.chain);
            let mut demand = vehicle.track(context, &preview, adaptive_term);
            vehicle.filter_for_safety(context, &preview, &mut demand);
            vehicle.allocate(context, &preview, demand, !adaptive.chain.adapt)
        });
        let finite = command.values().iter().all(|value| value.is_finite());
        let command = if finite { command } else { self.recover(&measurement, &mut adaptive.chain) };
        self.context.predictor.sent.push(self.context.now.t, command.values());
        command
    }

    /// Brings the state estimate up to the measurement, and describes the interval since the last one in `seen`. The
    /// law's weights are updated here too, because the same measurement corrects both.
    fn estimate(&mut self, measurement: &mut V::Measurement, adaptive: &mut AdaptiveStage, seen: &mut Observation) {
        let context = &mut self.context;
        let first = !std::mem::replace(&mut self.started, true);
        if first {
            context.filter.state = self.vehicle.measured_state(measurement);
            let neutral = self.vehicle.neutral_command(context, &context.filter.state);
            context.predictor.sent.restart(neutral.values());
        }
        context.filter.time_update(context.now, &mut context.predictor, seen);
        seen.estimate.clone_from(&context.estimate);

        let false_start = self.vehicle.screen(context, measurement);
        let measured = self.vehicle.measured_state(measurement);
        if false_start {
            context.supervisor = Supervisor::new(context.supervisor.settings);
            context.filter.state = measured.clone();
        }
        let continues = context.now.dt > 0.0 && !first && !false_start;
        let verdict = self.supervise(measurement, continues.then_some(&*seen), &mut adaptive.chain);
        seen.error = self.vehicle.tracking_error(measurement);
        let context = &mut self.context;
        seen.dt = if verdict.may_learn && !context.period.was_gap { context.now.dt } else { 0.0 };
        if verdict.stale {
            return;
        }

        let model = &mut context.predictor.model;
        V::update_model(model, measurement);
        seen.measured = model.rates(&measured);
        let rates = adaptive.update(seen);
        context.filter.measurement_update(model, &measured, &rates, seen.dt);
        let inputs = model.feature_inputs(&context.filter.state);
        seen.estimate.clone_from(adaptive.chain.estimate(&inputs));
        let adapting = adaptive.chain.level != FallbackLevel::Baseline;
        let baseline = if adapting { None } else { self.vehicle.baseline_residual() };
        context.estimate.clone_from(baseline.as_ref().unwrap_or(&seen.estimate));
        context.filter.residual.clone_from(&context.estimate);
        if adapting {
            adaptive.replace_by_filter_residual(&inputs, &mut context.filter.residual);
        }
    }

    /// Gives the monitors' findings to the supervisor, and lowers the fallback level if they call for that. `interval`
    /// is `None` if this state does not continue from the last one.
    fn supervise(
        &mut self,
        measurement: &V::Measurement,
        interval: Option<&Observation>,
        chain: &mut FallbackChain,
    ) -> Verdict {
        let mut facts = self.vehicle.monitor(&self.context, measurement, interval);
        (facts.t, facts.order) = (self.context.now.t, self.order.take());
        if facts.large_error && !chain.fall_back(Cause::LargeError) {
            facts.alarm = facts.alarm.or(Some(Cause::LargeError));
        }
        let previous_phase = self.context.supervisor.phase;
        if matches!(self.context.supervisor.step(&facts), Phase::Standby | Phase::Grounded) {
            chain.put_model_on_trial();
        }
        let verdict = self.vehicle.follow_phase(&self.context, measurement, previous_phase, interval);
        match verdict.adaptation {
            Some(AdaptationRequest::Suspend(cause)) => chain.suspend(cause),
            Some(AdaptationRequest::Resume(cause)) => chain.resume(cause),
            None => {}
        }
        verdict
    }

    fn predict(&mut self) -> Prediction<State<V>> {
        let Context { now, filter, predictor, .. } = &mut self.context;
        let horizon = if self.predicts && self.vehicle.follows_model() { predictor.delay } else { 0.0 };
        predictor.predict(&filter.state, now.t, horizon, &filter.residual)
    }

    /// Answers a command that is not finite. Whatever may hold the bad number is reset, the law falls back one level,
    /// and the neutral command is returned.
    fn recover(&mut self, measurement: &V::Measurement, chain: &mut FallbackChain) -> Command {
        chain.fall_back(Cause::NonFinite);
        self.started = false;
        self.context.filter.residual.fill(0.0);
        self.context.estimate.fill(0.0);
        self.vehicle.reset();
        self.vehicle.neutral_command(&self.context, &self.vehicle.measured_state(measurement))
    }
}

/// A [`Pipeline`] whose kind of vehicle is chosen at run time.
pub(crate) trait Stages: Any + Send {
    /// Drops a state that is malformed or out of order. Otherwise it runs the stages. `adapts_at` says
    /// whether the weights may change at a given second of flight.
    fn tick(
        &mut self,
        stamp: f64,
        input: &Input,
        adaptive: &mut AdaptiveStage,
        adapts_at: &dyn Fn(f64) -> bool,
        seen: &mut Observation,
    ) -> Result<Command, Dropped>;

    fn supervisor(&self) -> &Supervisor;
    fn alerts(&self) -> Alerts;
    fn reference(&self) -> &[f64];
    fn order(&mut self, order: Order);
    fn sent(&mut self) -> &mut DelayLine;
    fn take_over(&mut self, flying: &dyn Stages);
}

impl<V: Vehicle> Stages for Pipeline<V> {
    fn tick(
        &mut self,
        stamp: f64,
        input: &Input,
        adaptive: &mut AdaptiveStage,
        adapts_at: &dyn Fn(f64) -> bool,
        seen: &mut Observation,
    ) -> Result<Command, Dropped> {
        let measurement = self.vehicle.admit(input)?;
        let now = self.clock.advance(stamp)?;
        self.context.now = now;
        self.context.period.update(now.dt);
        adaptive.chain.adapt = adapts_at(now.t);
        (seen.t, seen.dt) = (now.t, now.dt);
        Ok(self.run(measurement, adaptive, seen))
    }

    fn supervisor(&self) -> &Supervisor {
        &self.context.supervisor
    }

    fn alerts(&self) -> Alerts {
        self.vehicle.alerts()
    }

    fn reference(&self) -> &[f64] {
        self.vehicle.reference()
    }

    fn order(&mut self, order: Order) {
        self.order = Some(order);
    }

    fn sent(&mut self) -> &mut DelayLine {
        &mut self.context.predictor.sent
    }

    fn take_over(&mut self, flying: &dyn Stages) {
        if let Some(flying) = (flying as &dyn Any).downcast_ref::<Self>() {
            (self.clock, self.order, self.context.supervisor) = (flying.clock, flying.order, flying.context.supervisor);
            self.vehicle.take_over(&flying.vehicle);
        }
    }
}
