//! The state that an autopilot streams, and the motion-capture poses that are sent to its estimator.

use dmrac_control::estimation::pose::{Fix, Pose};
use nalgebra::{Quaternion, UnitQuaternion, Vector3};

use super::dialect::*;
use super::{Firmware, quaternion_from, quaternion_to, vector_from, vector_to};

/// PX4 keeps sending a position even when no sensor corrects it. Above this variance, in m², it is treated as unknown.
const MAX_POSITION_VARIANCE: f32 = 25.0;

/// An autopilot's estimate of the state, in dmrac's frames.
#[derive(Clone, Copy, Debug, Default)]
pub struct Estimate {
    /// The autopilot's time of the position and the velocity, s. It is `None` if there is no position.
    pub position_t: Option<f64>,
    /// The autopilot's time of the attitude and the body rate, s.
    pub t: f64,
    pub position: Vector3<f64>,
    pub velocity: Vector3<f64>,
    pub q_world_body: Quaternion<f64>,
    pub body_rate: Vector3<f64>,
    /// How many times the estimator has been reset, which makes the state jump.
    pub resets: u8,
}

impl Estimate {
    /// Updates the estimate from a message, and returns whether that completes a new state.
    pub fn read(&mut self, firmware: Firmware, message: &MavMessage) -> bool {
        match (firmware, message) {
            (Firmware::Px4, MavMessage::ODOMETRY(data)) => {
                (self.t, self.resets) = (data.time_usec as f64 * 1e-6, data.reset_counter);
                (self.position, self.velocity) =
                    (vector_from([data.x, data.y, data.z]), vector_from([data.vx, data.vy, data.vz]));
                (self.q_world_body, self.body_rate) =
                    (quaternion_from(data.q), vector_from([data.rollspeed, data.pitchspeed, data.yawspeed]));
                if data.child_frame_id == MavFrame::MAV_FRAME_BODY_FRD {
                    self.velocity = UnitQuaternion::new_normalize(self.q_world_body) * self.velocity;
                }
                let lost = [0, 6, 11].iter().any(|at| data.pose_covariance[*at] > MAX_POSITION_VARIANCE);
                let finite = (self.position + self.velocity).iter().all(|value| value.is_finite());
                self.position_t = (finite && !lost).then_some(self.t);
                true
            }
            (Firmware::ArduCopter, MavMessage::LOCAL_POSITION_NED(data)) => {
                self.position_t = Some(f64::from(data.time_boot_ms) * 1e-3);
                (self.position, self.velocity) =
                    (vector_from([data.x, data.y, data.z]), vector_from([data.vx, data.vy, data.vz]));
                false
            }
            (Firmware::ArduCopter, MavMessage::ATTITUDE_QUATERNION(data)) => {
                self.t = f64::from(data.time_boot_ms) * 1e-3;
                self.q_world_body = quaternion_from([data.q1, data.q2, data.q3, data.q4]);
                self.body_rate = vector_from([data.rollspeed, data.pitchspeed, data.yawspeed]);
                true
            }
            _ => false,
        }
    }

    /// The messages in which this firmware would send the estimate. The simulated autopilots use them.
    pub fn messages(&self, firmware: Firmware) -> Vec<MavMessage> {
        let pose = Pose { position: self.position, q_world_body: UnitQuaternion::new_normalize(self.q_world_body) };
        let ([vx, vy, vz], [rollspeed, pitchspeed, yawspeed]) = (vector_to(self.velocity), vector_to(self.body_rate));
        let data = ODOMETRY_DATA {
            vx,
            vy,
            vz,
            rollspeed,
            pitchspeed,
            yawspeed,
            child_frame_id: MavFrame::MAV_FRAME_LOCAL_NED,
            ..odometry(self.t, &pose)
        };
        let (ODOMETRY_DATA { x, y, z, q: [q1, q2, q3, q4], .. }, time_boot_ms) =
            (data.clone(), (self.t * 1e3).round() as u32);
        match firmware {
            Firmware::Px4 => {
                vec![MavMessage::ODOMETRY(ODOMETRY_DATA { frame_id: MavFrame::MAV_FRAME_LOCAL_NED, ..data })]
            }
            Firmware::ArduCopter => vec![
                MavMessage::LOCAL_POSITION_NED(LOCAL_POSITION_NED_DATA { time_boot_ms, x, y, z, vx, vy, vz }),
                MavMessage::ATTITUDE_QUATERNION(ATTITUDE_QUATERNION_DATA {
                    time_boot_ms,
                    q1,
                    q2,
                    q3,
                    q4,
                    rollspeed,
                    pitchspeed,
                    yawspeed,
                    repr_offset_q: [0.0; 4],
                }),
            ],
        }
    }
}

fn odometry(t: f64, pose: &Pose) -> ODOMETRY_DATA {
    let [x, y, z] = vector_to(pose.position);
    ODOMETRY_DATA {
        time_usec: (t * 1e6).round() as u64,
        x,
        y,
        z,
        q: quaternion_to(pose.q_world_body),
        pose_covariance: [f32::NAN; 21],
        velocity_covariance: [f32::NAN; 21],
        frame_id: MavFrame::MAV_FRAME_LOCAL_FRD,
        child_frame_id: MavFrame::MAV_FRAME_BODY_FRD,
        // PX4's EKF2 fuses what is labelled as vision, and not what is labelled as motion capture.
        estimator_type: MavEstimatorType::MAV_ESTIMATOR_TYPE_VISION,
        ..ODOMETRY_DATA::DEFAULT
    }
}

/// A motion-capture fix for the autopilot's estimator, stamped `t` seconds.
///
/// ArduCopter ignores every world frame but LOCAL_FRD. PX4 assumes that this frame has no known heading, which keeps
/// some builds from arming, so PX4 gets LOCAL_NED.
pub fn motion_capture(firmware: Firmware, t: f64, fix: &Fix) -> MavMessage {
    let [vx, vy, vz] = vector_to(fix.pose.q_world_body.inverse_transform_vector(&fix.velocity));
    let [rollspeed, pitchspeed, yawspeed] = vector_to(fix.body_rate);
    let frame_id = match firmware {
        Firmware::Px4 => MavFrame::MAV_FRAME_LOCAL_NED,
        Firmware::ArduCopter => MavFrame::MAV_FRAME_LOCAL_FRD,
    };
    MavMessage::ODOMETRY(ODOMETRY_DATA {
        vx,
        vy,
        vz,
        rollspeed,
        pitchspeed,
        yawspeed,
        frame_id,
        ..odometry(t, &fix.pose)
    })
}
