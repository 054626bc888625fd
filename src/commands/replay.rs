use std::path::PathBuf;

use anyhow::{Result, bail};
use dmrac_lab::recorded::replay::{self, Check, Difference, Prediction};
use dmrac_onboard::log::Substitute;
use dmrac_proto::model_file;
use dmrac_settings::files::stream_new;

use crate::output::Output;

#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  dmrac replay flight.mcap\n  dmrac replay flight.mcap --law indi --out estimates.csv",
    group(clap::ArgGroup::new("other").multiple(true))
)]
pub struct Arguments {
    /// The flight's MCAP log
    log: PathBuf,
    /// Show what this law would have predicted, from the recorded states and commands
    #[arg(long, value_name = "NAME", value_parser = super::flags::law, group = "other")]
    law: Option<String>,
    /// Show what this model would have predicted
    #[arg(long, value_name = "FILE", group = "other")]
    model: Option<PathBuf>,
    /// Write the measured residual, and the flown and the replayed predictions of it, to this new CSV file
    #[arg(long, value_name = "FILE", requires = "other")]
    out: Option<PathBuf>,
}

pub fn run(Arguments { log, law, model, out }: Arguments, output: Output) -> Result<()> {
    if law.is_none() && model.is_none() {
        let check = replay::check(&log)?;
        output.object(&check)?;
        return match check {
            Check { first_difference: Some(Difference { tick, t, cause }), release, .. } => {
                bail!(
                    "{}: tick {tick} differs, at t = {t}: {cause}. The log was recorded by dmrac {release}",
                    log.display()
                )
            }
            Check { ticks: 0, .. } => bail!("{}: it holds no ticks", log.display()),
            Check { ticks, .. } => output.text(format!("All {ticks} ticks give the recorded commands, bit for bit.")),
        };
    }
    let substitute = Substitute { law, model: model.as_deref().map(model_file::read).transpose()? };
    let prediction = match out {
        Some(path) => stream_new(&path, |file| replay::predict(&log, substitute, file))?,
        None => replay::predict(&log, substitute, std::io::sink())?,
    };
    let Prediction { ticks, flown_law, flown_error, law, error } = &prediction;
    output.text(format!("RMS error of the estimated residual over {ticks} ticks (m/s² for a multirotor):"))?;
    output.text(format!("  as flown   {flown_law:12} {flown_error:.4}\n  replayed   {law:12} {error:.4}"))?;
    output.object(&prediction)
}
