//! The URLs of links and feeds, and their sockets.

use std::io::ErrorKind;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, ToSocketAddrs};

use anyhow::{Context, Result, bail, ensure};

use crate::{vicon, vrpn};

/// Where `dmrac onboard` listens and `dmrac sim-bridge` sends, unless told otherwise.
pub const DEFAULT_LINK: &str = "udp://127.0.0.1:14600";

/// Resolves `HOST:PORT`. A name such as localhost often has both kinds of address, and simulators mostly speak IPv4.
pub fn socket(address: &str) -> Result<SocketAddr> {
    let found =
        address.trim_end_matches('/').to_socket_addrs().with_context(|| format!("{address:?} is not HOST:PORT"))?;
    found.min_by_key(SocketAddr::is_ipv6).with_context(|| format!("{address:?} has no address"))
}

/// Where a process that listens on `address` is found from this computer.
pub fn reachable(address: SocketAddr) -> SocketAddr {
    match address {
        SocketAddr::V4(_) if address.ip().is_unspecified() => (Ipv4Addr::LOCALHOST, address.port()).into(),
        SocketAddr::V6(_) if address.ip().is_unspecified() => (Ipv6Addr::LOCALHOST, address.port()).into(),
        _ => address,
    }
}

/// Whether a read only found nothing yet.
pub fn is_passing(error: &std::io::Error) -> bool {
    matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::TimedOut | ErrorKind::Interrupted)
}

/// Any free port, from which `peer` can be reached.
pub fn any_port(peer: SocketAddr) -> SocketAddr {
    match peer {
        _ if peer.ip().is_loopback() => (peer.ip(), 0).into(),
        SocketAddr::V4(_) => (Ipv4Addr::UNSPECIFIED, 0).into(),
        SocketAddr::V6(_) => (Ipv6Addr::UNSPECIFIED, 0).into(),
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum Transport {
    UdpListen(SocketAddr),
    UdpSend(SocketAddr),
    Tcp(SocketAddr),
    Serial { path: String, baud: u32 },
}

#[derive(Clone, Debug, PartialEq)]
pub enum VehicleLink {
    Plant(SocketAddr),
    Mavlink(Transport),
}

impl VehicleLink {
    pub fn parse(url: &str) -> Result<Self> {
        match url.split_once("://") {
            Some(("udp", address)) => socket(address).map(Self::Plant),
            Some(("mavlink", rest)) => Ok(Self::Mavlink(match rest.split_once(':').unwrap_or_default() {
                ("udp" | "udpin", address) => Transport::UdpListen(socket(address)?),
                ("udpout", address) => Transport::UdpSend(socket(address)?),
                ("tcp", address) => Transport::Tcp(socket(address)?),
                ("serial", port) => {
                    let (path, baud) = port
                        .rsplit_once(':')
                        .and_then(|(path, baud)| Some((path.into(), baud.parse().ok()?)))
                        .with_context(|| format!("{url:?} is not like mavlink://serial:/dev/ttyACM0:921600"))?;
                    Transport::Serial { path, baud }
                }
                _ => Transport::UdpListen(socket(rest)?),
            })),
            _ => bail!("{url:?} is not a link like {DEFAULT_LINK} or mavlink://127.0.0.1:14540"),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FeedKind {
    Vicon,
    Vrpn,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Feed {
    pub kind: FeedKind,
    pub address: SocketAddr,
    /// Empty if the URL names none.
    pub object: String,
    pub y_up: bool,
    /// Frames a second of a Vicon stream, which has no time of its own. It is measured if left out.
    pub rate: Option<f64>,
}

impl Feed {
    pub fn is_url(url: &str) -> bool {
        url.starts_with("vicon://") || url.starts_with("vrpn://")
    }

    pub fn parse(url: &str) -> Result<Self> {
        let (kind, port, rest) = match url.split_once("://") {
            Some(("vicon", rest)) => (FeedKind::Vicon, vicon::DEFAULT_PORT, rest),
            Some(("vrpn", rest)) => (FeedKind::Vrpn, vrpn::DEFAULT_PORT, rest),
            _ => bail!("{url:?} is not a feed like vicon://0.0.0.0:51001/quad or vrpn://tracker:3883/quad"),
        };
        let (rest, options) = rest.split_once('?').unwrap_or((rest, ""));
        let (address, object) = rest.split_once('/').unwrap_or((rest, ""));
        let has_port = address.rsplit_once(':').is_some_and(|(_, port)| !port.ends_with(']'));
        let address = if has_port { socket(address)? } else { socket(&format!("{address}:{port}"))? };
        let mut feed = Self { kind, address, object: object.into(), y_up: false, rate: None };
        for option in options.split('&').filter(|option| !option.is_empty()) {
            match option.split_once('=') {
                Some(("up", axis @ ("y" | "z"))) => feed.y_up = axis == "y",
                Some(("rate", rate)) if kind == FeedKind::Vicon => {
                    feed.rate = rate.parse().ok().filter(|rate| (10.0..=2000.0).contains(rate));
                    ensure!(feed.rate.is_some(), "rate={rate}: must be from 10 to 2000 frames a second");
                }
                _ => bail!("unknown option {option:?}; there are up=y, up=z and, for Vicon, rate=HZ"),
            }
        }
        Ok(feed)
    }
}
