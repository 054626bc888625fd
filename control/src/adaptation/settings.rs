//! The `[features]` and `[adaptation]` tables.

use anyhow::Result;
use serde::Deserialize;

use crate::check;

/// Chooses the inputs of the features. A list that is left out gets the vehicle's default.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct FeatureChoice {
    /// The inputs that are linear terms of the output layer.
    pub linear: Option<Vec<String>>,
    /// The inputs of the network, or of the basis that a law uses in its place.
    pub deep: Option<Vec<String>>,
    /// The terms of the structured basis, such as `|x0|*x1`.
    pub terms: Option<Vec<String>>,
    /// The number of radial basis functions, hidden neurons, or basis points of the Gaussian process.
    pub nodes: Option<usize>,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct Adaptation {
    /// The radius of the ball on which the weights are projected, in multiples of the residual's typical size.
    pub bound: f64,
    /// The least time between two changes of model, in seconds.
    pub dwell: f64,
    /// What stops learning at `freeze_at`.
    pub freeze: Freeze,
    /// The second of flight at which `freeze` takes effect.
    pub freeze_at: f64,
    /// Whether the residual is evaluated along the reference, for the time when the command has its effect.
    pub look_ahead: bool,
    /// Whether the weights start from the fleet's mean and covariance.
    pub prior: bool,
    /// Whether features shrink towards their mean where the network's posterior is uncertain.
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
    /// No samples are sent to the service, and no new models are taken.
    Training,
    /// The weights of the output layer stop adapting too.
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
