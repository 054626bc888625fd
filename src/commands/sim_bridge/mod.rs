//! `dmrac sim-bridge`: simulates a scenario's vehicles, for controllers in other processes to fly.

mod connection;

use std::net::SocketAddr;
use std::ops::ControlFlow;

use anyhow::{Context, Result, anyhow, ensure};
use dmrac_control::check;
use dmrac_lab::{Scenario, Trace};
use dmrac_proto::address::{self, SimulatedLink, reachable};
use dmrac_sim_bridge::Simulation;
use dmrac_sim_bridge::score::{Score, Truth};
use dmrac_sim_bridge::servers::{self, MotionCapture, Pace};
use serde::{Deserialize, Serialize};

use self::connection::ConnectionFlags;
use super::flags::{Assignments, set_seconds};
use crate::output::Output;
use crate::shutdown::Shutdown;

#[derive(clap::Args)]
#[command(after_help = "Example:\n  dmrac onboard hummingbird &\n  dmrac sim-bridge gusts --lock-step")]
pub struct Arguments {
    /// A scenario's file or preset; `dmrac init --kind scenario` lists the presets
    scenario: String,
    #[command(flatten)]
    connection: ConnectionFlags,
    /// Also send every vehicle's pose to this address, as a Vicon UDP stream
    #[arg(long, value_name = "ADDR", value_parser = address::socket)]
    vicon: Option<SocketAddr>,
    /// Also serve every vehicle's pose by VRPN, listening on this address
    #[arg(long, value_name = "ADDR", value_parser = address::socket)]
    vrpn: Option<SocketAddr>,
    /// Do not run in real time: wait for each command, and then take the next step at once
    #[arg(long)]
    lock_step: bool,
    /// Run in lock step, but no faster than this many times real time
    #[arg(long, value_name = "X")]
    speed: Option<f64>,
    /// The seed of the random wind, noise and faults
    #[arg(long, value_name = "N", default_value_t = 0)]
    seed: u64,
    /// Fly for this many seconds instead. The same fraction of the flight is scored
    #[arg(long, value_name = "N")]
    seconds: Option<f64>,
    /// With --json, also print the plant's true outputs during the flight
    #[arg(long)]
    truth: bool,
    #[command(flatten)]
    assignments: Assignments,
    #[command(flatten)]
    shutdown: Shutdown,
}

/// A line of the JSON output. `dmrac demo` reads these back.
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

pub fn run(arguments: Arguments, output: Output) -> Result<()> {
    let scenario = Scenario::load(&arguments.scenario, &|document| {
        set_seconds(document, arguments.seconds);
        arguments.assignments.apply(document)
    })?;
    let links = arguments.connection.links(&scenario)?;
    let pace = match arguments.speed {
        Some(speed) => check::within("--speed", speed, 0.01, 1e6).map(|()| Pace::LockStep { speed })?,
        None if arguments.lock_step => Pace::LockStep { speed: f64::INFINITY },
        None => Pace::RealTime,
    };
    let is_rehearsal = arguments.vicon.or(arguments.vrpn).is_some()
        || links.iter().any(|link| matches!(link, SimulatedLink::Mavlink(_)));
    ensure!(
        !is_rehearsal || matches!(pace, Pace::RealTime),
        "Vicon, VRPN and MAVLink run only in real time, so leave out --lock-step and --speed"
    );
    let names = scenario.vehicles.iter().map(|vehicle| vehicle.name.clone()).collect();
    let capture = MotionCapture::new(names, arguments.vicon.map(reachable), arguments.vrpn)?;
    let stop = arguments.shutdown.flag()?;

    let fly = |index: usize, mut simulation: Simulation, link: SimulatedLink| -> Result<()> {
        let vehicle = &scenario.vehicles[index];
        tracing::info!(vehicle = vehicle.name, ?link, "flying for {} s", vehicle.setup.seconds);
        let mut server = arguments.connection.server(vehicle, link, &mut simulation)?;
        let (stride, mut next_row) = (Trace::stride(vehicle.setup.seconds, simulation.period()) as f64, 0.0);
        let publish = |t: f64, input: &_| capture.publish(index, (t * vehicle.setup.rate).round() as u32, t, input);
        let mut has_flown = false;
        let late_commands = servers::fly(&mut simulation, server.as_mut(), pace, publish, |simulation| {
            has_flown |= !simulation.is_landed();
            if arguments.truth && simulation.time() >= next_row {
                next_row = simulation.time() + (stride - 0.5) * simulation.period();
                output.object(&Line::Truth { vehicle: vehicle.name.clone(), truth: simulation.truth() }).ok();
            }
            if stop.is_asked() { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
        })?;
        ensure!(simulation.is_over(), "interrupted at {:.1} s", simulation.time());
        ensure!(
            has_flown,
            "it never left the ground. Check that `dmrac onboard` is running on this link and passes its pre-flight \
             check. Then start the flight with `dmrac order mission`, or set supervisor.auto_start"
        );
        let score = simulation.score();
        let ending = match (score.crashed, simulation.is_landed()) {
            (true, _) => format!("crashed at {:.1} s", simulation.time()),
            (false, landed) => if landed { "landed" } else { "no crash" }.into(),
        };
        // The simulator scores the distance from the mission's trajectory. A rehearsal also has a take-off and a
        // landing, so its error would mean nothing.
        let error =
            if is_rehearsal { String::new() } else { format!("RMS error {:.4} {}, ", score.rms_error, vehicle.unit()) };
        output.text(format!("{}: {error}{ending}, {late_commands} late command(s)", vehicle.name))?;
        output.object(&Line::Score {
            scenario: scenario.name.clone(),
            vehicle: vehicle.name.clone(),
            seed: arguments.seed,
            late_commands,
            score,
        })
    };
    std::thread::scope(|scope| {
        let (fly, vehicles) = (&fly, &scenario.vehicles);
        let start = |(index, (simulation, link)): (usize, (Result<Simulation>, _))| {
            scope.spawn(move || fly(index, simulation?, link).with_context(|| vehicles[index].name.clone()))
        };
        let threads: Vec<_> = scenario.simulations(arguments.seed).zip(links).enumerate().map(start).collect();
        threads
            .into_iter()
            .try_for_each(|thread| thread.join().map_err(|_| anyhow!("a simulation's thread panicked"))?)
    })
}
