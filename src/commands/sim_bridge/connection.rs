//! Finds each vehicle's daemon, and starts the server that speaks to it.

use std::net::SocketAddr;

use anyhow::{Context, Result, bail, ensure};
use dmrac_control::GRAVITY;
use dmrac_lab::Scenario;
use dmrac_lab::compare::distinct;
use dmrac_lab::scenario::Vehicle;
use dmrac_onboard::Configuration;
use dmrac_onboard::link::mavlink::MavlinkConfig;
use dmrac_proto::address::{SimulatedLink, Transport, reachable};
use dmrac_proto::autopilot::{Firmware, Throttle};
use dmrac_sim_bridge::Simulation;
use dmrac_sim_bridge::autopilot::{Aiding, Autopilot, Mount, Parameters};
use dmrac_sim_bridge::servers::{MavlinkServer, PlantServer, Server};

#[derive(clap::Args)]
pub struct ConnectionFlags {
    /// Where a vehicle's `dmrac onboard` listens: udp://ADDR or mavlink://ADDR. Give one for each vehicle, in the
    /// scenario's order [default: the controller's link, with the UDP port one higher for each further vehicle]
    #[arg(long, value_name = "URL")]
    link: Vec<String>,
    /// The autopilot to simulate on a mavlink:// link
    #[arg(long, value_parser = ["px4", "arducopter"], default_value = "px4")]
    autopilot: String,
    /// Set a parameter of the simulated autopilot. May be repeated
    #[arg(long, value_name = "NAME=VALUE")]
    parameter: Vec<String>,
}

impl ConnectionFlags {
    /// The link to each vehicle's daemon: from `--link`, or else from the scenario, or else from the controller.
    pub fn links(&self, scenario: &Scenario) -> Result<Vec<SimulatedLink>> {
        let count = scenario.vehicles.len();
        ensure!(
            self.link.is_empty() || self.link.len() == count,
            "--link: give one for each of the scenario's {count} vehicle(s), not {}",
            self.link.len()
        );
        let link = |(index, vehicle): (usize, &Vehicle)| match self.link.get(index).or(vehicle.link.as_ref()) {
            Some(url) => SimulatedLink::parse(url),
            None => Ok(match SimulatedLink::parse(&vehicle.controller.onboard.link)? {
                SimulatedLink::Plant(first) => {
                    SimulatedLink::Plant(SocketAddr::new(first.ip(), first.port().saturating_add(index as u16)))
                }
                other => other,
            }),
        };
        let links: Vec<SimulatedLink> = scenario.vehicles.iter().enumerate().map(link).collect::<Result<_>>()?;
        ensure!(
            distinct(links.iter()).len() == count,
            "link: two vehicles have the same one. Run a `dmrac onboard` for each vehicle, and give each a --link"
        );
        Ok(links)
    }

    /// The server for this kind of link. For MAVLink, it also mounts a simulated autopilot on the plant.
    pub fn server(
        &self,
        vehicle: &Vehicle,
        link: SimulatedLink,
        simulation: &mut Simulation,
    ) -> Result<Box<dyn Server>> {
        Ok(match link {
            SimulatedLink::Plant(address) => Box::new(PlantServer::to(reachable(address))?),
            SimulatedLink::Mavlink(Transport::UdpListen(address)) => {
                Box::new(MavlinkServer::to(reachable(address), self.autopilot(&vehicle.controller, simulation)?)?)
            }
            _ => bail!("the simulated autopilot speaks MAVLink only over UDP, so give --link mavlink://HOST:PORT"),
        })
    }

    fn autopilot(&self, controller: &Configuration, simulation: &mut Simulation) -> Result<Autopilot> {
        let airframe = controller.control.multirotor.as_ref();
        let airframe =
            airframe.context("only a multirotor can have a simulated autopilot, so give --link udp://ADDR")?;
        let (settings, weight) = (MavlinkConfig::of(&controller.link())?.settings, airframe.mass * GRAVITY);
        // Unless the controller states a hover throttle, choose the one with which full throttle gives `max_thrust`.
        let curve = settings.throttle.curve;
        let hover =
            settings.throttle.hover.unwrap_or(Throttle { hover: 1.0, curve }.for_load(weight / airframe.max_thrust));
        let firmware = if self.autopilot == "px4" { Firmware::Px4 } else { Firmware::ArduCopter };
        let mut parameters = Parameters::new(firmware, hover, curve == 0.0);
        for assignment in &self.parameter {
            let parsed =
                assignment.split_once('=').and_then(|(name, value)| Some((name.trim(), value.trim().parse().ok()?)));
            let (name, value) =
                parsed.with_context(|| format!("--parameter {assignment}: write NAME=NUMBER, as in GUID_TIMEOUT=3"))?;
            parameters.set(name, value).context("--parameter")?;
        }
        let aiding = if settings.forward_pose { Aiding::Poses } else { Aiding::Own };
        let mount = Mount { throttle: Throttle { hover, curve }, weight, attitude_lag: airframe.attitude_lag, aiding };
        Autopilot::mount(parameters, mount, simulation)
    }
}
