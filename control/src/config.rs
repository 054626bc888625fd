//! A controller's configuration. `docs/configuration.md` gives each key's unit, range and default.

use std::collections::BTreeMap;

use anyhow::{Result, bail};
use serde::Deserialize;

use crate::law::LAWS;
use crate::trajectory::Trajectory;
use crate::vehicle::{Kind, linear, multirotor};
use crate::{Blueprint, Controller, Law, check};

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Config {
    #[serde(default = "default_law")]
    pub law: String,
    pub multirotor: Option<multirotor::Airframe>,
    pub linear: Option<linear::System>,
    #[serde(default)]
    pub trajectory: Trajectory,
    #[serde(default)]
    pub features: FeatureChoice,
    #[serde(default)]
    pub adaptation: Adaptation,
    #[serde(default)]
    pub supervisor: crate::supervisor::Settings,
    /// By law, then by gain.
    #[serde(default)]
    pub gains: BTreeMap<String, BTreeMap<String, f64>>,
}

fn default_law() -> String {
    LAWS[0].name.into()
}

/// What the features take. Each list that is left out has the vehicle's default.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct FeatureChoice {
    /// The inputs that are terms of the outer layer.
    pub linear: Option<Vec<String>>,
    /// The inputs of the network, and of the bases that stand in for it.
    pub deep: Option<Vec<String>>,
    /// The structured basis.
    pub terms: Option<Vec<String>>,
    /// Radial bumps, hidden neurons, or basis points of the Gaussian process.
    pub nodes: Option<usize>,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct Adaptation {
    /// The radius of the projection set, in scales of the residual.
    pub bound: f64,
    /// The least seconds between model swaps.
    pub dwell: f64,
    pub freeze: Freeze,
    /// The second of flight at which `freeze` takes hold.
    pub freeze_at: f64,
    pub look_ahead: bool,
    pub prior: bool,
    pub posterior: bool,
}

impl Default for Adaptation {
    fn default() -> Self {
        Self {
            bound: 10.0,
            dwell: 1.5,
            freeze: Freeze::Nothing,
            freeze_at: 0.0,
            look_ahead: true,
            prior: true,
            posterior: true,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, PartialOrd, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Freeze {
    Nothing,
    /// No samples go out and no models come in.
    Training,
    /// The outer layer stops too.
    All,
}

impl Adaptation {
    pub fn is_frozen(&self, part: Freeze, t: f64) -> bool {
        self.freeze >= part && t >= self.freeze_at
    }

    fn check(&self) -> Result<()> {
        check::within("bound", self.bound, 0.01, 1e4)?;
        check::within("dwell", self.dwell, 0.5, check::HUGE)?;
        check::not_negative("freeze_at", self.freeze_at)
    }
}

impl Config {
    pub fn kind(&self) -> Result<Kind<'_>> {
        match (&self.multirotor, &self.linear) {
            (Some(airframe), None) => Ok(Kind::Multirotor(airframe)),
            (None, Some(system)) => Ok(Kind::Linear(system)),
            _ => bail!("multirotor, linear: give exactly one of these tables"),
        }
    }

    /// Checks everything, the gains of the laws that are not flown included. Errors name the key.
    pub fn check(&self) -> Result<Blueprint> {
        let (_, blueprint) = Controller::new(self, None)?;
        for name in self.gains.keys().filter(|name| **name != self.law) {
            Law::named(name).map_err(|error| error.context(format!("gains.{name}")))?;
            Controller::new(&Self { law: name.clone(), ..self.clone() }, None)?;
        }
        Ok(blueprint)
    }

    pub(crate) fn checked_adaptation(&self) -> Result<Adaptation> {
        check::under("adaptation", self.adaptation.check()).map(|()| self.adaptation.clone())
    }
}
