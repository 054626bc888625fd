//! Holds a law's estimates against the labels, and puts a calibrated band around them.
//!
//! The band's shape is the posterior's: the head's variance at that state, plus that of the recent misses. Its width is
//! the 90th percentile of the earlier misses in those units. Each label is tested before it counts towards either.

use std::collections::VecDeque;

use dmrac_control::adaptation::label::{Labeller, Sample};
use dmrac_control::adaptation::spec::Labels;
use dmrac_control::signal::{Observation, Outputs, zeros};

const LEVEL: f64 = 0.9;
/// The width of a normal distribution's band, for when too few misses are known.
const NORMAL_WIDTH: f64 = 1.645;
const FEWEST_SCORES: usize = 30;
/// How many labels are remembered for the width, and about how many for the variance of the misses.
const MEMORY: (usize, f64) = (200, 30.0);
/// A label is for a time at most this many seconds before the tick that completes it.
const LABEL_AGE: f64 = 0.5;

pub struct Band {
    noise: Outputs,
    scores: VecDeque<f64>,
    labels: u64,
    /// Of the values tested, and of all.
    inside: [u64; 2],
}

impl Band {
    pub fn new(outputs: usize) -> Self {
        Self { noise: zeros(outputs), scores: VecDeque::new(), labels: 0, inside: [0; 2] }
    }

    /// Returns each output's half width, as it stood before these misses were known.
    pub fn test(&mut self, misses: &[f64], variance: f64) -> Outputs {
        let mut scores: Vec<f64> = self.scores.iter().copied().collect();
        let rank = (LEVEL * scores.len() as f64) as usize;
        let width = if scores.len() < FEWEST_SCORES {
            NORMAL_WIDTH
        } else {
            *scores.select_nth_unstable_by(rank, f64::total_cmp).1
        };
        self.labels += 1;
        let one = |(noise, miss): (&mut f64, &f64)| {
            let deviation = (*noise + variance.max(0.0) + 1e-18).sqrt();
            self.inside = [self.inside[0] + u64::from(miss.abs() <= width * deviation), self.inside[1] + 1];
            self.scores.push_back(miss.abs() / deviation);
            *noise += (miss * miss - *noise) / MEMORY.1.min(self.labels as f64);
            width * deviation
        };
        let widths: Outputs = self.noise.iter_mut().zip(misses).map(one).collect();
        self.scores.drain(..self.scores.len().saturating_sub(MEMORY.0 * widths.len()));
        widths
    }

    pub fn coverage(&self) -> f64 {
        self.inside[0] as f64 / self.inside[1].max(1) as f64
    }
}

/// A label, and what was estimated at its time.
pub struct Reading {
    /// Its time is the plant's.
    pub sample: Sample,
    pub estimate: Outputs,
    pub half_width: Outputs,
}

/// For the residual's first channel.
pub struct Gauge {
    labeller: Labeller,
    /// The flight's time, the estimate, and the head's variance.
    recent: VecDeque<(f64, Outputs, f64)>,
    pub band: Band,
    squares: f64,
}

impl Gauge {
    pub fn new(outputs: usize) -> Self {
        Self {
            labeller: Labeller::new(Labels::Measured),
            recent: VecDeque::new(),
            band: Band::new(outputs),
            squares: 0.0,
        }
    }

    /// Takes the tick at the plant's time `stamp`, and returns a reading when a label is due.
    pub fn push(&mut self, stamp: f64, seen: &Observation, estimate: &[f64], variance: f64) -> Option<Reading> {
        while self.recent.pop_front_if(|(t, ..)| *t < seen.t - LABEL_AGE).is_some() {}
        self.recent.push_back((seen.t, estimate.iter().copied().take(self.band.noise.len()).collect(), variance));
        let mut sample = self.labeller.push(seen)?;
        let (_, estimate, variance) = self.recent.iter().rfind(|(t, ..)| *t <= sample.t + 1e-9)?.clone();
        let misses: Outputs = sample.label.iter().zip(&estimate).map(|(label, estimate)| label - estimate).collect();
        self.squares += misses.iter().map(|miss| miss * miss).sum::<f64>();
        sample.t += stamp - seen.t;
        Some(Reading { half_width: self.band.test(&misses, variance), sample, estimate })
    }

    /// Of the miss's vector.
    pub fn rms(&self) -> f64 {
        (self.squares / self.band.labels.max(1) as f64).sqrt()
    }
}
