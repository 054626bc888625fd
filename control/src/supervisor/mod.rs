//! Decides what a multirotor is doing. It is a pure state machine, and knows nothing of the law.

mod settings;
pub(crate) mod watch;

use serde::{Deserialize, Serialize};
pub use settings::{Fence, Settings};

/// A state older than this, in seconds, is not flown on.
pub const STALE: f64 = 0.1;
/// A supplied reference that has not come for this many seconds has stopped.
const REFERENCE_PATIENCE: f64 = 0.25;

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
pub enum Rung {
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
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Status {
    pub phase: Phase,
    pub phase_cause: Cause,
    pub rung: Rung,
    pub rung_cause: Cause,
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

/// What is known in one tick.
#[derive(Clone, Copy, Default)]
pub(crate) struct Facts {
    pub t: f64,
    pub stale: bool,
    /// Whether the autopilot is armed and in our mode, if there is one.
    pub obeyed: Option<bool>,
    pub objection: Option<Cause>,
    pub on_ground: bool,
    pub reference_supplied: bool,
    /// The take-off has reached its height, or the landing the ground.
    pub arrived: bool,
    pub order: Option<Order>,
    /// A fault that the ladder of estimates has no rung left for.
    pub alarm: Option<Cause>,
}

#[derive(Clone, Copy)]
pub(crate) struct Supervisor {
    pub settings: Settings,
    pub phase: Phase,
    pub cause: Cause,
    since: f64,
    /// Whether the mission follows a take-off.
    eager: bool,
    last_reference: Option<f64>,
}

impl Supervisor {
    pub fn new(settings: Settings) -> Self {
        Self {
            settings,
            phase: Phase::Standby,
            cause: Cause::Start,
            since: 0.0,
            eager: settings.auto_start.unwrap_or(true),
            last_reference: None,
        }
    }

    pub fn step(&mut self, facts: &Facts) -> Phase {
        if facts.reference_supplied {
            self.last_reference = Some(facts.t);
        }
        if let Some((phase, cause)) = self.next(facts).filter(|next| *next != (self.phase, self.cause)) {
            (self.phase, self.cause, self.since) = (phase, cause, facts.t);
        }
        self.phase
    }

    fn next(&mut self, facts: &Facts) -> Option<(Phase, Cause)> {
        use Phase::*;
        if self.phase == Standby {
            self.eager = self.settings.auto_start.unwrap_or(facts.obeyed.is_none());
        }
        if facts.obeyed == Some(false) {
            return (self.phase != Standby).then_some((Standby, Cause::Pilot));
        }
        let order = facts.order.filter(|order| self.phase.takes(*order));
        if let Some(order) = order {
            self.eager = order == Order::Mission;
            self.last_reference.take_if(|_| order == Order::Mission && !facts.reference_supplied);
        }
        let elapsed = facts.t - self.since;
        let reference_stopped = self.last_reference.is_some_and(|last| facts.t - last > REFERENCE_PATIENCE);
        let onward = if self.eager { Mission } else { Hold };
        match (self.phase, order) {
            (HandedBack, _) => None,
            (Grounded, _) if facts.stale || facts.objection.is_some() => None,
            (Standby, _) if facts.on_ground => Some((Grounded, Cause::Start)),
            _ if facts.objection.is_some() => facts.objection.map(|cause| (HandedBack, cause)),
            _ if facts.stale => Some((if facts.obeyed.is_some() { HandedBack } else { Descending }, Cause::StaleState)),
            (Standby, _) => Some((onward, Cause::Start)),
            (Grounded, Some(Order::TakeOff | Order::Mission)) => Some((TakeOff, Cause::Operator)),
            (Grounded, _) => (self.eager && self.cause == Cause::Start).then_some((TakeOff, Cause::Start)),
            (Descending, _) if facts.on_ground => Some((Grounded, Cause::Touchdown)),
            (Landing, _) if facts.arrived => Some((Grounded, Cause::Touchdown)),
            (_, Some(Order::Land)) => Some((Landing, Cause::Operator)),
            (_, Some(Order::Hold)) => Some((Hold, Cause::Operator)),
            (Hold | Landing, Some(Order::Mission)) => Some((Mission, Cause::Operator)),
            (Descending, _) => Some((Hold, Cause::StateBack)),
            (TakeOff | Hold, _) if facts.alarm.is_some() => facts.alarm.map(|cause| (Landing, cause)),
            (TakeOff, _) => facts.arrived.then_some((onward, Cause::Arrived)),
            (Mission, _) if facts.alarm.is_some() => facts.alarm.map(|cause| (Hold, cause)),
            (Mission, _) if reference_stopped => Some((Hold, Cause::ReferenceStopped)),
            (Mission, _) => {
                self.settings.mission_seconds.is_some_and(|all| elapsed >= all).then_some((Landing, Cause::Timeout))
            }
            (Hold, _) if self.cause == Cause::ReferenceStopped && !reference_stopped => {
                Some((Mission, Cause::ReferenceBack))
            }
            (Hold, _) => {
                let wanted = matches!(self.cause, Cause::Start | Cause::Operator | Cause::Arrived);
                (!wanted && elapsed >= self.settings.hold_seconds).then_some((Landing, Cause::Timeout))
            }
            (Landing, _) => None,
        }
    }
}
