//! Converts between a log's messages and the controller's types. Every number is preserved bit for bit.

use anyhow::{Context, Result, ensure};
use arrayvec::ArrayVec;
use dmrac_control::signal::{MultirotorInput, Observation, Reference, Situation};
use dmrac_control::status::Order;
use dmrac_control::{Input, Spec};
use nalgebra::{Quaternion, Vector3};

use crate::v1;

pub const FORMAT: u32 = 1;

const ORDERS: [(Order, v1::Order); 4] = [
    (Order::TakeOff, v1::Order::TakeOff),
    (Order::Mission, v1::Order::Mission),
    (Order::Hold, v1::Order::Hold),
    (Order::Land, v1::Order::Land),
];

impl From<Option<Order>> for v1::Order {
    fn from(order: Option<Order>) -> Self {
        ORDERS.iter().find(|pair| Some(pair.0) == order).map_or(Self::None, |pair| pair.1)
    }
}

impl From<v1::Order> for Option<Order> {
    fn from(order: v1::Order) -> Self {
        ORDERS.iter().find(|pair| pair.1 == order).map(|pair| pair.0)
    }
}

// The numbers of a state are optional fields, because proto3 omits a plain field that is zero, which would turn -0 into
// +0.
fn pack(vector: Vector3<f64>) -> v1::Vector {
    v1::Vector { x: Some(vector.x), y: Some(vector.y), z: Some(vector.z) }
}

fn unpack(vector: v1::Vector) -> Vector3<f64> {
    Vector3::new(vector.x(), vector.y(), vector.z())
}

impl From<&Input> for v1::tick::Input {
    fn from(input: &Input) -> Self {
        let state = match input {
            Input::Vector { x, r } => {
                return Self::Linear(v1::LinearState { x: x.to_vec(), r: r.as_deref().unwrap_or_default().into() });
            }
            Input::Multirotor(state) => state,
        };
        let reference = |Reference { position, derivatives, yaw }| {
            let [velocity, acceleration, jerk, snap] = derivatives.map(|derivative| derivative.map(pack));
            v1::Reference { position: Some(pack(position)), velocity, acceleration, jerk, snap, yaw }
        };
        let [x, y, z, w] = <[f64; 4]>::from(state.q_world_body.coords).map(Some);
        let Situation { age, obeyed, landed, resets, objection, slew_limit } = state.situation;
        Self::Multirotor(v1::MultirotorState {
            position: Some(pack(state.position)),
            velocity: Some(pack(state.velocity)),
            attitude: Some(v1::Quaternion { x, y, z, w }),
            body_rate: Some(pack(state.body_rate)),
            battery: state.battery,
            reference: state.reference.map(reference),
            age,
            obeyed,
            landed,
            resets: resets.into(),
            objection: objection.map(|cause| v1::Cause::from(cause).into()),
            slew_limit: slew_limit.map(pack),
        })
    }
}

fn bounded<const N: usize>(values: &[f64]) -> Result<ArrayVec<f64, N>> {
    values.try_into().ok().with_context(|| format!("a tick has {} numbers where at most {N} can be", values.len()))
}

impl v1::Tick {
    pub fn checked_input(&self) -> Result<Input> {
        let state = match self.input.as_ref().context("a tick has no state")? {
            v1::tick::Input::Linear(v1::LinearState { x, r }) => {
                return Ok(Input::Vector { x: bounded(x)?, r: Some(bounded(r)?).filter(|r| !r.is_empty()) });
            }
            v1::tick::Input::Multirotor(state) => state,
        };
        let vector = |vector: Option<v1::Vector>| unpack(vector.unwrap_or_default());
        let reference = |v1::Reference { position, velocity, acceleration, jerk, snap, yaw }| {
            let derivatives = [velocity, acceleration, jerk, snap].map(|derivative| derivative.map(unpack));
            Reference { position: vector(position), derivatives, yaw }
        };
        let q = state.attitude.unwrap_or_default();
        Ok(Input::Multirotor(MultirotorInput {
            position: vector(state.position),
            velocity: vector(state.velocity),
            q_world_body: Quaternion::new(q.w(), q.x(), q.y(), q.z()),
            body_rate: vector(state.body_rate),
            battery: state.battery,
            reference: state.reference.map(reference),
            situation: Situation {
                age: state.age,
                obeyed: state.obeyed,
                landed: state.landed,
                resets: state.resets as u8,
                objection: state.objection.map(|_| state.objection().into()),
                slew_limit: state.slew_limit.map(unpack),
            },
        }))
    }

    /// The observation of a law with the inputs and outputs of `spec`. Its tracking error is not in the log, and is
    /// left empty.
    pub fn checked_observation(&self, spec: &Spec) -> Result<Observation> {
        let v1::Interval { t, dt, inputs, measured, modelled } = self.interval.as_ref().context("a tick is empty")?;
        let sizes = [measured, modelled, &self.estimate].map(Vec::len);
        ensure!(inputs.len() == spec.inputs.len() && sizes == [spec.outputs(); 3], "tick {} is damaged", self.number);
        let (inputs, measured, modelled) = (bounded(inputs)?, bounded(measured)?, bounded(modelled)?);
        let estimate = bounded(&self.estimate)?;
        Ok(Observation { t: *t, dt: *dt, inputs, measured, modelled, estimate, ..Observation::default() })
    }
}

impl From<&Observation> for v1::Interval {
    fn from(Observation { t, dt, inputs, measured, modelled, .. }: &Observation) -> Self {
        Self { t: *t, dt: *dt, inputs: inputs.to_vec(), measured: measured.to_vec(), modelled: modelled.to_vec() }
    }
}
