//! `dmrac demo`: runs the real daemons on loopback. A fleet learns with one training service, while a copy of that
//! fleet flies under a tuned PID for comparison.

mod child;
mod group;

use std::path::PathBuf;

use anyhow::{Result, anyhow, ensure};
use clap::Parser;
use dmrac_control::check;
use dmrac_lab::{Flight, Scenario};
use indicatif::{MultiProgress, ProgressBar};

use self::child::Child;
use self::group::Group;
use super::flags::set_seconds;
use super::results::{self, Report};
use crate::console::Stream;
use crate::output::Output;
use crate::shutdown::Shutdown;

/// The scenario's preset.
const SCENARIO: &str = "demo";
/// The controller's preset, which every vehicle of that scenario flies.
const CONTROLLER: &str = "hummingbird";
const LEARNING_LAW: &str = "predictive";
const BASELINE_LAW: &str = "pid";

#[derive(Parser)]
#[command(after_help = "Example:\n  dmrac demo --seconds 60 --out results")]
pub struct Arguments {
    /// The length of the flights in seconds. The second half is scored
    #[arg(long, value_name = "N", default_value_t = 30.0)]
    seconds: f64,
    /// The folder for the HTML report
    #[arg(long, value_name = "DIR", default_value = "dmrac-demo")]
    out: PathBuf,
    /// Run this many times as fast as real time
    #[arg(long, value_name = "X", default_value_t = 1.0)]
    speed: f64,
    /// The seed of the random wind and noise
    #[arg(long, value_name = "N", default_value_t = 0)]
    seed: u64,
}

impl Default for Arguments {
    fn default() -> Self {
        Self::parse_from(["demo"])
    }
}

pub fn run(arguments: Arguments, output: Output) -> Result<()> {
    check::within("--seconds", arguments.seconds, 1.0, 3600.0)?;
    check::within("--speed", arguments.speed, 0.1, 100.0)?;
    let scenario = Scenario::load(SCENARIO, &|document| {
        set_seconds(document, Some(arguments.seconds));
        Ok(())
    })?;
    let report = Report::at(&arguments.out)?;
    let stop = Shutdown::default().flag()?;
    let scratch = tempfile::tempdir()?;
    let folder = scratch.path();

    let mut service = Child::start("offboard", folder, &["offboard", "--listen", "127.0.0.1:0", "--http", "0"])?;
    let [url, dashboard] = service.urls(["listening", "dashboard"])?;
    let groups: Vec<Group> = [LEARNING_LAW, BASELINE_LAW]
        .iter()
        .map(|law| Group::start(law, &scenario, &url, folder, &arguments))
        .collect::<Result<_>>()?;
    let count = scenario.vehicles.len();
    let opening = format!(
        "Flying {count} simulated quadrotors for {} s while they learn, and {count} more under a tuned PID for \
         comparison.\nDashboard: {dashboard}",
        arguments.seconds
    );
    Stream::Error.line(opening).ok();

    let display = MultiProgress::new();
    let bar =
        |name: &str| Ok(display.add(results::progress(arguments.seconds as usize)?.with_prefix(name.to_string())));
    let bars: Vec<ProgressBar> = scenario.vehicles.iter().map(|vehicle| bar(&vehicle.name)).collect::<Result<_>>()?;
    let flights = std::thread::scope(|scope| {
        let (scenario, stop, bars) = (&scenario, &stop, &bars);
        let follow = |group: Group| {
            let shown = group.law == LEARNING_LAW;
            scope.spawn(move || {
                group.fly(scenario, folder, stop, |index, truth| {
                    if shown {
                        bars[index].set_position(truth.t as u64);
                        bars[index].set_message(format!("s, error {:5.1} cm", 100.0 * truth.error()));
                    }
                })
            })
        };
        let threads: Vec<_> = groups.into_iter().map(follow).collect();
        threads
            .into_iter()
            .map(|thread| thread.join().map_err(|_| anyhow!("one of the demo's threads panicked"))?)
            .collect::<Result<Vec<_>>>()
    });
    bars.iter().for_each(ProgressBar::finish_and_clear);
    ensure!(!stop.is_asked(), "interrupted");
    let flights: Vec<Flight> = flights?.into_iter().flatten().collect();

    results::print(&flights, output)?;
    let introduction = "Simulated Hummingbird quadrotors in different winds, flown by the real daemons. The \
        vehicles that fly the default law, predictive, start with no learned model and share one training service. \
        Each is compared with a vehicle that flies a tuned PID through the same wind and sensor noise. The second half \
        of each flight is scored.";
    report.write("dmrac demo", introduction, &flights)?;
    results::check_not_all_crashed(&flights)
}
