//! Parses the URLs of vehicle links and pose feeds, and has helpers for their sockets.

use std::io::ErrorKind;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, ToSocketAddrs};

use anyhow::{Context, Result, bail, ensure};
use url::Url;

use crate::{vicon, vrpn};

/// Where `dmrac onboard` listens and `dmrac sim-bridge` sends, unless told otherwise.
pub const DEFAULT_LINK: &str = "udp://127.0.0.1:14600";

/// The range of frame rates that a Vicon URL may give, Hz. It only catches mistakes, such as a period for a rate.
const VICON_RATES: std::ops::RangeInclusive<f64> = 10.0..=2000.0;

/// A name such as localhost often has both kinds of address. IPv4 is preferred, because most simulators use only that.
fn prefer_ipv4(addresses: impl IntoIterator<Item = SocketAddr>) -> Option<SocketAddr> {
    addresses.into_iter().min_by_key(SocketAddr::is_ipv6)
}

/// Resolves `HOST:PORT`.
pub fn socket(address: &str) -> Result<SocketAddr> {
    let found =
        address.trim_end_matches('/').to_socket_addrs().with_context(|| format!("{address:?} is not HOST:PORT"))?;
    prefer_ipv4(found).with_context(|| format!("{address:?} has no address"))
}

/// The part of `url` before `://`.
pub fn scheme(url: &str) -> Option<&str> {
    url.split_once("://").map(|(scheme, _)| scheme)
}

/// Resolves the host and the port of `url`.
fn resolve(url: &Url, default_port: Option<u16>) -> Result<SocketAddr> {
    ensure!(url.username().is_empty() && url.password().is_none(), "a user name or password is not supported");
    let host = url.host_str().context("the host is missing")?;
    ensure!(url.port().or(default_port).is_some(), "the port is missing");
    let found = url.socket_addrs(|| default_port).with_context(|| format!("cannot resolve the host {host}"))?;
    prefer_ipv4(found).with_context(|| format!("the host {host} has no address"))
}

/// Resolves a URL that consists of a scheme, a host and a port.
fn host_and_port(url: &str) -> Result<SocketAddr> {
    let url = Url::parse(url)?;
    let has_more = !url.path().trim_matches('/').is_empty() || url.query().or(url.fragment()).is_some();
    ensure!(!has_more, "nothing may follow the port");
    resolve(&url, None)
}

/// The address of a plant protocol's URL, `udp://HOST:PORT`.
pub fn plant_address(url: &str) -> Result<SocketAddr> {
    let parse = || {
        ensure!(scheme(url) == Some("udp"), "the scheme must be udp://");
        host_and_port(url)
    };
    parse().with_context(|| format!("{url:?} is not like udp://HOST:PORT"))
}

/// The address at which this computer reaches a process that listens on `address`.
pub fn reachable(address: SocketAddr) -> SocketAddr {
    match address {
        SocketAddr::V4(_) if address.ip().is_unspecified() => (Ipv4Addr::LOCALHOST, address.port()).into(),
        SocketAddr::V6(_) if address.ip().is_unspecified() => (Ipv6Addr::LOCALHOST, address.port()).into(),
        _ => address,
    }
}

/// Whether a read failed only because no data has arrived yet.
pub fn is_passing(error: &std::io::Error) -> bool {
    matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::TimedOut | ErrorKind::Interrupted)
}

/// The local address to bind, with any free port, in order to send to `peer`.
pub fn any_port(peer: SocketAddr) -> SocketAddr {
    match peer {
        _ if peer.ip().is_loopback() => (peer.ip(), 0).into(),
        SocketAddr::V4(_) => (Ipv4Addr::UNSPECIFIED, 0).into(),
        SocketAddr::V6(_) => (Ipv6Addr::UNSPECIFIED, 0).into(),
    }
}

/// How a MAVLink link carries its bytes.
#[derive(Clone, Debug, PartialEq)]
pub enum Transport {
    UdpListen(SocketAddr),
    UdpSend(SocketAddr),
    Tcp(SocketAddr),
    Serial { path: String, baud: u32 },
}

impl Transport {
    /// Parses `mavlink://` followed by a connection in the style of pymavlink, such as `udpout:HOST:PORT`. That is not a
    /// valid URL, so the transport's name is removed before the address is parsed.
    pub fn parse(url: &str) -> Result<Self> {
        let connection = url.strip_prefix("mavlink://").with_context(|| format!("{url:?} is not a mavlink:// URL"))?;
        let address = |text: &str| {
            host_and_port(&format!("mavlink://{text}"))
                .with_context(|| format!("{url:?} is not like mavlink://[udpout:|tcp:]HOST:PORT"))
        };
        match connection.split_once(':').unwrap_or_default() {
            ("udp" | "udpin", rest) => address(rest).map(Self::UdpListen),
            ("udpout", rest) => address(rest).map(Self::UdpSend),
            ("tcp", rest) => address(rest).map(Self::Tcp),
            ("serial", rest) => rest
                .rsplit_once(':')
                .and_then(|(path, baud)| Some(Self::Serial { path: path.into(), baud: baud.parse().ok()? }))
                .with_context(|| format!("{url:?} is not like mavlink://serial:/dev/ttyACM0:921600")),
            _ => address(connection).map(Self::UdpListen),
        }
    }
}

/// The links on which `dmrac sim-bridge` can act as the vehicle. The daemon has its own table of links, so a new link
/// needs a variant here only if the simulator is to serve it too.
#[derive(Clone, Debug, PartialEq)]
pub enum SimulatedLink {
    Plant(SocketAddr),
    Mavlink(Transport),
}

impl SimulatedLink {
    pub fn parse(url: &str) -> Result<Self> {
        match scheme(url) {
            Some("udp") => plant_address(url).map(Self::Plant),
            Some("mavlink") => Transport::parse(url).map(Self::Mavlink),
            _ => bail!("{url:?} is not a link like {DEFAULT_LINK} or mavlink://127.0.0.1:14540"),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FeedKind {
    Vicon,
    Vrpn,
}

/// The URL of a motion-capture feed, such as `vrpn://HOST:PORT/OBJECT?up=y`.
#[derive(Clone, Debug, PartialEq)]
pub struct Feed {
    pub kind: FeedKind,
    pub address: SocketAddr,
    /// The name of the tracked object. It is empty if the URL names none.
    pub object: String,
    pub y_up: bool,
    /// The frame rate of a Vicon stream in Hz, since its frames have no time stamps. By default it is measured.
    pub rate: Option<f64>,
}

impl Feed {
    pub fn is_url(url: &str) -> bool {
        matches!(scheme(url), Some("vicon" | "vrpn"))
    }

    pub fn parse(url: &str) -> Result<Self> {
        let (kind, default_port, rest) = match url.split_once("://") {
            Some(("vicon", rest)) => (FeedKind::Vicon, vicon::DEFAULT_PORT, rest),
            Some(("vrpn", rest)) => (FeedKind::Vrpn, vrpn::DEFAULT_PORT, rest),
            _ => bail!("{url:?} is not a feed like vicon://0.0.0.0:51001/quad or vrpn://tracker:3883/quad"),
        };
        // An object's name is taken literally, so that users need not escape one such as `Rigid Body #1`. It is
        // therefore cut out before the rest is parsed as a URL.
        let (location, options) = rest.split_once('?').unwrap_or((rest, ""));
        let (host, object) = location.split_once('/').unwrap_or((location, ""));
        let invalid = || format!("{url:?} is not a valid feed");
        let parsed = Url::parse(&format!("feed://{host}?{options}")).with_context(invalid)?;
        ensure!(parsed.fragment().is_none(), "{}: only the object's name may contain #", invalid());
        let address = resolve(&parsed, Some(default_port)).with_context(invalid)?;
        let mut feed = Self { kind, address, object: object.into(), y_up: false, rate: None };
        for (key, value) in parsed.query_pairs() {
            match (&*key, &*value) {
                ("up", "y" | "z") => feed.y_up = value == "y",
                ("rate", _) if kind == FeedKind::Vicon => {
                    feed.rate = value.parse().ok().filter(|rate| VICON_RATES.contains(rate));
                    let (lowest, highest) = VICON_RATES.into_inner();
                    ensure!(feed.rate.is_some(), "rate={value}: must be from {lowest} to {highest} frames a second");
                }
                _ => bail!("unknown option \"{key}={value}\"; the options are up=y, up=z and, for Vicon, rate=HZ"),
            }
        }
        Ok(feed)
    }
}
