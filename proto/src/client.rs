//! How a vehicle or an operator reaches the service, and proves who it is.

use std::net::IpAddr;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use dmrac_settings::files;
use serde::{Deserialize, Serialize};
use tonic::transport::{Certificate, ClientTlsConfig, Endpoint, Identity};

use crate::KEEPALIVE;

/// Ample for a local network, and short enough that a wrong address is reported promptly.
pub const CONNECT_TIMEOUT: Duration = Duration::from_secs(2);
/// The service's certificate is valid for every name under this domain. Clients trust only the service's own
/// certificate authority, so these names need no DNS. That leaves the name free to tell a proxy which fleet is wanted.
pub const DOMAIN: &str = "fleet.dmrac.internal";
/// Far more than a credentials file needs. It stops a wrong path from being read whole.
const MAX_BYTES: u64 = 1 << 16;

/// The file that `dmrac fleet enrol` writes. The certificates and the key are in PEM format.
#[derive(Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Credentials {
    pub name: String,
    /// The fleet that a vehicle belongs to. An operator has none.
    pub fleet: Option<String>,
    pub certificate: String,
    pub key: String,
    pub authority: String,
}

impl std::fmt::Debug for Credentials {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        out.debug_struct("Credentials").field("name", &self.name).field("fleet", &self.fleet).finish_non_exhaustive()
    }
}

impl Credentials {
    /// Errors name the file, but never quote it, since it holds a private key.
    pub fn read(path: &Path) -> Result<Self> {
        let parse = |text: String| toml::from_str(&text).ok().context("it is not a file from `dmrac fleet enrol`");
        files::read_text(path, MAX_BYTES).and_then(parse).with_context(|| path.display().to_string())
    }

    pub fn write(&self, path: &Path) -> Result<()> {
        let text = format!("# Credentials for a dmrac service. Keep them secret.\n{}", toml::to_string(self)?);
        files::create(path, text.as_bytes())
    }
}

/// The TLS server name by which a proxy finds the service of `fleet`.
pub fn server_name(fleet: &str) -> String {
    let label: String = fleet.to_ascii_lowercase().replace(['.', '_'], "-").chars().take(63).collect();
    format!("{}.{DOMAIN}", Some(label.trim_matches('-')).filter(|label| !label.is_empty()).unwrap_or("any"))
}

/// Configures a connection to the service, with mutual TLS for an https:// URL. `fleet` may be empty.
pub fn endpoint(url: &str, credentials: Option<&Credentials>, fleet: &str) -> Result<Endpoint> {
    let endpoint = Endpoint::from_shared(url.to_string()).ok().filter(|endpoint| endpoint.uri().port().is_some());
    let malformed = || format!("{url:?} is not a URL like http://127.0.0.1:14500 or https://ground:14500");
    let endpoint = endpoint.with_context(malformed)?;
    let host = endpoint.uri().host().unwrap_or_default().trim_matches(['[', ']']);
    let loopback = host == "localhost" || host.parse().is_ok_and(|address: IpAddr| address.is_loopback());
    let endpoint = match (endpoint.uri().scheme_str(), credentials) {
        (Some("http"), None) => {
            ensure!(
                loopback,
                "{url}: beyond loopback the service demands TLS. Write https://, and give the credentials that \
                 `dmrac fleet enrol` wrote"
            );
            endpoint
        }
        (Some("https"), Some(credentials)) => {
            let tls = ClientTlsConfig::new()
                .domain_name(server_name(fleet))
                .ca_certificate(Certificate::from_pem(&credentials.authority))
                .identity(Identity::from_pem(&credentials.certificate, &credentials.key))
                .timeout(CONNECT_TIMEOUT);
            endpoint.tls_config(tls).context("the credentials are damaged")?
        }
        (Some("http"), Some(_)) => bail!("{url}: with credentials, write https://"),
        (Some("https"), None) => bail!("{url} needs credentials; `dmrac fleet enrol` writes them"),
        _ => bail!(malformed()),
    };
    Ok(endpoint.connect_timeout(CONNECT_TIMEOUT).http2_keep_alive_interval(KEEPALIVE).keep_alive_timeout(KEEPALIVE))
}

/// Explains in one line why a call to `endpoint` failed.
pub fn explain(error: &anyhow::Error, endpoint: &Endpoint) -> String {
    let status = error.downcast_ref::<tonic::Status>();
    let cause = error.root_cause().to_string();
    match status.filter(|status| std::error::Error::source(status).is_none()) {
        Some(status) => status.message().into(),
        None if cause.contains("Connection refused") => format!("{cause}; does `dmrac offboard` run there?"),
        None if cause.contains("BadSignature") || cause.contains("UnknownIssuer") => {
            format!("{cause}; the credentials are from another service, or from another data folder")
        }
        None if status.is_some() && endpoint.uri().scheme_str() == Some("http") => {
            format!("{cause} (a service that demands TLS needs https:// and credentials)")
        }
        None => cause,
    }
}
