//! Direct access to the values of `f32` tensors in main memory, for the fused operations and the optimisers.

use std::cell::RefCell;

use candle_core::{CpuStorage, InplaceOp1, Layout, Result, Storage, Tensor, bail};

fn range(layout: &Layout) -> Result<std::ops::Range<usize>> {
    let Some((start, end)) = layout.contiguous_offsets() else { bail!("the tensor is not contiguous") };
    Ok(start..end)
}

pub fn slice<'a>(storage: &'a CpuStorage, layout: &Layout) -> Result<&'a [f32]> {
    Ok(&storage.as_slice::<f32>()?[range(layout)?])
}

/// Calls `read` with a contiguous tensor's values, without copying them.
pub fn with_values<T>(tensor: &Tensor, read: impl FnOnce(&[f32]) -> Result<T>) -> Result<T> {
    let (storage, layout) = tensor.storage_and_layout();
    let Storage::Cpu(storage) = &*storage else { bail!("the tensor is not in main memory") };
    read(slice(storage, layout)?)
}

/// Lets `update` change a contiguous tensor's values in place.
pub fn update_values(tensor: &Tensor, update: impl FnMut(&mut [f32])) -> Result<()> {
    struct Update<F>(RefCell<F>);

    impl<F: FnMut(&mut [f32])> InplaceOp1 for Update<F> {
        fn name(&self) -> &'static str {
            "update"
        }

        fn cpu_fwd(&self, storage: &mut CpuStorage, layout: &Layout) -> Result<()> {
            let CpuStorage::F32(values) = storage else { bail!("the tensor does not hold f32") };
            self.0.borrow_mut()(&mut values[range(layout)?]);
            Ok(())
        }
    }

    tensor.inplace_op1(&Update(update.into()))
}

/// A copy of a contiguous tensor's values.
pub fn to_vec(tensor: &Tensor) -> Result<Vec<f32>> {
    with_values(tensor, |values| Ok(values.to_vec()))
}
