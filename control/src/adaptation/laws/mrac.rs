//! The gradient law on fixed bases (Joshi, 2020, chapter 5). On the constant alone, it is the integrator of a PID.

use super::{Law, Memory, constant_only};
use crate::adaptation::features::{Features, Radial};
use crate::adaptation::layers::concurrent::Concurrent;
use crate::adaptation::layers::gradient::Gradient;
use crate::adaptation::layers::{LayerSetup, OutputLayer};

pub(super) const PID: Law = Law {
    name: "pid",
    about: "the tracking controller with an integrator",
    memory: Memory::Constant,
    features: constant_only,
    layer: |setup| Box::new(Gradient::new(setup, 1)),
};

pub(super) const STRUCTURED: Law = Law {
    name: "mrac",
    about: "MRAC on the structured basis in features.terms",
    memory: Memory::Weights,
    features: |context, _, _| Features::default().with_basis(context.terms.clone()),
    layer: leaky,
};

pub(super) const LINEAR: Law = Law {
    name: "mrac-linear",
    about: "MRAC on a constant and linear terms",
    features: |context, _, _| context.linear_features(),
    ..STRUCTURED
};

pub(super) const RADIAL: Law = Law {
    name: "mrac-rbf",
    about: "MRAC on radial basis functions",
    features: |context, _, gains| {
        let inputs = context.spec.deep_inputs().count() as f64;
        let reach = gains.get("reach", 1.0, "half the side of the cube that holds the centres, in input scales");
        let width = gains.get("width", 0.35 * inputs.sqrt(), "width of each Gaussian, in input scales");
        Features::default().with_basis(Radial::new(context.spec, context.nodes, reach, width))
    },
    ..STRUCTURED
};

pub(super) const CONCURRENT: Law = Law {
    name: "mrac-cl",
    about: "MRAC with concurrent learning, on the structured basis",
    layer: |setup| Box::new(Concurrent::new(setup)),
    ..STRUCTURED
};

fn leaky(setup: &mut LayerSetup) -> Box<dyn OutputLayer> {
    Box::new(Gradient::new(setup, setup.layout.terms()).leaky(setup))
}
