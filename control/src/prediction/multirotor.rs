//! A multirotor's predicted state together with its reference, from which the later stages compute the command.

use nalgebra::Vector3;

use crate::dynamics::multirotor::body::Body;
use crate::signal::setpoint::Setpoint;

/// Times are in seconds after the last measurement.
pub(crate) struct MultirotorPreview {
    /// The state that is expected at `horizon`.
    pub body: Body,
    pub horizon: f64,
    /// When the command will have its effect: after the delay, the motors' lag and half a period.
    pub lead: f64,
    /// The reference at the time of the measurement. Its derivatives carry it forward to the other times.
    pub setpoint: Setpoint,
}

impl MultirotorPreview {
    /// The predicted position less its reference.
    pub fn position_error(&self) -> Vector3<f64> {
        self.body.position - self.setpoint.derivative_after(0, self.horizon)
    }

    /// The predicted velocity less its reference.
    pub fn velocity_error(&self) -> Vector3<f64> {
        self.body.velocity - self.setpoint.derivative_after(1, self.horizon)
    }
}
