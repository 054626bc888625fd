//! Converts between the gRPC messages and the controller's types.

use anyhow::{Context, Result, bail, ensure};
use dmrac_control::adaptation::label::Sample;
use dmrac_control::adaptation::origin::{Nominal, Origin};
use dmrac_control::adaptation::spec::{ChannelSpec, InputSpec, Labels};
use dmrac_control::{Spec, check};

use crate::{MAX_BATCH, MAX_VERDICTS, v1};

/// A label is discarded if it exceeds this many times its channel's scale. No vehicle could fly with such a residual.
const MAX_LABEL: f64 = 1e3;

/// Checks that the name of a vehicle or a fleet is safe to use as a file name.
pub fn check_name(key: &str, name: &str) -> Result<()> {
    let safe = name.chars().all(|letter| letter.is_ascii_alphanumeric() || "-_.".contains(letter));
    ensure!(
        safe && (1..=64).contains(&name.len()) && !name.starts_with('.'),
        "{key}: {name:.80?} must be 1 to 64 letters, digits, '-', '_' or '.', and not begin with '.'"
    );
    Ok(())
}

impl From<&Spec> for v1::Spec {
    fn from(spec: &Spec) -> Self {
        let input = |InputSpec { name, scale, linear, deep }| v1::spec::Input { name, scale, linear, deep };
        let channel = |ChannelSpec { name, outputs, scale }| v1::spec::Channel { name, outputs: outputs as u32, scale };
        let labels = match spec.labels {
            Labels::Measured => v1::spec::Labels::Measured,
            Labels::Estimated => v1::spec::Labels::Estimated,
        };
        Self {
            inputs: spec.inputs.iter().cloned().map(input).collect(),
            channels: spec.channels.iter().cloned().map(channel).collect(),
            labels: labels.into(),
            bayesian: spec.bayesian,
        }
    }
}

impl From<Origin> for v1::Origin {
    fn from(Origin { simulated, vehicle }: Origin) -> Self {
        use v1::origin::{Linear, Multirotor, Vehicle};
        let vehicle = match vehicle {
            Nominal::Multirotor { mass, max_thrust, command } => {
                Vehicle::Multirotor(Multirotor { mass, max_thrust, command })
            }
            Nominal::Linear { a, b } => Vehicle::Linear(Linear { a, b }),
        };
        Self { simulated, vehicle: Some(vehicle) }
    }
}

impl v1::Hello {
    pub fn checked_origin(&self) -> Result<Option<Origin>> {
        use v1::origin::{Linear, Multirotor, Vehicle};
        let Some(v1::Origin { simulated, vehicle }) = self.origin.clone() else { return Ok(None) };
        let vehicle = match vehicle.context("origin.vehicle: missing or unknown")? {
            Vehicle::Multirotor(Multirotor { mass, max_thrust, command }) => {
                Nominal::Multirotor { mass, max_thrust, command }
            }
            Vehicle::Linear(Linear { a, b }) => Nominal::Linear { a, b },
        };
        let origin = Origin { simulated, vehicle };
        origin.check().map(|()| Some(origin))
    }

    /// Checks the names, and returns the specification.
    pub fn checked_spec(&self) -> Result<Spec> {
        check_name("vehicle", &self.vehicle)?;
        check_name("fleet", &self.fleet)?;
        let wire = self.spec.clone().context("spec: missing")?;
        let input = |v1::spec::Input { name, scale, linear, deep }| InputSpec { name, scale, linear, deep };
        let channel =
            |v1::spec::Channel { name, outputs, scale }| ChannelSpec { name, outputs: outputs as usize, scale };
        let spec = Spec {
            labels: match wire.labels() {
                v1::spec::Labels::Measured => Labels::Measured,
                v1::spec::Labels::Estimated => Labels::Estimated,
                v1::spec::Labels::Unspecified => bail!("spec.labels: missing or unknown"),
            },
            inputs: wire.inputs.into_iter().map(input).collect(),
            channels: wire.channels.into_iter().map(channel).collect(),
            bayesian: wire.bayesian,
        };
        check::under("spec", spec.check()).map(|()| spec)
    }
}

impl FromIterator<Sample> for v1::Batch {
    fn from_iter<I: IntoIterator<Item = Sample>>(samples: I) -> Self {
        let wire =
            |sample: Sample| v1::Sample { t: sample.t, inputs: sample.inputs.to_vec(), label: sample.label.to_vec() };
        Self { samples: samples.into_iter().map(wire).collect(), ..Self::default() }
    }
}

impl v1::Batch {
    /// The samples that are fit to learn from. A wrong length is an error. An implausible value only discards its
    /// sample.
    pub fn checked_samples(&self, spec: &Spec) -> Result<Vec<Sample>> {
        ensure!(
            self.samples.len() <= MAX_BATCH,
            "a batch holds at most {MAX_BATCH} samples, not {}",
            self.samples.len()
        );
        ensure!(self.verdicts.len() <= MAX_VERDICTS, "a batch holds at most {MAX_VERDICTS} verdicts");
        let shape = (spec.inputs.len(), spec.outputs());
        let mut samples = Vec::with_capacity(self.samples.len());
        for v1::Sample { t, inputs, label } in &self.samples {
            ensure!((inputs.len(), label.len()) == shape, "a sample needs {} inputs and {} labels", shape.0, shape.1);
            let plausible =
                label.iter().zip(spec.output_scales()).all(|(label, scale)| label.abs() <= MAX_LABEL * scale);
            if plausible && inputs.iter().chain([t]).all(|value| value.abs() <= check::HUGE) {
                samples.push(Sample {
                    t: *t,
                    inputs: inputs.iter().copied().collect(),
                    label: label.iter().copied().collect(),
                });
            }
        }
        Ok(samples)
    }
}
