//! The service's configuration. `docs/configuration.md` lists the keys.

use std::net::{Ipv4Addr, SocketAddr};
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use dmrac_control::check;
use dmrac_proto::address;
use serde::Deserialize;

use dmrac_learn::features;

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct Settings {
    /// The address of the gRPC server.
    pub listen: String,
    /// The dashboard's address, or its port on loopback.
    pub http: Option<String>,
    /// The folder that holds the models, the buffers and the enrolments.
    pub data: PathBuf,
    /// Whether clients must use mutual TLS. By default they must on any address but loopback, and on loopback too once
    /// anyone has been enrolled.
    pub tls: Option<bool>,
    pub learner: features::Settings,
}

impl Default for Settings {
    fn default() -> Self {
        let (listen, data) = ("127.0.0.1:14500".into(), "dmrac-data".into());
        Self { listen, http: None, data, tls: None, learner: features::Settings::default() }
    }
}

impl Settings {
    /// Returns the addresses for gRPC and for the dashboard. An error begins with the name of the key that is wrong.
    pub fn check(&self) -> Result<(SocketAddr, Option<SocketAddr>)> {
        check::under("learner", self.learner.check())?;
        let listen = address::socket(&self.listen).context("listen")?;
        ensure!(
            listen.ip().is_loopback() || self.tls != Some(false),
            "tls: it cannot be off on {listen}, because anyone who can reach the service can change how a vehicle flies"
        );
        let http = |text: &str| match text.trim_start_matches(':').parse() {
            Ok(port) => Ok((Ipv4Addr::LOCALHOST, port).into()),
            Err(_) => address::socket(text).context("http"),
        };
        Ok((listen, self.http.as_deref().map(http).transpose()?))
    }
}
