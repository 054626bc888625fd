//! The real daemons on loopback: one service, a fleet that learns, and the same fleet under a tuned PID.

mod child;

use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow, ensure};
use clap::Parser;
use dmrac_control::check;
use dmrac_lab::{Flight, Outcome, Scenario, Trace};
use dmrac_onboard::log::Reader;
use dmrac_sim_bridge::score::Truth;
use indicatif::{MultiProgress, ProgressBar};

use self::child::Child;
use super::flags::set_seconds;
use super::results::{self, Report};
use super::sim_bridge::Line;
use crate::console::Stream;
use crate::output::Output;
use crate::shutdown::{Shutdown, Stop};

/// The presets. Every vehicle of the scenario flies this controller.
const SCENARIO: &str = "demo";
const CONTROLLER: &str = "hummingbird";
const LAWS: [&str; 2] = ["predictive", "pid"];

#[derive(Parser)]
#[command(after_help = "Example:\n  dmrac demo --seconds 60 --out results")]
pub struct Arguments {
    /// Seconds of flight; the second half is scored
    #[arg(long, value_name = "N", default_value_t = 30.0)]
    seconds: f64,
    /// The folder for the HTML report
    #[arg(long, value_name = "DIR", default_value = "dmrac-demo")]
    out: PathBuf,
    /// Times real time
    #[arg(long, value_name = "X", default_value_t = 1.0)]
    speed: f64,
    #[arg(long, value_name = "N", default_value_t = 0)]
    seed: u64,
}

impl Default for Arguments {
    fn default() -> Self {
        Self::parse_from(["demo"])
    }
}

/// The scenario under one law: a daemon for each vehicle, and the simulator.
struct Squadron {
    law: &'static str,
    bridge: Child,
    daemons: Vec<Child>,
}

fn log_name(law: &str, vehicle: &str) -> String {
    format!("{law}-{vehicle}.mcap")
}

impl Squadron {
    fn start(
        law: &'static str,
        scenario: &Scenario,
        service: &str,
        folder: &Path,
        arguments: &Arguments,
    ) -> Result<Self> {
        let mut daemons = Vec::new();
        let mut flags = vec![
            format!("--seconds={}", arguments.seconds),
            format!("--speed={}", arguments.speed),
            format!("--seed={}", arguments.seed),
        ];
        for name in scenario.vehicles.iter().map(|vehicle| &vehicle.name) {
            let log = log_name(law, name);
            // No two daemons may have one name. Only those that learn are shown on the dashboard.
            let own_name = if law == LAWS[0] { name.clone() } else { format!("{name}-{law}") };
            let command = [
                "onboard",
                CONTROLLER,
                "--link",
                "udp://127.0.0.1:0",
                "--law",
                law,
                "--name",
                &own_name,
                "--offboard",
                service,
                "--log",
                &log,
            ];
            let mut daemon = Child::start(&format!("onboard-{law}-{name}"), folder, &command)?;
            flags.push(format!("--link={}", daemon.urls(["listening"])?[0]));
            daemons.push(daemon);
        }
        let command: Vec<&str> =
            ["sim-bridge", SCENARIO, "--truth"].into_iter().chain(flags.iter().map(String::as_str)).collect();
        Ok(Self { law, bridge: Child::start(&format!("sim-bridge-{law}"), folder, &command)?, daemons })
    }

    /// Follows the simulator to the end of the flights, then stops the daemons and reads their logs.
    fn fly(
        mut self,
        scenario: &Scenario,
        folder: &Path,
        stop: &Stop,
        show: impl Fn(usize, &Truth),
    ) -> Result<Vec<Flight>> {
        let index = |name: &str| {
            scenario.vehicles.iter().position(|vehicle| vehicle.name == name).ok_or(anyhow!("no vehicle {name}"))
        };
        let mut rows = vec![Vec::new(); scenario.vehicles.len()];
        let mut scores = vec![None; scenario.vehicles.len()];
        for line in self.bridge.lines.by_ref().take_while(|_| !stop.is_asked()) {
            match serde_json::from_str(&line?)? {
                Line::Truth { vehicle, truth } => {
                    show(index(&vehicle)?, &truth);
                    rows[index(&vehicle)?].push(truth);
                }
                Line::Score { vehicle, seed, score, .. } => scores[index(&vehicle)?] = Some((seed, score)),
            }
        }
        self.daemons.iter_mut().for_each(Child::dismiss);
        self.daemons.clear();

        let mut flights = Vec::new();
        for ((vehicle, truth), score) in scenario.vehicles.iter().zip(rows).zip(scores) {
            let (seed, score) = score.ok_or_else(|| self.bridge.failure())?;
            let mut trace = Trace { truth, ..Trace::default() };
            let (stride, mut model) = (Trace::stride(vehicle.setup.seconds, 1.0 / vehicle.setup.rate) as u64, None);
            for tick in Reader::open(&folder.join(log_name(self.law, &vehicle.name)))?.ticks() {
                let tick = tick?;
                trace.swaps.extend((std::mem::replace(&mut model, tick.model) != tick.model).then_some(tick.t));
                if tick.number.is_multiple_of(stride) {
                    trace.estimates.push((tick.t, tick.estimate[..].try_into()?));
                }
            }
            let outcome = Outcome::new(scenario, vehicle, self.law, seed, score, trace.swaps.len());
            flights.push(Flight { outcome, trace, model: None });
        }
        Ok(flights)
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
    let squadrons: Vec<Squadron> =
        LAWS.iter().map(|law| Squadron::start(law, &scenario, &url, folder, &arguments)).collect::<Result<_>>()?;
    let count = scenario.vehicles.len();
    let opening = format!(
        "Flying {count} quadrotors for {} s while they learn, and {count} more under a tuned PID.\nDashboard: {dashboard}",
        arguments.seconds
    );
    Stream::Error.line(opening).ok();

    let display = MultiProgress::new();
    let bar =
        |name: &str| Ok(display.add(results::progress(arguments.seconds as usize)?.with_prefix(name.to_string())));
    let bars: Vec<ProgressBar> = scenario.vehicles.iter().map(|vehicle| bar(&vehicle.name)).collect::<Result<_>>()?;
    let flights = std::thread::scope(|scope| {
        let (scenario, stop, bars) = (&scenario, &stop, &bars);
        let follow = |squadron: Squadron| {
            let shown = squadron.law == LAWS[0];
            scope.spawn(move || {
                squadron.fly(scenario, folder, stop, |index, truth| {
                    if shown {
                        bars[index].set_position(truth.t as u64);
                        bars[index].set_message(format!("s, error {:5.1} cm", 100.0 * truth.error()));
                    }
                })
            })
        };
        let threads: Vec<_> = squadrons.into_iter().map(follow).collect();
        threads
            .into_iter()
            .map(|thread| thread.join().map_err(|_| anyhow!("the demo failed"))?)
            .collect::<Result<Vec<_>>>()
    });
    bars.iter().for_each(ProgressBar::finish_and_clear);
    ensure!(!stop.is_asked(), "interrupted");
    let flights: Vec<Flight> = flights?.into_iter().flatten().collect();

    results::print(&flights, output)?;
    let introduction = "Simulated Hummingbirds in different winds, flown by the real daemons over loopback. The predictive \
        vehicles start with no model and share one training service. Each PID meets the same wind and noise. The second \
        half of each flight is scored.";
    report.write("dmrac demo", introduction, &flights)?;
    results::check_not_all_crashed(&flights)
}
