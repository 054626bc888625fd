//! What every vehicle link implements, and what it is given.

use std::collections::BTreeMap;

use anyhow::Result;
use dmrac_control::estimation::pose::Pose;
use dmrac_control::status::Status;
use dmrac_control::{Command, Config, Dropped, Input};
use dmrac_settings::Document;
use nalgebra::{Quaternion, UnitQuaternion, Vector3};
use rtrb::Producer;
use serde::de::DeserializeOwned;

use super::check::Check;
use super::notice::Notice;
use crate::mocap::PoseFeed;

/// One entry in the table of links.
pub(crate) struct LinkKind {
    /// The URL scheme that selects this link.
    pub scheme: &'static str,
    /// A URL to show in error messages.
    pub example: &'static str,
    /// Whether an autopilot is behind the link, and takes over when dmrac's commands stop. Such a vehicle counts as
    /// real until the link reports [`Notice::Simulated`].
    pub has_autopilot: bool,
    /// If the link has settings of its own, in the table `[onboard.SCHEME]`, this checks their keys and types. It is
    /// called even when another link is in use.
    pub check_table: Option<fn(&Document) -> Result<()>>,
    /// Checks that the link suits the configuration, without opening it. Errors begin with the whole key.
    pub check: fn(&LinkConfig) -> Result<()>,
    pub open: Open,
}

/// Opens a link. If there is a pose feed, the link must use its poses in place of the vehicle's own.
type Open = fn(&LinkConfig, Option<PoseFeed>, Producer<Notice>) -> Result<Box<dyn Link>>;

/// The part of the configuration that a link may depend on.
#[derive(Clone, Copy)]
pub struct LinkConfig<'a> {
    pub url: &'a str,
    /// `None` when `dmrac probe` was given only a URL.
    pub control: Option<&'a Config>,
    /// Whether a motion-capture feed gives the position and the attitude.
    pub has_feed: bool,
    /// The links' own tables of settings, by scheme.
    pub(crate) tables: &'a BTreeMap<&'static str, Document>,
}

impl<'a> LinkConfig<'a> {
    /// For listening to a link without knowing the vehicle.
    pub(crate) fn of_url(url: &'a str) -> Self {
        static NO_TABLES: BTreeMap<&str, Document> = BTreeMap::new();
        Self { url, control: None, has_feed: false, tables: &NO_TABLES }
    }

    /// Reads the table `[onboard.SCHEME]`.
    pub(crate) fn settings<T: DeserializeOwned + Default>(&self, scheme: &str) -> Result<T> {
        self.tables.get(scheme).map_or_else(|| Ok(T::default()), Document::read)
    }
}

#[expect(clippy::large_enum_variant, reason = "the real-time thread must not allocate, so the state is not boxed")]
pub(crate) enum Received {
    Nothing,
    /// The plant's time in seconds, and the state.
    State(f64, Input),
    /// Something arrived, but it is not a usable state.
    Dropped(Dropped),
}

/// What a link shows `dmrac probe`.
#[derive(Default)]
pub(crate) struct Inspection {
    /// The source's time and the pose, if a new valid one has arrived.
    pub pose: Option<(f64, Pose)>,
    /// Whether only the attitude of that pose is known.
    pub lacks_position: bool,
    /// What is at the other end, such as "PX4, system 1".
    pub peer: Option<String>,
    /// The link's pre-flight check, if it has one.
    pub checks: Vec<Check>,
}

impl Inspection {
    /// An inspection with this pose, unless it is not finite or its quaternion is nearly zero.
    pub fn of_pose(t: f64, position: Vector3<f64>, attitude: Quaternion<f64>) -> Self {
        let attitude = UnitQuaternion::try_new(attitude, 0.5).filter(|q| (q.coords.sum() + position.sum()).is_finite());
        Self { pose: attitude.map(|q_world_body| (t, Pose { position, q_world_body })), ..Self::default() }
    }
}

/// A connection to a vehicle. It runs on the real-time thread, so `receive` and `send` should not allocate, and it
/// reports to the user through [`Notice`]s instead of printing.
pub(crate) trait Link: Send {
    /// The link's URL, with the port that was really bound.
    fn url(&self) -> String;

    /// Waits for a state, but for no more than some tens of milliseconds, so that a request to stop is noticed.
    fn receive(&mut self) -> Received;

    /// Sends the command for the last state.
    fn send(&mut self, stamp: f64, command: &Command, status: Status);

    /// Puts the vehicle in a safe state before the daemon stops, and returns once it is. It must work without the
    /// controller, because it is also called after the controller has panicked.
    fn leave(&mut self) {}

    /// Called when the last state's time was not after that of the state before. If this returns `true`, the daemon
    /// starts a new controller, and the next call of `receive` must return the same state again.
    fn begins_new_flight(&mut self) -> bool {
        false
    }

    /// Waits as `receive` does, and describes what came. It must not send anything that could move the vehicle.
    fn inspect(&mut self) -> Inspection {
        match self.receive() {
            Received::State(t, Input::Multirotor(state)) => Inspection::of_pose(t, state.position, state.q_world_body),
            _ => Inspection::default(),
        }
    }
}
