//! Motion-capture feeds.
//!
//! A `Source` speaks one system's protocol. A `PoseTracker` turns the poses of one object into *fixes*: filtered poses
//! with their velocities, timed on this computer's clock. A [`PoseFeed`] runs both on a thread of its own, and gives the
//! real-time thread the newest fix.

mod feed;
mod source;
mod tracker;
mod vicon;
mod vrpn;

use anyhow::Result;
use dmrac_proto::address::{Feed, FeedKind};

pub(crate) use self::feed::{PoseFeed, apply_fix};
pub(crate) use self::source::Source;
pub(crate) use self::tracker::{MAX_ARENA_RADIUS, PoseTracker, to_z_up};

pub(crate) fn open(feed: &Feed) -> Result<Box<dyn Source>> {
    Ok(match feed.kind {
        FeedKind::Vicon => Box::new(vicon::Vicon::open(feed)?),
        FeedKind::Vrpn => Box::new(vrpn::Vrpn::new(feed)),
    })
}
