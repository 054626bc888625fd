//! Flies a scenario in one process and in virtual time, with the daemons' own tick, learner and codec.

use std::collections::{BTreeMap, VecDeque};

use anyhow::{Context, Result};
use dmrac_control::Spec;
use dmrac_control::label::Sample;
use dmrac_offboard::Learner;
use dmrac_onboard::flight_log::Line;
use dmrac_onboard::{Event, Pilot, Steward, crew};
use dmrac_proto::{model_file, v1};
use dmrac_sim_bridge::Simulation;
use dmrac_sim_bridge::score::{Score, Truth};
use prost::Message;
use serde::Serialize;

use crate::scenario::{Scenario, Vehicle};

/// Seconds of flight from the start of a round of training until its model reaches the vehicles.
const MODEL_LATENCY: f64 = 0.25;
/// A trace has a row this often, in seconds, unless that would make more than `MAX_ROWS`.
const TRACE_PERIOD: f64 = 0.02;
const MAX_ROWS: f64 = 6000.0;

/// How one vehicle's flight went.
#[derive(Clone, Debug, Serialize)]
pub struct Outcome {
    pub scenario: String,
    pub vehicle: String,
    pub law: String,
    pub seed: u64,
    #[serde(flatten)]
    pub score: Score,
    pub models_installed: usize,
    /// Of the errors.
    pub unit: &'static str,
}

impl Outcome {
    pub fn new(
        scenario: &Scenario,
        vehicle: &Vehicle,
        law: &str,
        seed: u64,
        score: Score,
        models_installed: usize,
    ) -> Self {
        let (scenario, unit) = (scenario.name.clone(), vehicle.unit());
        Self { scenario, vehicle: vehicle.name.clone(), law: law.into(), seed, score, models_installed, unit }
    }
}

/// A flight over time, for a report.
#[derive(Clone, Debug, Default)]
pub struct Trace {
    pub truth: Vec<Truth>,
    pub control: Vec<Line>,
    /// When each model was installed.
    pub swaps: Vec<f64>,
}

impl Trace {
    /// The rows to keep of a flight of `seconds` with this tick `period`: one in so many.
    pub fn stride(seconds: f64, period: f64) -> usize {
        (TRACE_PERIOD.max(seconds / MAX_ROWS) / period).round().max(1.0) as usize
    }
}

pub struct Flight {
    pub outcome: Outcome,
    pub trace: Trace,
    /// The file of the last model that the vehicle's fleet published.
    pub model: Option<Vec<u8>>,
}

struct Fleet {
    spec: Spec,
    learner: Learner,
    /// The last model file that has arrived and those on their way, each with its time of arrival.
    published: VecDeque<(f64, Vec<u8>)>,
}

impl Fleet {
    fn learn(&mut self, source: usize, sample: Sample, now: f64) -> Result<()> {
        let message = v1::Batch::from_iter([sample]).encode_to_vec();
        self.learner.ingest(source as u64, &v1::Batch::decode(&message[..])?.checked_samples(&self.spec)?);
        if let Some(model) = self.learner.train()?.and_then(|round| round.published) {
            while self.published.get(1).is_some_and(|(arrival, _)| *arrival <= now) {
                self.published.pop_front();
            }
            self.published.push_back((now + MODEL_LATENCY, model_file::encode(&model)?));
        }
        Ok(())
    }
}

struct Member {
    simulation: Simulation,
    pilot: Pilot,
    steward: Steward,
    fleet: String,
    /// When the last model that it was offered arrived.
    offered: f64,
    /// With a stride, one tick in so many is traced.
    stride: Option<usize>,
    ticks: usize,
    trace: Trace,
}

impl Member {
    fn tick(&mut self, index: usize, mut fleet: Option<&mut Fleet>) -> Result<()> {
        let now = self.simulation.time();
        let traced = self.stride.is_some_and(|stride| self.ticks.is_multiple_of(stride));
        self.ticks += 1;
        if traced {
            self.trace.truth.push(self.simulation.truth());
        }
        if let Some(Ok(command)) = self.simulation.measure().map(|(stamp, input)| self.pilot.tick(stamp, &input)) {
            self.simulation.command(&command)?;
        }
        self.simulation.advance();

        let arrived = fleet.as_ref().and_then(|fleet| fleet.published.iter().rfind(|(arrival, _)| *arrival <= now));
        if let Some((arrival, file)) = arrived.filter(|(arrival, _)| *arrival > self.offered) {
            self.offered = *arrival;
            self.steward.offer(file)?;
        }
        let mut learned = Ok(());
        self.steward.poll(|event| match event {
            Event::Tick(record) if traced => self.trace.control.push(record.into()),
            Event::Sample(sample) => {
                learned = fleet.as_mut().map_or(Ok(()), |fleet| fleet.learn(index, sample.clone(), now))
            }
            Event::Installed { stamp, .. } => self.trace.swaps.push(stamp),
            _ => {}
        });
        learned
    }
}

/// One flight for each vehicle. The same arguments give the same bytes on the same kind of processor.
pub fn fly(scenario: &Scenario, seed: u64, traced: bool) -> Result<Vec<Flight>> {
    let settings = dmrac_offboard::learner::Settings {
        seed: scenario.learner.seed.wrapping_add(seed),
        ..scenario.learner.clone()
    };
    let mut fleets: BTreeMap<String, Fleet> = BTreeMap::new();
    let mut members = Vec::new();
    for (vehicle, simulation) in scenario.vehicles.iter().zip(scenario.simulations(seed)) {
        let (simulation, controller) = (simulation?, &vehicle.controller);
        let (pilot, steward) = crew(&controller.control, controller.model.clone())?;
        let (fleet, spec) = (controller.onboard.fleet(&controller.control)?, &steward.blueprint().spec);
        if let Some(joined) = fleets.get(&fleet).filter(|_| steward.is_training()) {
            spec.check_joins(&joined.spec)
                .with_context(|| format!("{} does not fit the fleet {fleet}", vehicle.name))?;
        } else if steward.is_training() {
            let learner = Learner::new(spec, &settings, controller.model.clone())?;
            fleets.insert(fleet.clone(), Fleet { spec: spec.clone(), learner, published: VecDeque::new() });
        }
        let stride = traced.then(|| Trace::stride(vehicle.setup.seconds, simulation.period()));
        members.push(Member {
            simulation,
            pilot,
            steward,
            fleet,
            offered: 0.0,
            stride,
            ticks: 0,
            trace: Trace::default(),
        });
    }

    loop {
        let flying = members.iter_mut().enumerate().filter(|(_, member)| !member.simulation.is_over());
        let Some((index, member)) = flying.min_by(|a, b| a.1.simulation.time().total_cmp(&b.1.simulation.time()))
        else {
            break;
        };
        let fleet = if member.steward.is_training() { fleets.get_mut(&member.fleet) } else { None };
        member.tick(index, fleet)?;
    }

    let flight = |(vehicle, member): (&Vehicle, Member)| Flight {
        outcome: Outcome::new(
            scenario,
            vehicle,
            &vehicle.controller.control.law,
            seed,
            member.simulation.score(),
            member.trace.swaps.len(),
        ),
        trace: member.trace,
        model: fleets.get(&member.fleet).and_then(|fleet| fleet.published.back()).map(|(_, file)| file.clone()),
    };
    Ok(scenario.vehicles.iter().zip(members).map(flight).collect())
}
