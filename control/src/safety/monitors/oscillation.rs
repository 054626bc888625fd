//! Detects an oscillation of a multirotor's closed loop.
//!
//! Five signals are watched: the commanded roll and pitch rates, the two horizontal velocities, and the thrust. The
//! commanded rates show a fast oscillation well before the vehicle's motion does, and the velocities show a slow one.
//! Each signal is normalised as
//!
//! ```text
//! high_pass(signal - what the reference asks for) / threshold
//! ```
//!
//! and a [`SwingCounter`] then counts its large half cycles. An agile reference and turbulence also cause large swings,
//! so both raise the thresholds. The increase is limited, so that neither can switch the monitor off.

use nalgebra::{Vector2, Vector3};

use super::swings::{Detection, Sensitivity, SwingCounter};
use crate::GRAVITY;
use crate::dynamics::multirotor::body::{Body, UP};
use crate::math::low_pass::smoothing_factor;
use crate::signal::setpoint::Setpoint;

/// The bandwidth of the filter that removes vibration, in rad/s. The control loops do not oscillate faster than this.
const LOW_PASS_BANDWIDTH: f64 = 50.0;
/// The cutoff of the filter that removes each signal's steady part, in rad/s. It is below the slowest oscillation that
/// is counted. Recent peaks decay at the same rate.
const HIGH_PASS_CUTOFF: f64 = 1.0;
/// No swing counts in this many seconds after the start, while the noise estimates and the filters converge.
const START_UP_SECONDS: f64 = 0.1;
/// The commanded angular acceleration is converted to a commanded body rate by integrating it over this many seconds,
/// which is the time constant of a typical rate loop.
const RATE_LOOP_LAG: f64 = 0.06;

// The thresholds for a large swing. The response to ordinary gusts stays below each of them.

/// The threshold for the commanded roll and pitch rates, in rad/s.
const RATE_THRESHOLD: f64 = 1.6;
/// The threshold for the horizontal velocities, in m/s.
const VELOCITY_THRESHOLD: f64 = 0.45;
/// The threshold for the thrust divided by the mass, in m/s².
const THRUST_THRESHOLD: f64 = 4.0;
/// The velocity and the thrust follow a reference more closely than the commanded rates do. So their thresholds get
/// only this fraction of the relative increase that the rates' threshold gets.
const MOTION_INCREASE_FRACTION: f64 = 0.5;

/// Turbulence, such as the jet of a fan, is measured as the force residual above this frequency, in rad/s. That leaves
/// out a steady wind.
const TURBULENCE_LOWER_CUTOFF: f64 = 0.3;
/// It is measured below this frequency, in rad/s, so that the loop's own oscillation does not pass for turbulence.
const TURBULENCE_UPPER_CUTOFF: f64 = 4.0;
/// Turbulence of this many m/s² doubles the rates' threshold. The value trades false alarms in a jet against late
/// detection.
const DOUBLING_TURBULENCE: f64 = 1.5;
/// Turbulence raises the rates' threshold by at most this multiple of itself.
const MAX_TURBULENCE_INCREASE: f64 = 1.3;

/// Feed-forward is never exact, so this fraction of the tilt rate that the reference asks for is added to the rates'
/// threshold. If the reference has no jerk, nothing is fed forward, and the whole tilt rate is added.
const FEED_FORWARD_ERROR_FRACTION: f64 = 0.75;
/// The bandwidth of the filters that estimate a missing acceleration and jerk from the reference's velocity, in rad/s.
/// It trades the noise of two differentiations against their lag.
const REFERENCE_BANDWIDTH: f64 = 15.0;
/// An agile reference raises the rates' threshold by at most this multiple of itself.
const MAX_AGILITY_INCREASE: f64 = 0.8;

/// An oscillation is small if its tilt error stays below this many radians, or 14°. An agile reference raises the
/// limit.
const SMALL_TILT_ERROR: f64 = 0.25;
/// Beyond this tilt error, in radians, the vehicle is *upset*. No gust that it can withstand tilts it by 37°, so
/// turbulence then stops raising the thresholds, and fewer swings are enough.
const UPSET_TILT_ERROR: f64 = 0.65;

// The indices of the signals. The swings of the first five are counted, and the tilts only show how large they are.
const ROLL_RATE: usize = 0;
const PITCH_RATE: usize = 1;
const THRUST: usize = 4;
const TILT_X: usize = 5;
const TILT_Y: usize = 6;
const COUNTED_SIGNALS: usize = 5;
const SIGNALS: usize = 7;

/// An oscillation that has been detected.
pub(crate) struct Oscillation {
    /// Whether only the thrust oscillates, so that the vertical loop is the cause.
    pub of_thrust: bool,
    /// The angular frequency, in rad/s.
    pub frequency: f64,
    /// Whether it is neither fast nor growing and has hardly tilted the vehicle, as in a loop that is merely
    /// underdamped.
    pub small: bool,
}

/// Measures how agile the reference is, by the tilt rate that it asks for. Near a hover that rate is the jerk over `g`.
#[derive(Clone, Copy, Default)]
struct ReferenceAgility {
    /// The reference's velocity after a low-pass filter, in m/s.
    velocity: Vector3<f64>,
    /// The filtered derivative of that velocity, in m/s².
    acceleration: Vector3<f64>,
    /// The recent peak of the jerk that is not fed forward, in m/s³.
    peak_jerk: f64,
}

impl ReferenceAgility {
    /// Returns the relative increase of the rates' threshold. The recent peak decays by the fraction `decay`.
    fn update(&mut self, reference: &Setpoint, decay: f64, dt: f64) -> f64 {
        let alpha = smoothing_factor(REFERENCE_BANDWIDTH, dt);
        let velocity_step = (reference.motion[1] - self.velocity) * alpha;
        let acceleration_step = (velocity_step / dt - self.acceleration) * alpha;
        self.velocity += velocity_step;
        self.acceleration += acceleration_step;
        let given_jerk = reference.motion[3].norm() + RATE_LOOP_LAG * reference.motion[4].norm();
        let jerk =
            if given_jerk > 0.0 { FEED_FORWARD_ERROR_FRACTION * given_jerk } else { acceleration_step.norm() / dt };
        let jerk = jerk.min(MAX_AGILITY_INCREASE * RATE_THRESHOLD * GRAVITY);
        self.peak_jerk = jerk.max(self.peak_jerk * (1.0 - decay));
        self.peak_jerk / GRAVITY / RATE_THRESHOLD
    }
}

/// Measures turbulence, as the recent peak of the band-pass filtered horizontal force residual.
#[derive(Clone, Copy, Default)]
struct Turbulence {
    /// The residual after the first and the second low-pass filter at the upper cutoff, in m/s².
    filtered_once: Vector3<f64>,
    filtered_twice: Vector3<f64>,
    /// The part of the residual that is below the lower cutoff, in m/s².
    steady: Vector3<f64>,
    /// The recent peak, in m/s².
    peak: f64,
}

impl Turbulence {
    fn update(&mut self, residual: Vector3<f64>, dt: f64) {
        let lower_alpha = smoothing_factor(TURBULENCE_LOWER_CUTOFF, dt);
        let upper_alpha = smoothing_factor(TURBULENCE_UPPER_CUTOFF, dt);
        self.filtered_once += (residual - self.filtered_once) * upper_alpha;
        self.filtered_twice += (self.filtered_once - self.filtered_twice) * upper_alpha;
        self.steady += (self.filtered_twice - self.steady) * lower_alpha;
        self.peak = (self.filtered_twice - self.steady).xy().norm().max(self.peak * (1.0 - lower_alpha));
    }

    /// Returns the relative increase of the rates' threshold.
    fn threshold_increase(&self) -> f64 {
        (self.peak / DOUBLING_TURBULENCE).min(MAX_TURBULENCE_INCREASE)
    }
}

/// Watches the commands and the motion for an oscillation.
#[derive(Clone, Copy, Default)]
pub(crate) struct OscillationMonitor {
    /// The recent peak of the high-pass filtered tilt error, in radians.
    pub tilt_error: f64,
    counters: [SwingCounter; COUNTED_SIGNALS],
    /// The steady part of each signal.
    steady: [f64; SIGNALS],
    seconds_since_start: f64,
    agility: ReferenceAgility,
    turbulence: Turbulence,
}

impl OscillationMonitor {
    /// Returns an oscillation in the tick in which it is detected, and then starts counting again.
    ///
    /// `body` holds the measured motion and the modelled thrust. `commanded` is the angular acceleration that the last
    /// command asks for, in rad/s². `follows_steering` says whether the vehicle has been delivering such accelerations.
    pub fn update(
        &mut self,
        body: &Body,
        commanded: Vector3<f64>,
        follows_steering: bool,
        reference: &Setpoint,
        dt: f64,
    ) -> Option<Oscillation> {
        let low_pass_alpha = smoothing_factor(LOW_PASS_BANDWIDTH, dt);
        let high_pass_alpha = smoothing_factor(HIGH_PASS_CUTOFF, dt);
        let agility = self.agility.update(reference, high_pass_alpha, dt);
        let mut signals = self.deviations(body, commanded, reference);
        for (signal, steady) in signals.iter_mut().zip(&mut self.steady) {
            *steady += high_pass_alpha * (*signal - *steady);
            *signal -= *steady;
        }
        let tilt_error = Vector2::new(signals[TILT_X], signals[TILT_Y]).norm();
        self.tilt_error = tilt_error.max(self.tilt_error * (1.0 - high_pass_alpha));

        let upset = self.tilt_error > UPSET_TILT_ERROR;
        let thresholds = thresholds(agility, if upset { 0.0 } else { self.turbulence.threshold_increase() });
        let sensitivity = |index: usize| match index {
            // A vehicle that does not follow its steering, as under a slew limit, may overturn in its third swing.
            ROLL_RATE | PITCH_RATE if !follows_steering => Sensitivity::TwoViolent,
            _ if upset => Sensitivity::ThreeLarge,
            _ => Sensitivity::Normal,
        };
        let detections: [_; COUNTED_SIGNALS] = std::array::from_fn(|index| {
            self.counters[index].update(signals[index] / thresholds[index], low_pass_alpha, sensitivity(index), dt)
        });
        self.seconds_since_start += dt;
        if self.seconds_since_start < START_UP_SECONDS {
            self.counters.iter_mut().for_each(SwingCounter::reset_count);
            return None;
        }

        let (index, Detection { frequency, dangerous }) =
            detections.into_iter().enumerate().find_map(|(index, detection)| Some((index, detection?)))?;
        // An oscillating tilt also makes the thrust oscillate, at twice the frequency, so the other signals must be
        // calm.
        let of_thrust = index == THRUST && !self.counters[..THRUST].iter().any(SwingCounter::has_swung);
        self.counters.iter_mut().for_each(SwingCounter::reset_count);
        let small = !dangerous && self.tilt_error < SMALL_TILT_ERROR * (1.0 + agility);
        Some(Oscillation { of_thrust, frequency, small })
    }

    /// Returns each signal minus the value that the reference asks for.
    fn deviations(&self, body: &Body, commanded: Vector3<f64>, reference: &Setpoint) -> [f64; SIGNALS] {
        let has_acceleration = reference.motion[2] != Vector3::zeros();
        let reference_thrust = if has_acceleration { reference.motion[2] } else { self.agility.acceleration } + UP;
        // A vector `T` rotates at `T × T' / |T|²`. Both divisors are bounded below, for a reference in free fall.
        let reference_rate = reference_thrust.cross(&reference.derivative_after(3, RATE_LOOP_LAG))
            / reference_thrust.norm_squared().max(GRAVITY);
        let reference_axis = reference_thrust / reference_thrust.norm().max(1.0);

        let commanded_rate = body.body_rate + commanded * RATE_LOOP_LAG;
        let rate = commanded_rate - body.q_world_body.inverse_transform_vector(&reference_rate);
        let velocity = body.velocity - reference.motion[1];
        let tilt = body.axis() - reference_axis;
        [rate.x, rate.y, velocity.x, velocity.y, body.thrust - reference_thrust.norm(), tilt.x, tilt.y]
    }

    /// Updates the measure of turbulence with the measured force residual, in m/s², of the last `dt` seconds.
    pub fn observe_turbulence(&mut self, residual: Vector3<f64>, dt: f64) {
        self.turbulence.update(residual, dt);
    }

    /// Discards the swings of the thrust so far. Call this when they have a known cause, such as a lift-off.
    pub fn ignore_thrust_swings(&mut self) {
        self.counters[THRUST].reset_count();
    }

    /// Returns whether any signal has completed a large cycle and is still swinging.
    pub fn is_swinging(&self) -> bool {
        self.counters.iter().any(SwingCounter::is_swinging)
    }
}

/// Returns the threshold of each counted signal, given the relative increases that agility and turbulence call for.
fn thresholds(agility: f64, turbulence: f64) -> [f64; COUNTED_SIGNALS] {
    let increase = agility.max(turbulence);
    let rate = RATE_THRESHOLD * (1.0 + increase);
    let velocity = VELOCITY_THRESHOLD * (1.0 + MOTION_INCREASE_FRACTION * increase);
    let thrust = THRUST_THRESHOLD * (1.0 + MOTION_INCREASE_FRACTION * agility);
    [rate, rate, velocity, velocity, thrust]
}
