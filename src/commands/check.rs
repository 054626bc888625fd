use anyhow::Result;
use dmrac_onboard::Configuration;
use dmrac_onboard::configuration::PathSurvey;
use dmrac_settings::{Document, Kind};
use serde::Serialize;

use crate::output::Output;

#[derive(clap::Args)]
#[command(after_help = "Example:\n  dmrac check my-drone.toml")]
pub struct Arguments {
    /// A file or preset: a controller, a scenario, a suite, a service, or a description of a CSV file's columns
    config: String,
}

/// How the file was understood. It is shown so that the user can notice a file that is valid but wrong.
#[derive(Default, Serialize)]
struct Description {
    summary: String,
    /// The path of a controller.
    #[serde(skip_serializing_if = "Option::is_none")]
    path: Option<PathSurvey>,
    /// The path of each flight in a scenario or a suite.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    paths: Vec<FlightPath>,
}

#[derive(Serialize)]
struct FlightPath {
    scenario: String,
    vehicle: String,
    #[serde(flatten)]
    path: PathSurvey,
    /// Why `dmrac onboard` would refuse this path. A scenario may fly such a path on purpose.
    unflyable: Option<String>,
}

fn controller(source: &str) -> Result<Description> {
    let (Configuration { control, .. }, path) =
        Configuration::read_for_flight(Document::load(Kind::Controller, source)?)?;
    let vehicle = control.vehicle()?.describe();
    Ok(Description { summary: format!("{} on {vehicle}", control.law), path: Some(path), paths: Vec::new() })
}

#[cfg(feature = "ground")]
fn scenarios(source: &str) -> Result<Description> {
    let mut paths = Vec::new();
    for scenario in dmrac_lab::Scenario::load_all(source, &|_| Ok(()))? {
        for (vehicle, simulation) in scenario.vehicles.iter().zip(scenario.simulations(0)) {
            let (Configuration { control, onboard, .. }, simulation) = (&vehicle.controller, simulation?);
            let start = (!simulation.is_landed()).then(|| simulation.truth().output);
            let trajectory = vehicle.setup.trajectory.as_ref().unwrap_or(&control.trajectory);
            let path = PathSurvey::of(control, trajectory, start.as_deref())?;
            let unflyable = path.faults(control, onboard.path_speeds);
            paths.push(FlightPath { scenario: scenario.name.clone(), vehicle: vehicle.name.clone(), path, unflyable });
        }
    }
    Ok(Description { summary: format!("{} flight(s)", paths.len()), path: None, paths })
}

fn describe(kind: Kind, source: &str) -> Result<Description> {
    match kind {
        Kind::Controller => controller(source),
        #[cfg(feature = "ground")]
        Kind::Scenario | Kind::Suite => scenarios(source),
        #[cfg(feature = "ground")]
        Kind::Service => {
            let listen = super::offboard::read(&Document::load(kind, source)?)?.listen;
            Ok(Description { summary: format!("listening on {listen}"), ..Description::default() })
        }
        #[cfg(feature = "ground")]
        Kind::Columns => dmrac_lab::recorded::Columns::load(source)
            .map(|_| Description { summary: "a description of a CSV file's columns".into(), ..Description::default() }),
        Kind::Quadrotor => {
            anyhow::bail!("{source} is a quadrotor, which is checked as part of the scenario that names it")
        }
        #[cfg(not(feature = "ground"))]
        _ => anyhow::bail!("{source} is a {}, and this build can check only a controller", kind.name()),
    }
}

pub fn run(Arguments { config }: Arguments, output: Output) -> Result<()> {
    let kind = Kind::of(&config, &Kind::ALL)?;
    let description = describe(kind, &config)?;
    let mut object = serde_json::to_value(&description)?;
    (object["valid"], object["kind"]) = (true.into(), kind.name().into());
    output.object(&object)?;
    output.text(format!("valid {}: {}", kind.name(), description.summary))?;
    description.path.iter().try_for_each(|path| output.text(format!("Its path:\n{path}")))?;
    for FlightPath { scenario, vehicle, path, unflyable } in &description.paths {
        output.text(format!("The path of {vehicle} in {scenario}:\n{path}"))?;
        unflyable.iter().try_for_each(|why| output.text(format!("  only a simulation may fly it: {why}")))?;
    }
    Ok(())
}
