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
    /// A scenario's file or preset
    scenario: String,
    #[arg(long, value_name = "N", default_value_t = 0)]
    seed: u64,
    /// Fly this long, and score the same share of the flight
    #[arg(long, value_name = "N")]
    seconds: Option<f64>,
    /// Write an HTML report into this folder
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    /// Record to this new MCAP file; further vehicles get NAME-2.mcap and so on
    #[arg(long, value_name = "FILE")]
    log: Option<PathBuf>,
    /// Write the last model that was published to a new file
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
        report.write(
            &format!("dmrac sim {}", scenario.name),
            "One flight of each vehicle, in virtual time.",
            &flights,
        )?;
    }
    results::check_not_all_crashed(&flights)?;
    if let Some(path) = arguments.save_model {
        let model = flights.iter().find_map(|flight| flight.model.as_ref());
        write_new(
            &path,
            model.context("no model was published: the law has none, is frozen, or found nothing to learn")?,
        )?;
    }
    Ok(())
}
