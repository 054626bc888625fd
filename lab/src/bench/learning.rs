//! The measures of the networks and of the service's learner.

use std::hint::black_box;

use anyhow::Result;
use dmrac_control::Spec;
use dmrac_control::adaptation::label::{PERIOD, Sample};
use dmrac_control::adaptation::network::{Layer, Network};
use dmrac_control::adaptation::spec::{ChannelSpec, InputSpec, Labels};
use dmrac_control::signal::States;
use dmrac_learn::features::{Learner, Settings, Source};

use super::{Times, wave};

/// `widths` begins with the inputs.
pub fn forward(widths: &[usize]) -> Times {
    let layer = |pair: &[usize]| {
        let values = (0..(pair[0] + 1) * pair[1]).map(|index| 0.1 * wave(index) as f32).collect();
        Layer { inputs: pair[0], outputs: pair[1], values }
    };
    let (mut network, mut times) = (Network::new(&widths.windows(2).map(layer).collect::<Vec<_>>()), Times::default());
    for call in 0..20_000 {
        let x: Vec<f32> = (0..widths[0]).map(|index| wave(call + index) as f32).collect();
        times.of(1, || black_box(network.forward(black_box(&x))[0]));
    }
    times
}

struct School {
    learner: Learner,
    spec: Spec,
    taught: usize,
}

impl School {
    fn new(inputs: usize, outputs: usize, labels: Labels, settings: &Settings) -> Result<Self> {
        let input = |index| InputSpec { name: format!("x{index}"), scale: 1.0, linear: index < 6, deep: true };
        let channels = vec![ChannelSpec { name: "residual".into(), outputs, scale: 1.0 }];
        let spec = Spec { inputs: (0..inputs).map(input).collect(), channels, labels, bayesian: true };
        Ok(Self { learner: Learner::new(&spec, settings, None)?, spec, taught: 0 })
    }

    fn teach(&mut self, times: &mut Times) {
        self.taught += 1;
        let count = self.spec.inputs.len();
        let x: States =
            (1..=count).map(|axis| (0.013 * (self.taught * (axis + 3)) as f64 + wave(axis)).sin()).collect();
        let label = (0..self.spec.outputs()).map(|at| x[at % count] * x[(at + 1) % count] + x[(at + 2) % count].abs());
        let sample = Sample { t: self.taught as f64 * PERIOD, label: label.collect(), inputs: x.clone() };
        let source = Source { vehicle: "bench".into(), connection: 0 };
        times.of(1, || self.learner.ingest(&source, &[sample]));
    }
}

/// A step includes the batch, the draw, the head's ridge regression and the update. `widths` ends with the outputs.
pub fn step(widths: &[usize], batch: usize) -> Result<Times> {
    const STEPS: usize = 500;
    let (last, mut times) = (widths.len() - 1, Times::default());
    let settings = Settings {
        layers: widths[1..last].into(),
        batch,
        learning_rate: 1e-3,
        independence: 0.0,
        ..Settings::default()
    };
    let mut school = School::new(widths[0], widths[last], Labels::Estimated, &settings)?;
    (0..2000).for_each(|_| school.teach(&mut Times::default()));
    (0..9).try_for_each(|_| times.of(STEPS, || school.learner.practise(STEPS)))?;
    Ok(times)
}

/// One more sample for a multirotor's buffer that holds 10,000, all of one vehicle.
pub fn buffer(capacity: usize) -> Result<Times> {
    let mut school = School::new(9, 6, Labels::Measured, &Settings { buffer: capacity, ..Settings::default() })?;
    let mut times = Times::default();
    while school.learner.buffered() < 10_000 {
        school.teach(&mut Times::default());
    }
    (0..2000).for_each(|_| school.teach(&mut times));
    Ok(times)
}
