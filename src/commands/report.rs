//! `dmrac report`: writes an HTML report on flight logs.

use std::path::PathBuf;

use anyhow::Result;
use dmrac_control::check;
use dmrac_lab::report::{self, Digest};
use dmrac_proto::model_file;

use super::results::{self, Report};
use crate::output::Output;

/// Each log adds eight charts to the page, so a report on more logs than this would be too heavy to open.
const MAX_LOGS: f64 = 64.0;

#[derive(clap::Args)]
#[command(after_help = "Example:\n  dmrac report dmrac-vehicle/logs/*.mcap --out today.html")]
pub struct Arguments {
    /// Logs (.mcap) from `dmrac onboard` or `dmrac sim --log`
    #[arg(required = true, value_name = "LOG")]
    logs: Vec<PathBuf>,
    /// Where to write the report: a new .html file, or a folder in which to put report.html
    #[arg(long, value_name = "PATH", default_value = "dmrac-report")]
    out: PathBuf,
    /// Plot the features of this model [default: the last model that was flown]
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
