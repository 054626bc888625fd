//! Times the flight network, the training step and the sample buffer, on synthetic data.

use std::hint::black_box;

use anyhow::Result;
use dmrac_control::Spec;
use dmrac_control::adaptation::label::{PERIOD, Sample};
use dmrac_control::adaptation::network::{Layer, Network};
use dmrac_control::adaptation::spec::{ChannelSpec, InputSpec, Labels};
use dmrac_control::signal::States;
use dmrac_learn::features::{Learner, Settings, Source};

use super::{Times, wave};

/// The shape of a multirotor's default model: nine inputs, of which the first six are also linear terms, and three
/// outputs each for the force and the rotation.
const MULTIROTOR_INPUTS: usize = 9;
const LINEAR_INPUTS: usize = 6;
const MULTIROTOR_CHANNELS: &[usize] = &[3, 3];

/// One forward pass of the flight network. `widths` begins with the number of inputs.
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

/// A learner, and one synthetic vehicle that sends it samples.
struct Workload {
    learner: Learner,
    spec: Spec,
    samples_sent: usize,
}

impl Workload {
    /// `channels` gives the number of outputs of each channel.
    fn new(inputs: usize, channels: &[usize], labels: Labels, settings: &Settings) -> Result<Self> {
        let input = |at| InputSpec { name: format!("x{at}"), scale: 1.0, linear: at < LINEAR_INPUTS, deep: true };
        let channel =
            |(at, outputs): (usize, &usize)| ChannelSpec { name: format!("y{at}"), outputs: *outputs, scale: 1.0 };
        let channels = channels.iter().enumerate().map(channel).collect();
        let spec = Spec { inputs: (0..inputs).map(input).collect(), channels, labels, bayesian: true };
        Ok(Self { learner: Learner::new(&spec, settings, None)?, spec, samples_sent: 0 })
    }

    /// Sends the next sample, and records how long the learner took to admit it.
    fn send_sample(&mut self, times: &mut Times) {
        self.samples_sent += 1;
        let count = self.spec.inputs.len();
        let x: States =
            (1..=count).map(|axis| (0.013 * (self.samples_sent * (axis + 3)) as f64 + wave(axis)).sin()).collect();
        let label = (0..self.spec.outputs()).map(|at| x[at % count] * x[(at + 1) % count] + x[(at + 2) % count].abs());
        let sample = Sample { t: self.samples_sent as f64 * PERIOD, label: label.collect(), inputs: x.clone() };
        let source = Source { vehicle: "bench".into(), connection: 0 };
        times.of(1, || self.learner.ingest(&source, &[sample]));
    }

    /// Sends 100 s of flight, and then times training steps on it. A step includes the choice of the batch, the draw of
    /// the weights, the ridge regression of the output layer, the gradient and the update.
    fn time_steps(mut self) -> Result<Times> {
        const STEPS: usize = 500;
        let mut times = Times::default();
        (0..2000).for_each(|_| self.send_sample(&mut Times::default()));
        (0..9).try_for_each(|_| times.of(STEPS, || self.learner.take_steps(STEPS)))?;
        Ok(times)
    }
}

/// The training step of the default law on a multirotor, with the default network and settings. The labels are
/// measured, and each step takes one whole segment of 20 s and solves that segment's own output layer. Every sample is
/// admitted, so the segments are as large as they can be.
pub fn default_step() -> Result<Times> {
    let settings = Settings { independence: 0.0, ..Settings::default() };
    Workload::new(MULTIROTOR_INPUTS, MULTIROTOR_CHANNELS, Labels::Measured, &settings)?.time_steps()
}

/// The training step of the thesis's laws, in which all samples share one output layer. `widths` begins with the number
/// of inputs and ends with the number of outputs.
pub fn step(widths: &[usize], batch: usize) -> Result<Times> {
    let last = widths.len() - 1;
    let layers = widths[1..last].into();
    let settings = Settings { layers, batch, learning_rate: 1e-3, independence: 0.0, ..Settings::default() };
    Workload::new(widths[0], &widths[last..], Labels::Estimated, &settings)?.time_steps()
}

/// Admitting one more sample to a multirotor's buffer that holds 10,000, all from one vehicle.
pub fn buffer(capacity: usize) -> Result<Times> {
    let settings = Settings { buffer: capacity, ..Settings::default() };
    let mut workload = Workload::new(MULTIROTOR_INPUTS, MULTIROTOR_CHANNELS, Labels::Measured, &settings)?;
    let mut times = Times::default();
    while workload.learner.buffered() < 10_000 {
        workload.send_sample(&mut Times::default());
    }
    (0..2000).for_each(|_| workload.send_sample(&mut times));
    Ok(times)
}
