//! The `[onboard]` table of a controller's configuration: how the daemon is connected.

use std::net::SocketAddr;
use std::path::PathBuf;

use anyhow::{Context, Result};
use dmrac_control::Config;
use dmrac_proto::convert::check_name;
use dmrac_proto::plant;
use serde::Deserialize;

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct Settings {
    pub name: String,
    pub link: String,
    /// The training service. Without one, the vehicle adapts on the features that it has.
    pub offboard: Option<String>,
    pub fleet: Option<String>,
    /// A model to start with.
    pub model: Option<PathBuf>,
}

impl Default for Settings {
    fn default() -> Self {
        Self { name: "vehicle".into(), link: plant::DEFAULT_LINK.into(), offboard: None, fleet: None, model: None }
    }
}

impl Settings {
    /// Returns the address to listen on. Errors name a key inside the table.
    pub fn check(&self) -> Result<SocketAddr> {
        check_name("name", &self.name)?;
        self.fleet.iter().try_for_each(|fleet| check_name("fleet", fleet))?;
        self.offboard.iter().try_for_each(|url| crate::uplink::endpoint(url).context("offboard").map(drop))?;
        plant::link_address(&self.link).context("link")
    }

    /// Unless told otherwise, vehicles of one kind that fly one law learn together.
    pub fn fleet(&self, config: &Config) -> Result<String> {
        Ok(self.fleet.clone().unwrap_or(format!("{}-{}", config.kind()?.name(), config.law)))
    }
}
