//! The `[features]` and `[adaptation]` tables.

use anyhow::Result;
use serde::Deserialize;

use crate::check;

/// What the features take. Each list that is left out has the vehicle's default.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct FeatureChoice {
    /// The inputs that are terms of the outer layer.
    pub linear: Option<Vec<String>>,
    /// The inputs of the network, and of the bases that stand in for it.
    pub deep: Option<Vec<String>>,
    /// The structured basis.
    pub terms: Option<Vec<String>>,
    /// Radial bumps, hidden neurons, or basis points of the Gaussian process.
    pub nodes: Option<usize>,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct Adaptation {
    /// The radius of the projection set, in scales of the residual.
    pub bound: f64,
    /// The least seconds between model swaps.
    pub dwell: f64,
    pub freeze: Freeze,
    /// The second of flight at which `freeze` takes hold.
    pub freeze_at: f64,
    pub look_ahead: bool,
    pub prior: bool,
    pub posterior: bool,
}

impl Default for Adaptation {
    fn default() -> Self {
        Self {
            bound: 10.0,
            dwell: 1.5,
            freeze: Freeze::Nothing,
            freeze_at: 0.0,
            look_ahead: true,
            prior: true,
            posterior: true,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, PartialOrd, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Freeze {
    Nothing,
    /// No samples go out and no models come in.
    Training,
    /// The outer layer stops too.
    All,
}

impl Adaptation {
    pub fn is_frozen(&self, part: Freeze, t: f64) -> bool {
        self.freeze >= part && t >= self.freeze_at
    }

    pub(crate) fn check(&self) -> Result<()> {
        check::within("bound", self.bound, 0.01, 1e4)?;
        check::within("dwell", self.dwell, 0.5, check::HUGE)?;
        check::not_negative("freeze_at", self.freeze_at)
    }
}
