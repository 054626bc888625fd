//! The supervisor, which chooses the phase of flight. It is a pure state machine. It knows nothing of the vehicle or the
//! law, except for the [`Facts`] that the vehicle's monitors give it. `docs/safety.md` lists its transitions.

use super::settings::Settings;
use crate::status::{Cause, Order, Phase, TAKE_OFF_TIMEOUT};

/// A reference that the plant has not sent for this many seconds has stopped. That is longer than the period of a planner
/// at 5 Hz.
const REFERENCE_TIMEOUT: f64 = 0.25;

/// Where the vehicle is, by the evidence that is available before it has been flown.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) enum GroundContact {
    #[default]
    Airborne,
    OnGround,
    /// It is at rest well below the configured ground, so it may be hovering or standing.
    Uncertain,
}

/// What the monitors have found in one tick. The default describes a healthy vehicle in the air, without an autopilot,
/// that has not arrived anywhere.
#[derive(Clone, Copy, Default)]
pub(crate) struct Facts {
    /// Seconds of flight.
    pub t: f64,
    /// Whether the state is too old to fly on.
    pub stale: bool,
    /// Whether the autopilot is armed and in our mode, if there is one.
    pub obeyed: Option<bool>,
    /// Why the vehicle should not be flown at all: the link objects, or the state cannot be trusted.
    pub objection: Option<Cause>,
    pub ground_contact: GroundContact,
    /// Whether it is upright, at rest and inside the fence.
    pub fit_for_take_off: bool,
    /// Whether it is upright and in free fall.
    pub falling: bool,
    /// Why its thrust must be zero, whatever the phase.
    pub stop: Option<Cause>,
    /// Whether this state came with a reference, which must then keep coming.
    pub reference_supplied: bool,
    /// Whether the take-off has reached its height, or the landing has reached the ground.
    pub arrived: bool,
    pub order: Option<Order>,
    /// Whether the tracking error is too large. The controller answers with a fallback, or else raises an alarm.
    pub large_error: bool,
    /// A fault that remains after the last fallback level and the lowest gains have been tried.
    pub alarm: Option<Cause>,
}

type Transition = Option<(Phase, Cause)>;

#[derive(Clone, Copy)]
pub(crate) struct Supervisor {
    pub settings: Settings,
    pub phase: Phase,
    /// Why the phase last changed, and at which second of flight.
    pub cause: Cause,
    since: f64,
    /// Whether the mission follows a take-off.
    wants_mission: bool,
    /// The time and the cause of a take-off that has been asked for but has not yet begun.
    take_off: Option<(f64, Cause)>,
    /// Whether a hand-back or a stop has ended a flight, so `auto_start` no longer applies.
    interrupted: bool,
    /// Whether the thrust was cut for a fault, so that only an order restores it.
    stopped: bool,
    /// When the plant last sent a reference.
    last_reference: Option<f64>,
}

impl Supervisor {
    pub fn new(settings: Settings) -> Self {
        Self {
            settings,
            phase: Phase::Standby,
            cause: Cause::Start,
            since: 0.0,
            wants_mission: false,
            take_off: None,
            interrupted: false,
            stopped: false,
            last_reference: None,
        }
    }

    pub fn is_waiting_to_take_off(&self) -> bool {
        self.take_off.is_some()
    }

    /// Takes one tick's facts, and returns the phase.
    pub fn step(&mut self, facts: &Facts) -> Phase {
        if facts.reference_supplied {
            self.last_reference = Some(facts.t);
        }
        if let Some((phase, cause)) = self.next(facts).filter(|next| *next != (self.phase, self.cause)) {
            self.interrupted |= phase == Phase::HandedBack && self.phase != Phase::Standby;
            self.stopped &= !phase.is_flying();
            self.take_off.take_if(|_| phase != Phase::Grounded);
            (self.phase, self.cause, self.since) = (phase, cause, facts.t);
        }
        self.phase
    }

    fn next(&mut self, facts: &Facts) -> Transition {
        if facts.obeyed == Some(false) {
            return (self.phase != Phase::Standby).then_some((Phase::Standby, Cause::Pilot));
        }
        if let Some(cause) = facts.stop {
            (self.interrupted, self.stopped, self.take_off) = (true, true, None);
            return Some((Phase::Grounded, cause));
        }
        let order = facts.order.filter(|order| self.phase.takes(*order));
        if let Some(order) = order {
            self.wants_mission = order == Order::Mission;
            self.last_reference.take_if(|_| order == Order::Mission && !facts.reference_supplied);
        }
        match self.phase {
            Phase::HandedBack => None,
            Phase::Standby => self.take_control(facts),
            Phase::Grounded => self.on_the_ground(facts, order),
            _ => self.abort(facts).or_else(|| self.in_the_air(facts, order)),
        }
    }

    /// The phase that follows a take-off, or that begins in the air.
    fn airborne_phase(&self) -> Phase {
        if self.wants_mission { Phase::Mission } else { Phase::Hold }
    }

    /// Ends a flight that cannot continue. The vehicle is handed back to its autopilot if it has one, and otherwise lands.
    fn abort(&self, facts: &Facts) -> Transition {
        match (facts.stale.then_some(Cause::StaleState).or(facts.objection)?, facts.obeyed) {
            (cause, Some(_)) => Some((Phase::HandedBack, cause)),
            (Cause::StaleState, None) => Some((Phase::Descending, Cause::StaleState)),
            (cause, None) => (self.phase != Phase::Landing).then_some((Phase::Landing, cause)),
        }
    }

    /// Chooses the first phase, when the vehicle begins to follow our commands.
    fn take_control(&mut self, facts: &Facts) -> Transition {
        self.wants_mission = !self.interrupted && self.settings.auto_start.unwrap_or(facts.obeyed.is_none());
        if facts.ground_contact == GroundContact::OnGround {
            self.take_off = self.wants_mission.then_some((facts.t, Cause::Start));
            return Some((Phase::Grounded, Cause::Start));
        }
        // If it is uncertain whether the vehicle is on the ground, the choice must be safe in both cases.
        self.abort(facts).or(Some(match (facts.ground_contact, self.wants_mission) {
            (GroundContact::Uncertain, false) => (Phase::Landing, Cause::GroundUncertain),
            (GroundContact::Uncertain, true) if facts.fit_for_take_off && !facts.reference_supplied => {
                (Phase::TakeOff, Cause::Start)
            }
            _ => (self.airborne_phase(), Cause::Start),
        }))
    }

    fn on_the_ground(&mut self, facts: &Facts, order: Option<Order>) -> Transition {
        if facts.falling && !self.stopped {
            return self.abort(facts).or(Some((Phase::Landing, Cause::Falling)));
        }
        if let Some(order) = order {
            self.take_off = (order != Order::Land).then_some((facts.t, Cause::Operator));
        }
        let (asked, cause) = self.take_off?;
        let unfit = (!facts.fit_for_take_off).then_some(Cause::TakeOffRefused);
        match facts.stale.then_some(Cause::StaleState).or(facts.objection).or(unfit) {
            None => Some((Phase::TakeOff, cause)),
            Some(obstacle) => {
                self.take_off.take_if(|_| facts.t - asked > TAKE_OFF_TIMEOUT).map(|_| (Phase::Grounded, obstacle))
            }
        }
    }

    fn in_the_air(&self, facts: &Facts, order: Option<Order>) -> Transition {
        use Phase::*;
        let elapsed = facts.t - self.since;
        let reference_stopped = self.last_reference.is_some_and(|last| facts.t - last > REFERENCE_TIMEOUT);
        match (self.phase, order.filter(|_| facts.objection.is_none()), facts.alarm) {
            (Landing, ..) if facts.arrived => Some((Grounded, Cause::Touchdown)),
            (_, Some(Order::Land), _) => Some((Landing, Cause::Operator)),
            (_, Some(Order::Hold), _) => Some((Hold, Cause::Operator)),
            (Hold | Landing, Some(Order::Mission), _) => Some((Mission, Cause::Operator)),
            (Descending, ..) if facts.ground_contact == GroundContact::OnGround => Some((Landing, Cause::StateBack)),
            (Descending, ..) => Some((Hold, Cause::StateBack)),
            (Mission, _, Some(cause)) => Some((Hold, cause)),
            (TakeOff | Hold, _, Some(cause)) => Some((Landing, cause)),
            (Landing, _, Some(cause)) => facts.obeyed.map(|_| (HandedBack, cause)),
            (TakeOff, ..) => facts.arrived.then_some((self.airborne_phase(), Cause::Arrived)),
            (Mission, ..) if reference_stopped => Some((Hold, Cause::ReferenceStopped)),
            (Mission, ..) => {
                self.settings.mission_seconds.is_some_and(|all| elapsed >= all).then_some((Landing, Cause::Timeout))
            }
            (Hold, ..) if self.cause == Cause::ReferenceStopped && !reference_stopped => {
                Some((Mission, Cause::ReferenceBack))
            }
            (Hold, ..) => {
                let wanted = matches!(self.cause, Cause::Start | Cause::Operator | Cause::Arrived);
                (!wanted && elapsed >= self.settings.hold_seconds).then_some((Landing, Cause::Timeout))
            }
            _ => None,
        }
    }
}
