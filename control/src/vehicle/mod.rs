//! The vehicles: what is known of the dynamics, and the baseline controller that every law shares.

pub mod linear;
pub mod multirotor;
mod slope;

use anyhow::{Result, bail};

use crate::adaptive::Channel;
use crate::clock::Instant;
use crate::delay::DelayLine;
use crate::gains::Gains;
use crate::ladder::Estimator;
use crate::signal::{Observation, States};
use crate::spec::InputSpec;
use crate::supervisor::Alerts;
use crate::{Command, Config, Dropped, Input, Law};

/// Default gains are for a loop with this period, in seconds, or a shorter one.
const NOMINAL_PERIOD: f64 = 0.01;

pub(crate) trait Vehicle: Send {
    /// Refuses a state of the wrong kind or shape, or with a number that is not finite.
    fn admit(&self, input: &Input) -> Result<(), Dropped>;

    /// Fills in `seen`, shows it to the estimator, and returns the command. `input` has been admitted.
    fn step(&mut self, now: Instant, input: &Input, estimator: &mut Estimator, seen: &mut Observation) -> Command;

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
    fn pilotage(&mut self) -> Option<&mut multirotor::Pilotage> {
        None
    }
}

/// What outlasts a change of law.
#[expect(clippy::large_enum_variant, reason = "it is made in the tick, which cannot allocate")]
pub(crate) enum Briefing {
    Multirotor(multirotor::Pilotage),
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

#[derive(Clone, Copy)]
pub enum Kind<'a> {
    Multirotor(&'a multirotor::Airframe),
    Linear(&'a linear::System),
}

impl Kind<'_> {
    pub fn name(self) -> &'static str {
        match self {
            Self::Multirotor(_) => "multirotor",
            Self::Linear(_) => "linear",
        }
    }

    pub(crate) fn build(
        self,
        config: &Config,
        law: &Law,
        gains: &mut Gains,
    ) -> Result<(Box<dyn Vehicle>, Description)> {
        match self {
            Self::Multirotor(airframe) => multirotor::build(airframe, config, law, gains),
            Self::Linear(system) => linear::build(system, config, law, gains),
        }
    }
}

/// For each of `names`, whether the list under `features.<key>` has it. Without a list, whether `default` has.
fn chosen(key: &str, list: &Option<Vec<String>>, names: &[&str], default: &[&str]) -> Result<Vec<bool>> {
    let Some(list) = list else { return Ok(names.iter().map(|name| default.contains(name)).collect()) };
    if let Some(unknown) = list.iter().find(|name| !names.contains(&name.as_str())) {
        bail!("features.{key}: unknown input {unknown:?}; this vehicle has {}", names.join(", "));
    }
    Ok(names.iter().map(|name| list.iter().any(|chosen| chosen == name)).collect())
}

/// The tracking error, unless adapting on it would ask for more of what the limits already withhold.
fn unwound(error: f64, withheld: f64) -> f64 {
    if error * withheld < 0.0 { 0.0 } else { error }
}

/// The time between states, smoothed, and how far the gains must come down for it.
struct Pace {
    period: f64,
    /// The period that the gains are for, and the loop's whole latency at that period, in seconds.
    expected: f64,
    latency: f64,
    measured: bool,
}

impl Pace {
    fn new(latency: f64, expected: f64) -> Self {
        Self { period: expected, expected, latency, measured: false }
    }

    fn update(&mut self, dt: f64) {
        if dt > 0.0 {
            self.period += if self.measured { 0.1 } else { 1.0 } * (dt - self.period);
            self.measured = true;
        }
    }

    /// The factor on every bandwidth: 1, unless the loop is slower than the gains assume.
    fn speed(&self) -> f64 {
        self.latency / (self.latency + (self.period - self.expected).max(0.0))
    }
}
