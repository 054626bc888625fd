//! One Kalman filter over the weights and the rates that they drive. For each output, with `y` its rate and `w` its
//! column of `W`:
//!
//! ```text
//! y⁺ = y + dt (modelled + w'φ)        w⁺ = w + process noise        measured = y + sensor noise
//! ```
//!
//! The innovation of `y` is the integral of the residual's prediction error, so no measurement is differentiated. The
//! filter also gives rates that have less noise than the sensor's, and no lag. After the Kalman update, the Lyapunov term
//! `dt·γ·Σφ·s` is added, with the weights' covariance `Σ` as the adaptation gain, and the weights are projected.

use nalgebra::{DMatrix, DMatrixView, DVector};

use super::noise::NoiseLevels;
use super::posterior::WeightPosterior;
use super::{LayerSetup, OutputLayer, Step};
use crate::math::low_pass::smoothing_factor;
use crate::math::vector::dot;
use crate::signal::{Outputs, zeros};
use crate::vectorised;

/// Where the confidence in the features is zero, the process noise of the constant and the linear terms grows by this many
/// times itself, so that they take over the features' work.
const NO_CONFIDENCE_PROCESS_NOISE: f64 = 2.0;
/// The part of an innovation beyond this many standard deviations is a jump of the measurement. It moves the rate but not
/// the weights. A dropped payload stays well below it.
const MAX_INNOVATION: f64 = 25.0;
/// With frozen weights the model may be wrong, so the rates follow the sensor at this many times the loop's bandwidth.
const FROZEN_BANDWIDTH: f64 = 8.0;

pub(crate) struct KalmanLayer {
    /// Its rows are the weights, and then the rate.
    posterior: WeightPosterior,
    /// The mean and the covariance that it began with.
    prior: (DMatrix<f64>, DMatrix<f64>),
    noise: NoiseLevels,
    /// The variance that each weight gains in a second.
    process_noise: DVector<f64>,
    /// The number of features that are not deep: the constant and the linear terms.
    plain_terms: usize,
    /// `γ`.
    tracking_gain: f64,
    bandwidth: f64,
    /// `Σφ`, for the weights alone.
    sigma_phi: Vec<f64>,
    /// The covariance of each row with the rate.
    cross_covariance: DVector<f64>,
    squared_innovation: f64,
}

impl KalmanLayer {
    pub fn new(setup: &mut LayerSetup) -> Self {
        let scale = setup.channel.scale.powi(2);
        let constant = setup.gain("drift", 0.005, "process noise of the constant, in squared scales per second");
        let linear = setup.gain("linear_drift", 0.0004, "process noise of the linear terms' weights");
        let deep = setup.gain("feature_drift", 0.0004, "process noise of the deep features' weights");
        let tracking = setup.gain("tracking", 1.0, "weight γ of the tracking error");
        let posterior = WeightPosterior::new(setup, 1).with_fleet_gain(setup);
        Self {
            prior: (posterior.mean.clone(), posterior.covariance.clone()),
            posterior,
            noise: NoiseLevels::new(setup),
            process_noise: setup.layout.per_term(constant, linear, deep) * scale,
            plain_terms: 1 + setup.layout.linear,
            tracking_gain: tracking / setup.channel.error_gain / scale,
            bandwidth: setup.channel.bandwidth,
            sigma_phi: vec![0.0; setup.layout.terms()],
            cross_covariance: DVector::zeros(setup.layout.terms() + 1),
            squared_innovation: 0.0,
        }
    }

    fn rate_row(&self) -> usize {
        self.sigma_phi.len()
    }

    /// Moves the rates `share` of the way to the measurement, and makes them independent of the weights.
    fn follow(&mut self, measured: &[f64], share: f64) {
        let row = self.rate_row();
        for (rate, measured) in self.posterior.mean.row_mut(row).iter_mut().zip(measured) {
            *rate = if share < 1.0 { *rate + share * (measured - *rate) } else { *measured };
        }
        self.posterior.covariance.fill_row(row, 0.0);
        self.posterior.covariance.fill_column(row, 0.0);
        self.posterior.covariance[(row, row)] = self.noise.sensor_variance;
    }

    /// The time update of the covariance. Apart from the process noise, only the rate's row and column change.
    #[inline(always)]
    fn propagate(&mut self, step: &Step) {
        let row = self.rate_row();
        let factor = self.noise.process_factor() * step.dt;
        self.posterior.add_fleet_gain_noise(step.dt);
        let plain_factor = factor * (1.0 + NO_CONFIDENCE_PROCESS_NOISE * (1.0 - step.confidence));
        self.posterior.add_process_noise(|term| {
            self.process_noise[term] * if term < self.plain_terms { plain_factor } else { factor }
        });

        self.posterior.covariance_times(step.phi, &mut self.cross_covariance);
        let (cross, covariance) = (self.cross_covariance.as_mut_slice(), self.posterior.covariance.as_mut_slice());
        self.sigma_phi.copy_from_slice(&cross[..row]);
        cross[row] = 2.0 * cross[row] + step.dt * dot(&self.sigma_phi, step.phi.as_slice());
        for (term, cross) in cross.iter_mut().enumerate() {
            let (in_column, in_row) = (row * (row + 1) + term, term * (row + 1) + row);
            *cross = covariance[in_column] + step.dt * *cross;
            (covariance[in_column], covariance[in_row]) = (*cross, *cross);
        }
    }

    #[inline(always)]
    fn learn(&mut self, step: &Step, innovations: &mut [f64]) {
        let row = self.rate_row();
        self.propagate(step);
        let variance = self.cross_covariance[row].max(0.0) + self.noise.sensor_variance;
        let most = MAX_INNOVATION * variance.sqrt();
        for (output, innovation) in innovations.iter_mut().enumerate() {
            self.posterior.mean[(row, output)] += *innovation - innovation.clamp(-most, most);
            *innovation = innovation.clamp(-most, most);
        }
        self.posterior.correct(&self.cross_covariance, variance, innovations);
        self.posterior.shift(&self.sigma_phi, self.tracking_gain * step.dt, step.error);
        self.posterior.project();
        self.noise.learn(innovations, variance, step.dt);
    }
}

impl OutputLayer for KalmanLayer {
    fn update(&mut self, step: &Step) {
        if step.dt == 0.0 {
            return self.follow(step.measured, 1.0);
        }
        let row = self.rate_row();
        let mut innovations: Outputs = zeros(step.measured.len());
        self.posterior.predict(step.phi, &mut innovations);
        for (output, innovation) in innovations.iter_mut().enumerate() {
            let (rate, residual) = (&mut self.posterior.mean[(row, output)], *innovation);
            *rate += step.dt * (step.modelled[output] + residual);
            *innovation = step.measured[output] - *rate;
        }
        self.squared_innovation = innovations.iter().map(|innovation| innovation * innovation).sum();
        if !self.squared_innovation.is_finite() {
            return self.follow(step.measured, 1.0);
        }
        if !step.adapt {
            return self.follow(step.measured, smoothing_factor(FROZEN_BANDWIDTH * self.bandwidth, step.dt));
        }
        let variance = self.posterior.covariance[(row, row)] + self.noise.sensor_variance;
        if self.noise.is_far_noisier(&innovations, variance, step.dt) {
            // The weights have so far been fitted to noise, so they start again.
            self.posterior.mean.copy_from(&self.prior.0);
            self.posterior.covariance.copy_from(&self.prior.1);
            return self.follow(step.measured, 1.0);
        }
        vectorised!(self.learn(step, &mut innovations));
    }

    fn weights(&self) -> Option<DMatrixView<'_, f64>> {
        Some(self.posterior.weights())
    }

    fn variance(&self, phi: &DVector<f64>) -> f64 {
        self.posterior.variance(phi)
    }

    fn predict(&self, phi: &DVector<f64>, out: &mut [f64]) {
        self.posterior.predict(phi, out);
    }

    fn filtered_rates(&self, out: &mut [f64]) -> bool {
        out.iter_mut().zip(&self.posterior.mean.row(self.rate_row())).for_each(|(out, rate)| *out = *rate);
        true
    }

    fn squared_innovation(&self) -> f64 {
        self.squared_innovation
    }
}
