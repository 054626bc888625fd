//! The tick, which the daemon and the lock-step simulation share.

use anyhow::{Context, Result, ensure};

use crate::adaptation::estimator::{EstimatorFactory, ResidualEstimator};
use crate::adaptation::features::Structured;
use crate::adaptation::laws::{Law, Memory};
use crate::adaptation::model::Model;
use crate::adaptation::settings::{Adaptation, Freeze};
use crate::adaptation::spec::{ChannelSpec, Labels, Spec};
use crate::check;
use crate::config::Config;
use crate::gains::Gains;
use crate::safety::fallback::FallbackChain;
use crate::signal::clock::Clock;
use crate::signal::{Command, Dropped, Input, Observation, Outputs};
use crate::status::{Alert, Cause, Order, Phase, Status};
use crate::vehicles::Vehicle;

const DEFAULT_NODES: usize = 25;

/// After construction it never allocates, frees, locks or waits.
pub struct Controller {
    vehicle: Box<dyn Vehicle>,
    estimator: FallbackChain,
    clock: Clock,
    adaptation: Adaptation,
    memory: Memory,
    observation: Observation,
}

pub struct Output<'a> {
    /// Always finite, and within the vehicle's limits.
    pub command: Command,
    pub observation: &'a Observation,
    /// The version of the model in use.
    pub model: Option<u64>,
}

impl Controller {
    /// Also returns what is needed to build replacements for its adaptive element.
    pub fn new(config: &Config, model: Option<&Model>) -> Result<(Self, EstimatorFactory)> {
        let law = Law::named(&config.law).context("law")?;
        let table = format!("gains.{}", law.name);
        let mut gains = check::under(&table, Gains::new(config.gains.get(law.name).cloned().unwrap_or_default()))?;
        let (vehicle, description) = match (config.vehicle()?, &config.multirotor, &config.linear) {
            (_, Some(airframe), _) => crate::vehicles::multirotor::build(airframe, config, law, &mut gains)?,
            (_, _, system) => {
                crate::vehicles::linear::build(system.as_ref().context("linear")?, config, law, &mut gains)?
            }
        };

        let (labels, bayesian) = match law.memory {
            Memory::Deep { labels, bayesian, .. } => (labels, bayesian),
            _ => (Labels::Measured, false),
        };
        let channels = (description.channels.iter()).map(|channel| ChannelSpec {
            name: channel.name.into(),
            outputs: channel.outputs.len(),
            scale: channel.scale,
        });
        let spec = Spec { inputs: description.inputs, channels: channels.collect(), labels, bayesian };
        check::under("features", spec.check())?;
        let terms = config.features.terms.as_ref().unwrap_or(&description.terms);
        let nodes = config.features.nodes.unwrap_or(DEFAULT_NODES);
        check::within("features.nodes", nodes as f64, 2.0, 500.0)?;
        let mut factory = EstimatorFactory {
            law,
            terms: Structured::parse(terms, &spec).context("features.terms")?,
            spec,
            adaptation: config.checked_adaptation()?,
            channels: description.channels,
            nodes,
            gains: Gains::default(),
        };
        if let Some(model) = model {
            ensure!(law.is_deep(), "the law {} flies no model", law.name);
            model.check().and_then(|()| factory.spec.check_fits(&model.spec)).context("the model does not fit")?;
        }
        let adaptive = factory.build_asking(model, &mut gains);
        check::under(&table, gains.check_all_known())?;
        factory.gains = gains;
        let controller = Self {
            vehicle,
            estimator: FallbackChain::new(adaptive, &factory),
            clock: Clock::default(),
            adaptation: factory.adaptation.clone(),
            memory: law.memory,
            observation: Observation::default(),
        };
        Ok((controller, factory))
    }

    /// Answers the state measured at the plant's time `stamp`. A dropped state changes nothing.
    pub fn tick(&mut self, stamp: f64, input: &Input) -> Result<Output<'_>, Dropped> {
        self.vehicle.admit(input)?;
        let now = self.clock.advance(stamp)?;
        self.estimator.adapt = self.memory == Memory::None || !self.adaptation.is_frozen(Freeze::All, now.t);
        (self.observation.t, self.observation.dt) = (now.t, now.dt);
        let command = self.vehicle.step(now, input, &mut self.estimator, &mut self.observation);
        Ok(Output { command, observation: &self.observation, model: self.estimator.models.version() })
    }

    pub fn status(&mut self) -> Status {
        let supervisor = self.vehicle.flight().map(|flight| flight.supervisor);
        let (phase, phase_cause) =
            supervisor.map_or((Phase::Mission, Cause::Start), |supervisor| (supervisor.phase, supervisor.cause));
        let mut alerts = self.vehicle.alerts();
        alerts.raise_if(self.estimator.is_at_bound(), Alert::WeightsAtBound);
        Status { phase, phase_cause, fallback: self.estimator.fallback, fallback_cause: self.estimator.cause, alerts }
    }

    /// Of the last tick.
    pub fn observation(&self) -> &Observation {
        &self.observation
    }

    /// The position or state that the last tick wanted.
    pub fn reference(&self) -> &[f64] {
        self.vehicle.reference()
    }

    /// The law with its newest model.
    pub fn adaptive(&mut self) -> &mut ResidualEstimator {
        self.estimator.models.current()
    }

    /// The next tick carries it out, if [`Phase::takes`] it. A linear plant takes none.
    pub fn order(&mut self, order: Order) {
        self.vehicle.flight().into_iter().for_each(|flight| flight.order = Some(order));
    }

    /// Goes on with the flight of a controller of the same vehicle under another law.
    pub fn take_over(&mut self, flying: &Self) {
        if !flying.observation.estimate.is_empty() {
            self.clock = flying.clock;
            self.vehicle.take_over(flying.vehicle.briefing());
            self.estimator.models.current().start_from(&flying.observation.estimate);
        }
    }

    /// Says what was really sent after the last tick, if that was not its command.
    pub fn sent(&mut self, command: &Outputs) {
        self.vehicle.sent().replace_last(command.clone());
    }

    /// Starts the swap to the adaptive element that `next` gives. It is not asked while a swap is under way, or
    /// before [`Self::take_retired`] has returned the element that the last swap replaced. Returns whether it started.
    pub fn swap(&mut self, next: impl FnOnce() -> Option<Box<ResidualEstimator>>) -> bool {
        let Some(next) = (!self.estimator.models.is_busy()).then(next).flatten() else { return false };
        self.estimator.swap(next, !self.observation.measured.is_empty());
        true
    }

    /// The element that a finished swap replaced, for another thread to free.
    pub fn take_retired(&mut self) -> Option<Box<ResidualEstimator>> {
        self.estimator.models.take_retired()
    }
}
