//! Segments of flight, as the buffer holds them, and how far each is trusted.

use std::sync::Arc;

use nalgebra::DVector;
use serde::{Deserialize, Serialize};

/// Each sample is paired with the one this many samples before it, which is 0.1 s. Labels that are closer than that
/// share most of their averaging window, so their difference would hold little but noise.
pub const PAIR_LAG: usize = 2;
/// The fewest samples of a segment that is used, which is 0.6 s of flight. With fewer, the segment's own output-layer
/// weights could explain its labels whatever the features are.
pub const MIN_SEGMENT: usize = 12;

/// A sample, and the one [`PAIR_LAG`] before it. Each holds its inputs and then its label.
#[derive(Clone, Serialize, Deserialize)]
pub struct Point {
    pub now: Box<[f64]>,
    pub earlier: Box<[f64]>,
    /// Whether it is kept out of training, to test models on.
    pub held_out: bool,
    /// The feature vector of `now`, by the latest network.
    #[serde(skip)]
    pub phi: DVector<f64>,
}

/// A stretch of one vehicle's flight, in which the wind and the load are assumed constant.
#[derive(Clone, Serialize, Deserialize)]
pub struct Segment {
    pub vehicle: Arc<str>,
    pub points: Vec<Point>,
    /// `None` until it has been screened.
    #[serde(skip)]
    pub trust: Option<Trust>,
    /// Whether samples are still being added.
    #[serde(skip)]
    pub open: bool,
}

impl Segment {
    /// How much each of its samples counts in training, from 0 to 1.
    pub fn weight(&self) -> f64 {
        self.trust.unwrap_or_default().weight
    }

    pub fn is_excluded(&self) -> bool {
        self.trust.unwrap_or_default().is_excluded()
    }
}

/// What seems to be wrong with a segment's samples.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Suspicion {
    Stuck,
    Noisy,
    Units,
    Sign,
}

impl std::fmt::Display for Suspicion {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        out.write_str(match self {
            Self::Stuck => "a sensor seems to be stuck",
            Self::Noisy => "its samples are far noisier than the fleet's",
            Self::Units => "its samples are far too large or too small; check the units",
            Self::Sign => "its residual has the opposite sign to the fleet's; check the signs",
        })
    }
}

/// The result of screening a segment. The default is full trust.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Trust {
    /// How much each sample counts in training, from 0 to 1.
    pub weight: f64,
    /// Why the weight is below 1.
    pub suspicion: Option<Suspicion>,
}

impl Default for Trust {
    fn default() -> Self {
        Self { weight: 1.0, suspicion: None }
    }
}

impl Trust {
    pub(super) fn excluded(suspicion: Suspicion) -> Self {
        Self { weight: 0.0, suspicion: Some(suspicion) }
    }

    /// Whether the samples are left out of training altogether.
    pub fn is_excluded(&self) -> bool {
        self.weight == 0.0
    }
}
