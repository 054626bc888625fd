//! What the rest of dmrac knows about the `[multirotor]` table.

use anyhow::Result;

use crate::adaptation::origin::Nominal;
use crate::dynamics::multirotor::airframe::{Airframe, Mode};
use crate::signal::StateForm;
use crate::vehicles::VehicleKind;

impl VehicleKind for Airframe {
    fn name(&self) -> &'static str {
        "multirotor"
    }

    fn validate(&self) -> Result<()> {
        self.check().map(drop)
    }

    fn describe(&self) -> String {
        format!(
            "a multirotor of {} kg with {} N of thrust, {} s of delay and {} s of motor lag, commanding {:?}",
            self.mass, self.max_thrust, self.delay, self.motor_lag, self.command
        )
    }

    fn state_form(&self) -> StateForm {
        StateForm::Multirotor
    }

    fn reference_axes(&self) -> usize {
        3
    }

    fn nominal(&self) -> Nominal {
        let command = match self.command {
            Mode::Torque => "torque",
            Mode::BodyRate => "body_rate",
            Mode::Attitude => "attitude",
        };
        Nominal::Multirotor { mass: self.mass, max_thrust: self.max_thrust, command: command.into() }
    }
}
