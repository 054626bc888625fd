//! The `[onboard]` table of a controller's configuration: how the daemon is connected.

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use dmrac_control::{Config, check};
use dmrac_proto::address::{DEFAULT_LINK, Feed, SimulatedLink};
use dmrac_proto::client::{Credentials, endpoint};
use dmrac_proto::convert::check_name;
use serde::Deserialize;

use crate::log::quota::{self, Quota};

pub(crate) const DEFAULT_NAME: &str = "vehicle";

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct Settings {
    pub name: String,
    pub link: String,
    /// A motion-capture feed, which outranks the link's own position and attitude.
    pub pose: Option<String>,
    pub mavlink: Option<crate::link::mavlink::Settings>,
    /// The training service. Without one, the vehicle adapts on the features that it has.
    pub offboard: Option<String>,
    pub fleet: Option<String>,
    /// A model to start with.
    pub model: Option<PathBuf>,
    /// Whether to fly models that were learned on another airframe, or in simulation for a real vehicle.
    pub accept_unlike: bool,
    /// Whether the vehicle is a simulator, if the link does not show it.
    pub simulated: Option<bool>,
    /// The file from `dmrac fleet enrol`.
    pub credentials: Option<PathBuf>,
    /// The folder for logs, and for the last model from the service.
    pub data: PathBuf,
    /// Whether each flight gets a log there.
    pub record: bool,
    /// Recording stops when the logs have this many megabytes, or the disk has only that many left.
    pub log_cap_mb: f64,
    pub log_reserve_mb: f64,
    /// The range in which a configured path's greatest speed is plausible, m/s. Outside it, the units are suspect.
    pub path_speeds: [f64; 2],
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            name: DEFAULT_NAME.into(),
            link: DEFAULT_LINK.into(),
            pose: None,
            mavlink: None,
            offboard: None,
            fleet: None,
            model: None,
            accept_unlike: false,
            simulated: None,
            credentials: None,
            data: "dmrac-vehicle".into(),
            record: true,
            log_cap_mb: quota::DEFAULT_CAP,
            log_reserve_mb: quota::DEFAULT_RESERVE,
            // Times in milliseconds make a path of under 10 m/s slower than the first. Few multirotors reach the second.
            path_speeds: [0.01, 20.0],
        }
    }
}

impl Settings {
    /// Errors begin with the whole key.
    pub fn check(&self, control: &Config, credentials: Option<&Credentials>) -> Result<()> {
        check_name("onboard.name", &self.name)?;
        check::positive("onboard.log_cap_mb", self.log_cap_mb)?;
        check::not_negative("onboard.log_reserve_mb", self.log_reserve_mb)?;
        crate::path::check_speeds(self.path_speeds)?;
        self.fleet.iter().try_for_each(|fleet| check_name("onboard.fleet", fleet))?;
        self.offboard
            .iter()
            .try_for_each(|url| endpoint(url, credentials, "").context("onboard.offboard").map(drop))?;
        if let Some(Credentials { name, fleet, .. }) = credentials {
            let fleet = fleet.as_ref().context("onboard.credentials: these are an operator's, not a vehicle's")?;
            ensure!(
                (name, Some(fleet)) == (&self.name, self.fleet.as_ref()),
                "onboard.credentials: they are for the name {name} and the fleet {fleet}; leave both keys out"
            );
        }
        if let Some(url) = &self.pose {
            ensure!(
                !Feed::parse(url).context("onboard.pose")?.object.is_empty(),
                "onboard.pose: {url:?} names no object"
            );
            ensure!(control.multirotor.is_some(), "onboard.pose: only a multirotor has a pose");
        }
        if let SimulatedLink::Mavlink(transport) = SimulatedLink::parse(&self.link).context("onboard.link")? {
            let mavlink = self.mavlink.unwrap_or_default();
            ensure!(
                self.pose.is_some() || !mavlink.forward_pose,
                "onboard.mavlink.forward_pose: there is no onboard.pose to forward"
            );
            mavlink.check(control, &transport)?;
        }
        Ok(())
    }

    /// Whether an autopilot stands behind the link, which takes over when the commands stop.
    pub fn has_autopilot(&self) -> bool {
        matches!(SimulatedLink::parse(&self.link), Ok(SimulatedLink::Mavlink(_)))
    }

    /// Unless the user says, the plant protocol without a pose feed is a simulator. An autopilot counts as real until it
    /// shows otherwise.
    pub fn is_simulated(&self) -> bool {
        self.simulated.unwrap_or(!self.has_autopilot() && self.pose.is_none())
    }

    /// For a log that the user named, or else for one in the folder `shared_in`.
    pub fn quota(&self, shared_in: Option<PathBuf>) -> Quota {
        Quota { cap: self.log_cap_mb, reserve: self.log_reserve_mb, shared_in }
    }

    /// Unless told otherwise, vehicles of one kind that fly one law learn together.
    pub fn fleet(&self, config: &Config) -> Result<String> {
        Ok(self.fleet.clone().unwrap_or(format!("{}-{}", config.vehicle()?.name(), config.law)))
    }
}
