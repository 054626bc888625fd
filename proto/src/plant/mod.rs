//! The plant protocol: one JSON object in each UDP datagram. `docs/simulator.md` describes it.

mod lenient;
mod strict;

use anyhow::bail;
use dmrac_control::signal::{MAX_OUTPUTS, MAX_STATES, MultirotorInput, Outputs, Reference, Steering};
use dmrac_control::status::{Alerts, FallbackLevel, Phase, Status};
use dmrac_control::{Command, Input};
use nalgebra::{Quaternion, UnitQuaternion, Vector3};
use serde::{Deserialize, Serialize};

use self::lenient::Lenient;
pub use self::lenient::blank_non_finite;
use self::strict::{Keyed, Numbers};

/// A buffer of this size holds any UDP datagram.
pub const MAX_DATAGRAM: usize = 65_536;

#[derive(Serialize, Deserialize)]
struct Attitude {
    w: f64,
    x: f64,
    y: f64,
    z: f64,
}

impl Keyed<Attitude> {
    fn of(q: &Quaternion<f64>) -> Self {
        Self(Attitude { w: q.w, x: q.i, y: q.j, z: q.k })
    }

    fn quaternion(&self) -> Quaternion<f64> {
        Quaternion::new(self.0.w, self.0.x, self.0.y, self.0.z)
    }
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct Target {
    position: Option<Lenient<Vector3<f64>>>,
    velocity: Option<Lenient<Vector3<f64>>>,
    acceleration: Option<Lenient<Vector3<f64>>>,
    jerk: Option<Lenient<Vector3<f64>>>,
    snap: Option<Lenient<Vector3<f64>>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    yaw: Option<Lenient<f64>>,
}

impl From<Target> for Reference {
    fn from(Target { position, velocity, acceleration, jerk, snap, yaw }: Target) -> Self {
        Self {
            position: position.map_or(Vector3::repeat(f64::NAN), |position| position.0),
            derivatives: [velocity, acceleration, jerk, snap].map(|derivative| derivative.map(|vector| vector.0)),
            yaw: yaw.map(|yaw| yaw.0),
        }
    }
}

impl From<Reference> for Target {
    fn from(Reference { position, derivatives, yaw }: Reference) -> Self {
        let [velocity, acceleration, jerk, snap] = derivatives.map(|derivative| derivative.map(Lenient));
        Self { position: Some(Lenient(position)), velocity, acceleration, jerk, snap, yaw: yaw.map(Lenient) }
    }
}

#[derive(Serialize, Deserialize)]
struct MultirotorState {
    t: f64,
    position: Vector3<f64>,
    velocity: Vector3<f64>,
    attitude: Keyed<Attitude>,
    body_rate: Vector3<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    battery: Option<Lenient<f64>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    reference: Option<Lenient<Target>>,
}

#[derive(Serialize, Deserialize)]
struct LinearState {
    t: f64,
    x: Numbers<MAX_STATES>,
    #[serde(skip_serializing_if = "Option::is_none")]
    r: Option<Lenient<Outputs>>,
}

/// Parses a datagram into the plant's time and the state.
pub type StateDecoder = fn(&[u8]) -> serde_json::Result<(f64, Input)>;

pub fn decode_multirotor_state(datagram: &[u8]) -> serde_json::Result<(f64, Input)> {
    let Keyed(MultirotorState { t, position, velocity, attitude, body_rate, battery, reference }) =
        serde_json::from_slice(datagram)?;
    let (battery, reference) = (battery.map(|volts| volts.0), reference.map(|target| target.0.into()));
    Ok((
        t,
        Input::Multirotor(MultirotorInput {
            position,
            velocity,
            q_world_body: attitude.quaternion(),
            body_rate,
            battery,
            reference,
            situation: Default::default(),
        }),
    ))
}

pub fn decode_linear_state(datagram: &[u8]) -> serde_json::Result<(f64, Input)> {
    let Keyed(LinearState { t, x, r }) = serde_json::from_slice(datagram)?;
    Ok((t, Input::Vector { x: x.0, r: r.map(|r| r.0) }))
}

/// Encodes a state, replacing the content of `datagram`.
pub fn encode_state(t: f64, input: &Input, datagram: &mut Vec<u8>) -> serde_json::Result<()> {
    datagram.clear();
    match input.clone() {
        Input::Vector { x, r } => serde_json::to_writer(datagram, &LinearState { t, x: Numbers(x), r: r.map(Lenient) }),
        Input::Multirotor(MultirotorInput {
            position, velocity, q_world_body, body_rate, battery, reference, ..
        }) => {
            let (battery, reference) = (battery.map(Lenient), reference.map(|reference| Lenient(reference.into())));
            let attitude = Keyed::of(&q_world_body);
            serde_json::to_writer(
                datagram,
                &MultirotorState { t, position, velocity, attitude, body_rate, battery, reference },
            )
        }
    }
}

#[derive(Default, Serialize, Deserialize)]
struct Answer {
    t: f64,
    #[serde(skip_serializing_if = "Option::is_none")]
    u: Option<Numbers<MAX_OUTPUTS>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    thrust: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    torque: Option<Vector3<f64>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    body_rate: Option<Vector3<f64>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    attitude: Option<Keyed<Attitude>>,
}

/// A command, together with the supervisor's status.
#[derive(Serialize)]
struct Reply {
    #[serde(flatten)]
    answer: Answer,
    phase: Phase,
    fallback: FallbackLevel,
    #[serde(skip_serializing_if = "Alerts::is_empty")]
    alerts: Alerts,
}

/// Encodes a command, replacing the content of `datagram`. It does not allocate if `datagram` has the capacity.
pub fn encode_command(t: f64, command: &Command, status: Status, datagram: &mut Vec<u8>) -> serde_json::Result<()> {
    let mut answer = Answer { t, ..Answer::default() };
    match command {
        Command::Vector { u } => answer.u = Some(Numbers(u.clone())),
        Command::Multirotor { thrust, steering } => {
            answer.thrust = Some(*thrust);
            match steering {
                Steering::Torque(torque) => answer.torque = Some(*torque),
                Steering::BodyRate(rate) => answer.body_rate = Some(*rate),
                Steering::Attitude(attitude) => answer.attitude = Some(Keyed::of(attitude)),
            }
        }
    }
    datagram.clear();
    serde_json::to_writer(
        datagram,
        &Reply { answer, phase: status.phase, fallback: status.fallback, alerts: status.alerts },
    )
}

pub fn decode_command(datagram: &[u8]) -> anyhow::Result<(f64, Command)> {
    let Keyed(Answer { t, u, thrust, torque, body_rate, attitude }) = serde_json::from_slice(datagram)?;
    let attitude = attitude.and_then(|attitude| UnitQuaternion::try_new(attitude.quaternion(), 0.5));
    let steering =
        torque.map(Steering::Torque).or(body_rate.map(Steering::BodyRate)).or(attitude.map(Steering::Attitude));
    match (u, thrust, steering) {
        (Some(Numbers(u)), None, None) => Ok((t, Command::Vector { u })),
        (None, Some(thrust), Some(steering)) => Ok((t, Command::Multirotor { thrust, steering })),
        _ => bail!("a command needs u, or thrust with one of torque, body_rate and attitude"),
    }
}
