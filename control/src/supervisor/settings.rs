//! The `[supervisor]` table. `docs/safety.md` gives each key.

use anyhow::{Result, ensure};
use nalgebra::Vector3;
use serde::Deserialize;

use crate::check;

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct Settings {
    /// Whether to take off and fly the mission without an order.
    pub auto_start: bool,
    /// The z of the vehicle when it stands on the ground, if that is known.
    pub ground: Option<f64>,
    pub take_off_height: f64,
    pub landing_speed: f64,
    /// Land after this much of the mission.
    pub mission_seconds: Option<f64>,
    /// Land after this long in a hold that a fault began.
    pub hold_seconds: f64,
    /// The position error that takes a step down the ladder, m.
    pub max_error: f64,
    pub fence: Option<Fence>,
}

/// A box that the vehicle stays in.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Fence {
    pub min: Vector3<f64>,
    pub max: Vector3<f64>,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            auto_start: true,
            ground: None,
            take_off_height: 1.0,
            landing_speed: 0.4,
            mission_seconds: None,
            hold_seconds: 5.0,
            max_error: 1.0,
            fence: None,
        }
    }
}

impl Settings {
    /// Errors name a key inside the table.
    pub fn check(&self) -> Result<()> {
        check::bounded("ground", self.ground.as_slice())?;
        check::within("take_off_height", self.take_off_height, 0.2, 100.0)?;
        check::within("landing_speed", self.landing_speed, 0.2, 2.0)?;
        check::positive("mission_seconds", self.mission_seconds.unwrap_or(1.0))?;
        check::not_negative("hold_seconds", self.hold_seconds)?;
        check::positive("max_error", self.max_error)?;
        if let Some(Fence { min, max }) = self.fence {
            check::bounded("fence.min", min.as_slice()).and(check::bounded("fence.max", max.as_slice()))?;
            ensure!((max - min).min() >= 1.0, "fence: max must exceed min by at least 1 m on each axis");
        }
        Ok(())
    }
}
