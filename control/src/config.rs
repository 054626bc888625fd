//! A controller's configuration. `docs/configuration.md` gives each key's unit, range and default.

use std::collections::BTreeMap;

use anyhow::{Result, bail};
use serde::Deserialize;

use crate::adaptation::estimator::EstimatorFactory;
use crate::adaptation::laws::{LAWS, Law};
use crate::adaptation::origin::Origin;
use crate::adaptation::settings::{Adaptation, FeatureChoice};
use crate::check;
use crate::controller::Controller;
use crate::dynamics::linear::system::System;
use crate::dynamics::multirotor::airframe::Airframe;
use crate::guidance::trajectory::Trajectory;
use crate::safety::settings::Settings;
use crate::vehicles::VehicleKind;

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Config {
    #[serde(default = "default_law")]
    pub law: String,
    pub multirotor: Option<Airframe>,
    pub linear: Option<System>,
    #[serde(default)]
    pub trajectory: Trajectory,
    #[serde(default)]
    pub features: FeatureChoice,
    #[serde(default)]
    pub adaptation: Adaptation,
    #[serde(default)]
    pub supervisor: Settings,
    /// By law, then by gain.
    #[serde(default)]
    pub gains: BTreeMap<String, BTreeMap<String, f64>>,
}

fn default_law() -> String {
    LAWS[0].name.into()
}

impl Config {
    /// The table of the vehicle that is configured.
    pub fn vehicle(&self) -> Result<&dyn VehicleKind> {
        match (&self.multirotor, &self.linear) {
            (Some(airframe), None) => Ok(airframe),
            (None, Some(system)) => Ok(system),
            _ => bail!("multirotor, linear: give exactly one of these tables"),
        }
    }

    /// The vehicle, as a model that is learned on it records it.
    pub fn origin(&self, simulated: bool) -> Result<Origin> {
        Ok(Origin { simulated, vehicle: self.vehicle()?.nominal() })
    }

    /// Checks everything, the gains of the laws that are not flown included. Errors name the key.
    pub fn check(&self) -> Result<EstimatorFactory> {
        let (_, factory) = Controller::new(self, None)?;
        for name in self.gains.keys().filter(|name| **name != self.law) {
            Law::named(name).map_err(|error| error.context(format!("gains.{name}")))?;
            Controller::new(&Self { law: name.clone(), ..self.clone() }, None)?;
        }
        Ok(factory)
    }

    pub(crate) fn checked_adaptation(&self) -> Result<Adaptation> {
        check::under("adaptation", self.adaptation.check()).map(|()| self.adaptation.clone())
    }
}
