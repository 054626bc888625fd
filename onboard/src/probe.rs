//! Listens to a feed or a link with the propellers off, and says what it delivers. For an autopilot it also runs the
//! pre-flight check. It sends no setpoint.

use std::collections::BTreeSet;
use std::net::UdpSocket;
use std::time::Duration;

use anyhow::{Context, Result};
use dmrac_control::Input;
use dmrac_control::estimation::pose::{Pose, Rejected};
use dmrac_proto::address::{Feed, SimulatedLink, Transport};
use dmrac_proto::plant;
use nalgebra::{UnitQuaternion, Vector3};

use crate::Configuration;
use crate::feed::{self, FAR, Follower, Tracker};
use crate::link::mavlink::{Check, Mavlink, Plan};
use crate::source_clock::now;

/// A step of more than this many usual intervals is a dropout: of a feed or a plant, whose steps are even, and of an
/// autopilot, which sends on the ticks of another loop. At 100 Hz, PX4's stamps step by 8 or 16 ms.
const DROPOUT: f64 = 1.8;
const AUTOPILOT_DROPOUT: f64 = 2.8;
const MAX_NAMES: usize = 256;
/// Stands in for the rate of a Vicon stream, Hz.
const RATE: f64 = 100.0;

#[derive(Default)]
pub struct Findings {
    /// The last valid pose.
    pub pose: Option<Pose>,
    /// Whether that pose has only an attitude, as that of an autopilot indoors has.
    pub lacks_position: bool,
    /// The pre-flight check of an autopilot.
    pub checks: Vec<Check>,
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
        let dropout = if self.checks.is_empty() { DROPOUT } else { AUTOPILOT_DROPOUT };
        let waits = nalgebra::DVector::from_vec(
            steps.filter(|(step, _)| *step <= dropout * usual).map(|(_, waited)| waited).collect(),
        );
        let ended = self.until - last.0 > dmrac_control::signal::STALE.max(dropout * waits.mean());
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
        // An autopilot's own position counts from wherever its estimator began.
        let in_arena = self.checks.is_empty();
        let doubts = [
            (
                in_arena && position.norm() > FAR,
                format!("the position is {:.0} m from the origin: is the feed in millimetres?", position.norm()),
            ),
            (
                in_arena && position.z < -0.3,
                "the height is negative: is z down, or is the feed y-up (add ?up=y)?".into(),
            ),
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

fn pose(position: Vector3<f64>, attitude: nalgebra::Quaternion<f64>) -> Option<Pose> {
    let q_world_body =
        UnitQuaternion::try_new(attitude, 0.5).filter(|q| (q.coords.sum() + position.sum()).is_finite())?;
    Some(Pose { position, q_world_body })
}

fn listen_to_autopilot(transport: &Transport, plan: Plan, feed: Option<Follower>) -> Result<Listener> {
    // The checklist says all that the link's notices would.
    let (has_feed, (notices, _)) = (feed.is_some(), rtrb::RingBuffer::new(1));
    let (mut link, mut last) = (Mavlink::open(transport, plan, feed, notices)?, None);
    Ok(Box::new(move |findings| {
        let state = link.poll().filter(|_| has_feed);
        if let Some(estimate) = link.protocol.estimate().filter(|estimate| last.replace(estimate.t) != Some(estimate.t))
        {
            findings.lacks_position = state.is_none() && (has_feed || estimate.position_t.is_none());
            let (position, attitude) = state
                .map_or((estimate.position, estimate.q_world_body), |(_, state)| (state.position, state.q_world_body));
            pose(position, attitude).into_iter().for_each(|pose| findings.add(pose, Some(estimate.t)));
        }
        if let Some((firmware, system)) = link.protocol.autopilot() {
            findings.name(&format!("{}, system {system}", firmware.name()));
        }
        findings.checks = link.protocol.checks(now()).collect();
    }))
}

fn listen_to_link(link: SimulatedLink) -> Result<Listener> {
    Ok(match link {
        SimulatedLink::Plant(address) => {
            let socket = UdpSocket::bind(address).with_context(|| format!("cannot listen on udp://{address}"))?;
            socket.set_read_timeout(Some(Duration::from_millis(20)))?;
            let mut datagram = vec![0; plant::MAX_DATAGRAM];
            Box::new(move |findings| {
                let state = socket.recv(&mut datagram).map(|len| {
                    plant::blank_non_finite(&mut datagram[..len]);
                    plant::decode_multirotor_state(&datagram[..len])
                });
                match state {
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
        SimulatedLink::Mavlink(transport) => listen_to_autopilot(&transport, Plan::default(), None)?,
    })
}

/// What to listen to.
pub enum Target<'a> {
    Url(&'a str),
    /// A vehicle's autopilot and pose feed together. Poses are forwarded as they are in flight.
    Vehicle(&'a Configuration),
}

/// Listens while `go_on` says so.
pub fn run(target: Target, mut go_on: impl FnMut(&Findings) -> bool) -> Result<Findings> {
    let mut listen = match target {
        Target::Url(url) if Feed::is_url(url) => listen_to_feed(Feed::parse(url)?)?,
        Target::Url(url) => listen_to_link(SimulatedLink::parse(url)?)?,
        Target::Vehicle(configuration) => match SimulatedLink::parse(&configuration.onboard.link)? {
            SimulatedLink::Mavlink(transport) => {
                listen_to_autopilot(&transport, Plan::of(configuration), Follower::of(&configuration.onboard)?)?
            }
            plant => listen_to_link(plant)?,
        },
    };
    let mut findings = Findings::default();
    while go_on(&findings) {
        listen(&mut findings);
        findings.until = now();
    }
    findings.judge();
    Ok(findings)
}
