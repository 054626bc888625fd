//! The `[supervisor]` table of the configuration. `docs/safety.md` describes each key for users.

use anyhow::{Result, ensure};
use serde::de::value::MapAccessDeserializer;
use serde::de::{Error, MapAccess, Unexpected, Visitor};
use serde::{Deserialize, Deserializer};

use super::fence::Fence;
use crate::check;

/// The shortest side that a fence may have, in metres. The margins at its two walls then leave 0.5 m to fly in.
const MIN_FENCE_SIDE: f64 = 1.0;

/// How the supervisor starts, ends and limits a flight.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct Settings {
    /// Whether to take off and fly the mission without an order. The default is true for a simulator, and false under
    /// an autopilot.
    pub auto_start: Option<bool>,
    /// The z coordinate of the vehicle when it stands on the ground, in metres, if that is known.
    pub ground: Option<f64>,
    /// How far a take-off climbs, in metres.
    pub take_off_height: f64,
    /// The speed at which a landing descends, in m/s.
    pub landing_speed: f64,
    /// The vehicle lands after this many seconds of the mission. By default the mission does not end.
    pub mission_seconds: Option<f64>,
    /// The vehicle lands after this many seconds in a hold that was caused by a fault.
    pub hold_seconds: f64,
    /// A position error of more than this many metres is a fault, and the controller falls back by one level.
    pub max_error: f64,
    fence: FenceChoice,
}

/// The value of the key `fence`. Flying under an autopilot needs an explicit choice, so leaving the key out is not the
/// same as declining a fence.
#[derive(Clone, Copy, Debug, PartialEq)]
enum FenceChoice {
    LeftOut,
    /// The user wrote `fence = "none"`.
    Declined,
    Box(Fence),
}

impl<'de> Deserialize<'de> for FenceChoice {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Choice;
        impl<'de> Visitor<'de> for Choice {
            type Value = FenceChoice;

            fn expecting(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
                formatter.write_str("{ min = [x, y, z], max = [x, y, z] }, or \"none\"")
            }

            fn visit_str<E: Error>(self, word: &str) -> Result<FenceChoice, E> {
                let declined = word.eq_ignore_ascii_case("none").then_some(FenceChoice::Declined);
                declined.ok_or_else(|| E::invalid_value(Unexpected::Str(word), &self))
            }

            fn visit_map<A: MapAccess<'de>>(self, map: A) -> Result<FenceChoice, A::Error> {
                Fence::deserialize(MapAccessDeserializer::new(map)).map(FenceChoice::Box)
            }
        }
        deserializer.deserialize_any(Choice)
    }
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            auto_start: None,
            ground: None,
            take_off_height: 1.0,
            landing_speed: 0.4,
            mission_seconds: None,
            hold_seconds: 5.0,
            max_error: 1.0,
            fence: FenceChoice::LeftOut,
        }
    }
}

impl Settings {
    /// Returns the configured fence, if there is one.
    pub fn fence(&self) -> Option<Fence> {
        match self.fence {
            FenceChoice::Box(fence) => Some(fence),
            FenceChoice::LeftOut | FenceChoice::Declined => None,
        }
    }

    /// Returns whether the user either gave a fence or explicitly chose to fly without one.
    pub fn fence_is_chosen(&self) -> bool {
        self.fence != FenceChoice::LeftOut
    }

    /// Checks every value. An error names its key without the table's name.
    pub fn check(&self) -> Result<()> {
        check::bounded("ground", self.ground.as_slice())?;
        check::within("take_off_height", self.take_off_height, 0.2, 100.0)?;
        check::within("landing_speed", self.landing_speed, 0.2, 2.0)?;
        check::positive("mission_seconds", self.mission_seconds.unwrap_or(1.0))?;
        check::not_negative("hold_seconds", self.hold_seconds)?;
        check::positive("max_error", self.max_error)?;
        if let Some(Fence { min, max }) = self.fence() {
            check::bounded("fence.min", min.as_slice()).and(check::bounded("fence.max", max.as_slice()))?;
            ensure!(
                (max - min).min() >= MIN_FENCE_SIDE,
                "fence: max must exceed min by at least {MIN_FENCE_SIDE} m on each axis"
            );
        }
        Ok(())
    }
}
