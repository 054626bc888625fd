//! Whether the simulated autopilot has a position. Its estimate itself is the measured state.

use dmrac_proto::autopilot::dialect::{MavEstimatorType, MavFrame, ODOMETRY_DATA};
use dmrac_proto::autopilot::{Firmware, Validity};

/// Seconds of poses after which it has a position, and seconds without any after which it has none.
const SETTLING: f64 = 0.5;
const DEAD_RECKONING: f64 = 5.0;

/// Where an autopilot's position comes from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Aiding {
    /// A sensor of its own, such as a satellite receiver.
    Own,
    /// The poses that it is sent.
    Poses,
}

pub(super) struct Estimator {
    aiding: Aiding,
    pub has_origin: bool,
    /// When the present run of usable poses began, and when the last came.
    poses: Option<(f64, f64)>,
}

impl Estimator {
    pub fn new(aiding: Aiding) -> Self {
        Self { aiding, has_origin: false, poses: None }
    }

    pub fn take_pose(&mut self, firmware: Firmware, pose: &ODOMETRY_DATA, t: f64) {
        let usable = match firmware {
            // In LOCAL_FRD it would have no heading, without which some builds do not arm.
            Firmware::Px4 => {
                pose.frame_id == MavFrame::MAV_FRAME_LOCAL_NED
                    && pose.estimator_type == MavEstimatorType::MAV_ESTIMATOR_TYPE_VISION
            }
            Firmware::ArduCopter => pose.frame_id == MavFrame::MAV_FRAME_LOCAL_FRD && self.has_origin,
        };
        if usable && pose.child_frame_id == MavFrame::MAV_FRAME_BODY_FRD {
            let run = self.poses.filter(|(_, last)| t - last < DEAD_RECKONING);
            self.poses = Some((run.map_or(t, |(first, _)| first), t));
        }
    }

    pub fn validity(&self, t: f64) -> Validity {
        let from_poses = self.poses.is_some_and(|(first, last)| last - first > SETTLING && t - last < DEAD_RECKONING);
        Validity { attitude: true, vertical: true, position: self.aiding == Aiding::Own || from_poses }
    }
}
