//! The `[estimation]` table. Switching a stage off shows what it contributes, or flies a law exactly as published.

use serde::Deserialize;

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct Estimation {
    /// Whether the state is filtered. If not, the controller uses each measurement as it is.
    pub filter: bool,
    /// Whether the state is predicted across the delay.
    pub predict: bool,
}

impl Default for Estimation {
    fn default() -> Self {
        Self { filter: true, predict: true }
    }
}
