//! `dmrac compare`: flies several laws on the same scenarios, and tabulates their errors.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use dmrac_control::adaptation::laws::LAWS;
use dmrac_lab::{Scenario, compare};

use super::flags::{self, Assignments, Seeds};
use super::results::{self, Report};
use crate::output::Output;

#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  dmrac compare thesis\n  dmrac compare fan my-test.toml --laws predictive,indi --seeds 0..8"
)]
pub struct Arguments {
    #[command(flatten)]
    scenarios: Scenarios,
    /// The laws to fly. The others are compared with the first [default: all that `dmrac laws` lists]
    #[arg(long, value_name = "A,B", value_delimiter = ',', value_parser = flags::law)]
    laws: Vec<String>,
    /// The random seeds to fly: one (3), a list (1,5,9), or a range (0..8 is 0 to 7)
    #[arg(long, default_value = "0..3")]
    seeds: Seeds,
    /// The folder for the HTML report [default: dmrac-compare; with --json, no report]
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
}

/// The arguments that choose scenarios. `dmrac tune` has them too.
#[derive(clap::Args)]
pub struct Scenarios {
    /// Scenarios, or suites (lists of scenarios). Each is a file or the name of a preset
    #[arg(required = true, value_name = "SUITE-OR-SCENARIO")]
    sources: Vec<String>,
    /// Fly for this many seconds instead. The same fraction of each flight is scored
    #[arg(long, value_name = "N")]
    seconds: Option<f64>,
    #[command(flatten)]
    assignments: Assignments,
}

impl Scenarios {
    pub fn load(&self) -> Result<Vec<Scenario>> {
        let mut all: Vec<Scenario> = Vec::new();
        for source in &self.sources {
            let scenarios = Scenario::load_all(source, &|document| {
                flags::set_seconds(document, self.seconds);
                self.assignments.apply(document)
            })?;
            for scenario in scenarios {
                scenario.check_scorable()?;
                ensure!(
                    all.iter().all(|other| other.name != scenario.name),
                    "two scenarios are named {}. Give each one only once, and give their files different names",
                    scenario.name
                );
                all.push(scenario);
            }
        }
        Ok(all)
    }
}

pub fn run(Arguments { scenarios, mut laws, seeds: Seeds(seeds), out }: Arguments, output: Output) -> Result<()> {
    let title = format!("dmrac compare {}", scenarios.sources.join(" "));
    let scenarios = scenarios.load()?;
    if laws.is_empty() {
        laws.extend(LAWS.iter().map(|law| law.name.to_string()));
    }
    let laws = compare::distinct(laws.into_iter());
    let report = out.or((!output.json).then(|| "dmrac-compare".into())).as_deref().map(Report::at).transpose()?;

    let progress = results::progress(scenarios.len() * laws.len() * seeds.len())?.with_prefix("comparing");
    let flights = compare::run(&scenarios, &laws, &seeds, report.is_some(), || progress.inc(1))?;
    progress.finish_and_clear();
    results::print(&flights, output)?;
    let introduction = format!(
        "Simulated flights on {} random seed(s). On each seed, every law meets the same wind, noise and faults.",
        seeds.len()
    );
    report.map_or(Ok(()), |report| report.write(&title, &introduction, &flights))?;
    results::check_not_all_crashed(&flights)
}
