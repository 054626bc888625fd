//! A dense layer, `y = activation(x·W + b)`, as one candle operation.
//!
//! In plain candle operations the layer makes several passes over its outputs, with a scalar `tanh`. `docs/learning.md`
//! gives the measured gain of fusing them. The fused layer also uses exactly the `tanh` that the vehicle flies with.

use candle_core::{CpuStorage, CustomOp2, Device, Layout, Result, Shape, Tensor, bail};
use dmrac_control::adaptation::network::tanh_in_place;
use dmrac_control::vectorised;

use crate::matmul::{columns, multiply, multiply_into};
use crate::tensor::{slice, with_values};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Activation {
    Identity,
    Tanh,
    Relu,
}

impl Activation {
    fn apply(self, values: &mut [f32]) {
        match self {
            Self::Identity => {}
            Self::Tanh => tanh_in_place(values),
            Self::Relu => values.iter_mut().for_each(|value| *value = value.max(0.0)),
        }
    }

    /// Turns the gradient with respect to the outputs `y` into that with respect to the activation's arguments.
    fn backward(self, y: &[f32], y_gradient: &[f32]) -> Vec<f32> {
        let mut gradient = y_gradient.to_vec();
        match self {
            Self::Identity => {}
            Self::Tanh => vectorised!(for (gradient, y) in gradient.iter_mut().zip(y) {
                *gradient *= 1.0 - y * y;
            }),
            Self::Relu => vectorised!(for (gradient, y) in gradient.iter_mut().zip(y) {
                *gradient = if *y > 0.0 { *gradient } else { 0.0 };
            }),
        }
        gradient
    }
}

/// The first argument is `x`, whose last dimension holds the inputs. The second holds the rows of `W` and then `b`.
///
/// candle stores matrices by rows and the products here read them by columns, so each product is written transposed.
pub struct Dense(pub Activation);

impl CustomOp2 for Dense {
    fn name(&self) -> &'static str {
        "dense"
    }

    fn cpu_fwd(
        &self,
        x: &CpuStorage,
        x_layout: &Layout,
        parameters: &CpuStorage,
        layout: &Layout,
    ) -> Result<(CpuStorage, Shape)> {
        let (rows, outputs) = layout.shape().dims2()?;
        let (inputs, mut shape) = (rows - 1, x_layout.dims().to_vec());
        if shape.pop() != Some(inputs) {
            bail!("a layer with {inputs} inputs was given a tensor of the shape {:?}", x_layout.dims());
        }
        shape.push(outputs);
        let (weights, bias) = slice(parameters, layout)?.split_at(inputs * outputs);
        let mut y: Vec<f32> = multiply(columns(weights, outputs), columns(slice(x, x_layout)?, inputs)).data.into();
        vectorised!(for row in y.chunks_exact_mut(outputs) {
            row.iter_mut().zip(bias).for_each(|(sum, bias)| *sum += bias);
        });
        self.0.apply(&mut y);
        Ok((CpuStorage::F32(y), shape.into()))
    }

    fn bwd(
        &self,
        x: &Tensor,
        parameters: &Tensor,
        y: &Tensor,
        y_gradient: &Tensor,
    ) -> Result<(Option<Tensor>, Option<Tensor>)> {
        let (rows, outputs) = parameters.dims2()?;
        let (inputs, y_gradient) = (rows - 1, y_gradient.contiguous()?);
        let inner = with_values(y, |y| with_values(&y_gradient, |gradient| Ok(self.0.backward(y, gradient))))?;

        let mut gradient = vec![0.0; rows * outputs];
        let (weights_gradient, bias_gradient) = gradient.split_at_mut(inputs * outputs);
        vectorised!(for row in inner.chunks_exact(outputs) {
            bias_gradient.iter_mut().zip(row).for_each(|(sum, value)| *sum += value);
        });
        let inner = columns(&inner, outputs);
        with_values(x, |x| {
            multiply_into(inner, columns(x, inputs).transpose(), weights_gradient);
            Ok(())
        })?;

        // The first layer's input is usually plain data, which needs no gradient.
        let x_gradient = x.track_op().then(|| {
            with_values(parameters, |parameters| {
                let gradient = multiply(columns(&parameters[..inputs * outputs], outputs).transpose(), inner);
                Tensor::from_vec(gradient.data.into(), x.shape(), &Device::Cpu)
            })
        });
        Ok((x_gradient.transpose()?, Some(Tensor::from_vec(gradient, parameters.shape(), &Device::Cpu)?)))
    }
}
