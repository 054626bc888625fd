//! Flies a scenario in one process and in virtual time, with the daemons' own tick, learner and codec.

use std::collections::{BTreeMap, VecDeque};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use dmrac_control::adaptation::label::Sample;
use dmrac_control::adaptation::origin::Origin;
use dmrac_control::{Model, Spec};
use dmrac_learn::features::{Learner, Source};
use dmrac_onboard::log::{FlightLogger, Recorder, WhenFull};
use dmrac_onboard::{ControlLoop, Event, ModelManager, controller_and_manager_with_backlog};
use dmrac_proto::{model_file, v1};
use dmrac_settings::files;
use dmrac_sim_bridge::Simulation;
use prost::Message;

use crate::outcome::{Flight, Outcome, Trace};
use crate::scenario::{Scenario, Vehicle};

/// Seconds of flight from the start of a round of training until its model reaches the vehicles.
const MODEL_LATENCY: f64 = 0.25;

struct Fleet {
    spec: Spec,
    origin: Origin,
    learner: Learner,
    /// The last model file that has arrived and those on their way, each with its time of arrival.
    published: VecDeque<(f64, Vec<u8>)>,
}

impl Fleet {
    fn learn(&mut self, source: &Source, sample: Sample, now: f64) -> Result<()> {
        let message = v1::Batch::from_iter([sample]).encode_to_vec();
        self.learner.ingest(source, &v1::Batch::decode(&message[..])?.checked_samples(&self.spec)?);
        if let Some(model) = self.learner.train()?.and_then(|round| round.published) {
            while self.published.get(1).is_some_and(|(arrival, _)| *arrival <= now) {
                self.published.pop_front();
            }
            self.published.push_back((
                now + MODEL_LATENCY,
                model_file::encode(&Model { origin: Some(self.origin.clone()), ..model })?,
            ));
        }
        Ok(())
    }
}

struct Member {
    source: Source,
    joins_at: f64,
    simulation: Simulation,
    cockpit: ControlLoop,
    steward: ModelManager,
    journal: Option<FlightLogger>,
    fleet: String,
    /// When the last model that it was offered arrived.
    offered: f64,
    /// With a stride, one tick in so many is traced.
    stride: Option<usize>,
    ticks: usize,
    trace: Trace,
}

impl Member {
    /// On the fleet's clock, until its flight is over.
    fn time(&self) -> Option<f64> {
        (!self.simulation.is_over()).then(|| self.joins_at + self.simulation.time())
    }

    fn tick(&mut self, mut fleet: Option<&mut Fleet>, uplink: &mut impl FnMut(usize, &mut Sample)) -> Result<()> {
        let now = self.joins_at + self.simulation.time();
        let traced = self.stride.is_some_and(|stride| self.ticks.is_multiple_of(stride));
        self.ticks += 1;
        if traced {
            self.trace.truth.push(self.simulation.truth());
        }
        if let Some(Ok(command)) = self.simulation.measure().map(|(stamp, input)| self.cockpit.tick(stamp, &input)) {
            self.simulation.command(&command)?;
        }
        self.simulation.advance();

        let arrived = fleet.as_ref().and_then(|fleet| fleet.published.iter().rfind(|(arrival, _)| *arrival <= now));
        if let Some((arrival, file)) = arrived.filter(|(arrival, _)| *arrival > self.offered) {
            self.offered = *arrival;
            self.steward.offer(file)?;
        }
        let mut learned = Ok(());
        self.steward.poll(|event| {
            self.journal.iter_mut().for_each(|journal| journal.record_event(&event));
            match (event, &mut fleet) {
                (Event::Tick(record), _) if traced => {
                    self.trace.estimates.push((record.stamp, record.observation.estimate.clone()))
                }
                (Event::Sample(sample), Some(fleet)) => {
                    let mut sample = sample.clone();
                    uplink(self.source.connection as usize, &mut sample);
                    learned = fleet.learn(&self.source, sample, now);
                }
                (Event::Installed { stamp, .. }, _) => self.trace.swaps.push(stamp),
                _ => {}
            }
        });
        self.journal.iter_mut().for_each(FlightLogger::record_ticks);
        learned
    }
}

/// A scenario's vehicles and fleets, ready to fly. The same arguments give the same flights on the same kind of
/// processor.
pub struct ScenarioRun<'a> {
    scenario: &'a Scenario,
    seed: u64,
    fleets: BTreeMap<String, Fleet>,
    members: Vec<Member>,
}

impl<'a> ScenarioRun<'a> {
    pub fn new(scenario: &'a Scenario, seed: u64, traced: bool) -> Result<Self> {
        let mut settings = scenario.learner.clone();
        settings.seed = settings.seed.wrapping_add(seed);
        let (mut fleets, mut members) = (BTreeMap::<String, Fleet>::new(), Vec::new());
        for (vehicle, simulation) in scenario.vehicles.iter().zip(scenario.simulations(seed)) {
            let (simulation, controller) = (simulation?, &vehicle.controller);
            let (pilot, steward) =
                controller_and_manager_with_backlog(&controller.control, controller.model.clone(), 1)?;
            let (mut fleet, spec) = (controller.onboard.fleet(&controller.control)?, &steward.factory().spec);
            // As at the service, unlike vehicles learn apart.
            let origin = controller.origin()?;
            while !controller.onboard.accept_unlike
                && fleets.get(&fleet).is_some_and(|other| !other.origin.is_like(&origin))
            {
                fleet.push('+');
            }
            if let Some(joined) = fleets.get(&fleet).filter(|_| steward.is_training()) {
                spec.check_joins(&joined.spec)
                    .with_context(|| format!("{} does not fit the fleet {fleet}", vehicle.name))?;
            } else if steward.is_training() {
                let learner = Learner::new(spec, &settings, controller.model.clone())?;
                fleets.insert(fleet.clone(), Fleet { spec: spec.clone(), origin, learner, published: VecDeque::new() });
            }
            members.push(Member {
                source: Source { vehicle: vehicle.name.as_str().into(), connection: members.len() as u64 },
                stride: traced.then(|| Trace::stride(vehicle.setup.seconds, simulation.period())),
                joins_at: vehicle.joins_at,
                simulation,
                cockpit: ControlLoop::new(pilot).0,
                steward,
                journal: None,
                fleet,
                offered: 0.0,
                ticks: 0,
                trace: Trace::default(),
            });
        }
        Ok(Self { scenario, seed, fleets, members })
    }

    /// Records the first vehicle's flight to the new file `path`, and the others' beside it under numbered names.
    pub fn record(&mut self, path: &Path) -> Result<()> {
        for (index, (vehicle, member)) in self.scenario.vehicles.iter().zip(&mut self.members).enumerate() {
            let path = if index == 0 { path.into() } else { files::free_name(path) };
            let recorder = Recorder::create_within(&path, WhenFull::Wait, vehicle.controller.onboard.quota(None))?;
            let mut configuration = vehicle.controller.clone();
            configuration.onboard.name = vehicle.name.clone();
            member.journal = Some(FlightLogger::begin(recorder, &configuration, &mut member.cockpit)?);
        }
        Ok(())
    }

    /// Flies to the end. Each sample passes through `uplink`, with its vehicle's place in the scenario.
    pub fn fly(&mut self, mut uplink: impl FnMut(usize, &mut Sample)) -> Result<()> {
        while let Some(now) = self.members.iter().filter_map(Member::time).min_by(f64::total_cmp) {
            for member in self.members.iter_mut().filter(|member| member.time() == Some(now)) {
                let fleet = if member.steward.is_training() { self.fleets.get_mut(&member.fleet) } else { None };
                member.tick(fleet, &mut uplink)?;
            }
        }
        Ok(())
    }

    pub fn learners(&self) -> impl Iterator<Item = &Learner> {
        self.fleets.values().map(|fleet| &fleet.learner)
    }

    /// One for each vehicle.
    pub fn flights(self) -> Result<Vec<Flight>> {
        let Self { scenario, seed, fleets, members } = self;
        let flight = |(vehicle, member): (&Vehicle, Member)| {
            let lost = member.journal.map_or(Ok(0), FlightLogger::finish)?;
            ensure!(lost == 0, "{lost} records of {} are not in its log", vehicle.name);
            let (law, score) = (&vehicle.controller.control.law, member.simulation.score());
            Ok(Flight {
                outcome: Outcome::new(scenario, vehicle, law, seed, score, member.trace.swaps.len()),
                trace: member.trace,
                model: fleets.get(&member.fleet).and_then(|fleet| fleet.published.back()).map(|(_, file)| file.clone()),
            })
        };
        scenario.vehicles.iter().zip(members).map(flight).collect()
    }
}

/// One flight for each vehicle.
pub fn fly(scenario: &Scenario, seed: u64, traced: bool) -> Result<Vec<Flight>> {
    let mut run = ScenarioRun::new(scenario, seed, traced)?;
    run.fly(|_, _| {})?;
    run.flights()
}
