//! The kinds of vehicle. Each folder implements [`Vehicle`], mostly by choosing parts from the stages' modules.
//!
//! `docs/architecture.md` explains how to add one.

pub(crate) mod linear;
pub(crate) mod multirotor;

use anyhow::{Result, bail};

use crate::adaptation::context::Channel;
use crate::adaptation::origin::Nominal;
use crate::adaptation::settings::FeatureChoice;
use crate::adaptation::spec::InputSpec;
use crate::dynamics::Dynamics;
use crate::dynamics::linear::system::System;
use crate::estimation::settings::Estimation;
use crate::estimation::state_filter::StateFilter;
use crate::gains::Gains;
use crate::guidance::trajectory::Trajectory;
use crate::prediction::{DelayPredictor, Prediction};
use crate::safety::fallback::FallbackChain;
use crate::safety::settings::Settings;
use crate::safety::supervisor::{Facts, Supervisor};
use crate::signal::clock::Instant;
use crate::signal::{Command, Dropped, Input, Observation, Outputs, StateForm};
use crate::status::{Alerts, Cause, Phase};
use crate::tracking::period::LoopPeriod;

/// A vehicle's table in the configuration. This is all that the other crates need to know about a kind of vehicle.
///
/// The type must be public, and must derive `Clone`, `Debug`, `PartialEq` and `Deserialize`.
pub trait VehicleKind {
    /// The name of the table, which must be the one in `config_with_vehicles!`.
    fn name(&self) -> &'static str;

    /// Checks the table's values. An error names a key inside the table.
    fn validate(&self) -> Result<()>;

    /// A phrase for `dmrac check`, such as "a multirotor of 0.5 kg".
    fn describe(&self) -> String;

    /// The form in which the plant protocol carries its states and commands.
    fn state_form(&self) -> StateForm;

    /// How many values a trajectory gives at each instant.
    fn reference_axes(&self) -> usize;

    /// The parameters by which a learned model is matched to a vehicle. A vehicle that is not a multirotor gives the
    /// matrices of its linearisation.
    fn nominal(&self) -> Nominal;

    /// For a vehicle with a vector state: its linearisation and its reference model, written as a `[linear]` table. A
    /// simulated plant takes from this the reference against which it scores the flight.
    fn linearisation(&self) -> Option<System> {
        None
    }
}

/// The rest of the configuration, as far as a vehicle needs it. It has been checked.
pub(crate) struct VehicleSetup<'a> {
    pub trajectory: &'a Trajectory,
    pub features: &'a FeatureChoice,
    pub estimation: Estimation,
    pub supervisor: Settings,
    /// How much of the look-ahead's change to the estimate is used, from 0 to 1.
    pub look_ahead_share: f64,
    /// Each gain that the vehicle asks this for can be configured, listed and tuned.
    pub gains: &'a mut Gains,
}

/// What a law needs to know about a vehicle.
pub(crate) struct Description {
    /// One for each value of [`Dynamics::feature_inputs`].
    pub inputs: Vec<InputSpec>,
    /// Together they cover the values of [`Dynamics::rates`], in order.
    pub channels: Vec<Channel>,
    /// The default of `features.terms`.
    pub terms: Vec<String>,
}

impl Description {
    /// Describes a vehicle with one `channel`, whose features take its states. They are named `x0`, `x1` and so on, and
    /// have these typical sizes.
    pub fn of_states(scales: &[f64], channel: Channel, choice: &FeatureChoice) -> Result<Self> {
        let terms: Vec<String> = (0..scales.len()).map(|state| format!("x{state}")).collect();
        let names: Vec<&str> = terms.iter().map(String::as_str).collect();
        let linear = chosen("linear", &choice.linear, &names, &names)?;
        let deep = chosen("deep", &choice.deep, &names, &names)?;
        let input =
            |at: usize| InputSpec { name: terms[at].clone(), scale: scales[at], linear: linear[at], deep: deep[at] };
        Ok(Self { inputs: (0..scales.len()).map(input).collect(), channels: vec![channel], terms })
    }
}

/// What [`Vehicle::build`] returns.
pub(crate) struct VehicleParts<V: Vehicle> {
    pub vehicle: V,
    pub predictor: DelayPredictor<V::Dynamics>,
    pub filter: StateFilter<V::Dynamics>,
    pub period: LoopPeriod,
    pub description: Description,
}

/// What the controller keeps for every vehicle, and shows to each of its stages.
pub(crate) struct Context<D: Dynamics> {
    pub now: Instant,
    pub period: LoopPeriod,
    pub supervisor: Supervisor,
    pub filter: StateFilter<D>,
    pub predictor: DelayPredictor<D>,
    /// The law's estimate of the residual at the present state. With adaptation off it is
    /// [`Vehicle::baseline_residual`].
    pub estimate: Outputs,
}

/// How far the last measurement may be used.
pub(crate) struct Verdict {
    /// It is too old, so the state filter continues on the model alone.
    pub stale: bool,
    /// The law may learn from the interval before it. That is false if the measurement jumped, or if something that is not
    /// part of the residual acted on the vehicle, such as the ground.
    pub may_learn: bool,
    pub adaptation: Option<AdaptationRequest>,
}

pub(crate) enum AdaptationRequest {
    /// Keeps adaptation off for this tick.
    Suspend(Cause),
    /// Ends a suspension that had this cause.
    Resume(Cause),
}

/// The parts of the stages that depend on the kind of vehicle. The controller calls the methods from `admit` to
/// `allocate` in the order in which they stand here, once in each tick. They run in real time, so
/// none but `build` may use the heap.
pub(crate) trait Vehicle: Send + Sized + 'static {
    /// Its table in the configuration.
    type Table: VehicleKind;
    type Dynamics: Dynamics;
    /// One measured state, with the reference that came with it.
    type Measurement;
    /// The predicted state together with its reference.
    type Preview;
    /// The residual that the command is to cancel.
    type AdaptiveTerm;
    /// What the tracking controller asks for.
    type Demand;

    /// `table` has passed [`VehicleKind::validate`].
    fn build(table: &Self::Table, setup: &mut VehicleSetup) -> Result<VehicleParts<Self>>;

    // Estimate.

    /// Refuses a state that has the wrong form or size, or a number that is not finite.
    fn admit(&self, input: &Input) -> Result<Self::Measurement, Dropped>;

    /// Replaces outliers in `measurement`. `context.filter.state` is the model's prediction of it. Returns true if the
    /// first states of the flight contradict each other, so that the flight must begin again from this one.
    fn screen(&mut self, _context: &Context<Self::Dynamics>, _measurement: &mut Self::Measurement) -> bool {
        false
    }

    /// The model's state for this measurement, with the actuators at their values for rest or hover.
    fn measured_state(&self, measurement: &Self::Measurement) -> State<Self>;

    /// Returns the facts for the supervisor. `interval` describes the time since the last state, unless this state does
    /// not continue from that one. A reference model is advanced here, because `tracking_error` needs its new state.
    ///
    /// A take-off begins only if `fit_for_take_off` is set, and a take-off or a landing ends only when `arrived` is. The
    /// other facts may keep their defaults, and the controller fills in `t` and `order`.
    fn monitor(
        &mut self,
        context: &Context<Self::Dynamics>,
        measurement: &Self::Measurement,
        interval: Option<&Observation>,
    ) -> Facts;

    /// Takes note of the phase that the supervisor has chosen, which was `previous` in the last tick.
    fn follow_phase(
        &mut self,
        context: &Context<Self::Dynamics>,
        measurement: &Self::Measurement,
        previous: Phase,
        interval: Option<&Observation>,
    ) -> Verdict;

    /// The tracking error `s` on which the laws adapt, with one value for each rate and in that rate's unit. For a position
    /// error `e`, which is the state less its reference, it is `e' + λe`. Pass it through `without_windup` if the
    /// command has limits.
    fn tracking_error(&self, measurement: &Self::Measurement) -> Outputs;

    /// Gives the model any measured parameters, such as a battery's voltage.
    fn update_model(_model: &mut Self::Dynamics, _measurement: &Self::Measurement) {}

    /// The residual that is cancelled while adaptation is off. Without one, that is zero.
    fn baseline_residual(&self) -> Option<Outputs> {
        None
    }

    // Predict.

    /// Whether the model describes the vehicle now. If not, as on the ground, its state is not predicted.
    fn follows_model(&self) -> bool {
        true
    }

    /// Computes the reference for the present phase, and joins it to the `prediction`. The feedback should compare the
    /// predicted state with the reference `prediction.horizon` seconds from now. The feed-forward should look further
    /// ahead, by the actuator's lag and half a period.
    fn guide(
        &mut self,
        context: &Context<Self::Dynamics>,
        measurement: &Self::Measurement,
        prediction: Prediction<State<Self>>,
    ) -> Self::Preview;

    /// The command for a phase in which the vehicle is not being controlled. If there is one, the later stages do not run.
    fn passive_command(&mut self, _context: &Context<Self::Dynamics>) -> Option<Command> {
        None
    }

    // Adapt, track, filter for safety and allocate.

    /// Evaluates the law's estimate for the time when the command has its effect. The weights have already been updated.
    /// `law.estimate_at` takes the features' inputs for that time. Without a look-ahead, return `context.estimate`.
    fn adapt(
        &mut self,
        context: &Context<Self::Dynamics>,
        preview: &Self::Preview,
        law: &mut FallbackChain,
    ) -> Self::AdaptiveTerm;

    fn track(
        &self,
        context: &Context<Self::Dynamics>,
        preview: &Self::Preview,
        term: Self::AdaptiveTerm,
    ) -> Self::Demand;

    /// Changes `demand` as little as the vehicle's limits allow.
    fn filter_for_safety(
        &mut self,
        context: &Context<Self::Dynamics>,
        preview: &Self::Preview,
        demand: &mut Self::Demand,
    );

    /// `frozen` says whether the law's weights have been frozen.
    fn allocate(
        &mut self,
        context: &Context<Self::Dynamics>,
        preview: &Self::Preview,
        demand: Self::Demand,
        frozen: bool,
    ) -> Command;

    // The rest are called outside that order.

    /// The command that does least to a vehicle in this state. It is assumed to have been applied before the first tick,
    /// and it replaces a command that is not finite.
    fn neutral_command(&self, context: &Context<Self::Dynamics>, state: &State<Self>) -> Command;

    /// Clears whatever may hold a number that is not finite.
    fn reset(&mut self);

    /// The position or the state that the last tick was to follow.
    fn reference(&self) -> &[f64];

    /// What the last tick noticed.
    fn alerts(&self) -> Alerts;

    /// Continues the flight of `flying`, which is the same vehicle under another law.
    fn take_over(&mut self, flying: &Self);
}

/// The state of a vehicle's nominal model.
pub(crate) type State<V> = <<V as Vehicle>::Dynamics as Dynamics>::State;

/// Says for each of `names` whether it is in `list`, which is the key `features.<key>`. Without a list, `default` is used.
pub(crate) fn chosen(key: &str, list: &Option<Vec<String>>, names: &[&str], default: &[&str]) -> Result<Vec<bool>> {
    let Some(list) = list else { return Ok(names.iter().map(|name| default.contains(name)).collect()) };
    if let Some(unknown) = list.iter().find(|name| !names.contains(&name.as_str())) {
        bail!("features.{key}: unknown input {unknown:?}; this vehicle has {}", names.join(", "));
    }
    Ok(names.iter().map(|name| list.iter().any(|chosen| chosen == name)).collect())
}
