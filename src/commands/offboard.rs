use std::path::PathBuf;

use anyhow::Result;
use dmrac_offboard::{Server, Settings};
use dmrac_settings::{Document, Kind};
use serde_json::json;

use super::flags::{Assignments, absolute};
use crate::output::Output;
use crate::shutdown::Shutdown;

const DEFAULT: &str = "service";

#[derive(clap::Args)]
#[command(after_help = "Example:\n  dmrac offboard --listen 127.0.0.1:14500 --data models")]
pub struct Arguments {
    /// A service's file or preset
    #[arg(default_value = DEFAULT)]
    config: String,
    /// A loopback address [default: 127.0.0.1:14500]
    #[arg(long, value_name = "ADDR")]
    listen: Option<String>,
    /// Keep published models in this folder, and start from them [default: dmrac-data]
    #[arg(long, value_name = "DIR")]
    data: Option<PathBuf>,
    #[command(flatten)]
    assignments: Assignments,
    #[command(flatten)]
    shutdown: Shutdown,
}

pub fn read(document: &Document) -> Result<Settings> {
    let mut settings: Settings = document.read()?;
    settings.data = document.folder.join(settings.data);
    document.blame(settings.check()).map(|_| settings)
}

pub fn run(arguments: Arguments, output: Output) -> Result<()> {
    let mut document = Document::load(Kind::Service, &arguments.config)?;
    for (key, value) in [("listen", arguments.listen), ("data", arguments.data.as_deref().map(absolute).transpose()?)] {
        value.into_iter().for_each(|value| document.set(key, value));
    }
    arguments.assignments.apply(&mut document)?;
    let settings = read(&document)?;
    let data = settings.data.display().to_string();

    let stop = arguments.shutdown.flag()?;
    let server = Server::bind(settings)?;
    let url = format!("http://{}", server.address()?);
    tracing::info!(data, "listening on {url}");
    output.object(&json!({"listening": url}))?;
    server.run(&stop)
}
