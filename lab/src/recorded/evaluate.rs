//! Scores a model on a recorded flight, beside simpler predictors.
//!
//! Every predictor's weights are fitted to the first half of the flight, and then predict the second half. Nothing is
//! refitted there, so both the predictions and the model's 90% band are fixed before the tested labels are read.

use anyhow::{Context, Result, ensure};
use dmrac_control::adaptation::features::{Deep, Features};
use dmrac_control::adaptation::label::Sample;
use dmrac_control::adaptation::laws::LAWS;
use dmrac_control::adaptation::model::Calibration;
use dmrac_control::adaptation::spec::Labels;
use dmrac_control::math::ridge::{Gaussian, NormalEquations};
use dmrac_control::{Model, Spec};
use nalgebra::{DMatrix, DVector};
use serde::Serialize;

use super::Recording;
use super::calibration::ThrustFit;
use super::scoring::Coverage;

/// The fewest samples that a flight must have, which is a second of flight for each half.
const MIN_SAMPLES: usize = 40;
/// The linear fits' ridge, per sample. Of the powers of ten, it is the best on NanoBench's training flights.
const RIDGE: f64 = 1e-3;
/// The errors of neighbouring labels are correlated, so the likelihood counts this many labels, 0.6 s, as one.
const CORRELATED_LABELS: f64 = 12.0;
/// Added to each weight's prior variance, in squared scales of the residual, because this flight may differ from all
/// those that the model was trained on.
const EXTRA_PRIOR_VARIANCE: f64 = 5e-4;
/// The least variance of a label's error, in squared scales. It keeps a flight without noise from dividing by zero.
const MIN_VARIANCE: f64 = 1e-8;

/// Each score is the RMS length of the prediction error on the second half, for the residual's first channel.
#[derive(Serialize)]
pub struct Evaluation {
    pub flight: String,
    /// With no prediction.
    pub zero: f64,
    /// With a constant.
    pub constant: f64,
    /// With a linear fit, and a thrust in proportion to the command.
    pub linear: f64,
    /// With a linear fit, and the model's thrust calibration. It equals `linear` if the model has none.
    pub calibrated: f64,
    /// With the model's features, prior and thrust calibration.
    pub model: f64,
    /// The fraction of the second half's label values inside the 90% band of the model's posterior.
    pub coverage: f64,
    pub samples: usize,
}

/// The first half of a flight, as one predictor sees it.
struct Regression {
    equations: NormalEquations<f64>,
    /// For each output, the sum of its squared labels.
    label_squares: DVector<f64>,
    samples: f64,
}

impl Regression {
    fn new(regressors: usize, outputs: usize) -> Self {
        let equations = NormalEquations::new(regressors, outputs);
        Self { equations, label_squares: DVector::zeros(outputs), samples: 0.0 }
    }

    fn add_sample(&mut self, phi: &DVector<f64>, label: &DVector<f64>) {
        self.equations.add_sample(phi, label.as_slice());
        self.label_squares += label.component_mul(label);
        self.samples += 1.0;
    }

    /// The mean squared error that `weights` leave in one output.
    fn error_variance(&self, output: usize, weights: &DVector<f64>) -> f64 {
        let NormalEquations { gram, moments } = &self.equations;
        let squares =
            self.label_squares[output] - 2.0 * weights.dot(&moments.column(output)) + weights.dot(&(gram * weights));
        squares / self.samples
    }

    fn ridge_fit(&self) -> Option<DMatrix<f64>> {
        self.equations.clone().with_ridge(RIDGE * self.samples).solve()
    }

    /// Updates the model's prior on the output-layer weights with these samples.
    fn bayesian_fit(&self, model: &Model) -> Option<Vec<OutputPosterior>> {
        let (squared_scale, ridge_weights) = (model.spec.channels[0].scale.powi(2), self.ridge_fit()?);
        let variance =
            |output, weights: &DVector<f64>| self.error_variance(output, weights).max(MIN_VARIANCE * squared_scale);
        let extra = DMatrix::identity(ridge_weights.nrows(), ridge_weights.nrows()) * EXTRA_PRIOR_VARIANCE;
        let covariance = &model.prior.covariance[0] + extra * squared_scale;
        let posterior = |output: usize| {
            let prior = Gaussian { mean: model.prior.mean.column(output).into(), covariance: covariance.clone() };
            let noise = CORRELATED_LABELS * variance(output, &ridge_weights.column(output).into());
            let weights = self.equations.posterior(output, &prior, noise)?;
            Some(OutputPosterior { label_variance: variance(output, &weights.mean), weights })
        };
        (0..ridge_weights.ncols()).map(posterior).collect()
    }
}

/// What the model knows of one output after the first half.
struct OutputPosterior {
    weights: Gaussian,
    /// The variance of a label about its prediction, as found on the first half.
    label_variance: f64,
}

impl OutputPosterior {
    /// The mean and the variance of the posterior predictive distribution of a label.
    fn predict(&self, phi: &DVector<f64>) -> (f64, f64) {
        (self.weights.mean.dot(phi), phi.dot(&(&self.weights.covariance * phi)) + self.label_variance)
    }
}

/// The regressors of the linear fits: a constant, the model's linear inputs, and the height.
fn linear_regressors(spec: &Spec, inputs: &[f64]) -> DVector<f64> {
    let used = spec.inputs.iter().zip(inputs).filter(|(input, _)| input.linear || input.name == "pz");
    std::iter::once(1.0).chain(used.map(|(input, value)| value / input.scale)).collect::<Vec<_>>().into()
}

/// The thrust that the uncalibrated predictors assume: in proportion to the command, with no delay or lag.
fn nominal_thrust(recording: &Recording, spec: &Spec) -> Result<Calibration> {
    let Some(columns) = &recording.columns else {
        let fits = recording.config_and_spec(LAWS[0].name)?.1.check_fits(spec);
        recording.with_path(fits.context("the model does not fit this flight"))?;
        return Ok(Calibration::linear(1.0));
    };
    let estimate = || ThrustFit::of(std::slice::from_ref(recording)).map(|fit| fit.hover);
    Ok(Calibration::linear(columns.hover().map_or_else(estimate, Ok)?))
}

pub fn evaluate(model: &Model, recording: &Recording) -> Result<Evaluation> {
    // The scores use measured labels, even for a model that was trained on estimated ones.
    let spec = Spec { labels: Labels::Measured, ..model.spec.clone() };
    // A thrust calibration shifts a label and its prediction by the same amount, so the errors of predictors with
    // different calibrations can be compared.
    let nominal = nominal_thrust(recording, &spec)?;
    let thrusts = [nominal, model.calibration.unwrap_or(nominal)];
    let mut samples = 0;
    recording.samples(&spec, [nominal], |_| samples += 1)?;
    ensure!(
        samples >= MIN_SAMPLES,
        "{}: it has {samples} samples of flight, and at least {MIN_SAMPLES} are needed",
        recording.path.display()
    );

    let deep = if model.spec.labels == Labels::Estimated { Deep::new(model).averaged() } else { Deep::new(model) };
    let mut features = Features::default().with_linear(model.spec.linear_inputs()).with_basis(deep);
    let (outputs, model_terms) = (spec.channels[0].outputs, features.layout().terms());
    // Calls `visit` with each sample of one half: the regressors and the label of `constant`, `linear`, `calibrated`
    // and `model`, in that order.
    type Row = (DVector<f64>, DVector<f64>);
    let mut read_half = |half: std::ops::Range<usize>, visit: &mut dyn FnMut([Row; 4])| {
        let mut index = 0;
        recording.samples(&spec, thrusts, |[nominal, calibrated]: [Sample; 2]| {
            if half.contains(&index) {
                let label = |sample: &Sample| DVector::from_column_slice(&sample.label[..outputs]);
                let mut phi = DVector::zeros(model_terms);
                features.evaluate(&calibrated.inputs, phi.as_mut_slice());
                visit([
                    (DVector::from_element(1, 1.0), label(&nominal)),
                    (linear_regressors(&spec, &nominal.inputs), label(&nominal)),
                    (linear_regressors(&spec, &calibrated.inputs), label(&calibrated)),
                    (phi, label(&calibrated)),
                ]);
            }
            index += 1;
        })
    };

    let linear_terms = linear_regressors(&spec, &vec![0.0; spec.inputs.len()]).len();
    let mut regressions = [1, linear_terms, linear_terms, model_terms].map(|terms| Regression::new(terms, outputs));
    read_half(0..samples / 2, &mut |rows| {
        regressions.iter_mut().zip(rows).for_each(|(regression, (phi, label))| regression.add_sample(&phi, &label));
    })?;
    let [baselines @ .., with_features] = regressions;
    let fitted = baselines.iter().map(Regression::ridge_fit).collect::<Option<Vec<_>>>();
    let fitted = fitted.zip(with_features.bayesian_fit(model)).context("no weights can be fitted to its first half");
    let (baselines, posteriors) = recording.with_path(fitted)?;

    let (mut zero, mut baseline_squares, mut model_squares) = (0.0, [0.0; 3], 0.0);
    let mut coverage = Coverage::default();
    read_half(samples / 2..samples, &mut |[baseline_rows @ .., (phi, label)]| {
        zero += baseline_rows[0].1.norm_squared();
        for ((squares, weights), (phi, label)) in baseline_squares.iter_mut().zip(&baselines).zip(baseline_rows) {
            *squares += (label - weights.tr_mul(&phi)).norm_squared();
        }
        for (posterior, label) in posteriors.iter().zip(&label) {
            let (mean, variance) = posterior.predict(&phi);
            model_squares += (label - mean).powi(2);
            coverage.test(label - mean, variance);
        }
    })?;
    let rms = |squares: f64| (squares / (samples - samples / 2) as f64).sqrt();
    let [constant, linear, calibrated] = baseline_squares.map(rms);
    Ok(Evaluation {
        flight: recording.name.clone(),
        zero: rms(zero),
        constant,
        linear,
        calibrated,
        model: rms(model_squares),
        coverage: coverage.fraction().unwrap_or(0.0),
        samples,
    })
}
