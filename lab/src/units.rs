//! How tables and charts label a vehicle's errors and residuals.

use dmrac_control::signal::StateForm;
use serde::{Serialize, Serializer};

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Units {
    pub form: StateForm,
    /// The SI unit of the tracking error.
    pub error: &'static str,
}

impl Units {
    /// The units of a recorded flight. A log does not say what unit a state vector has, so it is labelled as radians.
    pub(crate) fn of_log(form: StateForm) -> Self {
        let error = match form {
            StateForm::Multirotor => "m",
            StateForm::Vector => "rad",
        };
        Self { form, error }
    }

    /// Whether the outputs are a position in space, with the axes x, y and z.
    pub(crate) fn is_spatial(self) -> bool {
        self.form == StateForm::Multirotor
    }

    /// The factor that converts an error to the unit in which it is shown, and the name of that unit.
    pub fn displayed_error(self) -> (f64, &'static str) {
        match self.error {
            "m" => (100.0, "cm"),
            "rad" => (1000.0, "mrad"),
            other => (1.0, other),
        }
    }

    /// The unit of the residual.
    pub(crate) fn residual(self) -> &'static str {
        if self.is_spatial() { "m/s²" } else { "unit of u" }
    }

    /// The name of one entry of the residual.
    pub(crate) fn residual_name(self, index: usize) -> String {
        let axis = ["x", "y", "z"].get(index).filter(|_| self.is_spatial());
        axis.map_or(format!("f{index}"), |axis| axis.to_string())
    }
}

/// The JSON output has only the unit of the error.
impl Serialize for Units {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.error)
    }
}
