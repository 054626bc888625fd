//! `dmrac sim`: flies a scenario and its controller in one process.

use std::path::PathBuf;

use anyhow::{Context, Result};
use dmrac_lab::Scenario;
use dmrac_lab::flight::ScenarioRun;
use dmrac_settings::files::{check_new, write_new};

use super::flags::{Assignments, ControllerFlags, set_seconds};
use super::results::{self, Report};
use crate::output::Output;

#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  dmrac sim wing-rock --law dmrac --out results\n  dmrac sim fan --save-model fan.safetensors\n  dmrac sim fan --model fan.safetensors --freeze all"
)]
pub struct Arguments {
    /// A scenario's file or preset; `dmrac init --kind scenario` lists the presets
    scenario: String,
    /// The seed of the random wind, noise and faults
    #[arg(long, value_name = "N", default_value_t = 0)]
    seed: u64,
    /// Fly for this many seconds instead. The same fraction of the flight is scored
    #[arg(long, value_name = "N")]
    seconds: Option<f64>,
    /// Write an HTML report into this folder
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    /// Record the flight to this new log (.mcap). Further vehicles are recorded to NAME-2.mcap and so on
    #[arg(long, value_name = "FILE")]
    log: Option<PathBuf>,
    /// Write the model that was learned in the flight to this new file (.safetensors)
    #[arg(long, value_name = "FILE")]
    save_model: Option<PathBuf>,
    #[command(flatten)]
    controller: ControllerFlags,
    #[command(flatten)]
    assignments: Assignments,
}

pub fn run(arguments: Arguments, output: Output) -> Result<()> {
    let scenario = Scenario::load(&arguments.scenario, &|document| {
        set_seconds(document, arguments.seconds);
        arguments.controller.apply(document, "controller.")?;
        arguments.assignments.apply(document)
    })?;
    scenario.check_scorable()?;
    arguments.save_model.iter().try_for_each(|path| check_new(path))?;
    let report = arguments.out.as_deref().map(Report::at).transpose()?;

    let mut run = ScenarioRun::new(&scenario, arguments.seed, report.is_some())?;
    arguments.log.iter().try_for_each(|path| run.record(path))?;
    run.fly(|_, _| {})?;
    let flights = run.flights()?;
    results::print(&flights, output)?;
    if let Some(report) = report {
        report.write(&format!("dmrac sim {}", scenario.name), "One simulated flight of each vehicle.", &flights)?;
    }
    results::check_not_all_crashed(&flights)?;
    if let Some(path) = arguments.save_model {
        let model = flights.iter().find_map(|flight| flight.model.as_ref());
        write_new(
            &path,
            model.context(
                "--save-model: no model was learned. Either the law has no network, training is frozen, \
                 or the flight was too short to learn anything",
            )?,
        )?;
    }
    Ok(())
}
