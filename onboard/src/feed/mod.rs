//! Motion-capture feeds: one object's poses, filtered, with their ages on this computer's clock.

mod vicon;
mod vrpn;

use anyhow::Result;
use dmrac_control::pose::{Fix, Pose, PoseFilter, Rejected};
use dmrac_control::signal::MultirotorInput;
use dmrac_proto::address::{Feed, FeedKind};
use nalgebra::{UnitQuaternion, Vector3};
use rtrb::{Consumer, RingBuffer};

use crate::source_clock::{SourceClock, now};

/// The feed's silence is reported after this many seconds.
const PATIENCE: f64 = 2.0;
/// A feed this far from its origin, in metres, is surely in millimetres.
pub(crate) const FAR: f64 = 150.0;

/// One object in one frame.
pub(crate) struct Sighting<'a> {
    pub name: &'a str,
    /// Whether it is the object of the URL.
    pub wanted: bool,
    /// The source's time, once that is known.
    pub t: Option<f64>,
    pub pose: Option<Pose>,
}

pub(crate) trait Source: Send {
    /// Waits a few milliseconds at most. After an error, the next call tries again.
    fn poll(&mut self, seen: &mut dyn FnMut(Sighting)) -> Result<()>;
}

pub(crate) fn open(feed: &Feed) -> Result<Box<dyn Source>> {
    Ok(match feed.kind {
        FeedKind::Vicon => Box::new(vicon::Vicon::open(feed)?),
        FeedKind::Vrpn => Box::new(vrpn::Vrpn::new(feed)),
    })
}

/// Turns a world and a body with y up into ones with z up, by a quarter turn about x.
pub(crate) fn upright(feed: &Feed, pose: Pose) -> Pose {
    let turn = UnitQuaternion::from_axis_angle(&Vector3::x_axis(), std::f64::consts::FRAC_PI_2);
    if feed.y_up {
        Pose { position: turn * pose.position, q_world_body: turn * pose.q_world_body * turn.inverse() }
    } else {
        pose
    }
}

/// From poses to fixes whose `t` is on this computer's clock.
#[derive(Default)]
pub(crate) struct Tracker {
    clock: SourceClock,
    filter: PoseFilter,
}

impl Tracker {
    pub fn update(&mut self, t: f64, pose: Pose) -> Result<Fix, Rejected> {
        let fix = self.filter.update(self.clock.steady(t, now()), pose)?;
        Ok(Fix { t: self.clock.local(fix.t), ..fix })
    }
}

/// The tick's end of a feed, which is read on a thread of its own until this is dropped.
pub(crate) struct Follower {
    fixes: Consumer<Fix>,
    last: Option<Fix>,
}

impl Follower {
    pub fn start(feed: Feed) -> Result<Self> {
        let mut source = open(&feed)?;
        let (mut sender, fixes) = RingBuffer::new(4096);
        std::thread::Builder::new().name("feed".into()).spawn(move || {
            let (mut tracker, mut last_fix, mut complaint) = (Tracker::default(), now(), None);
            while !sender.is_abandoned() {
                let polled = source.poll(&mut |sighting| {
                    let pose = sighting.pose.filter(|pose| sighting.wanted && pose.position.norm() < FAR);
                    if let Some(Ok(fix)) = sighting.t.zip(pose).map(|(t, pose)| tracker.update(t, upright(&feed, pose)))
                    {
                        sender.push(fix).ok();
                        (last_fix, complaint) = (now(), None);
                    }
                });
                let silence = (now() - last_fix > PATIENCE).then(|| "`dmrac probe` shows what it delivers".to_string());
                if let Some(trouble) =
                    polled.err().map(|error| format!("{error:#}")).or(silence).filter(|_| complaint.is_none())
                {
                    tracing::warn!("no poses of {:?} from {}: {trouble}", feed.object, feed.address);
                    complaint = Some(trouble);
                }
            }
        })?;
        Ok(Self { fixes, last: None })
    }

    /// The newest fix.
    pub fn fix(&mut self) -> Option<Fix> {
        self.last = std::iter::from_fn(|| self.fixes.pop().ok()).last().or(self.last);
        self.last
    }

    /// Gives `state`, which was measured at the local time `t`, the feed's position, velocity and attitude.
    /// Returns `false` before the first fix.
    pub fn overrule(&mut self, state: &mut MultirotorInput, t: f64) -> bool {
        let Some(fix) = self.fix() else { return false };
        let Fix { pose, velocity, .. } = fix.later(t - fix.t);
        (state.position, state.velocity, state.q_world_body) =
            (pose.position, velocity, pose.q_world_body.into_inner());
        state.situation.age = state.situation.age.max(now() - fix.t);
        state.situation.resets = 0;
        true
    }
}
