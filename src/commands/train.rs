use std::path::PathBuf;

use anyhow::{Result, ensure};
use dmrac_control::Law;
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
    /// The new model file
    #[arg(long, value_name = "MODEL")]
    out: PathBuf,
    /// The law that will fly it [default: the controller's]
    #[arg(long, value_name = "NAME", value_parser = flags::law)]
    law: Option<String>,
    /// For CSV files: the controller whose features the model should take
    #[arg(long, value_name = "CONFIG", default_value = "hummingbird")]
    controller: String,
    /// A service's file, for its [learner] table
    #[arg(long, value_name = "CONFIG")]
    service: Option<String>,
    #[command(flatten)]
    assignments: Assignments,
}

pub fn run(arguments: Arguments, output: Output) -> Result<()> {
    let recordings = arguments.flights.open()?;
    let mut controller = Configuration::read(Document::load(Kind::Controller, &arguments.controller)?)?.control;
    controller.law = arguments.law.unwrap_or(controller.law);
    ensure!(Law::named(&controller.law)?.is_deep(), "the law {} flies no model", controller.law);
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
    let Trained { model, samples, loss_ratio, estimates, doubts } = trained?;
    write_new(&arguments.out, &model_file::encode(&model)?)?;

    doubts.iter().for_each(|(flight, why)| tracing::warn!("{flight} was {why}"));
    let (flights, out) = (recordings.len(), arguments.out.display());
    output.text(format!("Wrote {out}, from {samples} samples of {flights} flight(s)."))?;
    output
        .text(format!("On held-out samples its squared error is {loss_ratio:.2} of that of the linear terms alone."))?;
    if let Some(found) = estimates {
        output.text(match model.calibration {
            Some(_) => format!("Hover takes {:.3} of the thrust's range.", found.hover),
            None => format!(
                "Hover takes {:.3} N, as for multirotor.mass = {:.4}.",
                found.hover,
                found.hover / dmrac_control::GRAVITY
            ),
        })?;
        output.text(match found.delay.zip(found.motor_lag) {
            Some((delay, lag)) => {
                format!("The thrust suits multirotor.delay = {delay:.3} and multirotor.motor_lag = {lag:.3}.")
            }
            None => "The thrust varies too little to show the delay and the lag; fly up and down.".into(),
        })?;
    }
    output.object(&json!({"model": arguments.out, "flights": flights, "samples": samples, "loss_ratio": loss_ratio, "estimates": estimates}))
}
