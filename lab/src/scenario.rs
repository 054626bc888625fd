//! Reads a scenario: one or more vehicles, each with a plant and a controller, and the learner's settings.

use anyhow::{Result, anyhow, ensure};
use dmrac_control::check;
use dmrac_learn::features;
use dmrac_onboard::Configuration;
use dmrac_proto::convert::check_name;
use dmrac_settings::{Document, Kind};
use dmrac_sim_bridge::{Setup, Simulation};
use serde::Deserialize;
use toml::Table;

use crate::units::Units;

/// These limits are far above any experiment's needs. They keep a wrong file from using up the memory.
const MAX_VEHICLES: usize = 256;
const MAX_SCENARIOS: usize = 256;
/// The keys that describe the whole scenario, and so cannot be in the entry of one vehicle.
const SCENARIO_WIDE_KEYS: [&str; 3] = ["learner", "limits", "vehicles"];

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
    /// The address at which `dmrac sim-bridge` finds this vehicle's daemon.
    pub link: Option<String>,
    /// The time at which its flight starts in `dmrac sim` and `dmrac compare`, s.
    pub joins_at: f64,
    pub setup: Setup,
    pub controller: Configuration,
    /// The TOML from which `controller` was read. `dmrac tune` writes it out again with new gains.
    pub controller_table: Table,
    pub units: Units,
}

/// A scenario's `[limits]` table: the constraints under which `dmrac tune` tunes every law.
#[derive(Clone, Copy, Debug, Default, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct Limits {
    /// The largest allowed RMS change of the command from tick to tick.
    pub roughness: Option<f64>,
    /// The same for a multirotor's thrust, N.
    pub thrust_roughness: Option<f64>,
    /// The delay margin, s. The loop must stay stable with this much more delay than the controller is told of.
    pub extra_delay: f64,
}

impl Limits {
    pub fn check(&self) -> Result<()> {
        check::positive("roughness", self.roughness.unwrap_or(1.0))?;
        check::positive("thrust_roughness", self.thrust_roughness.unwrap_or(1.0))?;
        check::within("extra_delay", self.extra_delay, 0.0, 0.1)
    }
}

/// A function that changes a scenario's keys before they are read, as command-line flags do. Its changes also override
/// those in a vehicle's own entry.
pub type Changes<'a> = &'a dyn Fn(&mut Document) -> Result<()>;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Suite {
    scenarios: Vec<String>,
}

impl Scenario {
    /// `source` is the name of a preset or the path of a file. An error names the file, the key and the cause.
    pub fn load(source: &str, changes: Changes) -> Result<Self> {
        Self::read(Document::load(Kind::Scenario, source)?, changes)
    }

    /// Loads every scenario of the suite `source`. If `source` is a scenario, loads just that one.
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
                    if let Some(key) = SCENARIO_WIDE_KEYS.iter().find(|key| own.table.contains_key(**key)) {
                        return own.blame(Err(anyhow!(
                            "{key}: this applies to the whole scenario, so move it out of the vehicle's entry"
                        )));
                    }
                    changes(&mut own)?;
                    own.table.retain(|key, _| !SCENARIO_WIDE_KEYS.contains(&key));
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
            ensure!(!repeated, "vehicles[{index}].name: another vehicle is already named {:?}", vehicle.name);
        }
        Ok(())
    }

    /// Refuses a scenario with a take-off or a landing. The simulator scores the distance from the trajectory, and in
    /// those phases the supervisor flies another reference, so the score would be meaningless.
    pub fn check_scorable(&self) -> Result<()> {
        for (vehicle, simulation) in self.vehicles.iter().zip(self.simulations(0)) {
            let supervisor = &vehicle.controller.control.supervisor;
            let takes_off = supervisor.ground.is_some() && simulation?.is_landed();
            let lands = supervisor.mission_seconds.is_some_and(|seconds| seconds < vehicle.setup.seconds);
            ensure!(
                !takes_off && !lands,
                "{}: a take-off or a landing cannot be scored. Let controller.supervisor.mission_seconds be at least \
                 `seconds`, and let a quadrotor start in the air. To rehearse a whole flight, run `dmrac onboard` and \
                 `dmrac sim-bridge` instead",
                self.name
            );
        }
        Ok(())
    }

    /// A copy in which every vehicle flies this law. If a vehicle starts with a model, the model must suit that law.
    pub fn with_law(&self, law: &str) -> Self {
        let mut scenario = self.clone();
        scenario.vehicles.iter_mut().for_each(|vehicle| vehicle.controller.control.law = law.into());
        scenario
    }

    /// A new simulation for each vehicle. The first uses `seed` itself, and each of the others a seed derived from it.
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
        // A controller's key at the top of a scenario is a common mistake, and "unknown key" would not explain it.
        if let Some(key) = Kind::Controller.distinctive_keys().iter().find(|key| document.table.contains_key(**key)) {
            return document
                .blame(Err(anyhow!("{key}: this is a controller's key. In a scenario, write controller.{key}")));
        }
        let table = document.split_off("controller")?;
        let setup: Setup = document.read()?;
        if table.table.is_empty() {
            return document.blame(Err(anyhow!(
                "controller: missing key. Name a controller's preset or file, as in controller = \"hummingbird\""
            )));
        }
        let (controller_table, mut controller) = (table.table.clone(), Configuration::read(table)?);
        controller.onboard.simulated = Some(true);
        // In a simulation it is safe to try a model from another airframe, so that is only a warning.
        controller.check_model(false)?;
        let simulation = document.blame(Simulation::new(&setup, &controller.control, 0))?;
        let units = Units { form: controller.control.vehicle()?.state_form(), error: simulation.error_unit() };
        Ok(Self { name, link, joins_at, setup, controller, controller_table, units })
    }

    /// The SI unit of its tracking error.
    pub fn unit(&self) -> &'static str {
        self.units.error
    }
}
