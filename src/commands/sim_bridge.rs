use std::net::SocketAddr;
use std::ops::ControlFlow;

use anyhow::{Context, Result, anyhow, bail, ensure};
use dmrac_control::{GRAVITY, check};
use dmrac_lab::scenario::Vehicle;
use dmrac_lab::{Scenario, Trace};
use dmrac_onboard::link::mavlink::MavlinkConfig;
use dmrac_proto::address::{self, SimulatedLink, Transport, reachable};
use dmrac_proto::autopilot::{Firmware, Throttle};
use dmrac_sim_bridge::Simulation;
use dmrac_sim_bridge::autopilot::{Aiding, Autopilot, Mount, Parameters};
use dmrac_sim_bridge::score::{Score, Truth};
use dmrac_sim_bridge::servers::{self, Capture, Face, Pace, Piloted, PlantServer};
use serde::{Deserialize, Serialize};

use super::flags::{Assignments, set_seconds};
use crate::output::Output;
use crate::shutdown::Shutdown;

#[derive(clap::Args)]
#[command(after_help = "Example:\n  dmrac onboard hummingbird &\n  dmrac sim-bridge gusts --lock-step")]
pub struct Arguments {
    /// A scenario's file or preset
    scenario: String,
    /// Where each vehicle's daemon listens, in their order: udp://ADDR or mavlink://ADDR [default: its controller's
    /// link, with the UDP port counted up for each vehicle]
    #[arg(long, value_name = "URL")]
    link: Vec<String>,
    /// Which autopilot a mavlink:// link finds
    #[arg(long, value_parser = ["px4", "arducopter"], default_value = "px4")]
    autopilot: String,
    /// Set one of that autopilot's parameters; may be repeated
    #[arg(long, value_name = "NAME=VALUE")]
    parameter: Vec<String>,
    /// Also send every vehicle's pose there, as a Vicon stream
    #[arg(long, value_name = "ADDR", value_parser = address::socket)]
    vicon: Option<SocketAddr>,
    /// Also serve every vehicle's pose there, by VRPN
    #[arg(long, value_name = "ADDR", value_parser = address::socket)]
    vrpn: Option<SocketAddr>,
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

fn links(scenario: &Scenario, urls: &[String]) -> Result<Vec<SimulatedLink>> {
    let count = scenario.vehicles.len();
    ensure!(urls.is_empty() || urls.len() == count, "--link: give one for each of the {count} vehicle(s)");
    let link = |(index, vehicle): (usize, &Vehicle)| match urls.get(index).or(vehicle.link.as_ref()) {
        Some(url) => SimulatedLink::parse(url),
        None => Ok(match SimulatedLink::parse(&vehicle.controller.onboard.link)? {
            SimulatedLink::Plant(first) => {
                SimulatedLink::Plant(SocketAddr::new(first.ip(), first.port().saturating_add(index as u16)))
            }
            other => other,
        }),
    };
    let links: Vec<SimulatedLink> = scenario.vehicles.iter().enumerate().map(link).collect::<Result<_>>()?;
    ensure!(dmrac_lab::compare::distinct(links.iter()).len() == count, "link: each vehicle needs a daemon of its own");
    Ok(links)
}

fn face(
    vehicle: &Vehicle,
    link: SimulatedLink,
    arguments: &Arguments,
    simulation: &mut Simulation,
) -> Result<Box<dyn Face>> {
    let control = &vehicle.controller.control;
    let (address, airframe) = match (link, &control.multirotor) {
        (SimulatedLink::Plant(address), _) => return Ok(Box::new(PlantServer::to(reachable(address))?)),
        (SimulatedLink::Mavlink(Transport::UdpListen(address)), Some(airframe)) => (address, airframe),
        _ => bail!("an autopilot needs a link mavlink://HOST:PORT, and a multirotor"),
    };
    let (settings, weight) = (MavlinkConfig::of(&vehicle.controller.link())?.settings, airframe.mass * GRAVITY);
    // Unless the controller says otherwise, full throttle gives its `max_thrust`.
    let curve = settings.throttle.curve;
    let hover =
        settings.throttle.hover.unwrap_or(Throttle { hover: 1.0, curve }.for_load(weight / airframe.max_thrust));
    let firmware = if arguments.autopilot == "px4" { Firmware::Px4 } else { Firmware::ArduCopter };
    let mut parameters = Parameters::new(firmware, hover, curve == 0.0);
    for assignment in &arguments.parameter {
        let parsed =
            assignment.split_once('=').and_then(|(name, value)| Some((name.trim(), value.trim().parse().ok()?)));
        let (name, value) =
            parsed.with_context(|| format!("--parameter: {assignment:?} is not like GUID_TIMEOUT=3"))?;
        parameters.set(name, value).context("--parameter")?;
    }
    let aiding = if settings.forward_pose { Aiding::Poses } else { Aiding::Own };
    let mount = Mount { throttle: Throttle { hover, curve }, weight, attitude_lag: airframe.attitude_lag, aiding };
    Ok(Box::new(Piloted::to(reachable(address), Autopilot::mount(parameters, mount, simulation)?)?))
}

pub fn run(arguments: Arguments, output: Output) -> Result<()> {
    let scenario = Scenario::load(&arguments.scenario, &|document| {
        set_seconds(document, arguments.seconds);
        arguments.assignments.apply(document)
    })?;
    let links = links(&scenario, &arguments.link)?;
    let pace = match arguments.speed {
        Some(speed) => check::within("--speed", speed, 0.01, 1e6).map(|()| Pace::LockStep { speed })?,
        None if arguments.lock_step => Pace::LockStep { speed: f64::INFINITY },
        None => Pace::RealTime,
    };
    let timed = arguments.vicon.or(arguments.vrpn).is_some()
        || links.iter().any(|link| matches!(link, SimulatedLink::Mavlink(_)));
    ensure!(!timed || matches!(pace, Pace::RealTime), "Vicon, VRPN and MAVLink run only in real time");
    let names = scenario.vehicles.iter().map(|vehicle| vehicle.name.clone()).collect();
    let capture = Capture::new(names, arguments.vicon.map(reachable), arguments.vrpn)?;
    let stop = arguments.shutdown.flag()?;

    let fly = |index: usize, mut simulation: Simulation, link: SimulatedLink| -> Result<()> {
        let vehicle = &scenario.vehicles[index];
        tracing::info!(vehicle = vehicle.name, ?link, "flying for {} s", vehicle.setup.seconds);
        let mut face = face(vehicle, link, &arguments, &mut simulation)?;
        let (stride, mut next_row) = (Trace::stride(vehicle.setup.seconds, simulation.period()) as f64, 0.0);
        let publish = |t: f64, input: &_| capture.publish(index, (t * vehicle.setup.rate).round() as u32, t, input);
        let mut flew = false;
        let late_commands = servers::fly(&mut simulation, face.as_mut(), pace, publish, |simulation| {
            flew |= !simulation.is_landed();
            if arguments.truth && simulation.time() >= next_row {
                next_row = simulation.time() + (stride - 0.5) * simulation.period();
                output.object(&Line::Truth { vehicle: vehicle.name.clone(), truth: simulation.truth() }).ok();
            }
            if stop.is_asked() { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
        })?;
        ensure!(simulation.is_over(), "interrupted at {:.1} s", simulation.time());
        ensure!(
            flew,
            "it never left the ground; check that `dmrac onboard` runs on this link, passes its pre-flight check, and \
             gets `dmrac order mission` or has supervisor.auto_start"
        );
        let score = simulation.score();
        let ending = match (score.crashed, simulation.is_landed()) {
            (true, _) => format!("crashed at {:.1} s", simulation.time()),
            (false, landed) => if landed { "landed" } else { "no crash" }.into(),
        };
        // The simulator knows the reference only while the supervisor flies nothing but the mission.
        let error =
            if timed { String::new() } else { format!("RMS error {:.4} {}, ", score.rms_error, vehicle.unit()) };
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
        threads.into_iter().try_for_each(|thread| thread.join().map_err(|_| anyhow!("a simulation failed"))?)
    })
}
