//! What the rest of dmrac knows about the `[linear]` table.

use anyhow::Result;

use crate::adaptation::origin::Nominal;
use crate::dynamics::linear::system::System;
use crate::signal::StateForm;
use crate::vehicles::VehicleKind;

impl VehicleKind for System {
    fn name(&self) -> &'static str {
        "linear"
    }

    fn validate(&self) -> Result<()> {
        self.check().map(drop)
    }

    fn describe(&self) -> String {
        format!("a linear plant with {} states and {} inputs", self.a.len(), self.b.first().map_or(0, Vec::len))
    }

    fn state_form(&self) -> StateForm {
        StateForm::Vector
    }

    fn reference_axes(&self) -> usize {
        self.reference_b.first().map_or(0, Vec::len)
    }

    fn linearisation(&self) -> Option<System> {
        Some(self.clone())
    }

    fn nominal(&self) -> Nominal {
        Nominal::Linear { a: self.a.concat(), b: self.b.concat() }
    }
}
