//! Compares a law's estimates of the residual with the measured labels, and tests the law's own 90% band.
//!
//! The band is that of the posterior predictive distribution of a label. Its variance has two parts:
//!
//! - `φ'Σφ`, the variance that the law itself gives its estimate, where `Σ` is the covariance of its weights;
//! - the variance that sensor noise adds to a label, which is found from the measured rates alone.
//!
//! Neither part is fitted to the prediction errors that the band is tested on. So a law that is too confident has a
//! coverage below 90%, and one that is too cautious has more.

use std::collections::VecDeque;

use dmrac_control::adaptation::label::{HALF_WINDOW, Labeller, Sample};
use dmrac_control::adaptation::spec::Labels;
use dmrac_control::signal::{Observation, Outputs, zeros};

/// 90% of a normal distribution lies within this many standard deviations of its mean.
const BAND_DEVIATIONS: f64 = 1.645;
/// The sensor noise is averaged over about this many seconds. At 100 Hz that gives its standard deviation to within
/// about 5%, and still follows a sensor whose noise changes in flight.
const NOISE_MEMORY: f64 = 2.0;
/// Estimates are kept for this many seconds. A label is complete half a window after its own time, and one tick later
/// at the most, which is well within this.
const ESTIMATE_MEMORY: f64 = 0.5;

/// Counts how often a prediction error lies inside its 90% band.
#[derive(Default)]
pub(super) struct Coverage {
    inside: u64,
    tested: u64,
}

fn half_width(variance: f64) -> f64 {
    BAND_DEVIATIONS * variance.max(0.0).sqrt()
}

impl Coverage {
    /// Tests one error, which was predicted to have this variance.
    pub fn test(&mut self, error: f64, variance: f64) {
        self.inside += u64::from(error.abs() <= half_width(variance));
        self.tested += 1;
    }

    /// `None` if nothing was tested.
    pub fn fraction(&self) -> Option<f64> {
        (self.tested > 0).then(|| self.inside as f64 / self.tested as f64)
    }
}

/// Estimates the variance that white noise on the measured rates adds to a label.
///
/// Let `d` be a rate's change over one tick, less the modelled change. The residual barely changes from one tick to the
/// next, so the difference of two successive values of `d` is a second difference of the noise, with the variance
/// `6σ²`. A label is the rate's derivative under a parabolic window of half-width `R`, with the variance `1.5 σ² dt /
/// R³`.
struct LabelNoise {
    last_rates: Outputs,
    /// `d / dt` for the last tick, unless that tick followed a gap.
    last_residual: Option<Outputs>,
    variance: Outputs,
    seconds: f64,
}

impl LabelNoise {
    fn new(outputs: usize) -> Self {
        Self { last_rates: zeros(outputs), last_residual: None, variance: zeros(outputs), seconds: 0.0 }
    }

    fn update(&mut self, Observation { dt, measured, modelled, .. }: &Observation) {
        let outputs = 0..self.variance.len();
        let residual = (*dt > 0.0).then(|| -> Outputs {
            outputs.clone().map(|at| (measured[at] - self.last_rates[at]) / dt - modelled[at]).collect()
        });
        if let Some((now, before)) = residual.as_ref().zip(self.last_residual.as_ref()) {
            self.seconds += dt;
            let gain = dt / self.seconds.min(NOISE_MEMORY);
            for at in outputs.clone() {
                let sensor_variance = ((now[at] - before[at]) * dt).powi(2) / 6.0;
                self.variance[at] += gain * (1.5 * sensor_variance * dt / HALF_WINDOW.powi(3) - self.variance[at]);
            }
        }
        self.last_rates.copy_from_slice(&measured[outputs]);
        self.last_residual = residual;
    }
}

/// A label, and what the law estimated at the label's time.
pub struct Reading {
    /// Its time is by the plant's clock.
    pub sample: Sample,
    pub estimate: Outputs,
    /// Half the width of the 90% band. It is zero for a law that keeps no covariance.
    pub half_width: Outputs,
}

/// One tick's estimate, kept until the label for its time is complete.
struct Prediction {
    /// Seconds of flight.
    t: f64,
    estimate: Outputs,
    /// The predicted variance of each output's label, if the law keeps a covariance.
    variance: Option<Outputs>,
}

/// Scores the estimates of the residual's first channel, tick by tick.
pub struct Scorer {
    labeller: Labeller,
    noise: LabelNoise,
    recent: VecDeque<Prediction>,
    coverage: Coverage,
    squared_errors: f64,
    labels: u64,
}

impl Scorer {
    pub fn new(outputs: usize) -> Self {
        Self {
            labeller: Labeller::new(Labels::Measured),
            noise: LabelNoise::new(outputs),
            recent: VecDeque::new(),
            coverage: Coverage::default(),
            squared_errors: 0.0,
            labels: 0,
        }
    }

    /// Takes the tick at the plant's time `stamp`, and returns a reading when a label is complete. `variance` is that
    /// of the estimate, or zero if the law keeps no covariance.
    pub fn push(&mut self, stamp: f64, observation: &Observation, estimate: &[f64], variance: f64) -> Option<Reading> {
        let outputs = self.noise.variance.len();
        self.noise.update(observation);
        while self.recent.pop_front_if(|old| old.t < observation.t - ESTIMATE_MEMORY).is_some() {}
        self.recent.push_back(Prediction {
            t: observation.t,
            estimate: estimate.iter().copied().take(outputs).collect(),
            variance: (variance > 0.0).then(|| self.noise.variance.iter().map(|noise| variance + noise).collect()),
        });

        let mut sample = self.labeller.push(observation)?;
        let Prediction { estimate, variance, .. } = self.recent.iter().rfind(|old| old.t <= sample.t + 1e-9)?;
        let errors = || sample.label.iter().zip(estimate).map(|(label, estimate)| label - estimate);
        self.squared_errors += errors().map(|error| error * error).sum::<f64>();
        self.labels += 1;
        errors().zip(variance.iter().flatten()).for_each(|(error, variance)| self.coverage.test(error, *variance));
        let half_width = variance.as_ref().map_or(zeros(outputs), |all| all.iter().copied().map(half_width).collect());
        sample.t += stamp - observation.t;
        Some(Reading { sample, estimate: estimate.clone(), half_width })
    }

    /// The RMS length of the prediction error.
    pub fn rms(&self) -> f64 {
        (self.squared_errors / self.labels.max(1) as f64).sqrt()
    }

    /// The fraction of the label values inside the band, or `None` if the law has no band.
    pub fn coverage(&self) -> Option<f64> {
        self.coverage.fraction()
    }
}

#[cfg(test)]
mod tests {
    use rand::{RngExt, SeedableRng};

    use super::*;

    /// The coverage for a residual of 2, and estimates whose error has the standard deviation 0.1 while the law claims
    /// `claimed`. `sensor` is the standard deviation of the measured rate.
    fn coverage(claimed: f64, sensor: f64, dt: f64) -> Option<f64> {
        let mut random = rand_xoshiro::Xoshiro256PlusPlus::seed_from_u64(1);
        let mut normal = || (0..12).map(|_| random.random::<f64>()).sum::<f64>() - 6.0;
        let (mut scorer, one) = (Scorer::new(1), |value: f64| [value].into_iter().collect::<Outputs>());
        for tick in 0..(300.0 / dt) as usize {
            let (t, dt) = (tick as f64 * dt, if tick == 0 { 0.0 } else { dt });
            let measured = one(5.0 * t + sensor * normal());
            let observation = Observation { t, dt, measured, modelled: one(3.0), ..Observation::default() };
            scorer.push(t, &observation, &[2.0 + 0.1 * normal()], claimed * claimed);
        }
        scorer.coverage()
    }

    #[test]
    fn a_correct_variance_covers_nine_labels_in_ten_at_any_sensor_noise_and_rate() {
        for (sensor, dt) in [(0.0, 0.01), (0.02, 0.01), (0.2, 0.01), (0.2, 0.002)] {
            let coverage = coverage(0.1, sensor, dt).unwrap();
            assert!((0.88..0.92).contains(&coverage), "{coverage} with a noise of {sensor} at {dt} s");
        }
    }

    #[test]
    fn a_wrong_variance_shows_in_the_coverage() {
        assert!(coverage(0.05, 0.005, 0.01).unwrap() < 0.7);
        assert!(coverage(0.2, 0.005, 0.01).unwrap() > 0.99);
        assert_eq!(coverage(0.0, 0.005, 0.01), None);
    }
}
