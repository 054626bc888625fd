//! Listens to a feed or a link with the propellers off, and says what it delivers. It sends no command.

use std::collections::BTreeSet;
use std::net::UdpSocket;
use std::time::Duration;

use anyhow::{Context, Result};
use dmrac_control::Input;
use dmrac_control::pose::{Pose, Rejected};
use dmrac_proto::address::{Feed, VehicleLink};
use dmrac_proto::plant;
use nalgebra::{UnitQuaternion, Vector3};

use crate::feed::{self, FAR, Tracker};
use crate::link::session::{News, Session};
use crate::source_clock::now;

/// A wait of more than this many usual intervals is a dropout.
const DROPOUT: f64 = 1.8;
const MAX_NAMES: usize = 256;
/// The rate that an autopilot is asked for, Hz.
const RATE: f64 = 100.0;

#[derive(Default)]
pub struct Findings {
    /// The last valid pose.
    pub pose: Option<Pose>,
    /// The objects of a feed, or the kind of autopilot.
    pub names: BTreeSet<String>,
    pub warnings: BTreeSet<String>,
    /// For each valid pose, its arrival and the source's own time, if it has one.
    times: Vec<(f64, Option<f64>)>,
    jumps: u64,
    /// When it last listened.
    until: f64,
}

pub struct Timing {
    pub rate_hz: f64,
    /// The standard deviation of the time between arrivals, in seconds, without the dropouts.
    pub jitter: f64,
    pub dropouts: usize,
}

impl Findings {
    pub fn timing(&self) -> Timing {
        // The source's own time tells a lost frame from one that came late.
        let steps = self.times.windows(2).map(|pair| {
            let waited = pair[1].0 - pair[0].0;
            (pair[1].1.zip(pair[0].1).map_or(waited, |(to, from)| to - from), waited)
        });
        let mut sorted: Vec<f64> = steps.clone().map(|(step, _)| step).collect();
        sorted.sort_by(f64::total_cmp);
        let (Some(usual), Some(first), Some(last)) =
            (sorted.get(sorted.len() / 2), self.times.first(), self.times.last())
        else {
            return Timing { rate_hz: 0.0, jitter: 0.0, dropouts: 0 };
        };
        let waits = nalgebra::DVector::from_vec(
            steps.filter(|(step, _)| *step <= DROPOUT * usual).map(|(_, waited)| waited).collect(),
        );
        let ended = self.until - last.0 > dmrac_control::supervisor::STALE.max(DROPOUT * waits.mean());
        let rate_hz = sorted.len() as f64 / (last.0 - first.0).max(1e-9);
        Timing { rate_hz, jitter: waits.variance().sqrt(), dropouts: sorted.len() - waits.len() + usize::from(ended) }
    }

    fn add(&mut self, pose: Pose, t: Option<f64>) {
        self.pose = Some(pose);
        self.times.push((now(), t));
    }

    fn name(&mut self, name: &str) {
        if self.names.len() < MAX_NAMES && !self.names.contains(name) {
            self.names.insert(name.into());
        }
    }

    fn judge(&mut self) {
        let Some(Pose { position, q_world_body }) = self.pose else { return };
        let Timing { rate_hz, dropouts, .. } = self.timing();
        let doubts = [
            (
                position.norm() > FAR,
                format!("the position is {:.0} m from the origin: is the feed in millimetres?", position.norm()),
            ),
            (position.z < -0.3, "the height is negative: is z down, or is the feed y-up (add ?up=y)?".into()),
            (
                (q_world_body * Vector3::z()).z < 0.85,
                "the body is not level: if it is, its axes or the world's up axis are wrong".into(),
            ),
            (rate_hz < 45.0, format!("{rate_hz:.0} Hz is slow for flight; aim for 100")),
            (dropouts > 0, format!("{dropouts} dropout(s): a gap of over 0.1 s ends a flight")),
            (self.jumps > 0, format!("{} pose(s) jumped: are markers hidden, or two objects alike?", self.jumps)),
        ];
        self.warnings.extend(doubts.into_iter().filter(|(doubt, _)| *doubt).map(|(_, warning)| warning));
    }
}

type Listener = Box<dyn FnMut(&mut Findings)>;

fn listen_to_feed(mut feed: Feed) -> Result<Listener> {
    // Frames count as time from the first one on, since only the ratios of the steps matter here.
    feed.rate = feed.rate.or(Some(RATE));
    let (mut source, mut tracker) = (feed::open(&feed)?, Tracker::default());
    Ok(Box::new(move |findings| {
        let polled = source.poll(&mut |sighting| {
            findings.name(sighting.name);
            if let Some((t, pose)) = sighting.t.zip(sighting.pose).filter(|_| sighting.wanted) {
                let pose = feed::upright(&feed, pose);
                match tracker.update(t, pose) {
                    Err(Rejected::Repeated | Rejected::Frozen) => return,
                    verdict => findings.jumps += u64::from(verdict.err() == Some(Rejected::Jump)),
                }
                findings.add(pose, Some(t));
            }
        });
        findings.warnings.extend(polled.err().map(|error| format!("{error:#}")));
    }))
}

fn listen_to_link(link: VehicleLink) -> Result<Listener> {
    let pose = |position: Vector3<f64>, attitude: nalgebra::Quaternion<f64>| {
        let q_world_body =
            UnitQuaternion::try_new(attitude, 0.5).filter(|q| (q.coords.sum() + position.sum()).is_finite())?;
        Some(Pose { position, q_world_body })
    };
    Ok(match link {
        VehicleLink::Plant(address) => {
            let socket = UdpSocket::bind(address).with_context(|| format!("cannot listen on udp://{address}"))?;
            socket.set_read_timeout(Some(Duration::from_millis(20)))?;
            let mut datagram = vec![0; plant::MAX_DATAGRAM];
            Box::new(move |findings| {
                match socket.recv(&mut datagram).map(|len| plant::decode_multirotor_state(&datagram[..len])) {
                    Ok(Ok((t, Input::Multirotor(state)))) => pose(state.position, state.q_world_body)
                        .into_iter()
                        .for_each(|pose| findings.add(pose, Some(t))),
                    Ok(Err(error)) if findings.warnings.is_empty() => {
                        findings.warnings.insert(format!("a state is malformed: {error}"));
                    }
                    _ => {}
                }
            })
        }
        VehicleLink::Mavlink(transport) => {
            let mut session = Session::open(&transport, RATE, None)?;
            Box::new(move |findings| {
                if let (News::State, estimate) = (session.poll(), session.estimate) {
                    let found = estimate.position_t.and_then(|_| pose(estimate.position, estimate.q_world_body));
                    found.into_iter().for_each(|pose| findings.add(pose, Some(estimate.t)));
                }
                session
                    .autopilot
                    .inspect(|(firmware, (system, _))| findings.name(&format!("{firmware:?}, system {system}")));
                let warnings = [
                    (session.thrust_as_thrust == Some(false), crate::link::mavlink::CLIMB_RATE),
                    (
                        session.unknown_values > 0,
                        "some messages have values that this release does not know, and were skipped",
                    ),
                ];
                findings
                    .warnings
                    .extend(warnings.into_iter().filter(|(doubt, _)| *doubt).map(|(_, warning)| warning.into()));
            })
        }
    })
}

/// Listens while `go_on` says so.
pub fn run(url: &str, mut go_on: impl FnMut(&Findings) -> bool) -> Result<Findings> {
    let mut listen =
        if Feed::is_url(url) { listen_to_feed(Feed::parse(url)?)? } else { listen_to_link(VehicleLink::parse(url)?)? };
    let mut findings = Findings::default();
    while go_on(&findings) {
        listen(&mut findings);
        findings.until = now();
    }
    findings.judge();
    Ok(findings)
}
