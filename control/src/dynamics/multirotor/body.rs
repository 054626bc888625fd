//! The state of a multirotor, which is a rigid body driven by motors that lag.

use nalgebra::{UnitQuaternion, Vector3};

use crate::GRAVITY;
use crate::math::rotation::heading;
use crate::signal::{MultirotorInput, Outputs, zeros};

/// The thrust over mass that balances gravity, in the world frame.
pub(crate) const UP: Vector3<f64> = Vector3::new(0.0, 0.0, GRAVITY);
#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) struct Body {
    pub position: Vector3<f64>,
    pub velocity: Vector3<f64>,
    pub q_world_body: UnitQuaternion<f64>,
    pub body_rate: Vector3<f64>,
    /// The motors' thrust divided by the mass, m/s².
    pub thrust: f64,
    /// The motors' torque divided by the inertia, rad/s².
    pub torque: Vector3<f64>,
}

/// The two channels of a multirotor's residual: an acceleration in the world frame, in m/s², and an angular
/// acceleration in the body frame, in rad/s².
#[derive(Clone, Copy, Default)]
pub(crate) struct Accelerations {
    pub force: Vector3<f64>,
    pub rotation: Vector3<f64>,
}

impl Accelerations {
    pub fn from_outputs(outputs: &[f64]) -> Self {
        Self { force: Vector3::from_column_slice(&outputs[..3]), rotation: Vector3::from_column_slice(&outputs[3..]) }
    }

    /// Interpolates linearly from this one, at a `share` of 0, to `other`, at 1.
    pub fn towards(&self, other: &Self, share: f64) -> Self {
        Self { force: self.force.lerp(&other.force, share), rotation: self.rotation.lerp(&other.rotation, share) }
    }

    pub fn outputs(&self) -> Outputs {
        let mut outputs = zeros(6);
        outputs[..3].copy_from_slice(self.force.as_slice());
        outputs[3..].copy_from_slice(self.rotation.as_slice());
        outputs
    }
}

impl Body {
    /// The measured motion in `state`, with zero thrust and torque.
    pub fn measured(state: &MultirotorInput) -> Self {
        let (position, velocity, body_rate) = (state.position, state.velocity, state.body_rate);
        let q_world_body = UnitQuaternion::new_normalize(state.q_world_body);
        Self { position, velocity, q_world_body, body_rate, ..Self::default() }
    }

    /// The angle between its z axis and the vertical, rad.
    pub fn tilt(&self) -> f64 {
        self.axis().z.clamp(-1.0, 1.0).acos()
    }

    /// The direction of the thrust, in the world frame.
    pub fn axis(&self) -> Vector3<f64> {
        self.q_world_body * Vector3::z()
    }

    pub fn heading(&self) -> f64 {
        heading(self.q_world_body)
    }
}

impl MultirotorInput {
    pub fn heading(&self) -> f64 {
        heading(UnitQuaternion::new_normalize(self.q_world_body))
    }
}
