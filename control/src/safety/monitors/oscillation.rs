//! Detects an oscillation that the controller sustains.
//!
//! It counts the swings of the commanded roll and pitch rates, of the horizontal velocity and of the thrust, each
//! less what the reference asks for. The command shows a fast oscillation well before the vehicle does, and the
//! velocity shows a slow one.

use nalgebra::{Vector2, Vector3};

use super::swings::{Found, Swings, Urgency};
use crate::GRAVITY;
use crate::dynamics::multirotor::body::{Body, UP};
use crate::math::low_pass::smoothing_factor;
use crate::signal::setpoint::Setpoint;

/// Of the filter that keeps vibration out of the signals, rad/s. No loop of ours oscillates faster.
const BANDWIDTH: f64 = 50.0;
/// Of the filter that finds the steady part of each signal, rad/s.
const STEADY_BANDWIDTH: f64 = 1.0;
/// In the first seconds the noise is not yet known, and the filters and the law are starting, so no swing counts.
const FIRST_SECONDS: f64 = 0.1;
/// The commanded rate is the one that the command would give after this many seconds, as under a usual rate loop.
const LEAD: f64 = 0.06;
/// A swing is large from this tilt rate, in rad/s, this speed, in m/s, or this thrust, in m/s². The response to ordinary
/// gusts stays below each.
const LARGE_RATE: f64 = 1.6;
const LARGE_SPEED: f64 = 0.45;
const LARGE_THRUST: f64 = 4.0;
/// Rough air, such as a fan's jet, forces swings that are no oscillation. It shows as a force residual that varies within
/// this band, in rad/s, which is below the loop's own frequencies. A variation of this many m/s² doubles a large swing,
/// and more does not widen it further than this many times itself.
const ROUGH_BAND: [f64; 2] = [0.3, 4.0];
const ROUGH_AIR: f64 = 1.5;
const MAX_ROUGHNESS: f64 = 1.3;
/// An oscillation is small below this tilt, in radians. An agile reference widens that like a large swing.
const SMALL_TILT: f64 = 0.25;
/// Beyond this tilt from the reference's, in radians, the vehicle is upset. No gust that it can hold against does that.
const UPSET_TILT: f64 = 0.65;
/// An agile reference is followed less exactly, so this share of the tilt rate that it asks for is added to a large
/// swing. If it comes without its jerk, none of that rate is fed forward, and all of it is added.
const SHARE_OF_REFERENCE: f64 = 0.75;
/// That jerk is then estimated through filters of this bandwidth, in rad/s. A large swing widens by at most this many
/// times itself, so no reference switches the monitor off. The velocity and the thrust follow a reference more closely than
/// the commanded rates do, so they get only a share of that.
const REFERENCE_BANDWIDTH: f64 = 15.0;
const MAX_WIDENING: f64 = 0.8;
const WIDENING_OF_MOTION: f64 = 0.5;

pub(crate) struct Oscillation {
    pub of_thrust: bool,
    /// rad/s.
    pub frequency: f64,
    /// Whether it is steady and has hardly tilted the vehicle, as in a loop that is only poorly damped.
    pub small: bool,
}

#[derive(Clone, Copy, Default)]
pub(crate) struct OscillationMonitor {
    /// Of the roll and pitch rates, of the velocity along x and y, and of the thrust.
    swings: [Swings; 5],
    seconds: f64,
    /// Of those, and of the tilt along x and y.
    steady: [f64; 7],
    /// The recent peak of the tilt's distance from its steady value, rad.
    pub tilt_error: f64,
    /// The reference's velocity and acceleration through filters, and the recent peak of the jerk that counts.
    reference: [Vector3<f64>; 2],
    reference_jerk: f64,
    /// The force residual through both edges of the rough band, twice through the upper, and its recent peak variation.
    residual: [Vector3<f64>; 3],
    roughness: f64,
}

impl OscillationMonitor {
    /// `body` has the measured motion and the modelled thrust, and `effort` is the angular acceleration that the last
    /// command asks for.
    pub fn update(
        &mut self,
        body: &Body,
        effort: Vector3<f64>,
        follows_steering: bool,
        wanted: &Setpoint,
        dt: f64,
    ) -> Option<Oscillation> {
        let (share, steady_share) = (smoothing_factor(BANDWIDTH, dt), smoothing_factor(STEADY_BANDWIDTH, dt));
        let agility = self.agility(wanted, steady_share, dt);
        let stated = wanted.motion[2] != Vector3::zeros();
        let thrust = if stated { wanted.motion[2] } else { self.reference[1] } + UP;
        let planned_rate = thrust.cross(&wanted.later(3, LEAD)) / thrust.norm_squared().max(GRAVITY);
        let rate = body.body_rate + effort * LEAD - body.q_world_body.inverse_transform_vector(&planned_rate);
        let tilt = body.axis() - thrust / thrust.norm().max(1.0);
        let velocity = body.velocity - wanted.motion[1];
        let mut signals = [rate.x, rate.y, velocity.x, velocity.y, body.thrust - thrust.norm(), tilt.x, tilt.y];
        for (signal, steady) in signals.iter_mut().zip(&mut self.steady) {
            *steady += steady_share * (*signal - *steady);
            *signal -= *steady;
        }
        let tilt_error = Vector2::new(signals[5], signals[6]).norm();
        self.tilt_error = tilt_error.max(self.tilt_error * (1.0 - steady_share));

        let upset = self.tilt_error > UPSET_TILT;
        let widening = agility.max(if upset { 0.0 } else { (self.roughness / ROUGH_AIR).min(MAX_ROUGHNESS) });
        let (of_rate, of_motion) = (LARGE_RATE * (1.0 + widening), 1.0 + WIDENING_OF_MOTION * widening);
        let large = [
            of_rate,
            of_rate,
            LARGE_SPEED * of_motion,
            LARGE_SPEED * of_motion,
            LARGE_THRUST * (1.0 + WIDENING_OF_MOTION * agility),
        ];
        // A vehicle that does not follow its steering, as under a slew limit, may overturn in its third swing.
        let urgency = |at: usize| match at {
            0 | 1 if !follows_steering => Urgency::TwoViolent,
            _ if upset => Urgency::ThreeLarge,
            _ => Urgency::Usual,
        };
        let found: [_; 5] =
            std::array::from_fn(|at| self.swings[at].update(signals[at] / large[at], share, urgency(at), dt));
        self.seconds += dt;
        if self.seconds < FIRST_SECONDS {
            self.swings.iter_mut().for_each(Swings::forget);
            return None;
        }
        let (signal, Found { frequency, dangerous }) =
            found.into_iter().enumerate().find_map(|(at, found)| Some((at, found?)))?;
        // The thrust follows an oscillation of the tilt, at twice its frequency.
        let of_thrust = signal == 4 && self.swings[..4].iter().all(|swings| swings.count < 1.0);
        self.swings.iter_mut().for_each(Swings::forget);
        Some(Oscillation { of_thrust, frequency, small: !dangerous && self.tilt_error < SMALL_TILT * (1.0 + agility) })
    }

    /// Takes the measured force residual of the last `dt` seconds.
    pub fn observe_air(&mut self, residual: Vector3<f64>, dt: f64) {
        let [slow_share, fast_share] = ROUGH_BAND.map(|bandwidth| smoothing_factor(bandwidth, dt));
        let [once, twice, steady] = &mut self.residual;
        *once += (residual - *once) * fast_share;
        *twice += (*once - *twice) * fast_share;
        *steady += (*twice - *steady) * slow_share;
        self.roughness = (*twice - *steady).xy().norm().max(self.roughness * (1.0 - slow_share));
    }

    /// The swings of the thrust so far had another cause.
    pub fn excuse_thrust(&mut self) {
        self.swings[4].forget();
    }

    /// Whether any signal is in a run of large swings.
    pub fn is_swinging(&self) -> bool {
        self.swings.iter().any(Swings::is_swinging)
    }

    fn agility(&mut self, wanted: &Setpoint, steady_share: f64, dt: f64) -> f64 {
        let share = smoothing_factor(REFERENCE_BANDWIDTH, dt);
        let velocity_step = (wanted.motion[1] - self.reference[0]) * share;
        let acceleration_step = (velocity_step / dt - self.reference[1]) * share;
        self.reference = [self.reference[0] + velocity_step, self.reference[1] + acceleration_step];
        let stated = wanted.motion[3].norm() + LEAD * wanted.motion[4].norm();
        let jerk = if stated > 0.0 { SHARE_OF_REFERENCE * stated } else { acceleration_step.norm() / dt };
        let jerk = jerk.min(MAX_WIDENING * LARGE_RATE * GRAVITY);
        self.reference_jerk = jerk.max(self.reference_jerk * (1.0 - steady_share));
        self.reference_jerk / GRAVITY / LARGE_RATE
    }
}
