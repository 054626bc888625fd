//! Turns a feed's poses into fixes.

use dmrac_control::estimation::pose::{Fix, Pose, PoseFilter, Rejected};
use dmrac_proto::address::Feed;
use nalgebra::{UnitQuaternion, Vector3};

use super::source::ObjectReport;
use crate::source_clock::{SourceClock, now};

/// No motion-capture arena reaches this many metres from its origin, so a larger position must be in millimetres.
pub(crate) const MAX_ARENA_RADIUS: f64 = 150.0;

/// If the feed has y up, turns its world and body frames by 90° about x, so that z is up.
pub(crate) fn to_z_up(feed: &Feed, pose: Pose) -> Pose {
    let turn = UnitQuaternion::from_axis_angle(&Vector3::x_axis(), std::f64::consts::FRAC_PI_2);
    if feed.y_up {
        Pose { position: turn * pose.position, q_world_body: turn * pose.q_world_body * turn.inverse() }
    } else {
        pose
    }
}

#[derive(Default)]
pub(crate) struct PoseTracker {
    clock: SourceClock,
    filter: PoseFilter,
}

impl PoseTracker {
    /// Filters the pose at the source's time `t`. The time of the fix is on this computer's clock.
    pub fn update(&mut self, t: f64, pose: Pose) -> Result<Fix, Rejected> {
        let fix = self.filter.update(self.clock.steady(t, now()), pose)?;
        Ok(Fix { t: self.clock.local(fix.t), ..fix })
    }

    /// Turns a report into a fix. If it gives none, the error is the diagnosis to show the user should that go on.
    pub(super) fn track(&mut self, feed: &Feed, report: &ObjectReport) -> Result<Fix, Option<&'static str>> {
        match (report.t, report.pose) {
            _ if !report.wanted => Err(Some("the feed has only other objects")),
            (_, None) => Err(Some("the cameras do not see the object")),
            (_, Some(pose)) if pose.position.norm() >= MAX_ARENA_RADIUS => {
                Err(Some("the object is far outside any arena, so the unit is wrong: is it millimetres?"))
            }
            (None, _) => Err(None),
            (Some(t), Some(pose)) => self.update(t, to_z_up(feed, pose)).map_err(|rejected| match rejected {
                Rejected::Jump => Some("its poses jump: are markers hidden, or is the unit millimetres or degrees?"),
                Rejected::Frozen => Some("its pose is frozen, so the tracker has lost it"),
                Rejected::Repeated | Rejected::Settling => None,
            }),
        }
    }
}
