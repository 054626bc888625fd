use std::path::PathBuf;

use anyhow::{Result, ensure};
use dmrac_control::{GRAVITY, Law};
use dmrac_lab::recorded::Estimates;
use dmrac_lab::recorded::train::{self, Trained};
use dmrac_onboard::Configuration;
use dmrac_proto::model_file;
use dmrac_settings::files::{check_new, write_new};
use dmrac_settings::{Document, Kind};
use serde_json::json;

use super::flags::{self, Assignments, Flights};
use super::results;
use crate::output::Output;

#[derive(clap::Args)]
#[command(after_help = "Examples:
  dmrac train dmrac-vehicle/logs/*.mcap --out lab.safetensors
  dmrac train flights/*.csv --columns nanobench --out crazyflie.safetensors --set learner.layers=[64,16]")]
pub struct Arguments {
    #[command(flatten)]
    flights: Flights,
    /// The model file to create
    #[arg(long, value_name = "MODEL")]
    out: PathBuf,
    /// The law that will fly the model [default: the controller's law]
    #[arg(long, value_name = "NAME", value_parser = flags::law)]
    law: Option<String>,
    /// For CSV files: the controller configuration that defines the model's inputs
    #[arg(long, value_name = "CONFIG", default_value = "hummingbird")]
    controller: String,
    /// A service's configuration, whose [learner] table sets how to train
    #[arg(long, value_name = "CONFIG")]
    service: Option<String>,
    #[command(flatten)]
    assignments: Assignments,
}

/// The lines that report the estimated airframe, and say what to fly for any figure that could not be estimated. The
/// commands of a log are `in_newtons`, and those of a CSV file are fractions of their range.
fn advice(found: &Estimates, in_newtons: bool) -> Vec<String> {
    let pushed = format!("The air pushed the vehicle sideways with {:.0}% of its weight.", 100.0 * found.side_force);
    let mut lines = vec![match found.hover.zip(found.hover_uncertainty) {
        Some((hover, uncertainty)) if in_newtons => format!(
            "Estimated mass, from the thrust of a hover: {:.4} kg (± {:.4} kg).",
            hover / GRAVITY,
            uncertainty / GRAVITY
        ),
        Some((hover, uncertainty)) => {
            format!("Estimated hover command: {hover:.3} (± {uncertainty:.3}) of the full range.")
        }
        None => format!(
            "The hover thrust cannot be estimated from these flights. {pushed} Fly at least 10 s in calm air and with a \
             constant load."
        ),
    }];
    let times = [
        ("multirotor.delay", found.delay, found.delay_uncertainty),
        ("multirotor.motor_lag", found.motor_lag, found.motor_lag_uncertainty),
        ("delay plus motor lag", found.latency, found.latency_uncertainty),
    ];
    lines.extend(times.iter().filter_map(|(name, time, uncertainty)| {
        Some(format!("Estimated {name}: {:.0} ms (± {:.0} ms).", 1e3 * (*time)?, (1e3 * (*uncertainty)?).ceil()))
    }));
    let unknown: Vec<&str> = times[..2].iter().filter(|(_, time, _)| time.is_none()).map(|(name, ..)| *name).collect();
    if !unknown.is_empty() {
        lines.push(format!(
            "{} cannot be estimated from these flights. Fly quickly up and down in calm air.",
            unknown.join(" or ")
        ));
    }
    lines
}

pub fn run(arguments: Arguments, output: Output) -> Result<()> {
    let recordings = arguments.flights.open()?;
    let mut controller = Configuration::read(Document::load(Kind::Controller, &arguments.controller)?)?.control;
    controller.law = arguments.law.unwrap_or(controller.law);
    ensure!(Law::named(&controller.law)?.is_deep(), "the law {} does not use a learned model", controller.law);
    let mut service = Document::load(Kind::Service, arguments.service.as_deref().unwrap_or("service"))?;
    for (key, value) in train::defaults(&recordings).iter().filter(|_| arguments.service.is_none()) {
        service.put(&format!("learner.{key}"), *value);
    }
    arguments.assignments.apply(&mut service)?;
    let settings = super::offboard::read(&service)?.learner;
    check_new(&arguments.out)?;

    let progress = results::progress(train::stages(&recordings))?.with_prefix("training");
    let trained = train::train(&recordings, &controller, &settings, || progress.inc(1));
    progress.finish_and_clear();
    let Trained { model, samples, loss_ratio, estimates, distrusted } = trained?;
    write_new(&arguments.out, &model_file::encode(&model)?)?;

    distrusted.iter().for_each(|(flight, why)| tracing::warn!("{flight} was {why}"));
    let (flights, out) = (recordings.len(), arguments.out.display());
    output.text(format!("Wrote {out}, from {samples} samples of {flights} flight(s)."))?;
    output.text(format!(
        "On held-out samples, its squared error is {loss_ratio:.2} times that of the linear terms alone."
    ))?;
    let advice = estimates.map(|found| advice(&found, model.calibration.is_none()));
    advice.into_iter().flatten().try_for_each(|line| output.text(line))?;
    output.object(&json!({"model": arguments.out, "flights": flights, "samples": samples, "loss_ratio": loss_ratio, "estimates": estimates}))
}
