//! Decides who may use a service. Its data folder holds a certificate authority, and a copy of each member's
//! certificate.
//!
//! To connect, a client needs a certificate that the authority signed. To make a call, that same certificate must also
//! be on file under the name that the client claims. Revoking deletes the file, so it takes effect at once and survives
//! a restart.

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use dmrac_proto::client::{Credentials, DOMAIN};
use dmrac_proto::convert::check_name;
use dmrac_settings::files;
use rcgen::{
    BasicConstraints, CertificateParams, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair, KeyUsagePurpose,
};
use rustls_pki_types::CertificateDer;
use rustls_pki_types::pem::PemObject;
use serde::{Deserialize, Serialize};
use tonic::transport::{Certificate, Identity, ServerTlsConfig};

use crate::store;

/// A client that has not finished its TLS handshake in this time is dropped, so that it cannot hold a connection open.
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(5);

/// A vehicle of a fleet, or an operator if `fleet` is `None`.
#[derive(Clone, Copy)]
pub struct Member<'a> {
    pub name: &'a str,
    pub fleet: Option<&'a str>,
}

impl std::fmt::Display for Member<'_> {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        match self.fleet {
            Some(fleet) => write!(out, "the vehicle {} of the fleet {fleet}", self.name),
            None => write!(out, "the operator {}", self.name),
        }
    }
}

/// The authority's own certificate and private key, both in PEM.
#[derive(Serialize, Deserialize)]
struct Root {
    certificate: String,
    key: String,
}

/// The parameters of a certificate for `name`. It never expires, because a vehicle's clock may be wrong by years.
fn parameters(name: &str) -> CertificateParams {
    let mut parameters = CertificateParams::default();
    parameters.distinguished_name.push(DnType::CommonName, name);
    parameters
}

fn root_parameters() -> CertificateParams {
    let mut root = parameters("dmrac authority");
    (root.is_ca, root.key_usages) = (IsCa::Ca(BasicConstraints::Constrained(0)), vec![KeyUsagePurpose::KeyCertSign]);
    root
}

impl Root {
    /// Returns a new certificate and its private key.
    fn issue(&self, mut parameters: CertificateParams, purpose: ExtendedKeyUsagePurpose) -> Result<(String, String)> {
        (parameters.extended_key_usages, parameters.use_authority_key_identifier_extension) = (vec![purpose], true);
        let (key, issuer) = (KeyPair::generate()?, Issuer::new(root_parameters(), KeyPair::from_pem(&self.key)?));
        Ok((parameters.signed_by(&key, &issuer)?.pem(), key.serialize_pem()))
    }
}

#[derive(Clone)]
pub struct Authority {
    data: PathBuf,
}

impl Authority {
    pub fn of(data: &Path) -> Self {
        Self { data: data.into() }
    }

    fn root_path(&self) -> PathBuf {
        self.data.join("authority.toml")
    }

    fn operators(&self) -> PathBuf {
        self.data.join("operators")
    }

    fn path(&self, member: Member) -> Result<PathBuf> {
        check_name("the name", member.name)?;
        member.fleet.iter().try_for_each(|fleet| check_name("the fleet", fleet))?;
        let folder = member.fleet.map_or(self.operators(), |fleet| store::folder(&self.data, fleet).join("vehicles"));
        Ok(folder.join(format!("{}.pem", member.name)))
    }

    pub fn exists(&self) -> bool {
        self.root_path().exists()
    }

    fn root(&self) -> Result<Root> {
        let parse = |text: String| toml::from_str(&text).ok().context("it is damaged");
        files::read_text(&self.root_path(), 1 << 16).and_then(parse).context(self.root_path().display().to_string())
    }

    /// Writes a new member's credentials to `out`. Enrolling the first member also creates the authority.
    pub fn enrol(&self, member: Member, out: &Path) -> Result<()> {
        let path = self.path(member)?;
        ensure!(!path.exists(), "{member} is enrolled already; to give it new credentials, revoke the old ones first");
        if !self.exists() {
            let key = KeyPair::generate()?;
            let root = Root { certificate: root_parameters().self_signed(&key)?.pem(), key: key.serialize_pem() };
            files::create(&self.root_path(), toml::to_string(&root)?.as_bytes())?;
        }
        let root = self.root()?;
        let (certificate, key) = root.issue(parameters(member.name), ExtendedKeyUsagePurpose::ClientAuth)?;
        let (name, fleet) = (member.name.into(), member.fleet.map(String::from));
        let credentials = Credentials { name, fleet, certificate, key, authority: root.certificate };
        credentials.write(out)?;
        files::create(&path, credentials.certificate.as_bytes())
    }

    pub fn revoke(&self, member: Member) -> Result<()> {
        let path = self.path(member)?;
        ensure!(path.exists(), "{member} is not enrolled in {}", self.data.display());
        files::remove(&path)
    }

    pub(crate) fn server_tls(&self) -> Result<ServerTlsConfig> {
        let root = self.root()?;
        let mut server = parameters("dmrac service");
        server.subject_alt_names = vec![rcgen::SanType::DnsName(format!("*.{DOMAIN}").try_into()?)];
        let (certificate, key) = root.issue(server, ExtendedKeyUsagePurpose::ServerAuth)?;
        Ok(ServerTlsConfig::new()
            .identity(Identity::from_pem(certificate, key))
            .client_ca_root(Certificate::from_pem(root.certificate))
            .timeout(HANDSHAKE_TIMEOUT))
    }

    pub(crate) fn is_enrolled(&self, member: Member, certificate: &CertificateDer) -> bool {
        self.path(member).is_ok_and(|path| file_has_certificate(&path, certificate))
    }

    pub(crate) fn is_operator(&self, certificate: &CertificateDer) -> bool {
        let entries = std::fs::read_dir(self.operators()).into_iter().flatten().flatten();
        entries
            .map(|entry| entry.path())
            .any(|path| path.extension() == Some("pem".as_ref()) && file_has_certificate(&path, certificate))
    }
}

fn file_has_certificate(path: &Path, certificate: &CertificateDer) -> bool {
    CertificateDer::from_pem_file(path).is_ok_and(|stored| stored == *certificate)
}
