//! A measured state, with the reference and the facts that come with it.

use nalgebra::{Quaternion, Vector3};

use super::{Outputs, States};
use crate::check::HUGE;
use crate::status::Cause;

/// One state of the plant, as it was measured.
#[derive(Clone, Debug, PartialEq)]
pub enum Input {
    Multirotor(MultirotorInput),
    Vector { x: States, r: Option<Outputs> },
}

impl Input {
    /// The part that follows a reference: a multirotor's position, or the whole state vector.
    pub fn tracked(&self) -> &[f64] {
        match self {
            Self::Multirotor(state) => state.position.as_slice(),
            Self::Vector { x, .. } => x,
        }
    }

    /// The Euclidean distance of that part from `reference`.
    pub fn distance_from(&self, reference: &[f64]) -> f64 {
        self.tracked().iter().zip(reference).map(|(actual, wanted)| (actual - wanted).powi(2)).sum::<f64>().sqrt()
    }
}

/// The position and the velocity are in the world frame, and the body rate is in the body frame.
#[derive(Clone, Debug, PartialEq)]
pub struct MultirotorInput {
    pub position: Vector3<f64>,
    pub velocity: Vector3<f64>,
    pub q_world_body: Quaternion<f64>,
    pub body_rate: Vector3<f64>,
    /// The battery's voltage.
    pub battery: Option<f64>,
    pub reference: Option<Reference>,
    pub situation: Situation,
}

/// What a link knows about a state, beside its numbers. The default is a fresh state and no autopilot.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Situation {
    /// The seconds since the oldest part of the state was measured.
    pub age: f64,
    /// Whether the autopilot is armed and in the mode that follows our commands.
    pub obeyed: Option<bool>,
    /// Whether the autopilot reports that the vehicle is on the ground.
    pub landed: Option<bool>,
    /// A counter that changes when the autopilot resets its estimator, which makes the position jump.
    pub resets: u8,
    /// Why the link finds it unsafe to fly. The supervisor then refuses to take off or take control, and hands a flying
    /// vehicle back to its autopilot.
    pub objection: Option<Cause>,
    /// How fast the autopilot lets its body-rate setpoint change about each axis, rad/s², if it has such a limit.
    pub slew_limit: Option<Vector3<f64>>,
}

/// A reference that the plant supplies.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Reference {
    pub position: Vector3<f64>,
    /// Velocity, acceleration, jerk and snap.
    pub derivatives: [Option<Vector3<f64>>; 4],
    pub yaw: Option<f64>,
}

/// No multirotor is asked for a larger velocity, acceleration, jerk or snap than these, in SI units.
const MAX_DERIVATIVES: [f64; 4] = [300.0, 500.0, 2e4, 1e6];

impl Reference {
    /// Removes the fields that are not finite or are implausibly large. If the position is one of them, nothing is left.
    pub(crate) fn usable(mut self) -> Option<Self> {
        for (derivative, most) in self.derivatives.iter_mut().zip(MAX_DERIVATIVES) {
            *derivative = derivative.filter(|derivative| derivative.norm() <= most);
        }
        self.yaw = self.yaw.filter(|yaw| Dropped::unless_finite([yaw]).is_ok());
        Dropped::unless_finite(&self.position).ok().map(|()| self)
    }
}

/// Why a state got no command.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Dropped {
    Malformed,
    NonFinite,
    Repeated,
    OutOfOrder,
}

impl Dropped {
    pub const ALL: [Self; 4] = [Self::Malformed, Self::NonFinite, Self::Repeated, Self::OutOfOrder];

    pub fn name(self) -> &'static str {
        match self {
            Self::Malformed => "malformed",
            Self::NonFinite => "non_finite",
            Self::Repeated => "repeated",
            Self::OutOfOrder => "out_of_order",
        }
    }

    /// Refuses numbers that no sensor could have measured.
    pub(crate) fn unless_finite<'a>(values: impl IntoIterator<Item = &'a f64>) -> Result<(), Self> {
        values.into_iter().all(|value| value.abs() <= HUGE).then_some(()).ok_or(Self::NonFinite)
    }
}
