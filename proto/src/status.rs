//! Converts the supervisor's status to and from its form in gRPC messages and logs.

use dmrac_control::status::{Alerts, Cause, FallbackLevel, Phase, Status};

use crate::v1;

macro_rules! mirror {
    ($name:ident as $wire:ident: $($variant:ident)*) => {
        impl From<$name> for v1::$wire {
            fn from(value: $name) -> Self {
                match value { $($name::$variant => Self::$variant),* }
            }
        }

        impl From<v1::$wire> for $name {
            fn from(value: v1::$wire) -> Self {
                match value { $(v1::$wire::$variant => Self::$variant),* }
            }
        }
    };
}

mirror!(Phase as Phase: Standby Grounded TakeOff Mission Hold Landing Descending HandedBack);
mirror!(FallbackLevel as Rung: Full FeatureFree Baseline);
mirror!(Cause as Cause: Start Operator Pilot Arrived Touchdown Timeout StaleState StateBack ReferenceStopped ReferenceBack
    NonFinite LargeError Oscillation HarmfulModel Recovered LostHeartbeat UnsafeParameter InvalidEstimate FeedDisagrees
    UnprovenModel Tumbled Falling GroundUncertain TakeOffRefused NoLiftOff InconsistentState
    WrongResponse PositionJump);

impl From<Status> for v1::Status {
    fn from(status: Status) -> Self {
        Self {
            phase: v1::Phase::from(status.phase).into(),
            phase_cause: v1::Cause::from(status.phase_cause).into(),
            rung: v1::Rung::from(status.fallback).into(),
            rung_cause: v1::Cause::from(status.fallback_cause).into(),
            alerts: status.alerts.0,
        }
    }
}

impl From<v1::Status> for Status {
    fn from(status: v1::Status) -> Self {
        Self {
            phase: status.phase().into(),
            phase_cause: status.phase_cause().into(),
            fallback: status.rung().into(),
            fallback_cause: status.rung_cause().into(),
            alerts: Alerts(status.alerts),
        }
    }
}

/// The name by which users see a phase, a fallback level or a cause, such as `take_off`.
pub fn word(value: impl serde::Serialize) -> String {
    serde_json::to_value(value).ok().and_then(|value| value.as_str().map(String::from)).unwrap_or_default()
}
