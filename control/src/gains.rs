//! Named gains. A law asks for each with its default, so the list of a law's gains is whatever it asked for.

use std::collections::BTreeMap;

use anyhow::{Result, bail};

use crate::check;

#[derive(Clone, Debug, PartialEq)]
pub struct Gain {
    pub name: String,
    pub value: f64,
    /// Its meaning and unit.
    pub about: &'static str,
}

#[derive(Clone, Debug, Default)]
pub struct Gains {
    configured: BTreeMap<String, f64>,
    asked: Vec<Gain>,
}

impl Gains {
    pub fn new(configured: BTreeMap<String, f64>) -> Result<Self> {
        configured.iter().try_for_each(|(name, value)| check::not_negative(name, *value))?;
        Ok(Self { configured, asked: Vec::new() })
    }

    pub fn get(&mut self, name: &str, default: f64, about: &'static str) -> f64 {
        let value = self.configured.get(name).copied().unwrap_or(default);
        if !self.asked.iter().any(|gain| gain.name == name) {
            self.asked.push(Gain { name: name.into(), value, about });
        }
        value
    }

    pub fn asked(&self) -> &[Gain] {
        &self.asked
    }

    /// Refuses a configured gain that nothing asked for.
    pub(crate) fn check_all_known(&self) -> Result<()> {
        let known: Vec<&str> = self.asked.iter().map(|gain| gain.name.as_str()).collect();
        match self.configured.keys().find(|name| !known.contains(&name.as_str())) {
            Some(name) => bail!("{name}: unknown key; this law has {}", known.join(", ")),
            None => Ok(()),
        }
    }
}
