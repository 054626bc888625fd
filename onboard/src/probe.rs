//! Listens to a pose feed or a vehicle link while the propellers are off, and reports what it delivers. For an
//! autopilot it also runs the pre-flight check. It never sends a setpoint.

use std::collections::BTreeSet;

use anyhow::Result;
use dmrac_control::estimation::pose::{Pose, Rejected};
use dmrac_proto::address::Feed;
use nalgebra::Vector3;
use rtrb::RingBuffer;

use crate::configuration::Configuration;
use crate::link::{self, Check, Inspection, LinkConfig, Notice};
use crate::mocap::{self, MAX_ARENA_RADIUS, PoseFeed, PoseTracker};
use crate::source_clock::now;

/// An interval of more than this many times the median is a dropout. A feed or a plant has even intervals, so one lost
/// frame doubles an interval.
const DROPOUT: f64 = 1.8;
/// The same for an autopilot, which sends on the ticks of another loop. At 100 Hz, PX4's stamps step by 8 or 16 ms.
const AUTOPILOT_DROPOUT: f64 = 2.8;
/// Limits the memory that a feed with ever new names can take.
const MAX_NAMES: usize = 256;
/// The frame rate that is assumed for a Vicon stream, Hz. Any value would do, since only ratios of intervals are used.
const NOMINAL_VICON_RATE: f64 = 100.0;
/// A vehicle that stands on the floor or is carried should not be below this height, m. It allows for an origin that is
/// somewhat above the floor.
const MIN_HEIGHT: f64 = -0.3;
/// The cosine of the largest tilt that passes for level, about 32°. A wrong axis shows as 90° or more.
const MIN_LEVEL_COSINE: f64 = 0.85;
/// A lower rate gets a warning, Hz. It lets a 50 Hz source pass.
const MIN_RATE: f64 = 45.0;

#[derive(Default)]
pub struct Findings {
    /// The last valid pose.
    pub pose: Option<Pose>,
    /// Whether only the attitude of that pose is known, as is usual for an autopilot indoors.
    pub lacks_position: bool,
    /// The pre-flight check of an autopilot.
    pub checks: Vec<Check>,
    /// The objects of a feed, or the kind of autopilot.
    pub names: BTreeSet<String>,
    pub warnings: BTreeSet<String>,
    /// For each valid pose, when it arrived and its time at the source.
    times: Vec<(f64, f64)>,
    jumps: u64,
    /// When the probe last listened.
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
        // The source's own time distinguishes a lost frame from one that merely came late.
        let steps = self.times.windows(2).map(|pair| (pair[1].1 - pair[0].1, pair[1].0 - pair[0].0));
        let mut sorted: Vec<f64> = steps.clone().map(|(step, _)| step).collect();
        sorted.sort_by(f64::total_cmp);
        let (Some(median), Some(first), Some(last)) =
            (sorted.get(sorted.len() / 2), self.times.first(), self.times.last())
        else {
            return Timing { rate_hz: 0.0, jitter: 0.0, dropouts: 0 };
        };
        let dropout = if self.checks.is_empty() { DROPOUT } else { AUTOPILOT_DROPOUT };
        let waits = nalgebra::DVector::from_vec(
            steps.filter(|(step, _)| *step <= dropout * median).map(|(_, waited)| waited).collect(),
        );
        let ended = self.until - last.0 > dmrac_control::signal::STALE.max(dropout * waits.mean());
        let rate_hz = sorted.len() as f64 / (last.0 - first.0).max(1e-9);
        Timing { rate_hz, jitter: waits.variance().sqrt(), dropouts: sorted.len() - waits.len() + usize::from(ended) }
    }

    fn add(&mut self, pose: Pose, t: f64) {
        self.pose = Some(pose);
        self.times.push((now(), t));
    }

    fn name(&mut self, name: &str) {
        if self.names.len() < MAX_NAMES && !self.names.contains(name) {
            self.names.insert(name.into());
        }
    }

    fn add_warnings(&mut self) {
        let Some(Pose { position, q_world_body }) = self.pose else { return };
        let Timing { rate_hz, dropouts, .. } = self.timing();
        // An autopilot's own position is relative to wherever its estimator started, so any value is plausible.
        let in_arena = self.checks.is_empty();
        let warnings = [
            (
                in_arena && position.norm() > MAX_ARENA_RADIUS,
                format!("the position is {:.0} m from the origin: is the feed in millimetres?", position.norm()),
            ),
            (
                in_arena && position.z < MIN_HEIGHT,
                "the height is negative: is z down, or is the feed y-up (add ?up=y)?".into(),
            ),
            (
                (q_world_body * Vector3::z()).z < MIN_LEVEL_COSINE,
                "the body is not level by this pose: if it really is level, its axes or the world's up axis are wrong"
                    .into(),
            ),
            (rate_hz < MIN_RATE, format!("{rate_hz:.0} Hz is slow for flight; aim for 100")),
            (dropouts > 0, format!("{dropouts} dropout(s): a gap of over 0.1 s ends a flight")),
            (self.jumps > 0, format!("{} pose(s) jumped: are markers hidden, or two objects alike?", self.jumps)),
        ];
        self.warnings.extend(warnings.into_iter().filter(|(applies, _)| *applies).map(|(_, warning)| warning));
    }
}

/// Waits briefly for data, and adds it to the findings.
type Listener = Box<dyn FnMut(&mut Findings)>;

fn listen_to_feed(mut feed: Feed) -> Result<Listener> {
    // With a given rate, frames have times from the first one on, and not only once the rate has been measured.
    feed.rate = feed.rate.or(Some(NOMINAL_VICON_RATE));
    let (mut source, mut tracker) = (mocap::open(&feed)?, PoseTracker::default());
    Ok(Box::new(move |findings| {
        let polled = source.poll(&mut |report| {
            findings.name(report.name);
            if let Some((t, pose)) = report.t.zip(report.pose).filter(|_| report.wanted) {
                let pose = mocap::to_z_up(&feed, pose);
                match tracker.update(t, pose) {
                    Err(Rejected::Repeated | Rejected::Frozen) => return,
                    verdict => findings.jumps += u64::from(verdict.err() == Some(Rejected::Jump)),
                }
                findings.add(pose, t);
            }
        });
        findings.warnings.extend(polled.err().map(|error| format!("{error:#}")));
    }))
}

fn listen_to_link(config: &LinkConfig, feed: Option<PoseFeed>) -> Result<Listener> {
    let (send_notice, mut notices) = RingBuffer::new(link::MAX_QUEUED_NOTICES);
    let mut link = link::open(config, feed, send_notice)?;
    Ok(Box::new(move |findings| {
        let Inspection { pose, lacks_position, peer, checks } = link.inspect();
        if let Some((t, pose)) = pose {
            findings.lacks_position = lacks_position;
            findings.add(pose, t);
        }
        peer.iter().for_each(|peer| findings.name(peer));
        findings.checks = checks;
        // The other notices only repeat what the checks say.
        while let Ok(notice) = notices.pop() {
            if let Notice::ParseError(error) = notice
                && findings.warnings.is_empty()
            {
                findings.warnings.insert(format!("a state is malformed: {error}"));
            }
        }
    }))
}

/// What to listen to.
pub enum Target<'a> {
    Url(&'a str),
    /// A configured vehicle. If it has an autopilot, its pose feed is read too, and forwarded as it would be in flight.
    Vehicle(&'a Configuration),
}

/// Listens for as long as `go_on` returns `true`.
pub fn run(target: Target, mut go_on: impl FnMut(&Findings) -> bool) -> Result<Findings> {
    let mut listen = match target {
        Target::Url(url) if Feed::is_url(url) => listen_to_feed(Feed::parse(url)?)?,
        Target::Url(url) => listen_to_link(&LinkConfig::of_url(url), None)?,
        Target::Vehicle(vehicle) if vehicle.onboard.has_autopilot() => {
            listen_to_link(&vehicle.link(), vehicle.onboard.pose.as_deref().map(PoseFeed::start).transpose()?)?
        }
        Target::Vehicle(vehicle) => listen_to_link(&LinkConfig::of_url(&vehicle.onboard.link), None)?,
    };
    let mut findings = Findings::default();
    while go_on(&findings) {
        listen(&mut findings);
        findings.until = now();
    }
    findings.add_warnings();
    Ok(findings)
}
