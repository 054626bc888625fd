//! MRAC with a single hidden layer whose inner weights adapt too (Joshi, 2020, section 5.3.2).
//!
//! The estimate is `W'σ(V'x)`, and with `s = B'Pe`: `W' = Γ (σ - σ'V'x) s'` and `V' = Γᵥ x s'W'σ'`, both with
//! leakage and projection. `x` and `σ` each begin with a constant.

use nalgebra::{DMatrix, DVector, DVectorView};

use super::{Law, Memory};
use crate::adaptation::features::{Features, NormalisedInputs, low_discrepancy_points};
use crate::adaptation::layers::gradient::Gradient;
use crate::adaptation::layers::{LayerSetup, OutputLayer, Step};
use crate::math::projection::project_columns;

/// The radius of the ball on which each neuron's inner weights are projected. At that size its tanh is already a step.
const INNER_BOUND: f64 = 10.0;

pub(super) const LAW: Law = Law {
    name: "mrac-shl",
    about: "MRAC with a single hidden layer",
    memory: Memory::Weights,
    features: |context, _, _| Features::default().with_basis(NormalisedInputs::new(context.spec)),
    layer: |setup| Box::new(HiddenLayer::new(setup)),
};

struct HiddenLayer {
    outer: Gradient,
    /// `V`, with one column for each neuron.
    inner: DMatrix<f64>,
    inner_rate: f64,
    regressor: DVector<f64>,
    backpropagated: DVector<f64>,
}

impl HiddenLayer {
    fn new(setup: &mut LayerSetup) -> Self {
        let (inputs, neurons) = (setup.layout.terms(), setup.context.nodes);
        let spread = setup.gain("spread", 0.3, "size of the initial inner weights");
        Self {
            outer: Gradient::new(setup, 1 + neurons).leaky(setup),
            inner: DMatrix::from_iterator(inputs, neurons, low_discrepancy_points(neurons, inputs)) * spread,
            inner_rate: setup.gain(
                "inner_rate",
                1.0 / setup.channel.error_gain,
                "adaptation gain of the inner weights",
            ),
            regressor: DVector::from_element(1 + neurons, 1.0),
            backpropagated: DVector::zeros(neurons),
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
            let pre_activation = weights.dot(step.phi);
            let activation = pre_activation.tanh();
            let slope = 1.0 - activation * activation;
            let output_weights = self.outer.weights.row(1 + neuron);
            self.regressor[1 + neuron] = activation - slope * pre_activation;
            self.backpropagated[neuron] = slope * output_weights.tr_dot(&DVectorView::from(step.error));
            sensitivity += slope * slope * output_weights.norm_squared();
        }
        let step_size = self.outer.step_size(self.inner_rate, sensitivity * step.phi.norm_squared(), step.dt);
        self.inner.ger(step_size, step.phi, &self.backpropagated, self.outer.retained(step));
        project_columns(&mut self.inner, INNER_BOUND);
        self.outer.descend(&self.regressor, step);
    }

    fn start_from(&mut self, estimate: &[f64]) {
        self.outer.start_from(estimate);
    }

    fn weight_norm(&self) -> f64 {
        self.outer.weight_norm()
    }

    fn predict(&self, phi: &DVector<f64>, out: &mut [f64]) {
        out.fill(0.0);
        let activations = std::iter::once(1.0).chain(self.inner.column_iter().map(|weights| weights.dot(phi).tanh()));
        for (activation, output_weights) in activations.zip(self.outer.weights.row_iter()) {
            out.iter_mut().zip(&output_weights).for_each(|(out, weight)| *out += activation * weight);
        }
    }
}
