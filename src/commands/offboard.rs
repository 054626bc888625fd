use anyhow::Result;
use dmrac_offboard::{Server, Settings};
use dmrac_settings::{Document, Kind};
use serde_json::json;

use super::flags::Assignments;
use crate::console;
use crate::output::Output;
use crate::shutdown::Shutdown;

const DEFAULT: &str = "service";

#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  dmrac offboard --http\n  dmrac offboard --listen 0.0.0.0:14500 --data /var/lib/dmrac"
)]
pub struct Arguments {
    /// The service's configuration: a file, or the name of a preset
    #[arg(default_value = DEFAULT)]
    config: String,
    /// The address to listen on. For any but loopback, run `dmrac fleet enrol` first [default: 127.0.0.1:14500]
    #[arg(long, value_name = "ADDR")]
    listen: Option<String>,
    /// Serve the dashboard and /metrics on this address, or on this port of loopback [without a value: 14580]
    #[arg(long, value_name = "ADDR", num_args = 0..=1, default_missing_value = "14580")]
    http: Option<String>,
    /// The folder for models, buffers and enrolments [default: dmrac-data]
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
    for (key, value) in [("listen", arguments.listen), ("http", arguments.http), ("data", arguments.data)] {
        value.into_iter().for_each(|value| document.set(key, value));
    }
    arguments.assignments.apply(&mut document)?;
    let settings = read(&document)?;
    let data = settings.data.display().to_string();

    console::detach()?;
    let stop = arguments.shutdown.flag()?;
    let server = Server::bind(settings)?;
    let (url, dashboard) = (server.url()?, server.dashboard()?);
    tracing::info!(data, "listening on {url}");
    dashboard.iter().for_each(|url| tracing::info!("the dashboard is at {url}"));
    output.object(&json!({"listening": url, "dashboard": dashboard}))?;
    sd_notify::notify(false, &[sd_notify::NotifyState::Ready]).ok();
    let watchdog = || sd_notify::notify(false, &[sd_notify::NotifyState::Watchdog]).ok();
    server.run(|| {
        watchdog();
        stop.is_asked()
    })
}
