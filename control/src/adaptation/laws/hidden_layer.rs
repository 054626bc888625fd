//! MRAC with a single hidden layer whose inner weights adapt too (thesis, 5.3.2).
//!
//! The estimate is `W'σ(V'x)`, and with `s = B'Pe`: `W' = Γ (σ - σ'V'x) s'` and `V' = Γᵥ x s'W'σ'`, both with
//! leakage and projection. `x` and `σ` each begin with a constant.

use nalgebra::{DMatrix, DVector, DVectorView};

use super::gradient::Gradient;
use super::{Law, Memory, OutputLayer, Setup, Step};
use crate::adaptation::features::{Features, Local, spread_evenly};
use crate::math::projection::project_columns;

/// The radius of the projection set of each neuron's inner weights.
const INNER_BOUND: f64 = 10.0;

pub(super) const LAW: Law = Law {
    name: "mrac-shl",
    about: "MRAC with a single hidden layer",
    memory: Memory::Weights,
    anticipates: false,
    features: |factory, _, _| Features::default().with_basis(Local::new(&factory.spec)),
    layer: |setup| Box::new(HiddenLayer::new(setup)),
};

struct HiddenLayer {
    outer: Gradient,
    /// One column for each neuron.
    inner: DMatrix<f64>,
    inner_rate: f64,
    regressor: DVector<f64>,
    pull: DVector<f64>,
}

impl HiddenLayer {
    fn new(setup: &mut Setup) -> Self {
        let (inputs, neurons) = (setup.layout.terms(), setup.factory.nodes);
        let spread = setup.gain("spread", 0.3, "size of the first inner weights");
        Self {
            outer: Gradient::new(setup, 1 + neurons).leaky(setup),
            inner: DMatrix::from_iterator(inputs, neurons, spread_evenly(neurons, inputs)) * spread,
            inner_rate: setup.gain(
                "inner_rate",
                1.0 / setup.channel.error_gain,
                "adaptation gain of the inner weights",
            ),
            regressor: DVector::from_element(1 + neurons, 1.0),
            pull: DVector::zeros(neurons),
        }
    }
}

impl OutputLayer for HiddenLayer {
    fn update(&mut self, step: &Step) {
        if !step.adapt {
            return;
        }
        let mut sensitivity = 0.0;
        for (neuron, weights) in self.inner.column_iter().enumerate() {
            let drive = weights.dot(step.phi);
            let activation = drive.tanh();
            let slope = 1.0 - activation * activation;
            let onward = self.outer.weights.row(1 + neuron);
            self.regressor[1 + neuron] = activation - slope * drive;
            self.pull[neuron] = slope * onward.tr_dot(&DVectorView::from(step.error));
            sensitivity += slope * slope * onward.norm_squared();
        }
        let stride = self.outer.stride(self.inner_rate, sensitivity * step.phi.norm_squared(), step.dt);
        self.inner.ger(stride, step.phi, &self.pull, self.outer.retained(step));
        project_columns(&mut self.inner, INNER_BOUND);
        self.outer.descend(&self.regressor, step);
    }

    fn start_from(&mut self, estimate: &[f64]) {
        self.outer.start_from(estimate);
    }

    fn size(&self) -> f64 {
        self.outer.size()
    }

    fn predict(&self, phi: &DVector<f64>, out: &mut [f64]) {
        out.fill(0.0);
        let activations = std::iter::once(1.0).chain(self.inner.column_iter().map(|weights| weights.dot(phi).tanh()));
        for (activation, onward) in activations.zip(self.outer.weights.row_iter()) {
            out.iter_mut().zip(&onward).for_each(|(out, weight)| *out += activation * weight);
        }
    }
}
