//! Motion-capture feeds: one object's poses, filtered, with their ages on this computer's clock.

mod vicon;
mod vrpn;

use anyhow::Result;
use dmrac_control::estimation::pose::{Fix, Pose, PoseFilter, Rejected};
use dmrac_control::signal::MultirotorInput;
use dmrac_proto::address::{Feed, FeedKind};
use nalgebra::{UnitQuaternion, Vector3};
use rtrb::{Consumer, RingBuffer};

use crate::source_clock::{SourceClock, now};

/// The feed's silence is reported after this many seconds.
const PATIENCE: f64 = 2.0;
const NOTHING: &str = "nothing new comes";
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

    /// The fix of a sighting, or else the likely fault of a feed whose sightings all give none.
    fn follow(&mut self, feed: &Feed, sighting: &Sighting) -> Result<Fix, Option<&'static str>> {
        match (sighting.t, sighting.pose) {
            _ if !sighting.wanted => Err(Some("the feed has only other objects")),
            (_, None) => Err(Some("the object is not seen")),
            (_, Some(pose)) if pose.position.norm() >= FAR => {
                Err(Some("the object is far outside any arena, so the unit is wrong: are they millimetres?"))
            }
            (None, _) => Err(None),
            (Some(t), Some(pose)) => self.update(t, upright(feed, pose)).map_err(|rejected| match rejected {
                Rejected::Jump => Some("its poses jump: are markers hidden, or is the unit millimetres or degrees?"),
                Rejected::Frozen => Some("its pose is frozen, so the tracker has lost it"),
                Rejected::Repeated | Rejected::Settling => None,
            }),
        }
    }
}

/// The tick's end of a feed, which is read on a thread of its own until this is dropped.
pub(crate) struct Follower {
    fixes: Consumer<Fix>,
    last: Option<Fix>,
}

impl Follower {
    /// Follows the feed that the settings name, if they name one.
    pub fn of(settings: &crate::Settings) -> Result<Option<Self>> {
        settings.pose.as_deref().map(|url| Feed::parse(url).and_then(Self::start)).transpose()
    }

    fn start(feed: Feed) -> Result<Self> {
        let mut source = open(&feed)?;
        let (mut sender, fixes) = RingBuffer::new(4096);
        std::thread::Builder::new().name("feed".into()).spawn(move || {
            let (mut tracker, mut last_fix, mut complaint) = (Tracker::default(), now(), None);
            let mut cause = NOTHING;
            while !sender.is_abandoned() {
                let polled = source.poll(&mut |sighting| match tracker.follow(&feed, &sighting) {
                    Ok(fix) => {
                        sender.push(fix).ok();
                        (last_fix, complaint, cause) = (now(), None, NOTHING);
                    }
                    Err(why) => cause = why.filter(|_| sighting.wanted || cause == NOTHING).unwrap_or(cause),
                });
                let silence =
                    (now() - last_fix > PATIENCE).then(|| format!("{cause}; `dmrac probe` shows what it delivers"));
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

    /// Applies [`overrule`] with the newest fix. Returns `false` before the first.
    pub fn overrule(&mut self, state: &mut MultirotorInput, t: f64) -> bool {
        self.fix().inspect(|fix| overrule(state, fix, t, now())).is_some()
    }
}

/// Gives `state`, which was measured at the local time `t`, the position, velocity and attitude of `fix`.
pub(crate) fn overrule(state: &mut MultirotorInput, fix: &Fix, t: f64, now: f64) {
    let Fix { pose, velocity, .. } = fix.later(t - fix.t);
    (state.position, state.velocity, state.q_world_body) = (pose.position, velocity, pose.q_world_body.into_inner());
    state.situation.age = state.situation.age.max(now - fix.t);
    state.situation.resets = 0;
}
