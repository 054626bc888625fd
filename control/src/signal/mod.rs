//! What goes into a tick and what comes out. Everything has a fixed capacity, so nothing here allocates.

pub(crate) mod clock;
pub(crate) mod setpoint;

use arrayvec::ArrayVec;
use nalgebra::{Quaternion, UnitQuaternion, Vector3};

use crate::status::Cause;

/// The most states that a linear plant may have, and the most inputs or outputs of any model.
pub const MAX_STATES: usize = 32;
/// The most control inputs, or reference commands, that a linear plant may have.
pub const MAX_OUTPUTS: usize = 12;

/// A state older than this, in seconds, is not flown on.
pub const STALE: f64 = 0.1;

pub type States = ArrayVec<f64, MAX_STATES>;
pub type Outputs = ArrayVec<f64, MAX_OUTPUTS>;

pub fn zeros<const N: usize>(len: usize) -> ArrayVec<f64, N> {
    let mut zeros = ArrayVec::from([0.0; N]);
    zeros.truncate(len);
    zeros
}

/// One state of the plant, as it was measured.
#[derive(Clone, Debug, PartialEq)]
pub enum Input {
    Multirotor(MultirotorInput),
    Vector { x: States, r: Option<Outputs> },
}

impl Input {
    /// What follows a reference: the position, or a linear plant's whole state.
    pub fn tracked(&self) -> &[f64] {
        match self {
            Self::Multirotor(state) => state.position.as_slice(),
            Self::Vector { x, .. } => x,
        }
    }

    pub fn distance_from(&self, reference: &[f64]) -> f64 {
        self.tracked().iter().zip(reference).map(|(actual, wanted)| (actual - wanted).powi(2)).sum::<f64>().sqrt()
    }
}

/// The two forms in which a state arrives and a command leaves.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StateForm {
    /// Position, attitude and their rates arrive, and thrust and steering leave.
    Multirotor,
    /// A state vector `x` and a reference command `r` arrive, and an input vector `u` leaves.
    Vector,
}

#[derive(Clone, Debug, PartialEq)]
pub struct MultirotorInput {
    pub position: Vector3<f64>,
    pub velocity: Vector3<f64>,
    pub q_world_body: Quaternion<f64>,
    pub body_rate: Vector3<f64>,
    /// Volts.
    pub battery: Option<f64>,
    pub reference: Option<Reference>,
    pub situation: Situation,
}

/// What a link knows about a state, beside its numbers. The default is a fresh state and no autopilot.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Situation {
    /// Seconds since the oldest part of the state was really measured.
    pub age: f64,
    /// Whether the autopilot is armed and in the mode that follows our commands.
    pub obeyed: Option<bool>,
    pub landed: Option<bool>,
    /// Changes when the autopilot's estimator jumps.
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
    /// This reference without the fields that cannot be right, or nothing if its position is one of them.
    pub(crate) fn usable(mut self) -> Option<Self> {
        for (derivative, most) in self.derivatives.iter_mut().zip(MAX_DERIVATIVES) {
            *derivative = derivative.filter(|derivative| derivative.norm() <= most);
        }
        self.yaw = self.yaw.filter(|yaw| Dropped::unless_finite([yaw]).is_ok());
        Dropped::unless_finite(&self.position).ok().map(|()| self)
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum Command {
    /// `thrust` is in newtons.
    Multirotor {
        thrust: f64,
        steering: Steering,
    },
    Vector {
        u: Outputs,
    },
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Steering {
    Torque(Vector3<f64>),
    BodyRate(Vector3<f64>),
    Attitude(UnitQuaternion<f64>),
}

impl Command {
    /// This command moved `share` of the way to `other`, which is of the same kind.
    pub fn towards(&self, other: &Self, share: f64) -> Self {
        let mix = |from: f64, to: f64| from + share * (to - from);
        match (self, other) {
            (Self::Vector { u }, Self::Vector { u: to }) => {
                Self::Vector { u: u.iter().zip(to).map(|(u, to)| mix(*u, *to)).collect() }
            }
            (Self::Multirotor { thrust, steering }, Self::Multirotor { thrust: to_thrust, steering: to }) => {
                let steering = match (*steering, *to) {
                    (Steering::Torque(from), Steering::Torque(to)) => Steering::Torque(from.lerp(&to, share)),
                    (Steering::BodyRate(from), Steering::BodyRate(to)) => Steering::BodyRate(from.lerp(&to, share)),
                    (Steering::Attitude(from), Steering::Attitude(to)) => {
                        Steering::Attitude(from.try_slerp(&to, share, 1e-9).unwrap_or(to))
                    }
                    (_, to) => to,
                };
                Self::Multirotor { thrust: mix(*thrust, *to_thrust), steering }
            }
            _ => other.clone(),
        }
    }

    /// The command's numbers: `u`, or the thrust and then the steering (a quaternion as x, y, z, w).
    pub fn values(&self) -> Outputs {
        match self {
            Self::Vector { u } => u.clone(),
            Self::Multirotor { thrust, steering } => {
                let steering = match steering {
                    Steering::Torque(vector) | Steering::BodyRate(vector) => vector.as_slice(),
                    Steering::Attitude(attitude) => attitude.coords.as_slice(),
                };
                let mut values = zeros(1 + steering.len());
                values[0] = *thrust;
                values[1..].copy_from_slice(steering);
                values
            }
        }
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
        values.into_iter().all(|value| value.abs() <= crate::check::HUGE).then_some(()).ok_or(Self::NonFinite)
    }
}

/// What one tick saw, in the form that every vehicle shares: `measured' = modelled + residual(inputs)`.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Observation {
    /// Seconds of flight.
    pub t: f64,
    /// Seconds since the previous observation, or zero if this one does not follow on from it.
    pub dt: f64,
    /// The inputs of the features, in the middle of the interval.
    pub inputs: States,
    /// The rates that the residual drives, at the end of the interval.
    pub measured: Outputs,
    /// The mean derivative of `measured` that the nominal model gives for the commands really applied.
    pub modelled: Outputs,
    /// The tracking error `B'Pe`, without the parts that would wind up against a limit.
    pub error: Outputs,
    /// The law's estimate of the residual, after it has seen the rest.
    pub estimate: Outputs,
}
