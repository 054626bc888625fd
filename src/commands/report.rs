use std::path::PathBuf;

use anyhow::Result;
use dmrac_control::check;
use dmrac_lab::report::{self, Digest};
use dmrac_proto::model_file;

use super::results::{self, Report};
use crate::output::Output;

const MAX_LOGS: f64 = 64.0;

#[derive(clap::Args)]
#[command(after_help = "Example:\n  dmrac report dmrac-vehicle/logs/*.mcap --out today.html")]
pub struct Arguments {
    #[arg(required = true, value_name = "LOG")]
    logs: Vec<PathBuf>,
    /// A new .html file, or a folder for report.html
    #[arg(long, value_name = "PATH", default_value = "dmrac-report")]
    out: PathBuf,
    /// Show this model's features [default: the last that was flown]
    #[arg(long, value_name = "FILE")]
    model: Option<PathBuf>,
}

pub fn run(Arguments { logs, out, model }: Arguments, output: Output) -> Result<()> {
    check::within("the number of logs", logs.len() as f64, 1.0, MAX_LOGS)?;
    let (report, model) = (Report::at(&out)?, model.as_deref().map(model_file::read).transpose()?);
    let progress = results::progress(logs.len())?.with_prefix("reading");
    let digests = Digest::of_all(&logs, || progress.inc(1));
    progress.finish_and_clear();
    let digests = digests?;
    report.save(&report::recorded(&digests, model.as_ref())?)?;
    digests.iter().try_for_each(|digest| output.object(&digest.summary))
}
