//! The status that the supervisor reports in each tick, and the orders that an operator can give it.
//!
//! The names of the variants appear in JSON and in logs. `docs/safety.md` describes the transitions between the phases.

mod alerts;

pub use alerts::{Alert, Alerts};
use serde::{Deserialize, Serialize};

/// A take-off that cannot begin within this many seconds is cancelled, since a later one would surprise whoever is
/// next to the vehicle by then.
pub const TAKE_OFF_TIMEOUT: f64 = 3.0;

/// The phase of flight, which is the state of the supervisor's state machine.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Phase {
    /// This controller is not in control: a human pilot or another mode of the autopilot is.
    #[default]
    Standby,
    /// The vehicle is on the ground, with zero thrust.
    Grounded,
    /// The vehicle climbs to the take-off height.
    TakeOff,
    /// The vehicle follows the plant's reference, or else the configured trajectory.
    Mission,
    /// The vehicle comes to a stop and hovers.
    Hold,
    /// The vehicle descends at the landing speed until it touches down.
    Landing,
    /// The measured state has been lost. The vehicle stays upright and descends open loop, on the nominal model.
    Descending,
    /// Control was returned to the autopilot after a fault. It is not taken again until the autopilot has left the mode
    /// that follows this controller.
    HandedBack,
}

/// Which estimate of the residual the command cancels. After a fault, the controller falls back to the next level.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum FallbackLevel {
    /// The adaptive law runs as configured, with the learned model if there is one.
    #[default]
    Full,
    /// The adaptive law runs without the learned model's features.
    FeatureFree,
    /// Adaptation is off, and only the baseline controller acts.
    Baseline,
}

/// Why the phase or the fallback level last changed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Cause {
    /// The flight began normally.
    #[default]
    Start,
    /// The operator gave an [`Order`].
    Operator,
    /// The autopilot was disarmed, or was switched out of the mode that follows this controller.
    Pilot,
    /// The take-off reached its height.
    Arrived,
    /// The landing reached the ground.
    Touchdown,
    /// The time that is configured for the mission or for a hold has passed.
    Timeout,
    /// The measured state is too old to fly on.
    StaleState,
    /// Fresh states are arriving again.
    StateBack,
    /// The plant has stopped supplying its reference.
    ReferenceStopped,
    /// The plant is supplying its reference again.
    ReferenceBack,
    /// An estimate or a command was NaN or infinite.
    NonFinite,
    /// The position error exceeded `supervisor.max_error`.
    LargeError,
    /// The closed loop oscillated.
    Oscillation,
    /// The prediction error was much larger with the learned model than without it.
    HarmfulModel,
    /// There has been no fault for long enough to return to the previous fallback level.
    Recovered,
    /// The autopilot's heartbeat has stopped, so its mode is unknown.
    LostHeartbeat,
    /// One of the autopilot's parameters has an unsafe value, or has not been read yet.
    UnsafeParameter,
    /// The autopilot reports that its own state estimate is not valid.
    InvalidEstimate,
    /// The motion-capture feed and the autopilot disagree about the vehicle's motion.
    FeedDisagrees,
    /// The learned model has not yet predicted this flight better than the law does without it.
    UnprovenModel,
    /// The vehicle has overturned, or is stuck at an angle.
    Tumbled,
    /// The vehicle was believed to be on the ground, but is falling.
    Falling,
    /// The measurements do not show whether the vehicle is on the ground or in the air.
    GroundUncertain,
    /// A take-off was cancelled, because the vehicle was tilted, moving or outside the fence.
    TakeOffRefused,
    /// A take-off was aborted, because the vehicle did not leave the ground.
    NoLiftOff,
    /// The measured velocity contradicts the position, or the body rate contradicts the attitude.
    InconsistentState,
    /// The vehicle accelerates in a different direction than it is commanded to.
    WrongResponse,
    /// The measured position jumped too far for the vehicle to fly back.
    PositionJump,
}

/// What the supervisor reports with each command.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Status {
    pub phase: Phase,
    /// Why the phase last changed.
    pub phase_cause: Cause,
    /// Which estimate the command cancels. The JSON keys of this field and the next are part of a stable format.
    #[serde(rename = "rung")]
    pub fallback: FallbackLevel,
    /// Why the fallback level last changed.
    #[serde(rename = "rung_cause")]
    pub fallback_cause: Cause,
    pub alerts: Alerts,
}

/// An instruction from the operator to the supervisor.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Order {
    /// Take off, and then hover.
    TakeOff,
    /// Fly the mission, after a take-off if the vehicle is on the ground.
    Mission,
    /// Stop and hover.
    Hold,
    /// Land, or cancel a take-off that has not begun.
    Land,
}

impl Phase {
    /// Returns whether this controller is flying the vehicle in closed loop.
    pub fn is_flying(self) -> bool {
        matches!(self, Self::TakeOff | Self::Mission | Self::Hold | Self::Landing)
    }

    /// Returns whether `order` can be carried out in this phase.
    pub fn takes(self, order: Order) -> bool {
        match order {
            Order::TakeOff => self == Self::Grounded,
            Order::Mission => self == Self::Grounded || self.is_flying(),
            Order::Hold => self.is_flying(),
            Order::Land => self != Self::Standby && self != Self::HandedBack,
        }
    }
}
