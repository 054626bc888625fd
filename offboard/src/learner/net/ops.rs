//! Fused candle operations. Each replaces a dozen small ones, whose overhead would outweigh their arithmetic.

use candle_core::{CpuStorage, CustomOp1, CustomOp2, Device, InplaceOp1, Layout, Result, Shape, Storage, Tensor, bail};
use dmrac_control::network::tanh_in_place;

use super::matmul::{View, add_product};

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
pub struct DenseTanh;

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
        let mut y = bias.repeat(rows);
        add_product(&mut y, View::rows(slice(x, x_layout)?, inputs), View::rows(weights, outputs));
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
        let inner: Vec<f32> = with_values(y, |y| {
            with_values(y_gradient, |gradient| {
                Ok(y.iter().zip(gradient).map(|(y, gradient)| gradient * (1.0 - y * y)).collect())
            })
        })?;
        let mut layer_gradient = vec![0.0; layer.elem_count()];
        let (weights_gradient, bias_gradient) = layer_gradient.split_at_mut(inputs * outputs);
        for row in inner.chunks_exact(outputs) {
            bias_gradient.iter_mut().zip(row).for_each(|(sum, value)| *sum += value);
        }
        let inner = View::rows(&inner, outputs);
        with_values(x, |x| {
            add_product(weights_gradient, View::rows(x, inputs).transposed(), inner);
            Ok(())
        })?;
        if !x.track_op() {
            return Ok((None, like(layer, layer_gradient)?));
        }
        let x_gradient = with_values(layer, |layer| {
            let mut gradient = vec![0.0; x.elem_count()];
            add_product(&mut gradient, inner, View::rows(&layer[..inputs * outputs], outputs).transposed());
            Ok(gradient)
        })?;
        Ok((like(x, x_gradient)?, like(layer, layer_gradient)?))
    }
}

/// One draw of a layer from its posterior: `mean + root² · noise`. The argument is the means and then the roots, whose
/// squares are the standard deviations; a square needs no exponential, and cannot be negative.
pub struct Draw {
    pub noise: Vec<f32>,
}

impl Draw {
    pub fn values(&self, posterior: &[f32]) -> Vec<f32> {
        let (means, roots) = posterior.split_at(self.noise.len());
        means.iter().zip(roots).zip(&self.noise).map(|((mean, root), noise)| mean + root * root * noise).collect()
    }
}

impl CustomOp1 for Draw {
    fn name(&self) -> &'static str {
        "draw"
    }

    fn cpu_fwd(&self, posterior: &CpuStorage, layout: &Layout) -> Result<(CpuStorage, Shape)> {
        let (_, rows, columns) = layout.shape().dims3()?;
        Ok((CpuStorage::F32(self.values(slice(posterior, layout)?)), (rows, columns).into()))
    }

    fn bwd(&self, posterior: &Tensor, _: &Tensor, drawn_gradient: &Tensor) -> Result<Option<Tensor>> {
        let mut gradient = Vec::with_capacity(posterior.elem_count());
        with_values(posterior, |posterior| {
            with_values(drawn_gradient, |drawn| {
                gradient.extend_from_slice(drawn);
                let roots = posterior[drawn.len()..].iter().zip(&self.noise).zip(drawn);
                gradient.extend(roots.map(|((root, noise), drawn)| 2.0 * root * noise * drawn));
                Ok(())
            })
        })?;
        like(posterior, gradient)
    }
}

/// A loss whose value and gradient were computed together, outside the graph.
pub struct Loss {
    pub value: f32,
    pub gradient: Tensor,
}

impl CustomOp1 for Loss {
    fn name(&self) -> &'static str {
        "loss"
    }

    fn cpu_fwd(&self, _: &CpuStorage, _: &Layout) -> Result<(CpuStorage, Shape)> {
        Ok((CpuStorage::F32(vec![self.value]), ().into()))
    }

    fn bwd(&self, _: &Tensor, _: &Tensor, outer: &Tensor) -> Result<Option<Tensor>> {
        self.gradient.affine(f64::from(outer.to_scalar::<f32>()?), 0.0).map(Some)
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
