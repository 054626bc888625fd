//! Turns what a multirotor's motors should give into a command within its limits, by inverting the nominal model of the
//! motors and the autopilot.

use nalgebra::{UnitQuaternion, Vector3};

use super::attitude::MotorDemand;
use crate::dynamics::multirotor::airframe::{Airframe, Autopilot};
use crate::math::rotation::{from_rotation_vector, rotation_between_directions};
use crate::prediction::multirotor::MultirotorPreview;
use crate::signal::{Command, Steering};
use crate::tracking::anti_windup::without_windup;

pub(crate) struct Allocator {
    airframe: Airframe,
    autopilot: Autopilot,
    /// The factor by which a change of thrust or torque is exaggerated, to shorten the motors' lag.
    boost: f64,
    /// The yaw rate that the autopilot was last asked for, rad/s.
    yaw_rate: f64,
}

impl Allocator {
    pub fn new(airframe: &Airframe, autopilot: Autopilot, boost: f64) -> Self {
        Self { airframe: airframe.clone(), autopilot, boost, yaw_rate: 0.0 }
    }

    /// Forgets the last command, because the vehicle is not being flown.
    pub fn reset(&mut self) {
        self.yaw_rate = 0.0;
    }

    /// The command with this `thrust`, in newtons, that does not turn a vehicle with this attitude. `last` is the last
    /// command that was sent.
    pub fn without_steering(&self, thrust: f64, q_world_body: UnitQuaternion<f64>, last: &[f64]) -> Command {
        let steering = self.autopilot.steer(q_world_body, Vector3::zeros(), Vector3::zeros());
        Command::Multirotor { thrust, steering: self.limited(steering, last) }
    }

    /// Returns the command, and the rotation channel's tracking error without the parts that would wind up. `delay` and
    /// `period` are the loop's, in seconds.
    pub fn command(
        &mut self,
        preview: &MultirotorPreview,
        demand: &MotorDemand,
        last: &[f64],
        delay: f64,
        period: f64,
    ) -> (Command, Vector3<f64>) {
        let MultirotorPreview { body, horizon, lead, .. } = preview;
        let Airframe { mass, max_thrust, max_angular_acceleration: max_torque, .. } = self.airframe;
        let thrust = (mass * (body.thrust + self.boost * (demand.thrust - body.thrust))).clamp(0.0, max_thrust);
        let wanted = body.torque.lerp(&(demand.rotation - self.autopilot.gyroscopic(body.body_rate)), self.boost);
        let mut torque = wanted.zip_map(&max_torque, |wanted, most| wanted.clamp(-most, most));
        let mut tracking_error = demand.tracking_error.zip_map(&(wanted - torque), without_windup);

        // An autopilot compares the command with its own state while the command is held, so on average half a period
        // after it has arrived.
        let wait = delay - horizon + period / 2.0;
        let body_rate = body.body_rate + demand.rate_change * (wait / (lead - horizon));
        let attitude = body.q_world_body * from_rotation_vector(body.body_rate * wait);
        if let Some(rate_lag) = self.autopilot.rate_lag() {
            // An autopilot's yaw loop is much slower than its roll and pitch loops, by a factor that is not configured.
            // So it is simply given the wanted yaw rate, which needs no model of that loop and no adaptation.
            let max_step = max_torque.z * period;
            self.yaw_rate += (demand.yaw_rate - self.yaw_rate).clamp(-max_step, max_step);
            torque.z = (self.yaw_rate - body_rate.z) / rate_lag;
            tracking_error.z = 0.0;
        }
        let steering = self.limited(self.autopilot.steer(attitude, body_rate, torque), last);
        (Command::Multirotor { thrust, steering }, tracking_error)
    }

    fn limited(&self, steering: Steering, last: &[f64]) -> Steering {
        match steering {
            Steering::Torque(torque) => Steering::Torque(torque),
            Steering::BodyRate(rate) => Steering::BodyRate(rate.cap_magnitude(self.airframe.max_body_rate)),
            Steering::Attitude(attitude) => {
                let tilt = rotation_between_directions(attitude * Vector3::z(), Vector3::z());
                let excess = tilt - tilt.cap_magnitude(self.airframe.max_tilt);
                let attitude = UnitQuaternion::from_scaled_axis(excess) * attitude;
                // Of the quaternion's two signs, the one nearer to the last command lets the delay line average them.
                let agreement: f64 = attitude.coords.iter().zip(&last[1..]).map(|(a, b)| a * b).sum();
                let sign = if agreement < 0.0 { -1.0 } else { 1.0 };
                Steering::Attitude(UnitQuaternion::new_normalize(attitude.into_inner() * sign))
            }
        }
    }
}
