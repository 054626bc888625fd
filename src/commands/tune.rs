use std::path::PathBuf;

use anyhow::{Result, ensure};
use dmrac_lab::tune::{self, Search, Tuned};
use dmrac_settings::files::{check_new, write_new};
use serde_json::json;

use super::compare::Scenarios;
use super::flags::{self, Seeds};
use super::results;
use crate::output::Output;

#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  dmrac tune gusts --law indi --max-roughness 0.2 --extra-delay 0.02 --out tuned.toml"
)]
pub struct Arguments {
    #[command(flatten)]
    scenarios: Scenarios,
    /// One law or several [default: the controller's]
    #[arg(long, visible_alias = "laws", value_name = "A,B", value_delimiter = ',', value_parser = flags::law)]
    law: Vec<String>,
    /// How many sets of gains to fly, for each law
    #[arg(long, value_name = "N", default_value_t = 600, value_parser = clap::value_parser!(u32).range(1..=1_000_000))]
    budget: u32,
    /// How far the search looks at first, as a natural logarithm; 0.1 refines gains that are already good
    #[arg(long, value_name = "X", default_value_t = 0.35)]
    spread: f64,
    /// The default is far from those of `compare`, so that a law is not scored on what it was tuned on
    #[arg(long, default_value = "1000")]
    seeds: Seeds,
    /// The largest RMS change of the steering command from tick to tick [default: the scenario's limit]
    #[arg(long, value_name = "X")]
    max_roughness: Option<f64>,
    /// The same for the thrust, in newtons
    #[arg(long, value_name = "X")]
    max_thrust_roughness: Option<f64>,
    /// Seconds of delay that the law is not told of, and must survive [default: the scenario's]
    #[arg(long, value_name = "S")]
    extra_delay: Option<f64>,
    /// Write the configuration to a new file, not standard output
    #[arg(long, value_name = "FILE")]
    out: Option<PathBuf>,
}

pub fn run(arguments: Arguments, output: Output) -> Result<()> {
    dmrac_control::check::within("--spread", arguments.spread, 0.001, 3.0)?;
    let mut scenarios = arguments.scenarios.load()?;
    for limits in scenarios.iter_mut().map(|scenario| &mut scenario.limits) {
        limits.roughness = arguments.max_roughness.or(limits.roughness);
        limits.thrust_roughness = arguments.max_thrust_roughness.or(limits.thrust_roughness);
        limits.extra_delay = arguments.extra_delay.unwrap_or(limits.extra_delay);
        limits.check()?;
    }
    arguments.out.iter().try_for_each(|path| check_new(path))?;
    let vehicle = &scenarios[0].vehicles[0];
    let laws = if arguments.law.is_empty() { vec![vehicle.controller.control.law.clone()] } else { arguments.law };

    let mut found = Vec::new();
    for law in &laws {
        let search = Search {
            scenarios: &scenarios,
            law,
            seeds: &arguments.seeds.0,
            budget: arguments.budget as usize,
            spread: arguments.spread,
        };
        let progress = results::progress(search.budget)?.with_prefix(law.clone());
        let Tuned { gains, before, after } = search.run(|| progress.inc(1))?;
        progress.finish_and_clear();
        tracing::info!("{law}: RMS error from {:.5} to {:.5} {}", before.rms_error, after.rms_error, vehicle.unit());
        if after.crashed {
            tracing::warn!("{law}: every flight crashed, with the best gains too, so none are written for it");
        } else if !after.within_limits {
            tracing::warn!("{law}: no gains were found that keep to the limits; these come nearest");
        }
        output.object(&json!({"law": law, "before": before, "after": after, "gains": gains}))?;
        found.extend((!after.crashed).then_some((law.as_str(), gains)));
    }
    ensure!(!found.is_empty(), "every flight crashed; check that the controller describes the scenario's vehicle");
    let text = tune::configuration(vehicle, &found)?;
    match arguments.out {
        Some(path) => write_new(&path, text.as_bytes()),
        None => output.text(text.trim_end()),
    }
}
