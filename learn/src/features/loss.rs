//! The loss that trains the features: Huber's loss on the prediction errors of one batch.
//!
//! ```text
//! loss = Σ huber(error) / (variance · rows),    error = label - W'φ
//! ```
//!
//! The sum runs over the rows and the outputs, and each output has its own noise variance. The output-layer weights `W`
//! are solved for this batch by ridge regression, and then treated as constants. While no error is clipped, that gives
//! the exact gradient of the loss plus the ridge penalty, because `W` is at the minimum of their sum.
//!
//! The ridge regression already needs the rows of the batch, so the loss and its gradient are computed from those in
//! one pass, and enter candle's graph as one operation. `docs/learning.md` gives the measured gain.

use candle_core::{CpuStorage, CustomOp1, Device, Layout, Result, Shape, Tensor};
use dmrac_control::vectorised;
use nalgebra::{DMatrix, DVector};

use super::design::Table;
use super::regression::Regression;
use crate::matmul::{multiply, view};

/// Beyond this many standard deviations the loss grows linearly instead of quadratically. Gaussian noise goes further
/// in about 1% of the samples, so most larger errors are glitches, or come from a wind that changed within the segment.
const HUBER_THRESHOLD: f32 = 2.5;
/// A gradient beyond this could overflow `f32` in the backward pass, or when Adam squares it.
const MAX_GRADIENT: f32 = 1e9;
/// This many rows of any length fill whole iterations of a vectorised loop, which takes four AVX2 vectors at a time.
const ROWS_PER_BLOCK: usize = 32;

pub struct BatchLoss {
    value: f32,
    /// With respect to the network's outputs, in their layout.
    gradient: Vec<f32>,
    /// For each output, the sum of its squared errors, each clipped at Huber's threshold.
    pub squared_errors: DVector<f32>,
}

impl BatchLoss {
    /// `regression` holds the rows of `table`. `variances` has the noise variance of each output.
    pub fn new<S>(table: &Table<S>, regression: &Regression, weights: &DMatrix<f32>, variances: &[f32]) -> Self {
        let (mut errors, outputs) = (regression.errors(weights), variances.len());
        // The errors are clipped in blocks of several rows, so that the inner loop fills whole SIMD vectors.
        let block = ROWS_PER_BLOCK * outputs;
        let limits = variances.iter().map(|variance| HUBER_THRESHOLD * variance.sqrt()).collect::<Vec<_>>();
        let limits = limits.repeat(ROWS_PER_BLOCK);
        // The sums of `clipped²` and of `clipped · error`. Huber's loss is the second less half the first.
        let (mut squares, mut products) = (vec![0.0; block], vec![0.0; block]);
        vectorised!(for errors in errors.as_mut_slice().chunks_mut(block) {
            let sums = squares.iter_mut().zip(&mut products);
            for ((error, limit), (square, product)) in errors.iter_mut().zip(&limits).zip(sums) {
                let clipped = error.max(-limit).min(*limit);
                *square += clipped * clipped;
                *product += clipped * *error;
                *error = clipped;
            }
        });
        let [squares, products] =
            [squares, products].map(|sums| DMatrix::from_vec(outputs, ROWS_PER_BLOCK, sums).column_sum());
        let rows = table.size() as f32;
        let value = (0..outputs).map(|at| (products[at] - squares[at] / 2.0) / (variances[at] * rows)).sum();

        let mut slopes = weights.rows_range(table.plain_terms()..).into_owned();
        slopes.column_iter_mut().zip(variances).for_each(|(mut slope, variance)| slope /= -variance * rows);
        let gradient = table.feature_gradient(multiply(view(&slopes), view(&errors)));
        Self { value, gradient, squared_errors: squares }
    }

    /// The loss as a scalar in candle's graph, where `features` is the tensor whose values it was computed from.
    /// Returns `None` if the gradient is too large or not finite, since a step on it would ruin the weights.
    pub fn into_tensor(self, features: &Tensor) -> Result<Option<Tensor>> {
        let mut usable = true;
        vectorised!(for gradient in &self.gradient {
            usable &= gradient.abs() < MAX_GRADIENT;
        });
        let gradient = Tensor::from_vec(self.gradient, features.shape(), &Device::Cpu)?;
        usable.then(|| features.apply_op1(Evaluated { value: self.value, gradient })).transpose()
    }
}

/// A scalar function of a tensor, whose value and gradient there are already known.
struct Evaluated {
    value: f32,
    gradient: Tensor,
}

impl CustomOp1 for Evaluated {
    fn name(&self) -> &'static str {
        "huber-regression-loss"
    }

    fn cpu_fwd(&self, _: &CpuStorage, _: &Layout) -> Result<(CpuStorage, Shape)> {
        Ok((CpuStorage::F32(vec![self.value]), ().into()))
    }

    fn bwd(&self, _: &Tensor, _: &Tensor, loss_gradient: &Tensor) -> Result<Option<Tensor>> {
        let factor = loss_gradient.to_scalar::<f32>()?;
        Ok(Some(if factor == 1.0 { self.gradient.clone() } else { self.gradient.affine(factor.into(), 0.0)? }))
    }
}

#[cfg(test)]
mod tests {
    use candle_core::Var;
    use dmrac_control::Spec;
    use dmrac_control::adaptation::spec::{ChannelSpec, InputSpec, Labels};

    use super::super::design::Design;
    use super::super::segment::{PAIR_LAG, Point};
    use super::*;
    use crate::tensor::{to_vec, with_values};
    use crate::tests::{assert_close, normal, race};

    const CORRELATION: f64 = 0.9;
    const RIDGE: f32 = 0.3;

    /// A batch of random samples with six linear inputs and six outputs, and random features for them.
    struct Batch {
        table: Table<usize>,
        features: Var,
        centre: DMatrix<f32>,
    }

    impl Batch {
        fn new(rows: usize, width: usize) -> Result<Self> {
            let input = InputSpec { name: "x".into(), scale: 1.0, linear: true, deep: true };
            let channels = vec![ChannelSpec { name: "y".into(), outputs: 6, scale: 1.0 }];
            let spec = Spec { inputs: vec![input; 6], channels, labels: Labels::Measured, bayesian: false };
            let samples = normal(&[rows + PAIR_LAG, 12], 1)?.to_dtype(candle_core::DType::F64)?.to_vec2::<f64>()?;
            let point = |row: usize| {
                let [now, earlier] = [row + PAIR_LAG, row].map(|at| samples[at].clone().into());
                Point { now, earlier, held_out: false, phi: DVector::zeros(0) }
            };
            let points: Vec<Point> = (0..rows).map(point).collect();
            let table = Design::new(&spec, CORRELATION).table(&points.iter().collect::<Vec<_>>());
            Ok(Self {
                // A selection has each row's present and earlier sample one after the other.
                table: table.select(&(0..rows).collect::<Vec<_>>()),
                features: Var::from_tensor(&normal(&[2 * rows, width], 2)?)?,
                centre: DMatrix::from_vec(7 + width, 6, to_vec(&normal(&[6, 7 + width], 3)?)?) * 0.1,
            })
        }

        fn solve(&self, features: &[f32]) -> (Regression, DMatrix<f32>) {
            let regression = self.table.regression(features, self.features.dims()[1]);
            let weights = regression.solve(RIDGE, &self.centre).unwrap();
            (regression, weights)
        }

        /// The loss in plain candle operations.
        fn plain(&self, regression: &Regression, weights: &DMatrix<f32>, variances: &[f32]) -> Result<Tensor> {
            let tensor = |matrix: &DMatrix<f32>| {
                Tensor::from_slice(matrix.as_slice(), (matrix.ncols(), matrix.nrows()), &Device::Cpu)
            };
            let (rows, width) = (self.table.size(), self.features.dim(1)?);
            let pairs = self.features.reshape((rows, 2 * width))?;
            let whitened = (pairs.narrow(1, 0, width)? - pairs.narrow(1, width, width)? * CORRELATION)?;
            let phi = Tensor::cat(&[tensor(&regression.phi.rows(0, 7).into())?, whitened], 1)?;
            let errors = (tensor(&regression.labels)? - phi.matmul(&tensor(weights)?.t()?)?)?;
            let errors = errors.broadcast_div(&Tensor::new(variances, &Device::Cpu)?.sqrt()?)?;
            let clipped = errors.detach().clamp(-HUBER_THRESHOLD, HUBER_THRESHOLD)?;
            (&clipped * (errors - &clipped * 0.5)?)?.sum_all()? / rows as f64
        }

        fn fused(&self, regression: &Regression, weights: &DMatrix<f32>, variances: &[f32]) -> Result<Tensor> {
            Ok(BatchLoss::new(&self.table, regression, weights, variances).into_tensor(&self.features)?.unwrap())
        }
    }

    #[test]
    fn the_value_and_the_gradient_match_plain_candle() -> Result<()> {
        // The small variances put many errors beyond Huber's threshold.
        let (batch, variances) = (Batch::new(40, 3)?, [0.05, 0.02, 0.3, 1.0, 2.0, 0.1]);
        let (regression, weights) = batch.solve(&to_vec(&batch.features)?);
        let (fused, plain) =
            (batch.fused(&regression, &weights, &variances)?, batch.plain(&regression, &weights, &variances)?);
        assert_close(&fused, &plain, 1e-5);
        let [fused, plain] = [fused, plain].map(|loss| (loss * 3.0).unwrap().backward().unwrap());
        assert_close(fused.get(&batch.features).unwrap(), plain.get(&batch.features).unwrap(), 1e-5);
        Ok(())
    }

    #[test]
    fn the_gradient_allows_for_the_weights_being_solved_again() -> Result<()> {
        // The large variance keeps every error within Huber's threshold.
        const VARIANCE: f32 = 25.0;
        for rows in [4, 20] {
            let batch = Batch::new(rows, 3)?;
            let objective = |features: &[f32]| {
                let (regression, weights) = batch.solve(features);
                let penalty =
                    RIDGE * (&weights - &batch.centre).norm_squared() + regression.min_ridge * weights.norm_squared();
                let loss = BatchLoss::new(&batch.table, &regression, &weights, &[VARIANCE; 6]);
                (loss.value + penalty / (2.0 * VARIANCE * rows as f32), loss.gradient)
            };
            let features = to_vec(&batch.features)?;
            let gradient = DVector::from_vec(objective(&features).1);
            let differences = DVector::from_fn(features.len(), |at, _| {
                let [above, below] = [0.03, -0.03].map(|change| {
                    let mut moved = features.clone();
                    moved[at] += change;
                    objective(&moved).0
                });
                (above - below) / 0.06
            });
            assert!((&differences - &gradient).amax() < 0.01 * gradient.amax(), "{differences} against {gradient}");
        }
        Ok(())
    }

    #[test]
    fn a_gradient_that_is_not_finite_gives_no_loss() -> Result<()> {
        let batch = Batch::new(20, 3)?;
        let (regression, weights) = batch.solve(&to_vec(&batch.features)?);
        let loss = BatchLoss::new(&batch.table, &regression, &(weights * f32::NAN), &[1.0; 6]);
        assert!(loss.into_tensor(&batch.features)?.is_none());
        Ok(())
    }

    #[test]
    #[ignore = "it depends on the computer's speed"]
    fn fusing_pays_for_the_loss() -> Result<()> {
        let batch = Batch::new(333, 16)?;
        let (regression, weights) = with_values(&batch.features, |features| Ok(batch.solve(features)))?;
        race(
            "loss and its gradient",
            || batch.fused(&regression, &weights, &[1.0; 6])?.backward().map(drop),
            || batch.plain(&regression, &weights, &[1.0; 6])?.backward().map(drop),
        )
    }
}
