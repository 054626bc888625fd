use anyhow::Result;
use dmrac_offboard::{Server, Settings};
use dmrac_settings::{Document, Kind};
use serde_json::json;

use super::flags::Assignments;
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
    data: Option<String>,
    #[command(flatten)]
    assignments: Assignments,
    #[command(flatten)]
    shutdown: Shutdown,
}

pub fn read(document: &Document) -> Result<Settings> {
    let settings: Settings = document.read()?;
    document.blame(settings.check()).map(|_| settings)
}

pub fn run(arguments: Arguments, output: Output) -> Result<()> {
    let mut document = Document::load(Kind::Service, &arguments.config)?;
    for (key, value) in [("listen", arguments.listen), ("data", arguments.data)] {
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
    sd_notify::notify(false, &[sd_notify::NotifyState::Ready]).ok();
    let watchdog = || sd_notify::notify(false, &[sd_notify::NotifyState::Watchdog]).ok();
    server.run(|| {
        watchdog();
        stop.is_asked()
    })
}
