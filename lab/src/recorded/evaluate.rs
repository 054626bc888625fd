//! Scores a model on a flight: each head is fitted to the first half, and predicts the second.

use anyhow::{Context, Result, ensure};
use dmrac_control::adaptation::features::{Deep, Features};
use dmrac_control::adaptation::label::Sample;
use dmrac_control::adaptation::laws::LAWS;
use dmrac_control::adaptation::model::Calibration;
use dmrac_control::adaptation::spec::Labels;
use dmrac_control::{Model, Spec};
use nalgebra::{DMatrix, DVector};
use serde::Serialize;

use super::Recording;
use super::calibration::Fit;
use super::gauge::Band;

const MIN_SAMPLES: usize = 40;
/// The baselines' ridge, for each sample. Of the powers of ten it is the best on NanoBench's training flights.
const RIDGE: f64 = 1e-3;
/// Neighbouring labels share their errors, so this many count as one.
const OVERLAP: f64 = 12.0;
/// Added to each weight's prior variance, and the least variance of a label, in squared scales of the residual.
const NOVELTY: f64 = 5e-4;
const LEAST_NOISE: f64 = 1e-8;

/// The RMS of the error vector, on the residual's first channel.
#[derive(Serialize)]
pub struct Evaluation {
    pub flight: String,
    pub zero: f64,
    pub constant: f64,
    pub linear: f64,
    pub model: f64,
    /// The share of the second half's labels inside the model's 90% band.
    pub coverage: f64,
    pub samples: usize,
}

/// A linear head, with its normal equations.
struct Head {
    gram: DMatrix<f64>,
    moments: DMatrix<f64>,
    energy: f64,
    weights: DMatrix<f64>,
    squares: f64,
}

impl Head {
    fn new(terms: usize, outputs: usize) -> Self {
        let moments = DMatrix::zeros(terms, outputs);
        Self { gram: DMatrix::zeros(terms, terms), weights: moments.clone(), moments, energy: 0.0, squares: 0.0 }
    }

    fn learn(&mut self, phi: &DVector<f64>, label: &DVector<f64>) {
        self.gram.ger(1.0, phi, phi, 1.0);
        self.moments.ger(1.0, phi, label, 1.0);
        self.energy += label.norm_squared();
    }

    /// Fits by ridge regression, and returns the variance of what that leaves.
    fn fit(&mut self, count: f64) -> f64 {
        let stiffened = &self.gram + DMatrix::identity(self.gram.nrows(), self.gram.nrows()) * (RIDGE * count);
        self.weights = stiffened.cholesky().map_or(self.weights.clone(), |factor| factor.solve(&self.moments));
        let left =
            self.energy - 2.0 * self.weights.dot(&self.moments) + self.weights.dot(&(&self.gram * &self.weights));
        left / count / self.weights.ncols() as f64
    }

    /// Moves the model's prior by the samples, and returns the posterior's covariance.
    fn fit_from_prior(&mut self, model: &Model, count: f64) -> DMatrix<f64> {
        let (scale, identity) =
            (model.spec.channels[0].scale.powi(2), DMatrix::identity(self.gram.nrows(), self.gram.nrows()));
        let noise = OVERLAP * self.fit(count).max(LEAST_NOISE * scale);
        let (mean, prior) = (
            model.prior.mean.columns(0, self.weights.ncols()),
            &model.prior.covariance[0] + &identity * (NOVELTY * scale),
        );
        let covariance = (identity + &prior * &self.gram / noise).lu().solve(&prior).unwrap_or(prior * 0.0);
        self.weights = mean + &covariance * (&self.moments - &self.gram * mean) / noise;
        covariance
    }

    fn score(&mut self, phi: &DVector<f64>, label: &DVector<f64>) -> DVector<f64> {
        let miss = label - self.weights.tr_mul(phi);
        self.squares += miss.norm_squared();
        miss
    }
}

/// A constant, the linear inputs, and the height.
fn baseline_terms(spec: &Spec, inputs: &[f64]) -> DVector<f64> {
    let used = spec.inputs.iter().zip(inputs).filter(|(input, _)| input.linear || input.name == "pz");
    std::iter::once(1.0).chain(used.map(|(input, value)| value / input.scale)).collect::<Vec<_>>().into()
}

pub fn evaluate(model: &Model, recording: &Recording) -> Result<Evaluation> {
    // The labels are measured whatever the model learned from.
    let spec = Spec { labels: Labels::Measured, ..model.spec.clone() };
    let nominal = match &recording.columns {
        Some(columns) => {
            columns.hover().map_or_else(|| Fit::of(std::slice::from_ref(recording)).map(|found| found.hover), Ok)?
        }
        None => {
            let fits = recording.flown(LAWS[0].name)?.1.check_fits(&spec);
            recording.blame(fits.context("the model does not fit this flight")).map(|()| 1.0)?
        }
    };
    // The model's own thrust changes its labels and its prediction alike, so its misses are those on the nominal labels.
    let thrusts = [Calibration::linear(nominal), model.calibration.unwrap_or(Calibration::linear(nominal))];
    let mut samples = 0;
    recording.samples(&spec, [thrusts[0]], |_| samples += 1)?;
    ensure!(
        samples >= MIN_SAMPLES,
        "{}: it has {samples} samples of flight, and needs {MIN_SAMPLES}",
        recording.path.display()
    );

    let deep = if model.spec.labels == Labels::Estimated { Deep::new(model).averaged() } else { Deep::new(model) };
    let mut features = Features::default().with_linear(model.spec.head_inputs()).with_basis(deep);
    let (outputs, mut phi) = (spec.channels[0].outputs, DVector::zeros(features.layout().terms()));
    let terms = [0, 1, baseline_terms(&spec, &vec![0.0; spec.inputs.len()]).len(), phi.len()];
    let (mut heads, mut covariance, mut band) =
        (terms.map(|terms| Head::new(terms, outputs)), None, Band::new(outputs));
    let (half, mut seen) = (samples / 2, 0);
    recording.samples(&spec, thrusts, |[plain, own]: [Sample; 2]| {
        features.evaluate(&own.inputs, phi.as_mut_slice());
        let (all, labels) = (
            baseline_terms(&spec, &plain.inputs),
            [&plain, &own].map(|sample| DVector::from_column_slice(&sample.label[..outputs])),
        );
        let rows = [
            (&DVector::zeros(0), &labels[0]),
            (&all.rows(0, 1).into(), &labels[0]),
            (&all, &labels[0]),
            (&phi, &labels[1]),
        ];
        seen += 1;
        if seen <= half {
            return heads.iter_mut().zip(rows).for_each(|(head, (phi, label))| head.learn(phi, label));
        }
        let covariance: &DMatrix<f64> = covariance.get_or_insert_with(|| {
            heads[1..3].iter_mut().for_each(|head| _ = head.fit(half as f64));
            heads[3].fit_from_prior(model, half as f64)
        });
        let miss =
            heads.iter_mut().zip(rows).map(|(head, (phi, label))| head.score(phi, label)).last().unwrap_or_default();
        band.test(miss.as_slice(), phi.dot(&(covariance * &phi)));
    })?;
    let [zero, constant, linear, model] = heads.map(|head| (head.squares / (samples - half) as f64).sqrt());
    Ok(Evaluation { flight: recording.name.clone(), zero, constant, linear, model, coverage: band.coverage(), samples })
}
