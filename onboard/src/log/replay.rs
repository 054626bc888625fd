//! Runs a log's states through a control loop again. Orders, model swaps and changes of law are applied on the ticks
//! on which they were recorded, so the commands come out the same, bit for bit.

use std::collections::VecDeque;

use anyhow::{Context, Result, anyhow};
use dmrac_control::signal::Outputs;
use dmrac_control::{Config, Controller, Model, ResidualEstimator, Spec};
use dmrac_proto::{model_file, v1};

use super::entry::Entry;
use crate::background::{Decision, ModelManager, Outcome, controller_and_manager};
use crate::realtime::{ControlLoop, LoopHandle, QueuedController};

/// A law or a model to run in place of the recorded one. It sees the recorded states and commands, and gets none of the
/// models that arrived during the flight.
#[derive(Default)]
pub struct Substitute {
    pub law: Option<String>,
    pub model: Option<Model>,
}

/// A model manager that repeats recorded decisions instead of making its own.
struct ReplayedManager {
    manager: ModelManager,
    /// Each decision waits here until the manager has seen the ticks that it was based on.
    decisions: VecDeque<Decision>,
    /// The resulting estimator then waits here for the tick on which its swap began.
    prepared: VecDeque<Box<ResidualEstimator>>,
}

impl ReplayedManager {
    fn new(config: &Config, model: Option<Model>) -> Result<(QueuedController, Self)> {
        let (controller, manager) = controller_and_manager(config, model)?;
        Ok((controller, Self { manager, decisions: VecDeque::new(), prepared: VecDeque::new() }))
    }

    fn before_tick(&mut self, swap_begins: bool) -> Result<()> {
        self.manager.process_records(|_| {});
        while let Some(decision) = self.decisions.pop_front_if(|decision| decision.ticks <= self.manager.ticks()) {
            self.prepared.extend(self.manager.repeat_decision(&decision)?);
        }
        if swap_begins && let Some(estimator) = self.prepared.pop_front() {
            self.manager.send_to_controller(estimator);
        }
        Ok(())
    }
}

pub struct Replay {
    /// The configuration that the replay began with.
    pub config: Config,
    pub spec: Spec,
    control_loop: ControlLoop,
    handle: LoopHandle,
    /// The manager of the active controller, followed by those of later controllers.
    managers: VecDeque<ReplayedManager>,
    /// Later controllers, each waiting for the tick on which it began to take over.
    replacements: VecDeque<QueuedController>,
    replacing: bool,
    /// Whether the recorded laws and models are used, and not a substitute.
    as_recorded: bool,
}

fn config_and_model(setup: &v1::Setup) -> Result<(Config, Option<Model>)> {
    let config = toml::from_str(&setup.configuration).context("its configuration")?;
    let model = Some(&setup.model).filter(|file| !file.is_empty()).map(|file| model_file::decode(file)).transpose()?;
    Ok((Config { law: setup.law.clone(), ..config }, model))
}

impl Replay {
    pub fn new(setup: &v1::Setup, substitute: Option<Substitute>) -> Result<Self> {
        let (mut config, mut model) = config_and_model(setup)?;
        let as_recorded = substitute.is_none();
        if let Some(substitute) = substitute {
            (config.law, model) = (substitute.law.unwrap_or(config.law), substitute.model);
        }
        let (controller, replayed) = ReplayedManager::new(&config, model)?;
        let (control_loop, handle) = ControlLoop::new(controller);
        Ok(Self {
            config,
            spec: replayed.manager.factory().spec.clone(),
            control_loop,
            handle,
            managers: [replayed].into(),
            replacements: VecDeque::new(),
            replacing: false,
            as_recorded,
        })
    }

    /// The active controller.
    pub fn controller(&mut self) -> &mut Controller {
        &mut self.control_loop.active().controller
    }

    /// Takes the log's next entry. If that is a tick, returns the command that the replay computes for it.
    pub fn take(&mut self, entry: &Entry) -> Result<Option<Outputs>> {
        match entry {
            Entry::Tick(tick) => return self.tick(tick).with_context(|| format!("tick {}", tick.number)).map(Some),
            Entry::Setup(setup) if self.as_recorded => {
                let (config, model) = config_and_model(setup)?;
                let (controller, manager) = ReplayedManager::new(&config, model)?;
                self.replacements.push_back(controller);
                self.managers.push_back(manager);
            }
            Entry::Decision(decision) if self.as_recorded => {
                let decision = Decision::from(decision);
                if let Some(newest) = self.managers.back_mut().filter(|_| decision.outcome != Outcome::Declined) {
                    newest.decisions.push_back(decision);
                }
            }
            _ => {}
        }
        Ok(None)
    }

    fn tick(&mut self, tick: &v1::Tick) -> Result<Outputs> {
        // The log's schema calls the incoming controller the relief.
        if let Some(controller) = self.replacements.pop_front_if(|_| tick.relief) {
            self.handle.replace_controller(controller);
            self.replacing = true;
        }
        for (manager, swap_begins) in self.managers.iter_mut().zip([tick.swap, tick.relief_swap]) {
            manager.before_tick(swap_begins)?;
        }
        if let Some(order) = tick.order().into() {
            self.handle.order(order);
        }
        let command = self.control_loop.tick(tick.t, &tick.checked_input()?);
        let command = command.map_err(|cause| anyhow!("its state is {}", cause.name()))?.values();
        // The next recorded state resulted from the recorded command, even if the replay has computed another one.
        let recorded = Outputs::try_from(&tick.command[..]).ok().filter(|recorded| recorded.len() == command.len());
        self.control_loop.note_sent(&recorded.context("its command has the wrong length")?);
        if self.replacing && !self.handle.is_replacing() {
            self.replacing = false;
            self.managers.pop_front();
        }
        Ok(command)
    }
}
