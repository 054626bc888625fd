//! The processes that fly the demo's scenario under one law.

use std::path::Path;

use anyhow::{Result, anyhow};
use dmrac_lab::{Flight, Outcome, Scenario, Trace};
use dmrac_onboard::log::Reader;
use dmrac_sim_bridge::score::Truth;

use super::child::Child;
use super::{Arguments, CONTROLLER, LEARNING_LAW, SCENARIO};
use crate::commands::sim_bridge::Line;
use crate::shutdown::Stop;

/// A `dmrac onboard` for each vehicle, and the `dmrac sim-bridge` that simulates them all.
pub(super) struct Group {
    pub law: &'static str,
    bridge: Child,
    daemons: Vec<Child>,
}

fn log_name(law: &str, vehicle: &str) -> String {
    format!("{law}-{vehicle}.mcap")
}

impl Group {
    /// Starts the processes in `folder`. `service` is the URL of the training service.
    pub fn start(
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
            // Every daemon needs a name of its own. The dashboard shows only those that learn, so they get the plain
            // ones.
            let own_name = if law == LEARNING_LAW { name.clone() } else { format!("{name}-{law}") };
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

    /// Reads the simulator's output until the flights end, and passes each true state to `show` with its vehicle's
    /// index. Then stops the daemons, and reads their estimates and model swaps from their logs.
    pub fn fly(
        mut self,
        scenario: &Scenario,
        folder: &Path,
        stop: &Stop,
        show: impl Fn(usize, &Truth),
    ) -> Result<Vec<Flight>> {
        let index = |name: &str| {
            scenario
                .vehicles
                .iter()
                .position(|vehicle| vehicle.name == name)
                .ok_or(anyhow!("the simulator reported an unknown vehicle {name}"))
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
        self.daemons.iter_mut().for_each(Child::ask_to_stop);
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
