//! A controller's configuration. `docs/configuration.md` gives each key's unit, range and default.

use std::collections::BTreeMap;

use anyhow::{Result, bail};
use serde::Deserialize;

use crate::adaptation::laws::LAWS;
use crate::adaptation::origin::Origin;
use crate::adaptation::settings::{Adaptation, FeatureChoice};
use crate::controller::stages::{Pipeline, Stages};
use crate::dynamics::linear::system::System;
use crate::dynamics::multirotor::airframe::Airframe;
use crate::estimation::settings::Estimation;
use crate::guidance::trajectory::Trajectory;
use crate::safety::settings::Settings;
use crate::vehicles::linear::Linear;
use crate::vehicles::multirotor::Multirotor;
use crate::vehicles::{Description, VehicleKind, VehicleSetup};

/// Defines [`Config`] with one optional table for each kind of vehicle.
macro_rules! config_with_vehicles {
    ($($name:ident: $table:ty => $vehicle:ty,)*) => {
        #[derive(Clone, Debug, PartialEq, Deserialize)]
        #[serde(deny_unknown_fields)]
        pub struct Config {
            /// The name of the adaptive law.
            #[serde(default = "default_law")]
            pub law: String,
            $(pub $name: Option<$table>,)*
            /// The reference that is followed when the plant sends none.
            #[serde(default)]
            pub trajectory: Trajectory,
            #[serde(default)]
            pub estimation: Estimation,
            #[serde(default)]
            pub features: FeatureChoice,
            #[serde(default)]
            pub adaptation: Adaptation,
            #[serde(default)]
            pub supervisor: Settings,
            /// The gains that replace the defaults, by the name of the law and then that of the gain.
            #[serde(default)]
            pub gains: BTreeMap<String, BTreeMap<String, f64>>,
        }

        impl Config {
            /// The table of the configured vehicle. It is an error if there is none, or more than one.
            pub fn vehicle(&self) -> Result<&dyn VehicleKind> {
                let tables = [$(self.$name.as_ref().map(|table| table as &dyn VehicleKind)),*];
                only_vehicle(tables.into_iter().flatten().collect(), &[$(stringify!($name)),*])
            }

            pub(crate) fn build_vehicle(&self, setup: &mut VehicleSetup) -> Result<(Box<dyn Stages>, Description)> {
                $(if let Some(table) = &self.$name {
                    return Pipeline::<$vehicle>::build(table, setup);
                })*
                bail!("no vehicle is configured")
            }
        }
    };
}

// Every kind of vehicle: the name of its table, the type of that table, and the vehicle that is built from it.
config_with_vehicles! {
    multirotor: Airframe => Multirotor,
    linear: System => Linear,
}

fn default_law() -> String {
    LAWS[0].name.into()
}

fn only_vehicle<'a>(given: Vec<&'a dyn VehicleKind>, names: &[&str]) -> Result<&'a dyn VehicleKind> {
    match given[..] {
        [vehicle] => Ok(vehicle),
        [] => bail!(
            "a controller needs a table that describes its vehicle: [{}]. `dmrac init hummingbird` prints an example",
            names.join("] or [")
        ),
        [first, second, ..] => {
            bail!("[{}] and [{}] both describe the vehicle; keep only one of them", first.name(), second.name())
        }
    }
}

impl Config {
    /// The configured vehicle, in the form in which a learned model records where it came from.
    pub fn origin(&self, simulated: bool) -> Result<Origin> {
        Ok(Origin { simulated, vehicle: self.vehicle()?.nominal() })
    }
}
