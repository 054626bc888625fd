//! Times the code that really runs: the tick in a closed loop, the flight network, and the service's learner.

use std::hint::black_box;
use std::time::Instant;

use anyhow::{Context, Result};
use dmrac_control::Spec;
use dmrac_control::label::{PERIOD, Sample};
use dmrac_control::law::LAWS;
use dmrac_control::network::{Layer, Network};
use dmrac_control::spec::{ChannelSpec, InputSpec, Labels};
use dmrac_offboard::learner::{Learner, Settings};
use dmrac_onboard::crew;
use dmrac_proto::model_file;
use serde::Serialize;

use crate::Scenario;
use crate::flight::fly;

/// The network of the thesis's Table 7.1, with 12 inputs.
const INPUTS: usize = 12;
const LAYERS: [usize; 3] = [100, 200, 100];

#[derive(Serialize)]
pub struct Measure {
    pub name: String,
    /// The median.
    pub microseconds: f64,
    /// Only where each call is timed on its own.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub p999_microseconds: Option<f64>,
}

impl Measure {
    fn of(name: String, mut times: Vec<f64>) -> Self {
        times.sort_by(f64::total_cmp);
        let at = |share: f64| times[(share * times.len() as f64) as usize];
        Self { name, microseconds: at(0.5), p999_microseconds: (times.len() >= 1000).then(|| at(0.999)) }
    }
}

fn timed<T>(times: &mut Vec<f64>, calls: usize, work: impl FnOnce() -> T) -> T {
    let start = Instant::now();
    let result = work();
    times.push(start.elapsed().as_secs_f64() * 1e6 / calls as f64);
    result
}

/// A deep law flies the model that it learned on an earlier flight.
fn tick(scenario: &Scenario) -> Result<Vec<f64>> {
    let model = fly(scenario, 0, false)?.swap_remove(0).model.map(|file| model_file::decode(&file)).transpose()?;
    let (mut pilot, mut steward) = crew(&scenario.vehicles[0].controller.control, model)?;
    let mut simulation = scenario.simulations(1).next().context("the scenario has no vehicle")??;
    let mut times = Vec::new();
    while !simulation.is_over() {
        if let Some((stamp, input)) = simulation.measure()
            && let Ok(command) = timed(&mut times, 1, || pilot.tick(stamp, &input))
        {
            simulation.command(&command)?;
        }
        simulation.advance();
        steward.poll(|_| {});
    }
    Ok(times)
}

fn wave(index: usize) -> f64 {
    (1.7 * index as f64).sin()
}

fn forward() -> Vec<f64> {
    let layer = |(inputs, outputs): (usize, usize)| Layer {
        inputs,
        outputs,
        values: (0..(inputs + 1) * outputs).map(|index| 0.1 * wave(index) as f32).collect(),
    };
    let mut network = Network::new(&std::iter::once(INPUTS).chain(LAYERS).zip(LAYERS).map(layer).collect::<Vec<_>>());
    let mut times = Vec::new();
    for call in 0..20_000 {
        let x: [f32; INPUTS] = std::array::from_fn(|index| wave(call + index) as f32);
        timed(&mut times, 1, || black_box(network.forward(black_box(&x))[0]));
    }
    times
}

/// Whole rounds, divided by their steps. A step includes the batch, the head's ridge regression and the update.
fn train() -> Result<Vec<f64>> {
    const FRESH: usize = 100;
    const STEPS_PER_SAMPLE: usize = 4;
    let input = |index| InputSpec { name: format!("x{index}"), scale: 1.0, linear: false, deep: true };
    let channels = vec![ChannelSpec { name: "residual".into(), outputs: 3, scale: 1.0 }];
    let spec = Spec { inputs: (0..INPUTS).map(input).collect(), channels, labels: Labels::Estimated, bayesian: true };
    let settings = Settings {
        layers: LAYERS.into(),
        batch: 50,
        steps_per_sample: STEPS_PER_SAMPLE as f64,
        independence: 0.0,
        ..Settings::default()
    };
    let mut learner = Learner::new(&spec, &settings, None)?;
    let sample = |index: usize| {
        let inputs: dmrac_control::signal::States = (1..=INPUTS).map(|axis| wave(index * axis)).collect();
        Sample {
            t: index as f64 * PERIOD,
            label: inputs.chunks(4).map(|part| part[0] * part[1] + part[2].abs()).collect(),
            inputs,
        }
    };
    let mut times = Vec::new();
    for round in 0..5 {
        learner.ingest(0, &(round * FRESH..(round + 1) * FRESH).map(sample).collect::<Vec<_>>());
        timed(&mut times, FRESH * STEPS_PER_SAMPLE, || learner.train())?;
    }
    Ok(times)
}

/// Calls `report` with each measure as it is taken.
pub fn run(mut report: impl FnMut(Measure) -> Result<()>) -> Result<()> {
    for (kind, preset) in [("multirotor", "fan"), ("linear", "wing-rock")] {
        let scenario = Scenario::load(preset, &|_| Ok(()))?;
        for law in LAWS {
            report(Measure::of(format!("tick/{kind}/{}", law.name), tick(&scenario.with_law(law.name))?))?;
        }
    }
    report(Measure::of("forward/12-100-200-100".into(), forward()))?;
    report(Measure::of("train/12-100-200-100-3/batch-50/bayesian".into(), train()?))
}
