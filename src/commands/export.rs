use std::path::PathBuf;

use anyhow::{Result, ensure};
use dmrac_lab::recorded::export;
use dmrac_onboard::log::Reader;
use dmrac_settings::files::stream_new;
use serde_json::json;

use crate::output::Output;

#[derive(clap::Args)]
#[command(after_help = "Example:\n  dmrac export flight.mcap --out flight.csv")]
pub struct Arguments {
    /// The flight log to convert
    log: PathBuf,
    /// Write the CSV table to this new file instead of standard output
    #[arg(long, value_name = "FILE")]
    out: Option<PathBuf>,
}

pub fn run(Arguments { log, out }: Arguments, output: Output) -> Result<()> {
    let log = Reader::open(&log)?;
    let Some(path) = out else {
        ensure!(
            !output.json,
            "--json needs --out, because the table would otherwise be mixed with the JSON on standard output"
        );
        return export::write(log, std::io::stdout().lock()).map(drop);
    };
    let rows = stream_new(&path, |file| export::write(log, file))?;
    output.text(format!("Wrote {rows} rows to {}.", path.display()))?;
    output.object(&json!({"file": path, "rows": rows}))
}
