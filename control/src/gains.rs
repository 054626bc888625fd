//! The named gains that a user can configure and tune.
//!
//! There is no central list of gains. While a controller is built, each stage requests its gains by name, with a
//! default and a description. The requests are recorded, and that record is the list of the law's gains.

use std::collections::BTreeMap;

use anyhow::{Result, bail};

use crate::check;

/// One gain that a stage has requested.
#[derive(Clone, Debug, PartialEq)]
pub struct Gain {
    /// The gain's key in the table `[gains.LAW]`.
    pub name: String,
    /// The configured value, or the default if there is none.
    pub value: f64,
    /// The gain's meaning and unit, as they are shown to the user.
    pub about: &'static str,
}

/// The values that the user configured, and the gains that have been requested so far.
#[derive(Clone, Debug, Default)]
pub struct Gains {
    configured: BTreeMap<String, f64>,
    requested: Vec<Gain>,
}

impl Gains {
    /// Fails if a configured value is negative or not finite.
    pub fn new(configured: BTreeMap<String, f64>) -> Result<Self> {
        configured.iter().try_for_each(|(name, value)| check::not_negative(name, *value))?;
        Ok(Self { configured, requested: Vec::new() })
    }

    /// Returns the configured value of the gain `name`, or else `default`, and records the request.
    pub fn get(&mut self, name: &str, default: f64, about: &'static str) -> f64 {
        let value = self.configured.get(name).copied().unwrap_or(default);
        if !self.requested.iter().any(|gain| gain.name == name) {
            self.requested.push(Gain { name: name.into(), value, about });
        }
        value
    }

    /// Returns the gains that have been requested, in the order of their first request.
    pub fn requested(&self) -> &[Gain] {
        &self.requested
    }

    /// Fails if the user configured a gain that no stage has requested, which is usually a misspelling.
    pub(crate) fn check_all_known(&self) -> Result<()> {
        let known: Vec<&str> = self.requested.iter().map(|gain| gain.name.as_str()).collect();
        match self.configured.keys().find(|name| !known.contains(&name.as_str())) {
            Some(name) => bail!("{name}: unknown key; this law has {}", known.join(", ")),
            None => Ok(()),
        }
    }
}
