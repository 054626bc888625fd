//! The `[onboard]` table of a controller's configuration, which says what the daemon connects to and what it records.

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use dmrac_control::signal::StateForm;
use dmrac_control::{Config, check};
use dmrac_proto::address::{DEFAULT_LINK, Feed};
use dmrac_proto::client::{Credentials, endpoint};
use dmrac_proto::convert::check_name;
use serde::Deserialize;

use crate::link;
use crate::log::quota::{self, Quota};

pub(crate) const DEFAULT_NAME: &str = "vehicle";

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct Settings {
    /// Identifies the vehicle to `dmrac order`, to the service and in file names.
    pub name: String,
    /// The URL of the vehicle link.
    pub link: String,
    /// The URL of a motion-capture feed, whose position and attitude replace the link's own.
    pub pose: Option<String>,
    /// The URL of the training service. Without one, the vehicle adapts on the features that it already has.
    pub offboard: Option<String>,
    pub fleet: Option<String>,
    /// A model to start with.
    pub model: Option<PathBuf>,
    /// Whether to use models that were learned on another airframe, or in simulation if this vehicle is real.
    pub accept_unlike: bool,
    /// Whether the vehicle is a simulator. By default this is inferred from the link.
    pub simulated: Option<bool>,
    /// The file from `dmrac fleet enrol`.
    pub credentials: Option<PathBuf>,
    /// The folder for logs, and for the last model from the service.
    pub data: PathBuf,
    /// Whether each flight gets a log in that folder.
    pub record: bool,
    /// Recording stops when the logs take up this many megabytes.
    pub log_cap_mb: f64,
    /// Recording also stops when the disk has only this many megabytes free.
    pub log_reserve_mb: f64,
    /// The plausible range of a configured path's top speed, m/s. A path outside it probably has the wrong units.
    pub path_speeds: [f64; 2],
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            name: DEFAULT_NAME.into(),
            link: DEFAULT_LINK.into(),
            pose: None,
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
            // If times were given in milliseconds, any path below 10 m/s falls under the lower bound. Few multirotors
            // can reach the upper bound.
            path_speeds: [0.01, 20.0],
        }
    }
}

impl Settings {
    /// Checks everything but the link. Errors begin with the whole key.
    pub fn check(&self, control: &Config, credentials: Option<&Credentials>) -> Result<()> {
        check_name("onboard.name", &self.name)?;
        check::positive("onboard.log_cap_mb", self.log_cap_mb)?;
        check::not_negative("onboard.log_reserve_mb", self.log_reserve_mb)?;
        let [slowest, fastest] = self.path_speeds;
        ensure!(slowest >= 0.0 && fastest > slowest, "onboard.path_speeds: must be a lower and a higher speed, in m/s");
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
            let has_pose = control.vehicle()?.state_form() == StateForm::Multirotor;
            ensure!(has_pose, "onboard.pose: only a multirotor has a pose");
        }
        Ok(())
    }

    /// Whether an autopilot is behind the link, and takes over when dmrac's commands stop.
    pub fn has_autopilot(&self) -> bool {
        link::kind_of(&self.link).is_ok_and(|kind| kind.has_autopilot)
    }

    /// Unless the user says otherwise, a vehicle with neither an autopilot nor a pose feed is taken to be a simulator.
    /// An autopilot counts as real until it shows that it is not.
    pub fn is_simulated(&self) -> bool {
        self.simulated.unwrap_or(!self.has_autopilot() && self.pose.is_none())
    }

    /// The limits on disk space. The cap is for all the logs in the folder `shared_in`, or else for a single log.
    pub fn quota(&self, shared_in: Option<PathBuf>) -> Quota {
        Quota { cap: self.log_cap_mb, reserve: self.log_reserve_mb, shared_in }
    }

    /// The fleet that the vehicle learns with. By default, vehicles of the same kind that use the same law share one.
    pub fn fleet(&self, config: &Config) -> Result<String> {
        Ok(self.fleet.clone().unwrap_or(format!("{}-{}", config.vehicle()?.name(), config.law)))
    }
}
