use std::path::PathBuf;

use anyhow::Result;
use dmrac_onboard::Configuration;
use dmrac_onboard::daemon::Daemon;
use dmrac_settings::{Document, Kind};
use serde_json::json;

use super::flags::{Assignments, ControllerFlags};
use crate::console;
use crate::output::Output;
use crate::shutdown::{self, Shutdown};

#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  dmrac onboard hummingbird --link udp://127.0.0.1:14600 --offboard http://127.0.0.1:14500"
)]
pub struct Arguments {
    /// A controller's file or preset
    config: String,
    /// The vehicle link, as udp://ADDR or mavlink://ADDR [default: udp://127.0.0.1:14600]. Give the flag again for a
    /// motion-capture feed, as vicon://ADDR/OBJECT or vrpn://ADDR/OBJECT
    #[arg(long, visible_alias = "pose", value_name = "URL")]
    link: Vec<String>,
    /// The training service. Without one, the vehicle adapts on the features that it already has
    #[arg(long, value_name = "URL")]
    offboard: Option<String>,
    /// This vehicle's name, for the service, for `dmrac order` and in its logs
    #[arg(long)]
    name: Option<String>,
    /// The fleet that it learns with [default: the kind of vehicle and the law, as in multirotor-predictive]
    #[arg(long, value_name = "NAME")]
    fleet: Option<String>,
    /// The file from `dmrac fleet enrol`, for an https:// service. It also gives the name and the fleet
    #[arg(long, value_name = "FILE")]
    credentials: Option<String>,
    /// Use models that were learned on another airframe or in simulation, and share a fleet with such vehicles
    #[arg(long)]
    accept_unlike: bool,
    /// Record to this new MCAP file [default: dmrac-vehicle/logs/NAME-TIME.mcap]
    #[arg(long, value_name = "FILE")]
    log: Option<PathBuf>,
    /// Do not record the flight
    #[arg(long, conflicts_with = "log")]
    no_log: bool,
    #[command(flatten)]
    controller: ControllerFlags,
    #[command(flatten)]
    assignments: Assignments,
    #[command(flatten)]
    shutdown: Shutdown,
}

pub fn run(arguments: Arguments, output: Output) -> Result<()> {
    let mut document = Document::load(Kind::Controller, &arguments.config)?;
    let Arguments { offboard, name, fleet, credentials, .. } = arguments;
    for (key, value) in [("offboard", offboard), ("name", name), ("fleet", fleet), ("credentials", credentials)] {
        value.into_iter().for_each(|value| document.set(&format!("onboard.{key}"), value));
    }
    if arguments.accept_unlike {
        document.set("onboard.accept_unlike", true);
    }
    if arguments.no_log {
        document.set("onboard.record", false);
    }
    for url in arguments.link {
        document.set(if dmrac_proto::address::Feed::is_url(&url) { "onboard.pose" } else { "onboard.link" }, url);
    }
    arguments.controller.apply(&mut document, "")?;
    arguments.assignments.apply(&mut document)?;
    let (configuration, _) = Configuration::read_for_flight(document)?;
    let law = configuration.control.law.clone();

    console::detach()?;
    shutdown::refuse_suspension()?;
    let stop = arguments.shutdown.flag()?;
    let daemon = Daemon::bind(configuration, arguments.log.as_deref())?;
    let link = daemon.url();
    tracing::info!(law, "listening on {link}");
    output.object(&json!({"listening": link}))?;
    let summary = daemon.run(&stop.0)?;
    tracing::info!(ticks = summary.ticks, models = summary.models_installed, dropped = ?summary.dropped, "stopped");
    output.object(&summary)
}
