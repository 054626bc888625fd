use std::net::SocketAddr;
use std::ops::ControlFlow;
use std::sync::atomic::Ordering;

use anyhow::{Context, Result, anyhow, ensure};
use dmrac_control::check;
use dmrac_lab::scenario::Vehicle;
use dmrac_lab::{Scenario, Trace};
use dmrac_proto::plant::{DEFAULT_LINK, link_address};
use dmrac_sim_bridge::Simulation;
use dmrac_sim_bridge::score::{Score, Truth};
use dmrac_sim_bridge::server::{self, Pace};
use serde::{Deserialize, Serialize};

use super::flags::{Assignments, set_seconds};
use crate::output::Output;
use crate::shutdown::Shutdown;

#[derive(clap::Args)]
#[command(after_help = "Example:\n  dmrac onboard hummingbird &\n  dmrac sim-bridge gusts --lock-step")]
pub struct Arguments {
    /// A scenario's file or preset
    scenario: String,
    /// Where each vehicle's daemon listens, in their order [default: udp://127.0.0.1:14600, 14601, ...]
    #[arg(long, value_name = "URL")]
    link: Vec<String>,
    /// Wait for each command and run as fast as they come, not in real time
    #[arg(long)]
    lock_step: bool,
    /// Lock step, at no more than this many times real time
    #[arg(long, value_name = "X")]
    speed: Option<f64>,
    #[arg(long, value_name = "N", default_value_t = 0)]
    seed: u64,
    /// Fly this long, and score the same share of the flight
    #[arg(long, value_name = "N")]
    seconds: Option<f64>,
    /// With --json, also print the true state as the flight goes
    #[arg(long)]
    truth: bool,
    #[command(flatten)]
    assignments: Assignments,
    #[command(flatten)]
    shutdown: Shutdown,
}

/// A line of the JSON output.
#[derive(Serialize, Deserialize)]
#[serde(untagged)]
pub enum Line {
    Truth {
        vehicle: String,
        truth: Truth,
    },
    Score {
        scenario: String,
        vehicle: String,
        seed: u64,
        late_commands: u64,
        #[serde(flatten)]
        score: Score,
    },
}

fn addresses(scenario: &Scenario, links: &[String]) -> Result<Vec<SocketAddr>> {
    let count = scenario.vehicles.len();
    ensure!(links.is_empty() || links.len() == count, "--link: give one for each of the {count} vehicle(s)");
    let first = link_address(DEFAULT_LINK)?;
    let address = |(index, vehicle): (usize, &Vehicle)| match links.get(index).or(vehicle.link.as_ref()) {
        Some(link) => link_address(link),
        None => Ok(SocketAddr::new(first.ip(), first.port() + index as u16)),
    };
    let addresses: Vec<SocketAddr> = scenario.vehicles.iter().enumerate().map(address).collect::<Result<_>>()?;
    ensure!(
        dmrac_lab::compare::distinct(addresses.iter()).len() == count,
        "link: each vehicle needs a daemon of its own"
    );
    Ok(addresses)
}

pub fn run(arguments: Arguments, output: Output) -> Result<()> {
    let scenario = Scenario::load(&arguments.scenario, &|document| {
        set_seconds(document, arguments.seconds);
        arguments.assignments.apply(document)
    })?;
    let addresses = addresses(&scenario, &arguments.link)?;
    let pace = match arguments.speed {
        Some(speed) => check::within("--speed", speed, 0.01, 1e6).map(|()| Pace::LockStep { speed })?,
        None if arguments.lock_step => Pace::LockStep { speed: f64::INFINITY },
        None => Pace::RealTime,
    };
    let stop = arguments.shutdown.flag()?;

    let fly = |vehicle: &Vehicle, mut simulation: Simulation, address: SocketAddr| -> Result<()> {
        tracing::info!(vehicle = vehicle.name, "flying for {} s with udp://{address}", vehicle.setup.seconds);
        let (stride, mut next_row) = (Trace::stride(vehicle.setup.seconds, simulation.period()) as f64, 0.0);
        let late_commands = server::fly(&mut simulation, address, pace, |simulation| {
            if arguments.truth && simulation.time() >= next_row {
                next_row = simulation.time() + (stride - 0.5) * simulation.period();
                output.object(&Line::Truth { vehicle: vehicle.name.clone(), truth: simulation.truth() }).ok();
            }
            if stop.load(Ordering::Relaxed) { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
        })?;
        ensure!(simulation.is_over(), "interrupted at {:.1} s", simulation.time());
        let score = simulation.score();
        let ending = if score.crashed { format!("crashed at {:.1} s", simulation.time()) } else { "no crash".into() };
        output.text(format!(
            "{}: RMS error {:.4} {}, {ending}, {late_commands} late command(s)",
            vehicle.name,
            score.rms_error,
            vehicle.unit()
        ))?;
        output.object(&Line::Score {
            scenario: scenario.name.clone(),
            vehicle: vehicle.name.clone(),
            seed: arguments.seed,
            late_commands,
            score,
        })
    };
    std::thread::scope(|scope| {
        let flights = scenario.vehicles.iter().zip(scenario.simulations(arguments.seed)).zip(addresses);
        let threads: Vec<_> = flights
            .map(|((vehicle, simulation), address)| {
                scope.spawn(move || fly(vehicle, simulation?, address).with_context(|| vehicle.name.clone()))
            })
            .collect();
        threads.into_iter().try_for_each(|thread| thread.join().map_err(|_| anyhow!("a simulation failed"))?)
    })
}
