//! The results of a simulated flight.

use dmrac_control::signal::Outputs;
use dmrac_sim_bridge::score::{Score, Truth};
use serde::Serialize;

use crate::scenario::{Scenario, Vehicle};
use crate::units::Units;

/// The time between the rows of a trace, s. At 50 Hz a chart looks smooth.
const TRACE_PERIOD: f64 = 0.02;
/// A longer flight is traced less often, so that it has about this many rows. This bounds the size of a report.
const MAX_ROWS: f64 = 6000.0;

/// The summary of one vehicle's flight. This is a line of the JSON output.
#[derive(Clone, Debug, Serialize)]
pub struct Outcome {
    pub scenario: String,
    pub vehicle: String,
    pub law: String,
    pub seed: u64,
    #[serde(flatten)]
    pub score: Score,
    pub models_installed: usize,
    #[serde(rename = "unit")]
    pub units: Units,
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
        let (scenario, units) = (scenario.name.clone(), vehicle.units);
        Self { scenario, vehicle: vehicle.name.clone(), law: law.into(), seed, score, models_installed, units }
    }
}

/// The time series of a flight, for a report.
#[derive(Clone, Debug, Default)]
pub struct Trace {
    pub truth: Vec<Truth>,
    /// The law's estimates of the residual, each with the time of its state.
    pub estimates: Vec<(f64, Outputs)>,
    /// The time at which each new model was installed.
    pub swaps: Vec<f64>,
}

impl Trace {
    /// The number of ticks between two rows, for a flight that lasts `seconds` and ticks every `period` seconds.
    pub fn stride(seconds: f64, period: f64) -> usize {
        (TRACE_PERIOD.max(seconds / MAX_ROWS) / period).round().max(1.0) as usize
    }
}

/// Everything that is kept of one vehicle's flight.
pub struct Flight {
    pub outcome: Outcome,
    pub trace: Trace,
    /// The contents of the last model file that the vehicle's fleet published.
    pub model: Option<Vec<u8>>,
}
