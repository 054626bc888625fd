//! A linear plant `x' = Ax + B(u + f)` under model reference control. Its residual `f` has one channel.

mod table;

use anyhow::Result;

use super::{Context, Description, Vehicle, VehicleParts, VehicleSetup, Verdict};
use crate::adaptation::context::Channel;
use crate::check;
use crate::dynamics::NOMINAL_PERIOD;
use crate::dynamics::linear::model::{LinearModel, LinearState, difference};
use crate::dynamics::linear::system::System;
use crate::estimation::settings::Estimation;
use crate::estimation::state_filter::StateFilter;
use crate::guidance::reference_model::ReferenceModel;
use crate::prediction::{DelayPredictor, Prediction};
use crate::safety::fallback::FallbackChain;
use crate::safety::monitors::linear::LinearMonitor;
use crate::safety::supervisor::Facts;
use crate::signal::clock::Instant;
use crate::signal::{Command, Dropped, Input, Observation, Outputs, States, zeros};
use crate::status::{Alert, Alerts, Phase};
use crate::tracking::anti_windup::without_windup;
use crate::tracking::model_reference::{LinearPreview, ModelReferenceControl};
use crate::tracking::period::LoopPeriod;

/// The default crossover of the state filter, rad/s. It is below the default feedback's bandwidth, so little noise of the
/// states that integrate the rates reaches the command.
const FUSION: f64 = 5.0;
/// The feed-forward leads by this share of the actuator's lag by default, and by at most this many lags. A first-order lag
/// delays a signal by a little less than its time constant.
const LEAD_SHARE: f64 = 0.9;
const MAX_LEAD_SHARE: f64 = 3.0;
/// A landing is complete when each state of the reference model is within this share of its typical size from zero.
const AT_EQUILIBRIUM: f64 = 0.01;

pub(crate) struct Linear {
    reference: ReferenceModel,
    control: ModelReferenceControl,
    monitor: LinearMonitor,
    /// The seconds by which the feed-forward leads, for the actuator's lag.
    lag_lead: f64,
    look_ahead_share: f64,
    max_input: Vec<f64>,
    /// The part of the last command that the limits removed.
    withheld: Outputs,
    /// Whether the reference model has been given its first state.
    has_started: bool,
    /// Whether the last measurement jumped, so that the model does not explain it.
    has_jumped: bool,
}

pub(crate) struct LinearMeasurement {
    x: States,
    r: Option<Outputs>,
}

impl Vehicle for Linear {
    type Table = System;
    type Dynamics = LinearModel;
    type Measurement = LinearMeasurement;
    type Preview = LinearPreview;
    type AdaptiveTerm = Outputs;
    type Demand = Outputs;

    fn build(system: &System, setup: &mut VehicleSetup) -> Result<VehicleParts<Self>> {
        let matrices = system.check()?;
        let (states, inputs) = matrices.b.shape();
        // The hold of the command and the differencing of the measurement together add about two periods.
        let latency = system.delay + system.lag + 2.0 * NOMINAL_PERIOD;
        let Estimation { filter, predict } = setup.estimation;
        let control = ModelReferenceControl::new(system, &matrices, latency, filter && predict, setup.gains)?;
        let about = "bandwidth with which the states that integrate the rates follow their sensors, rad/s";
        let fusion = filter.then_some(setup.gains.get("fusion", FUSION, about));
        let lead_share = setup.gains.get("lead", LEAD_SHARE, "share of the lag by which the feed-forward leads");

        let scales: States = (0..states).map(|at| system.state_scale.as_ref().map_or(1.0, |scale| scale[at])).collect();
        let channel = Channel {
            name: "residual",
            prefix: "",
            outputs: 0..inputs,
            scale: system.residual_scale,
            noise: system.noise * matrices.b_inverse.singular_values().max(),
            bandwidth: control.bandwidth,
            error_gain: control.error_gain,
        };
        Ok(VehicleParts {
            description: Description::of_states(&scales, channel, setup.features)?,
            predictor: DelayPredictor::new(LinearModel::new(&matrices, system.lag), system.delay, inputs),
            filter: StateFilter::new(LinearState { x: zeros(states), actuator: zeros(inputs) }, inputs, fusion),
            period: LoopPeriod::new(latency, NOMINAL_PERIOD),
            vehicle: Self {
                reference: ReferenceModel::new(&matrices.reference_a, &matrices.reference_b, setup.trajectory.clone()),
                control,
                monitor: LinearMonitor::new(scales, system.noise),
                lag_lead: lead_share.min(MAX_LEAD_SHARE) * system.lag,
                look_ahead_share: setup.look_ahead_share,
                max_input: system.max_input.clone().unwrap_or(vec![check::HUGE; inputs]),
                withheld: zeros(inputs),
                has_started: false,
                has_jumped: false,
            },
        })
    }

    fn admit(&self, input: &Input) -> Result<LinearMeasurement, Dropped> {
        match input {
            Input::Vector { x, r } if x.len() == self.reference.state.x_rm.len() => {
                Dropped::unless_finite(x).map(|()| LinearMeasurement { x: x.clone(), r: r.clone() })
            }
            _ => Err(Dropped::Malformed),
        }
    }

    fn screen(&mut self, context: &Context<LinearModel>, measurement: &mut LinearMeasurement) -> bool {
        self.has_jumped = self.monitor.screen(&mut measurement.x, &context.filter.state.x, context.now.dt);
        // After a jump the filter restarts, but the flight does not.
        false
    }

    fn measured_state(&self, measurement: &LinearMeasurement) -> LinearState {
        LinearState { x: measurement.x.clone(), actuator: zeros(self.max_input.len()) }
    }

    fn monitor(
        &mut self,
        context: &Context<LinearModel>,
        measurement: &LinearMeasurement,
        _: Option<&Observation>,
    ) -> Facts {
        // The reference model starts at the plant's state, and does so again if the first state turns out to be wrong.
        let Instant { t, dt } = context.now;
        let starts = !std::mem::replace(&mut self.has_started, true) || (self.has_jumped && self.monitor.is_starting());
        self.reference.state.x_rm = match starts {
            true => measurement.x.clone(),
            false => self.reference.propagate(self.reference.state.x_rm.clone(), t - dt, dt),
        };
        let is_landing = context.supervisor.phase == Phase::Landing;
        let arrived = !is_landing || self.monitor.scaled_size(&self.reference.state.x_rm) < AT_EQUILIBRIUM;
        Facts { arrived, fit_for_take_off: true, ..Facts::default() }
    }

    fn follow_phase(
        &mut self,
        context: &Context<LinearModel>,
        _: &LinearMeasurement,
        previous: Phase,
        interval: Option<&Observation>,
    ) -> Verdict {
        if context.supervisor.phase != previous {
            self.reference.begin_phase(context.supervisor.phase, previous, context.now.t);
        }
        Verdict { stale: false, may_learn: interval.is_some() && !self.has_jumped, adaptation: None }
    }

    fn tracking_error(&self, measurement: &LinearMeasurement) -> Outputs {
        let error = self.control.tracking_error(&difference(&measurement.x, &self.reference.state.x_rm));
        error.iter().zip(&self.withheld).map(|(error, withheld)| without_windup(*error, *withheld)).collect()
    }

    fn guide(
        &mut self,
        context: &Context<LinearModel>,
        measurement: &LinearMeasurement,
        Prediction { state, horizon }: Prediction<LinearState>,
    ) -> LinearPreview {
        let t = context.now.t;
        let refused = measurement.r.as_ref().is_some_and(|r| !self.reference.supply(t, r));
        self.monitor.alerts.raise_if(refused, Alert::BadReference);
        let saturated = self.withheld.iter().any(|withheld| *withheld != 0.0);
        self.monitor.watch(&measurement.x, &self.reference.state.x_rm, saturated, context.now.dt);

        // The command arrives after the delay, and has its effect about one lag and half a period later.
        let lead = context.predictor.delay + self.lag_lead + context.period.seconds / 2.0;
        let x_rm = self.reference.propagate(self.reference.state.x_rm.clone(), t, horizon);
        let error = difference(&state.x, &x_rm);
        let x_rm = self.reference.propagate(x_rm, t + horizon, lead - horizon);
        let state = error.iter().zip(&x_rm).map(|(error, x_rm)| error + x_rm).collect();
        LinearPreview { error, state, r: self.reference.command(t + lead) }
    }

    fn adapt(&mut self, context: &Context<LinearModel>, preview: &LinearPreview, law: &mut FallbackChain) -> Outputs {
        let mut residual = context.estimate.clone();
        if self.look_ahead_share > 0.0 {
            law.estimate_at(&preview.state, &mut residual);
            for (ahead, present) in residual.iter_mut().zip(&context.estimate) {
                *ahead = present + self.look_ahead_share * (*ahead - present);
            }
        }
        residual
    }

    fn track(&self, context: &Context<LinearModel>, preview: &LinearPreview, residual: Outputs) -> Outputs {
        self.control.command(preview, &residual, context.period.bandwidth_factor())
    }

    fn filter_for_safety(&mut self, _: &Context<LinearModel>, _: &LinearPreview, u: &mut Outputs) {
        for ((u, limit), withheld) in u.iter_mut().zip(&self.max_input).zip(&mut self.withheld) {
            let wanted = std::mem::replace(u, u.clamp(-limit, *limit));
            *withheld = wanted - *u;
        }
    }

    fn allocate(&mut self, _: &Context<LinearModel>, _: &LinearPreview, u: Outputs, _: bool) -> Command {
        Command::Vector { u }
    }

    fn neutral_command(&self, _: &Context<LinearModel>, _: &LinearState) -> Command {
        Command::Vector { u: zeros(self.max_input.len()) }
    }

    fn reset(&mut self) {
        self.withheld.fill(0.0);
        self.has_started = false;
    }

    fn reference(&self) -> &[f64] {
        &self.reference.state.x_rm
    }

    fn alerts(&self) -> Alerts {
        self.monitor.alerts
    }

    fn take_over(&mut self, flying: &Self) {
        self.reference.state.clone_from(&flying.reference.state);
        self.has_started = true;
        self.monitor.skip_start();
    }
}
