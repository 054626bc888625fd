//! What the supervisor reports, and the orders that it takes.

mod alerts;

pub use alerts::{Alert, Alerts};
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Phase {
    /// The pilot or another mode of the autopilot flies.
    #[default]
    Standby,
    Grounded,
    TakeOff,
    Mission,
    Hold,
    Landing,
    /// Sinking level, on the model alone.
    Descending,
    /// Silent, until the autopilot has left our mode.
    HandedBack,
}

/// Which estimate of the residual the command cancels.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum FallbackLevel {
    /// The law as configured, with its model if it has one.
    #[default]
    Full,
    /// The law without its model.
    FeatureFree,
    Baseline,
}

/// Why the phase or the rung last changed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Cause {
    #[default]
    Start,
    Operator,
    Pilot,
    Arrived,
    Touchdown,
    Timeout,
    StaleState,
    StateBack,
    ReferenceStopped,
    ReferenceBack,
    NonFinite,
    LargeError,
    Oscillation,
    HarmfulModel,
    Recovered,
    /// The autopilot's heartbeat has stopped, so its mode is unknown.
    LostHeartbeat,
    /// One of the autopilot's parameters has an unsafe value, or has not been read yet.
    UnsafeParameter,
    /// The autopilot reports that its own estimate is not valid.
    InvalidEstimate,
    /// The pose feed and the autopilot disagree about the vehicle's motion.
    FeedDisagrees,
    /// The model has not yet predicted this flight better than the law does without it.
    UnprovenModel,
    Tumbled,
    /// The vehicle was taken to be on the ground, but is falling.
    Falling,
    /// The evidence does not show whether the vehicle is on the ground.
    GroundUncertain,
    /// The vehicle was not upright, at rest and inside the fence.
    TakeOffRefused,
    NoLiftOff,
    /// The parts of the state contradict each other.
    InconsistentState,
    /// The vehicle moves against its commands.
    WrongResponse,
    PositionJump,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Status {
    pub phase: Phase,
    pub phase_cause: Cause,
    /// Release 0.1 fixed the JSON keys of these two.
    #[serde(rename = "rung")]
    pub fallback: FallbackLevel,
    #[serde(rename = "rung_cause")]
    pub fallback_cause: Cause,
    pub alerts: Alerts,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Order {
    TakeOff,
    Mission,
    Hold,
    Land,
}

impl Phase {
    /// Whether our commands hold the vehicle up, on a state that is known.
    pub fn is_flying(self) -> bool {
        matches!(self, Self::TakeOff | Self::Mission | Self::Hold | Self::Landing)
    }

    /// Whether an order can be carried out in this phase.
    pub fn takes(self, order: Order) -> bool {
        match order {
            Order::TakeOff => self == Self::Grounded,
            Order::Mission => self == Self::Grounded || self.is_flying(),
            Order::Hold => self.is_flying(),
            Order::Land => self != Self::Standby && self != Self::HandedBack,
        }
    }
}
