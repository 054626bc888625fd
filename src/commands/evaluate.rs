use std::path::PathBuf;

use anyhow::Result;
use dmrac_lab::compare::geometric_mean;
use dmrac_lab::recorded::evaluate::{Evaluation, evaluate};
use dmrac_proto::model_file;

use super::flags::Flights;
use crate::output::Output;

#[derive(clap::Args)]
#[command(after_help = "Example:\n  dmrac evaluate crazyflie.safetensors other-flights/*.csv --columns nanobench")]
pub struct Arguments {
    /// The model file to score
    model: PathBuf,
    #[command(flatten)]
    flights: Flights,
}

pub fn run(Arguments { model, flights }: Arguments, output: Output) -> Result<()> {
    let (model, recordings) = (model_file::read(&model)?, flights.open()?);
    let scores: Vec<Evaluation> = recordings.iter().map(|one| evaluate(&model, one)).collect::<Result<_>>()?;
    let width = scores.iter().map(|score| score.flight.chars().count()).max().unwrap_or(0);
    output
        .text("RMS prediction error on each flight's second half, fitted to its first half (m/s² for a multirotor):")?;
    output.text(format!(
        "{:width$} {:>9} {:>9} {:>9} {:>11} {:>9} {:>13}",
        "", "zero", "constant", "linear", "calibrated", "model", "in 90% band"
    ))?;
    for score @ Evaluation { flight, zero, constant, linear, calibrated, model, coverage, .. } in &scores {
        output.text(format!(
            "{flight:width$} {zero:9.3} {constant:9.3} {linear:9.3} {calibrated:11.3} {model:9.3} {:12.0}%",
            100.0 * coverage
        ))?;
        output.object(score)?;
    }
    let ratio = |other: fn(&Evaluation) -> f64| geometric_mean(scores.iter().map(|score| score.model / other(score)));
    output.text(format!(
        "In geometric mean, the model's error is {:.2} times the linear fit's, and {:.2} times the calibrated fit's.",
        ratio(|score| score.linear),
        ratio(|score| score.calibrated)
    ))
}
