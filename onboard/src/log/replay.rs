//! Flies a log again, through the cockpit that flew it. Orders, swaps and changes of law come on their recorded ticks.

use std::collections::VecDeque;

use anyhow::{Context, Result, anyhow};
use dmrac_control::signal::Outputs;
use dmrac_control::{Config, Controller, Model, ResidualEstimator, Spec};
use dmrac_proto::v1::decision::Outcome;
use dmrac_proto::{model_file, v1};

use super::Entry;
use crate::{ControlLoop, LoopHandle, ModelManager, QueuedController, controller_and_manager};

/// What to fly in place of what was flown. It meets the recorded states and commands, and gets no new models.
#[derive(Default)]
pub struct Substitute {
    pub law: Option<String>,
    pub model: Option<Model>,
}

struct Crew {
    steward: ModelManager,
    /// Decisions that wait for the ticks that they saw, and then what waits for its swap.
    decisions: VecDeque<v1::Decision>,
    fitted: VecDeque<Box<ResidualEstimator>>,
}

impl Crew {
    fn new(config: &Config, model: Option<Model>) -> Result<(QueuedController, Self)> {
        let (pilot, steward) = controller_and_manager(config, model)?;
        Ok((pilot, Self { steward, decisions: VecDeque::new(), fitted: VecDeque::new() }))
    }

    fn prepare(&mut self, swap: bool) -> Result<()> {
        self.steward.catch_up(|_| {});
        while let Some(decision) = self.decisions.pop_front_if(|decision| decision.ticks <= self.steward.ticks()) {
            self.fitted.extend(self.steward.repeat(&decision)?);
        }
        if swap && let Some(adaptive) = self.fitted.pop_front() {
            self.steward.deliver(adaptive);
        }
        Ok(())
    }
}

pub struct Replay {
    /// What it began with.
    pub config: Config,
    pub spec: Spec,
    cockpit: ControlLoop,
    intercom: LoopHandle,
    /// The one that flies, and then any that follow it.
    crews: VecDeque<Crew>,
    reliefs: VecDeque<QueuedController>,
    relieving: bool,
    faithful: bool,
}

fn flown(setup: &v1::Setup) -> Result<(Config, Option<Model>)> {
    let config = toml::from_str(&setup.configuration).context("its configuration")?;
    let model = Some(&setup.model).filter(|file| !file.is_empty()).map(|file| model_file::decode(file)).transpose()?;
    Ok((Config { law: setup.law.clone(), ..config }, model))
}

impl Replay {
    pub fn new(setup: &v1::Setup, substitute: Option<Substitute>) -> Result<Self> {
        let ((mut config, mut model), faithful) = (flown(setup)?, substitute.is_none());
        if let Some(substitute) = substitute {
            (config.law, model) = (substitute.law.unwrap_or(config.law), substitute.model);
        }
        let (pilot, crew) = Crew::new(&config, model)?;
        let ((cockpit, intercom), spec) = (ControlLoop::new(pilot), crew.steward.factory().spec.clone());
        let (crews, reliefs) = ([crew].into(), VecDeque::new());
        Ok(Self { config, spec, cockpit, intercom, crews, reliefs, relieving: false, faithful })
    }

    /// Of the law that flies.
    pub fn controller(&mut self) -> &mut Controller {
        &mut self.cockpit.active().controller
    }

    /// Takes the log's next entry. For a tick, returns the numbers of the command that it gives now.
    pub fn take(&mut self, entry: &Entry) -> Result<Option<Outputs>> {
        match entry {
            Entry::Tick(tick) => return self.tick(tick).with_context(|| format!("tick {}", tick.number)).map(Some),
            Entry::Setup(setup) if self.faithful => {
                let (config, model) = flown(setup)?;
                let (pilot, crew) = Crew::new(&config, model)?;
                self.reliefs.push_back(pilot);
                self.crews.push_back(crew);
            }
            Entry::Decision(decision) if self.faithful && decision.outcome() != Outcome::Declined => {
                self.crews.back_mut().into_iter().for_each(|crew| crew.decisions.push_back(decision.clone()));
            }
            _ => {}
        }
        Ok(None)
    }

    fn tick(&mut self, tick: &v1::Tick) -> Result<Outputs> {
        if let Some(pilot) = self.reliefs.pop_front_if(|_| tick.relief) {
            self.intercom.replace_controller(pilot);
            self.relieving = true;
        }
        for (crew, swap) in self.crews.iter_mut().zip([tick.swap, tick.relief_swap]) {
            crew.prepare(swap)?;
        }
        Option::from(tick.order()).into_iter().for_each(|order| _ = self.intercom.order(order));
        let command = self.cockpit.tick(tick.t, &tick.checked_input()?);
        let command = command.map_err(|cause| anyhow!("its state is {}", cause.name()))?.values();
        // The vehicle went on from the recorded command, whatever this one is.
        let recorded = Outputs::try_from(&tick.command[..]).ok().filter(|recorded| recorded.len() == command.len());
        self.cockpit.sent(&recorded.context("its command has the wrong length")?);
        if self.relieving && !self.intercom.is_replacing() {
            self.relieving = false;
            self.crews.pop_front();
        }
        Ok(command)
    }
}
