//! Decides whether the simulated autopilot has a valid position.
//!
//! The firmware's Kalman filter is not simulated: the autopilot reports the measured state as its estimate.

use dmrac_proto::autopilot::dialect::{MavEstimatorType, MavFrame, ODOMETRY_DATA};
use dmrac_proto::autopilot::{Firmware, Validity};

/// The position becomes valid once external poses have been arriving for this long, s.
const SETTLING_TIME: f64 = 0.5;
/// The position stays valid for this long after the last pose, s. A real filter coasts on its IMU meanwhile.
const DEAD_RECKONING_TIME: f64 = 5.0;

/// Where an autopilot's position comes from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Aiding {
    /// The autopilot has a position sensor of its own, such as a satellite receiver.
    Own,
    /// The autopilot depends on the motion-capture poses that the controller forwards.
    Poses,
}

pub(super) struct Estimator {
    aiding: Aiding,
    /// Whether a global origin has been set. ArduCopter uses no pose until then.
    pub has_origin: bool,
    /// The times of the first and the last pose in the present unbroken run of usable poses.
    poses: Option<(f64, f64)>,
}

impl Estimator {
    pub fn new(aiding: Aiding) -> Self {
        Self { aiding, has_origin: false, poses: None }
    }

    pub fn take_pose(&mut self, firmware: Firmware, pose: &ODOMETRY_DATA, t: f64) {
        let usable = match firmware {
            // A pose in LOCAL_FRD would give PX4 no heading, and some builds do not arm without one.
            Firmware::Px4 => {
                pose.frame_id == MavFrame::MAV_FRAME_LOCAL_NED
                    && pose.estimator_type == MavEstimatorType::MAV_ESTIMATOR_TYPE_VISION
            }
            Firmware::ArduCopter => pose.frame_id == MavFrame::MAV_FRAME_LOCAL_FRD && self.has_origin,
        };
        if usable && pose.child_frame_id == MavFrame::MAV_FRAME_BODY_FRD {
            let run = self.poses.filter(|(_, last)| t - last < DEAD_RECKONING_TIME);
            self.poses = Some((run.map_or(t, |(first, _)| first), t));
        }
    }

    pub fn validity(&self, t: f64) -> Validity {
        let from_poses =
            self.poses.is_some_and(|(first, last)| last - first > SETTLING_TIME && t - last < DEAD_RECKONING_TIME);
        Validity { attitude: true, vertical: true, position: self.aiding == Aiding::Own || from_poses }
    }
}
