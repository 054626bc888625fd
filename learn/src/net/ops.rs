//! Fused candle operations. Each replaces a dozen small ones, whose overhead would outweigh their arithmetic.

use std::sync::{Arc, Mutex, PoisonError};

use candle_core::{CpuStorage, CustomOp1, CustomOp2, Device, InplaceOp1, Layout, Result, Shape, Storage, Tensor, bail};
use dmrac_control::adaptation::network::tanh_in_place;
use dmrac_control::vectorised;

use crate::matmul::View;

fn slice<'a>(storage: &'a CpuStorage, layout: &Layout) -> Result<&'a [f32]> {
    let Some((start, end)) = layout.contiguous_offsets() else { bail!("the tensor is not contiguous") };
    Ok(&storage.as_slice::<f32>()?[start..end])
}

/// Lends out a tensor's values without copying them.
pub fn with_values<T>(tensor: &Tensor, read: impl FnOnce(&[f32]) -> Result<T>) -> Result<T> {
    let (storage, layout) = tensor.storage_and_layout();
    let Storage::Cpu(storage) = &*storage else { bail!("the tensor is not in main memory") };
    read(slice(storage, layout)?)
}

fn like(tensor: &Tensor, values: Vec<f32>) -> Result<Option<Tensor>> {
    Tensor::from_vec(values, tensor.shape(), &Device::Cpu).map(Some)
}

/// `tanh(x·W + b)`, where the second argument is the rows of `W` and then `b`.
///
/// Going back, it leaves the gradient for those in its own field. candle would zero and add as many numbers again.
pub struct DenseTanh(pub Arc<Mutex<Vec<f32>>>);

impl CustomOp2 for DenseTanh {
    fn name(&self) -> &'static str {
        "dense-tanh"
    }

    fn cpu_fwd(
        &self,
        x: &CpuStorage,
        x_layout: &Layout,
        layer: &CpuStorage,
        layout: &Layout,
    ) -> Result<(CpuStorage, Shape)> {
        let ((rows, inputs), (_, outputs)) = (x_layout.shape().dims2()?, layout.shape().dims2()?);
        let (weights, bias) = slice(layer, layout)?.split_at(inputs * outputs);
        let mut y = View::columns(weights, outputs).product(View::columns(slice(x, x_layout)?, inputs));
        vectorised!(for row in y.chunks_exact_mut(outputs) {
            row.iter_mut().zip(bias).for_each(|(sum, bias)| *sum += bias);
        });
        tanh_in_place(&mut y);
        Ok((CpuStorage::F32(y), (rows, outputs).into()))
    }

    fn bwd(
        &self,
        x: &Tensor,
        layer: &Tensor,
        y: &Tensor,
        y_gradient: &Tensor,
    ) -> Result<(Option<Tensor>, Option<Tensor>)> {
        let (inputs, outputs) = (x.dim(1)?, y.dim(1)?);
        let (mut inner, mut layer_gradient) =
            (vec![0.0; y.elem_count()], self.0.lock().unwrap_or_else(PoisonError::into_inner));
        let (weights_gradient, bias_gradient) = layer_gradient.split_at_mut(inputs * outputs);
        bias_gradient.fill(0.0);
        with_values(y, |y| {
            with_values(y_gradient, |outer| {
                vectorised!({
                    for ((inner, y), outer) in inner.iter_mut().zip(y).zip(outer) {
                        *inner = outer * (1.0 - y * y);
                    }
                    for row in inner.chunks_exact(outputs) {
                        bias_gradient.iter_mut().zip(row).for_each(|(sum, value)| *sum += value);
                    }
                });
                Ok(())
            })
        })?;
        let inner = View::columns(&inner, outputs);
        with_values(x, |x| {
            inner.multiply(View::columns(x, inputs).transposed(), weights_gradient);
            Ok(())
        })?;
        if !x.track_op() {
            return Ok((None, None));
        }
        let x_gradient = with_values(layer, |layer| {
            Ok(View::columns(&layer[..inputs * outputs], outputs).transposed().product(inner))
        })?;
        Ok((like(x, x_gradient)?, None))
    }
}

/// The end of the graph, with the loss's gradient for its argument. Nothing needs the loss's value, so that is zero.
pub struct Loss(pub Tensor);

impl CustomOp1 for Loss {
    fn name(&self) -> &'static str {
        "loss"
    }

    fn cpu_fwd(&self, _: &CpuStorage, _: &Layout) -> Result<(CpuStorage, Shape)> {
        Ok((CpuStorage::F32(vec![0.0]), ().into()))
    }

    fn bwd(&self, _: &Tensor, _: &Tensor, _: &Tensor) -> Result<Option<Tensor>> {
        Ok(Some(self.0.clone()))
    }
}

/// Changes a tensor's values where they lie.
pub fn update_values(tensor: &Tensor, update: impl FnMut(&mut [f32])) -> Result<()> {
    struct Update<F>(std::cell::RefCell<F>);
    impl<F: FnMut(&mut [f32])> InplaceOp1 for Update<F> {
        fn name(&self) -> &'static str {
            "update"
        }

        fn cpu_fwd(&self, storage: &mut CpuStorage, _: &Layout) -> Result<()> {
            let CpuStorage::F32(values) = storage else { bail!("the tensor is not of f32") };
            self.0.borrow_mut()(values);
            Ok(())
        }
    }
    tensor.inplace_op1(&Update(update.into()))
}
