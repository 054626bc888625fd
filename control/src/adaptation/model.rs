//! A trained model: deep features, their posterior, and what the fleet knows about their head.

use anyhow::{Result, ensure};
use nalgebra::DMatrix;
use serde::{Deserialize, Serialize};

use super::network::Layer;
use super::origin::Origin;
use super::spec::Spec;

/// The most numbers that a model's networks may hold, draws included. It keeps a model under gRPC's 4 MiB.
pub const MAX_PARAMETERS: usize = 750_000;
/// The most features that a network may give.
pub const MAX_FEATURES: usize = 256;

#[derive(Clone, Debug, PartialEq)]
pub struct Model {
    pub version: u64,
    pub spec: Spec,
    pub scaling: Scaling,
    /// With the posterior's mean weights.
    pub mean: Extractor,
    /// Networks drawn from the posterior, once, so that the command does not chatter. A deterministic model has none.
    pub draws: Vec<Extractor>,
    /// The draws' disagreement that few training samples exceed.
    pub familiar: f32,
    pub prior: Prior,
    /// For a model from CSV files: the thrust that its residual is measured from. Flying does not need it.
    pub calibration: Option<Calibration>,
    /// The vehicle that it was learned on. A model from CSV files or from release 0.1 does not say.
    pub origin: Option<Origin>,
}

/// How a recorded vehicle's thrust follows its motors' commands.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Calibration {
    /// Whether it is in proportion to the commands' squares, and to the square of the voltage too.
    pub squared: bool,
    pub battery: bool,
    /// The value of that which carries the weight.
    pub hover: f64,
    /// Seconds.
    pub delay: f64,
    pub lag: f64,
}

impl Calibration {
    /// In proportion to the command, at once.
    pub fn linear(hover: f64) -> Self {
        Self { squared: false, battery: false, hover, delay: 0.0, lag: 0.0 }
    }
}

/// One network. Its features are the last layer's outputs less `average`, their mean on the training samples.
#[derive(Clone, Debug, PartialEq)]
pub struct Extractor {
    pub layers: Vec<Layer>,
    pub average: Vec<f32>,
}

/// The network takes `(input - centre) / scale`, for each of its inputs.
#[derive(Clone, Debug, PartialEq)]
pub struct Scaling {
    pub centre: Vec<f64>,
    pub scale: Vec<f64>,
}

/// The mean and covariance of the fleet's heads. Rows are the constant, the linear terms and the features.
#[derive(Clone, Debug, PartialEq)]
pub struct Prior {
    /// One column for each output.
    pub mean: DMatrix<f64>,
    /// One for each channel.
    pub covariance: Vec<DMatrix<f64>>,
}

impl Extractor {
    /// With an average of zero.
    pub fn new(layers: Vec<Layer>) -> Self {
        Self { average: vec![0.0; layers.last().map_or(0, |layer| layer.outputs)], layers }
    }
}

impl Scaling {
    pub fn apply(&self, deep_inputs: impl Iterator<Item = f64>) -> impl Iterator<Item = f32> {
        let scaled = deep_inputs.zip(&self.centre).zip(&self.scale).map(|((x, centre), scale)| (x - centre) / scale);
        scaled.map(|x| x.clamp(-1e6, 1e6) as f32)
    }
}

impl Model {
    pub fn features(&self) -> usize {
        self.mean.average.len()
    }

    pub fn widths(&self) -> impl Iterator<Item = usize> {
        self.mean.layers.iter().map(|layer| layer.outputs)
    }

    /// The mean and then the draws.
    pub fn networks(&self) -> impl Iterator<Item = &Extractor> {
        std::iter::once(&self.mean).chain(&self.draws)
    }

    /// Checks that the parts fit each other and are finite, so that flying the model cannot panic.
    pub fn check(&self) -> Result<()> {
        self.spec.check()?;
        self.origin.iter().try_for_each(Origin::check)?;
        let inputs = self.spec.deep_inputs().count();
        let Scaling { centre, scale } = &self.scaling;
        ensure!(centre.len() == inputs && scale.len() == inputs, "the scaling is not for {inputs} inputs");
        ensure!(
            centre.iter().all(|x| x.is_finite()) && scale.iter().all(|x| x.is_normal()),
            "the scaling is not finite, or divides by zero"
        );
        ensure!((1..=MAX_FEATURES).contains(&self.features()), "a model has 1 to {MAX_FEATURES} features");
        let mut parameters = 0;
        for Extractor { layers, average } in self.networks() {
            let mut width = inputs;
            for layer in layers {
                let sized = layer.outputs > 0 && layer.values.len() == (width + 1) * layer.outputs;
                ensure!(layer.inputs == width && sized, "a layer does not fit the one before it");
                ensure!(layer.values.iter().all(|x| x.abs() < 1e6), "a weight is not finite, or is absurdly large");
                (width, parameters) = (layer.outputs, parameters + layer.values.len());
            }
            ensure!(
                layers.iter().map(|layer| layer.outputs).eq(self.widths()),
                "a draw has another shape than the mean"
            );
            ensure!(!layers.is_empty() && width == average.len(), "the last layer does not give the features");
            ensure!(average.iter().all(|x| x.abs() <= 1.001), "a feature's average is outside -1 to 1");
        }
        ensure!(parameters <= MAX_PARAMETERS, "it has {parameters} parameters; the limit is {MAX_PARAMETERS}");
        ensure!(self.familiar >= 0.0 && self.familiar.is_finite(), "the familiar disagreement is not a size");
        if let Some(Calibration { hover, delay, lag, .. }) = self.calibration {
            let timely = [delay, lag].iter().all(|seconds| (0.0..=1.0).contains(seconds));
            ensure!(hover > 0.0 && timely, "the calibration is out of range");
        }
        self.check_prior()
    }

    fn check_prior(&self) -> Result<()> {
        let terms = 1 + self.spec.head_inputs().count() + self.features();
        let Prior { mean, covariance } = &self.prior;
        ensure!(mean.shape() == (terms, self.spec.outputs()), "the prior's mean has the wrong shape");
        crate::check::bounded("the prior's mean", mean.as_slice())?;
        ensure!(covariance.len() == self.spec.channels.len(), "the prior needs one covariance for each channel");
        for covariance in covariance {
            ensure!(covariance.shape() == (terms, terms), "the prior's covariance has the wrong shape");
            let slack = 1e-9 * covariance.trace() + 1e-30;
            let symmetric = (covariance - covariance.transpose()).norm() <= slack;
            let definite = (covariance + DMatrix::identity(terms, terms) * slack).cholesky().is_some();
            ensure!(symmetric && definite, "the prior's covariance is not symmetric and positive semi-definite");
        }
        Ok(())
    }
}
