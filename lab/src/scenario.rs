//! A scenario: vehicles, each with its plant and controller, and the learner that they share.

use anyhow::{Result, anyhow, ensure};
use dmrac_control::check;
use dmrac_learn::features;
use dmrac_onboard::Configuration;
use dmrac_proto::convert::check_name;
use dmrac_settings::{Document, Kind};
use dmrac_sim_bridge::{Setup, Simulation};
use serde::Deserialize;
use toml::Table;

const MAX_VEHICLES: usize = 256;
const MAX_SCENARIOS: usize = 256;
const SHARED: [&str; 3] = ["learner", "limits", "vehicles"];

#[derive(Clone)]
pub struct Scenario {
    pub name: String,
    pub vehicles: Vec<Vehicle>,
    pub learner: features::Settings,
    pub limits: Limits,
}

#[derive(Clone)]
pub struct Vehicle {
    pub name: String,
    /// Where `sim-bridge` finds this vehicle's daemon.
    pub link: Option<String>,
    /// Seconds after the first vehicles that it starts, in virtual time.
    pub joins_at: f64,
    pub setup: Setup,
    pub controller: Configuration,
    /// What `controller` was read from.
    pub controller_table: Table,
}

/// What tuning must respect, the same for every law.
#[derive(Clone, Copy, Debug, Default, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct Limits {
    pub roughness: Option<f64>,
    pub thrust_roughness: Option<f64>,
    /// Seconds of delay that the controller is not told of, and must survive.
    pub extra_delay: f64,
}

impl Limits {
    pub fn check(&self) -> Result<()> {
        check::positive("roughness", self.roughness.unwrap_or(1.0))?;
        check::positive("thrust_roughness", self.thrust_roughness.unwrap_or(1.0))?;
        check::within("extra_delay", self.extra_delay, 0.0, 0.1)
    }
}

/// Changes a scenario before it is read, as the flags of the command line do. They outrank a vehicle's own entry.
pub type Changes<'a> = &'a dyn Fn(&mut Document) -> Result<()>;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Suite {
    scenarios: Vec<String>,
}

impl Scenario {
    /// `source` is a preset or a file. Errors name the file, the key and the cause.
    pub fn load(source: &str, changes: Changes) -> Result<Self> {
        Self::read(Document::load(Kind::Scenario, source)?, changes)
    }

    /// The scenarios of a suite, or the one that `source` is.
    pub fn load_all(source: &str, changes: Changes) -> Result<Vec<Self>> {
        if Kind::of(source, &[Kind::Scenario, Kind::Suite])? == Kind::Scenario {
            return Ok(vec![Self::load(source, changes)?]);
        }
        let document = Document::load(Kind::Suite, source)?;
        let Suite { scenarios } = document.read()?;
        document.blame(check::within("scenarios (its length)", scenarios.len() as f64, 1.0, MAX_SCENARIOS as f64))?;
        scenarios.iter().map(|name| Self::read(document.load_named(Kind::Scenario, name)?, changes)).collect()
    }

    fn read(mut document: Document, changes: Changes) -> Result<Self> {
        changes(&mut document)?;
        let (learner_table, limits_table) = (document.split_off("learner")?, document.split_off("limits")?);
        let (learner, limits): (features::Settings, Limits) = (learner_table.read()?, limits_table.read()?);
        learner_table.blame(learner.check())?;
        limits_table.blame(limits.check())?;
        let vehicles = match document.take::<Vec<Table>>("vehicles")? {
            None => vec![Vehicle::read(document.clone(), 0)?],
            Some(entries) => {
                document.blame(check::within(
                    "vehicles (its length)",
                    entries.len() as f64,
                    1.0,
                    MAX_VEHICLES as f64,
                ))?;
                let vehicle = |(index, entry): (usize, Table)| {
                    let mut own = document.with(&format!("vehicles[{index}]"), entry)?;
                    if let Some(key) = SHARED.iter().find(|key| own.table.contains_key(**key)) {
                        return own
                            .blame(Err(anyhow!("{key}: this belongs to the whole scenario, not to one vehicle")));
                    }
                    changes(&mut own)?;
                    own.table.retain(|key, _| !SHARED.contains(&key));
                    Vehicle::read(own, index)
                };
                entries.into_iter().enumerate().map(vehicle).collect::<Result<_>>()?
            }
        };
        let scenario = Self { name: document.name.clone(), vehicles, learner, limits };
        document.blame(scenario.check_names()).map(|()| scenario)
    }

    fn check_names(&self) -> Result<()> {
        for (index, vehicle) in self.vehicles.iter().enumerate() {
            let repeated = self.vehicles[..index].iter().any(|other| other.name == vehicle.name);
            ensure!(!repeated, "vehicles[{index}].name: {:?} is taken", vehicle.name);
        }
        Ok(())
    }

    /// The simulator scores against the trajectory, which the supervisor does not fly while it takes off or lands.
    pub fn check_scorable(&self) -> Result<()> {
        for (vehicle, simulation) in self.vehicles.iter().zip(self.simulations(0)) {
            let supervisor = &vehicle.controller.control.supervisor;
            let takes_off = supervisor.ground.is_some() && simulation?.is_landed();
            let lands = supervisor.mission_seconds.is_some_and(|seconds| seconds < vehicle.setup.seconds);
            ensure!(
                !takes_off && !lands,
                "{}: a take-off or a landing cannot be scored; start in the air, with no shorter \
                 supervisor.mission_seconds, or rehearse it with `dmrac sim-bridge`",
                self.name
            );
        }
        Ok(())
    }

    /// The same scenario under another law. A model that it starts with must fit that law too.
    pub fn with_law(&self, law: &str) -> Self {
        let mut scenario = self.clone();
        scenario.vehicles.iter_mut().for_each(|vehicle| vehicle.controller.control.law = law.into());
        scenario
    }

    /// Each vehicle has its own noise, and the first has the run's seed itself.
    pub fn simulations(&self, seed: u64) -> impl Iterator<Item = Result<Simulation>> {
        let seeds = (0_u64..).map(move |index| seed.wrapping_add(index << 48));
        self.vehicles
            .iter()
            .zip(seeds)
            .map(|(vehicle, seed)| Simulation::new(&vehicle.setup, &vehicle.controller.control, seed))
    }
}

impl Vehicle {
    fn read(mut document: Document, index: usize) -> Result<Self> {
        let name = document.take("name")?.unwrap_or(format!("vehicle-{}", index + 1));
        document.blame(check_name("name", &name))?;
        let link: Option<String> = document.take("link")?;
        let address = link.as_deref().map(dmrac_proto::address::SimulatedLink::parse).transpose();
        document.blame(address.map_err(|error| error.context("link")))?;
        let joins_at = document.take("joins_at")?.unwrap_or(0.0);
        document.blame(check::not_negative("joins_at", joins_at))?;
        let table = document.split_off("controller")?;
        let (controller_table, mut controller) = (table.table.clone(), Configuration::read(table)?);
        controller.onboard.simulated = Some(true);
        // A simulation is the place to try another airframe's model.
        controller.check_model(false)?;
        let setup: Setup = document.read()?;
        document.blame(Simulation::new(&setup, &controller.control, 0))?;
        Ok(Self { name, link, joins_at, setup, controller, controller_table })
    }

    /// The unit of its error.
    pub fn unit(&self) -> &'static str {
        if self.controller.control.multirotor.is_some() { "m" } else { "rad" }
    }
}
