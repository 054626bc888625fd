//! What each motion-capture protocol implements.

use anyhow::Result;
use dmrac_control::estimation::pose::Pose;

/// One object in one frame of a feed.
pub(crate) struct ObjectReport<'a> {
    pub name: &'a str,
    /// Whether it is the object that the feed's URL names.
    pub wanted: bool,
    /// The source's time, s. A Vicon stream has none until its frame rate has been measured.
    pub t: Option<f64>,
    /// `None` while the cameras do not see the object.
    pub pose: Option<Pose>,
}

pub(crate) trait Source: Send {
    /// Waits briefly for data, and calls `report` for each object in it. After an error, the next call tries again.
    fn poll(&mut self, report: &mut dyn FnMut(ObjectReport)) -> Result<()>;
}
