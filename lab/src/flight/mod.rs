//! Flies a scenario in one process and in simulated time.
//!
//! It calls the daemons' own control loop, model manager, learner and encodings in turn, on one thread. The same
//! scenario and seed therefore give the same flight, bit for bit, on the same kind of processor.

mod fleet;
mod vehicle;

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use dmrac_control::adaptation::label::Sample;
use dmrac_learn::features::{Learner, Source};
use dmrac_onboard::log::{FlightLogger, Recorder, WhenFull};
use dmrac_onboard::{ControlLoop, controller_and_manager_with_backlog};
use dmrac_settings::files;

use self::fleet::Fleet;
use self::vehicle::FlyingVehicle;
use crate::outcome::{Flight, Outcome, Trace};
use crate::scenario::{Scenario, Vehicle};

/// One run of a scenario: all its vehicles, and the fleets in which they learn.
pub struct ScenarioRun<'a> {
    scenario: &'a Scenario,
    seed: u64,
    fleets: BTreeMap<String, Fleet>,
    vehicles: Vec<FlyingVehicle>,
}

impl<'a> ScenarioRun<'a> {
    /// If `traced`, each flight keeps the time series that a report needs.
    pub fn new(scenario: &'a Scenario, seed: u64, traced: bool) -> Result<Self> {
        let mut settings = scenario.learner.clone();
        settings.seed = settings.seed.wrapping_add(seed);
        let (mut fleets, mut vehicles) = (BTreeMap::<String, Fleet>::new(), Vec::new());
        for (vehicle, simulation) in scenario.vehicles.iter().zip(scenario.simulations(seed)) {
            let (simulation, configuration) = (simulation?, &vehicle.controller);
            // The model manager is polled after every tick, so it needs a backlog of only one.
            let (controller, models) =
                controller_and_manager_with_backlog(&configuration.control, configuration.model.clone(), 1)?;
            let (spec, origin) = (&models.factory().spec, configuration.origin()?);
            // As at the real service, vehicles with different airframes learn in separate fleets.
            let mut fleet_name = configuration.onboard.fleet(&configuration.control)?;
            while !configuration.onboard.accept_unlike
                && fleets.get(&fleet_name).is_some_and(|other| !other.origin.is_like(&origin))
            {
                fleet_name.push('+');
            }
            if models.is_training() {
                if let Some(fleet) = fleets.get(&fleet_name) {
                    spec.check_joins(&fleet.spec)
                        .with_context(|| format!("{} cannot join the fleet {fleet_name}", vehicle.name))?;
                } else {
                    let learner = Learner::new(spec, &settings, configuration.model.clone())?;
                    fleets.insert(fleet_name.clone(), Fleet::new(spec.clone(), origin, learner));
                }
            }
            vehicles.push(FlyingVehicle {
                source: Source { vehicle: vehicle.name.as_str().into(), connection: vehicles.len() as u64 },
                trace_stride: traced.then(|| Trace::stride(vehicle.setup.seconds, simulation.period())),
                joins_at: vehicle.joins_at,
                simulation,
                control_loop: ControlLoop::new(controller).0,
                models,
                logger: None,
                fleet_name,
                last_offer: 0.0,
                ticks: 0,
                trace: Trace::default(),
            });
        }
        Ok(Self { scenario, seed, fleets, vehicles })
    }

    /// Records the first vehicle's flight to the new file `path`. The other vehicles' logs go beside it, with numbered
    /// names.
    pub fn record(&mut self, path: &Path) -> Result<()> {
        for (index, (vehicle, flying)) in self.scenario.vehicles.iter().zip(&mut self.vehicles).enumerate() {
            let path = if index == 0 { path.into() } else { files::free_name(path) };
            let recorder = Recorder::create_within(&path, WhenFull::Wait, vehicle.controller.onboard.quota(None))?;
            let mut configuration = vehicle.controller.clone();
            configuration.onboard.name = vehicle.name.clone();
            flying.logger = Some(FlightLogger::begin(recorder, &configuration, &mut flying.control_loop)?);
        }
        Ok(())
    }

    /// Flies until every vehicle has finished. On its way to the learner, each sample is passed to `uplink` with its
    /// vehicle's index in the scenario, so that a test can read or corrupt it.
    pub fn fly(&mut self, mut uplink: impl FnMut(usize, &mut Sample)) -> Result<()> {
        while let Some(now) = self.vehicles.iter().filter_map(FlyingVehicle::time).min_by(f64::total_cmp) {
            for vehicle in self.vehicles.iter_mut().filter(|vehicle| vehicle.time() == Some(now)) {
                let fleet = if vehicle.models.is_training() { self.fleets.get_mut(&vehicle.fleet_name) } else { None };
                vehicle.tick(fleet, &mut uplink)?;
            }
        }
        Ok(())
    }

    /// The learner of each fleet.
    pub fn learners(&self) -> impl Iterator<Item = &Learner> {
        self.fleets.values().map(|fleet| &fleet.learner)
    }

    /// Closes the logs, and returns each vehicle's flight in the scenario's order.
    pub fn flights(self) -> Result<Vec<Flight>> {
        let Self { scenario, seed, fleets, vehicles } = self;
        let flight = |(vehicle, flown): (&Vehicle, FlyingVehicle)| {
            let lost = flown.logger.map_or(Ok(0), FlightLogger::finish)?;
            ensure!(lost == 0, "the log of {} is missing {lost} records; check the free disk space", vehicle.name);
            let (law, score) = (&vehicle.controller.control.law, flown.simulation.score());
            Ok(Flight {
                outcome: Outcome::new(scenario, vehicle, law, seed, score, flown.trace.swaps.len()),
                trace: flown.trace,
                model: fleets.get(&flown.fleet_name).and_then(Fleet::newest_model).map(|model| model.file.clone()),
            })
        };
        scenario.vehicles.iter().zip(vehicles).map(flight).collect()
    }
}

/// Flies a scenario from start to finish, and returns each vehicle's flight.
pub fn fly(scenario: &Scenario, seed: u64, traced: bool) -> Result<Vec<Flight>> {
    let mut run = ScenarioRun::new(scenario, seed, traced)?;
    run.fly(|_, _| {})?;
    run.flights()
}
