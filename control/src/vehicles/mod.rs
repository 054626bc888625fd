//! The vehicles: what is known of the dynamics, and the baseline controller that every law shares.

pub mod linear;
pub mod multirotor;

use anyhow::{Result, bail};

use self::multirotor::flight_manager::FlightManager;
use crate::adaptation::estimator::Channel;
use crate::adaptation::origin::Nominal;
use crate::adaptation::spec::InputSpec;
use crate::dynamics::actuator::DelayLine;
use crate::safety::fallback::FallbackChain;
use crate::signal::clock::Instant;
use crate::signal::{Command, Dropped, Input, Observation, StateForm, States};
use crate::status::Alerts;

pub(crate) trait Vehicle: Send {
    /// Refuses a state of the wrong kind or shape, or with a number that is not finite.
    fn admit(&self, input: &Input) -> Result<(), Dropped>;

    /// Fills in `seen`, shows it to the estimator, and returns the command. `input` has been admitted.
    fn step(&mut self, now: Instant, input: &Input, estimator: &mut FallbackChain, seen: &mut Observation) -> Command;

    /// The commands that it believes were sent.
    fn sent(&mut self) -> &mut DelayLine;

    /// The position or state that the last step wanted.
    fn reference(&self) -> &[f64];

    /// What the last step noticed.
    fn alerts(&self) -> Alerts;

    fn briefing(&self) -> Briefing;

    /// Goes on with the flight of another vehicle of the same configuration.
    fn take_over(&mut self, briefing: Briefing);

    /// Only a multirotor has phases of flight.
    fn flight(&mut self) -> Option<&mut FlightManager> {
        None
    }
}

/// What outlasts a change of law.
#[expect(clippy::large_enum_variant, reason = "it is made in the tick, which cannot allocate")]
pub(crate) enum Briefing {
    Multirotor(FlightManager),
    /// The reference model's state.
    Linear(States),
}

/// What a law needs to know of a vehicle.
pub(crate) struct Description {
    pub inputs: Vec<InputSpec>,
    pub channels: Vec<Channel>,
    /// The default structured basis.
    pub terms: Vec<String>,
}

/// A vehicle's table in the configuration: what the rest of dmrac asks of a kind of vehicle.
pub trait VehicleKind {
    /// The name of the table.
    fn name(&self) -> &'static str;

    /// A phrase for `dmrac check`, such as "a linear plant with 2 states and 1 inputs".
    fn describe(&self) -> String;

    fn state_form(&self) -> StateForm;

    /// How many values a trajectory gives at each instant.
    fn reference_axes(&self) -> usize;

    /// The parameters by which a learned model is matched to a vehicle.
    fn nominal(&self) -> Nominal;
}

/// For each of `names`, whether the list under `features.<key>` has it. Without a list, whether `default` has.
pub(crate) fn chosen(key: &str, list: &Option<Vec<String>>, names: &[&str], default: &[&str]) -> Result<Vec<bool>> {
    let Some(list) = list else { return Ok(names.iter().map(|name| default.contains(name)).collect()) };
    if let Some(unknown) = list.iter().find(|name| !names.contains(&name.as_str())) {
        bail!("features.{key}: unknown input {unknown:?}; this vehicle has {}", names.join(", "));
    }
    Ok(names.iter().map(|name| list.iter().any(|chosen| chosen == name)).collect())
}
