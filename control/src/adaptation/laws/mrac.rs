//! The gradient law on fixed bases (thesis, chapter 5). On the constant alone it is the integrator of a PID.

use super::concurrent::Concurrent;
use super::gradient::Gradient;
use super::{Law, Memory, OutputLayer, Setup, constant_only};
use crate::adaptation::features::{Features, Radial};

pub(super) const PID: Law = Law {
    name: "pid",
    about: "the baseline with an integrator",
    memory: Memory::None,
    anticipates: false,
    features: constant_only,
    layer: |setup| Box::new(Gradient::new(setup, 1)),
};

pub(super) const STRUCTURED: Law = Law {
    name: "mrac",
    about: "MRAC on the structured basis in features.terms",
    memory: Memory::Weights,
    anticipates: false,
    features: |factory, _, _| Features::default().with_basis(factory.terms.clone()),
    layer: leaky,
};

pub(super) const LINEAR: Law = Law {
    name: "mrac-linear",
    about: "MRAC on a constant and linear terms",
    features: |factory, _, _| factory.linear_features(),
    ..STRUCTURED
};

pub(super) const RADIAL: Law = Law {
    name: "mrac-rbf",
    about: "MRAC on radial basis functions",
    features: |factory, _, gains| {
        let inputs = factory.spec.deep_inputs().count() as f64;
        let reach = gains.get("reach", 1.0, "half the side of the cube of centres, in input scales");
        let width = gains.get("width", 0.35 * inputs.sqrt(), "width of each bump, in input scales");
        Features::default().with_basis(Radial::new(&factory.spec, factory.nodes, reach, width))
    },
    ..STRUCTURED
};

pub(super) const CONCURRENT: Law = Law {
    name: "mrac-cl",
    about: "MRAC with concurrent learning, on the structured basis",
    layer: |setup| Box::new(Concurrent::new(setup)),
    ..STRUCTURED
};

fn leaky(setup: &mut Setup) -> Box<dyn OutputLayer> {
    Box::new(Gradient::new(setup, setup.layout.terms()).leaky(setup))
}
