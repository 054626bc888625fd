//! A multilayer perceptron in `f32`, on the processor.

use candle_core::{Device, Result, Tensor, Var, bail};
use candle_nn::Module;
use dmrac_control::adaptation::network::Layer;
use rand::Rng;

use crate::dense::{Activation, Dense};
use crate::{noise, tensor};

/// Dense layers in a chain. The last dimension of the input holds one sample, and any others count samples.
///
/// `backward()` gives gradients for [`Self::vars`], and for the input too if that is a `Var` or was computed from one.
/// It gives no second derivatives. To make the network Bayesian, train it with [`crate::BayesByBackprop`].
#[derive(Debug)]
pub struct Mlp {
    /// One for each layer: a row of weights for each of its inputs, and then a row of biases.
    parameters: Vec<Var>,
    hidden: Activation,
    output: Activation,
}

impl Mlp {
    /// `widths` is the number of inputs and then the width of each layer. The last layer has the `output` activation.
    /// The weights and biases start normally distributed, with a variance of one over the layer's number of inputs.
    pub fn new(widths: &[usize], hidden: Activation, output: Activation, random: &mut impl Rng) -> Result<Self> {
        let layer = |&[inputs, outputs]: &[usize; 2]| {
            let values = noise::standard_normal((inputs + 1) * outputs, random);
            Layer { inputs, outputs, values: values.iter().map(|value| value / (inputs as f32).sqrt()).collect() }
        };
        Self::from_layers(&widths.array_windows().map(layer).collect::<Vec<_>>(), hidden, output)
    }

    /// A network that starts with a copy of these weights.
    pub fn from_layers(layers: &[Layer], hidden: Activation, output: Activation) -> Result<Self> {
        let sized = |layer: &Layer| {
            layer.inputs > 0 && layer.outputs > 0 && layer.values.len() == (layer.inputs + 1) * layer.outputs
        };
        if layers.is_empty() || !layers.iter().all(sized) {
            bail!("a network needs at least one layer, and each layer needs inputs, outputs and all its weights");
        }
        if layers.array_windows().any(|[first, second]| first.outputs != second.inputs) {
            bail!("each layer must take as many inputs as the layer before it has outputs");
        }
        let variable = |layer: &Layer| Var::from_slice(&layer.values, (layer.inputs + 1, layer.outputs), &Device::Cpu);
        Ok(Self { parameters: layers.iter().map(variable).collect::<Result<_>>()?, hidden, output })
    }

    /// The trainable variables, for an optimiser. They share their values with the network.
    pub fn vars(&self) -> Vec<Var> {
        self.parameters.clone()
    }

    /// A copy of the present weights, in the form that model files and the flight network use.
    pub fn layers(&self) -> Result<Vec<Layer>> {
        self.layers_with(self.parameters.iter().map(|var| tensor::to_vec(var)).collect::<Result<_>>()?)
    }

    /// Layers of this network's shape with other `values`, which are in the order and layout of [`Self::vars`].
    pub fn layers_with(&self, values: Vec<Vec<f32>>) -> Result<Vec<Layer>> {
        if !values.iter().map(Vec::len).eq(self.parameters.iter().map(|var| var.elem_count())) {
            bail!("the values are for a network of another shape");
        }
        let layer =
            |(var, values): (&Var, Vec<f32>)| Ok(Layer { inputs: var.dim(0)? - 1, outputs: var.dim(1)?, values });
        self.parameters.iter().zip(values).map(layer).collect()
    }
}

impl Module for Mlp {
    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        let mut x = x.contiguous()?;
        for (index, parameters) in self.parameters.iter().enumerate() {
            let activation = if index + 1 == self.parameters.len() { self.output } else { self.hidden };
            x = x.apply_op2(parameters, Dense(activation))?;
        }
        Ok(x)
    }
}
