//! What a simulated flight leaves behind.

use dmrac_control::signal::Outputs;
use dmrac_sim_bridge::score::{Score, Truth};
use serde::Serialize;

use crate::scenario::{Scenario, Vehicle};

/// A trace has a row this often, in seconds, unless that would make more than `MAX_ROWS`.
const TRACE_PERIOD: f64 = 0.02;
const MAX_ROWS: f64 = 6000.0;

/// How one vehicle's flight went.
#[derive(Clone, Debug, Serialize)]
pub struct Outcome {
    pub scenario: String,
    pub vehicle: String,
    pub law: String,
    pub seed: u64,
    #[serde(flatten)]
    pub score: Score,
    pub models_installed: usize,
    /// Of the errors.
    pub unit: &'static str,
}

impl Outcome {
    pub fn new(
        scenario: &Scenario,
        vehicle: &Vehicle,
        law: &str,
        seed: u64,
        score: Score,
        models_installed: usize,
    ) -> Self {
        let (scenario, unit) = (scenario.name.clone(), vehicle.unit());
        Self { scenario, vehicle: vehicle.name.clone(), law: law.into(), seed, score, models_installed, unit }
    }
}

/// A flight over time, for a report.
#[derive(Clone, Debug, Default)]
pub struct Trace {
    pub truth: Vec<Truth>,
    /// The plant's time, and the law's estimate of the residual.
    pub estimates: Vec<(f64, Outputs)>,
    /// When each model was installed.
    pub swaps: Vec<f64>,
}

impl Trace {
    /// The rows to keep of a flight of `seconds` with this tick `period`: one in so many.
    pub fn stride(seconds: f64, period: f64) -> usize {
        (TRACE_PERIOD.max(seconds / MAX_ROWS) / period).round().max(1.0) as usize
    }
}

pub struct Flight {
    pub outcome: Outcome,
    pub trace: Trace,
    /// The file of the last model that the vehicle's fleet published.
    pub model: Option<Vec<u8>>,
}
