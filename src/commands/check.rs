use anyhow::Result;
use dmrac_onboard::Configuration;
use dmrac_settings::{Document, Kind};
use serde_json::json;

use crate::output::Output;

#[derive(clap::Args)]
#[command(after_help = "Example:\n  dmrac check my-drone.toml")]
pub struct Arguments {
    /// The file or preset of a controller, scenario, suite or service, or of a CSV file's columns
    config: String,
}

/// What was understood, so that a wrong but valid file shows.
fn describe(kind: Kind, source: &str) -> Result<String> {
    match kind {
        Kind::Controller => {
            let control = Configuration::read(Document::load(kind, source)?)?.control;
            let vehicle = match control.kind()? {
                dmrac_control::vehicle::Kind::Multirotor(airframe) => format!(
                    "a multirotor of {} kg with {} N of thrust, {} s of delay and {} s of motor lag, commanding {:?}",
                    airframe.mass, airframe.max_thrust, airframe.delay, airframe.motor_lag, airframe.command
                ),
                dmrac_control::vehicle::Kind::Linear(system) => {
                    format!("a linear plant with {} states and {} inputs", system.a.len(), system.b[0].len())
                }
            };
            Ok(format!("{} on {vehicle}", control.law))
        }
        #[cfg(feature = "ground")]
        Kind::Scenario | Kind::Suite => {
            let scenarios = dmrac_lab::Scenario::load_all(source, &|_| Ok(()))?;
            Ok(format!("{} flight(s)", scenarios.iter().map(|scenario| scenario.vehicles.len()).sum::<usize>()))
        }
        #[cfg(feature = "ground")]
        Kind::Service => Ok(format!("listening on {}", super::offboard::read(&Document::load(kind, source)?)?.listen)),
        #[cfg(feature = "ground")]
        Kind::Columns => dmrac_lab::recorded::Columns::load(source).map(|_| "a map of a CSV file".into()),
        _ => anyhow::bail!("{source}: this build cannot check a {} on its own", kind.name()),
    }
}

pub fn run(Arguments { config }: Arguments, output: Output) -> Result<()> {
    let kind = Kind::of(&config, &Kind::ALL)?;
    let summary = describe(kind, &config)?;
    output.object(&json!({"valid": true, "kind": kind.name(), "summary": summary}))?;
    output.text(format!("valid {}: {summary}", kind.name()))
}
