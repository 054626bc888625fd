//! Checks that a multirotor accelerates in the direction that its nominal model predicts for the commands.
//!
//! The modelled and the measured accelerations pass through the same band-pass filter, which removes steady
//! disturbances and noise. Their correlation is then tracked, once for the horizontal acceleration and once for the
//! angular acceleration in roll and pitch. A correctly connected vehicle may respond more weakly or later than its
//! model, but not in another direction. So a low correlation means a wrong sign, axis or frame.

use nalgebra::Vector3;

use crate::GRAVITY;
use crate::dynamics::multirotor::body::{Accelerations, Body};
use crate::math::correlation::Correlation;
use crate::math::low_pass::smoothing_factor;
use crate::math::timer::Timer;
use crate::status::Alert;

/// The lower edge of the pass band, in rad/s. It is below the bandwidth of a typical multirotor's position loop.
const LOWER_CUTOFF: f64 = 1.0;
/// The upper edge of the pass band, in rad/s. It is near the bandwidth of the attitude loop, and below vibration.
const UPPER_CUTOFF: f64 = 12.0;
/// The bandwidth of the running correlations, in rad/s. It trades their noise against the time to detect a fault.
const CORRELATION_BANDWIDTH: f64 = 3.0;
/// The direction is judged only above this RMS horizontal acceleration, in m/s², since gusts can cause smaller ones.
const MIN_ACCELERATION: f64 = 3.0;
/// The corresponding RMS angular acceleration, in rad/s².
const MIN_ANGULAR_ACCELERATION: f64 = 8.0;
/// The response has the wrong direction if the correlation coefficient is below this. It is the cosine of 81°, so
/// exchanged axes fall below it and a moderate phase lag does not.
const MIN_CORRELATION: f64 = 0.15;
/// A wrong response is reported after this many seconds, which is about one time constant of the correlations.
const REPORT_SECONDS: f64 = 0.3;
/// The thrust's direction is judged only while the modelled thrust exceeds this multiple of the weight, so that the
/// vehicle should clearly be accelerating upwards.
const HIGH_THRUST: f64 = 1.3;
/// The vehicle falls under such a thrust if its motion shows less than this multiple of the weight. A correctly
/// connected vehicle would have to be about twice as heavy as configured.
const MAX_FALLING_THRUST: f64 = 0.7;
/// It must fall for this many seconds. The time is short, so that a take-off is stopped while the vehicle is still low.
const FALLING_SECONDS: f64 = 0.03;
/// Below this correlation the acceleration lags the tilt by over 25°, which is more than filters and noise explain.
const MIN_IN_PHASE_CORRELATION: f64 = 0.9;
/// The vehicle is spinning if its yaw rate differs from the reference's by this many rad/s. That is over twice the
/// largest correction that the controller commands.
const MAX_YAW_RATE_ERROR: f64 = 5.0;
/// Spinning is reported after this many seconds. Yaw has the weakest control authority, so it gets longer to recover.
const SPIN_SECONDS: f64 = 2.0 * REPORT_SECONDS;
/// The vehicle follows its steering if the in-phase gain from the modelled to the measured angular acceleration is
/// above this. A slew limit or an unmodelled lag lowers that gain.
const MIN_STEERING_GAIN: f64 = 0.6;

/// The smoothing factors of the three filters for one step.
#[derive(Clone, Copy)]
struct SmoothingFactors {
    lower_cutoff: f64,
    upper_cutoff: f64,
    correlation: f64,
}

/// A band-pass filter, made of a low-pass filter at the upper cutoff and a high-pass filter at the lower one.
#[derive(Clone, Copy, Default)]
struct BandPass {
    /// The input after the low-pass filter alone.
    low_passed: Vector3<f64>,
    /// The part of that which is below the lower cutoff.
    trend: Vector3<f64>,
}

impl BandPass {
    fn update(&mut self, input: Vector3<f64>, alphas: SmoothingFactors) -> Vector3<f64> {
        self.low_passed += (input - self.low_passed) * alphas.upper_cutoff;
        self.trend += (self.low_passed - self.trend) * alphas.lower_cutoff;
        self.low_passed - self.trend
    }
}

/// Compares the x and y components of one modelled acceleration, linear or angular, with the measured ones.
#[derive(Clone, Copy, Default)]
struct DirectionCheck {
    modelled: BandPass,
    measured: BandPass,
    correlation: Correlation,
    uncorrelated: Timer,
}

impl DirectionCheck {
    /// Returns whether the response has the wrong direction. Accelerations with an RMS below `min_rms` are not judged.
    fn update(
        &mut self,
        modelled: Vector3<f64>,
        measured: Vector3<f64>,
        alphas: SmoothingFactors,
        min_rms: f64,
        dt: f64,
    ) -> bool {
        let filtered = [self.modelled.update(modelled, alphas), self.measured.update(measured, alphas)];
        self.correlation.add(filtered.map(|acceleration| acceleration.xy().push(0.0)), alphas.correlation);
        let uncorrelated = self.correlation.smaller_rms() > min_rms && self.correlation.coefficient() < MIN_CORRELATION;
        self.uncorrelated.run(uncorrelated, dt) > REPORT_SECONDS
    }
}

/// Compares the vehicle's response with its commands.
#[derive(Clone, Copy, Default)]
pub(crate) struct ResponseMonitor {
    translation: DirectionCheck,
    rotation: DirectionCheck,
    falling_under_thrust: Timer,
    thrust_reversed: Timer,
    spinning: Timer,
}

impl ResponseMonitor {
    /// Returns the alert for a wrong response, if there is one.
    ///
    /// `modelled` and `measured` are the mean accelerations over the `dt` seconds that end at the state `body`.
    /// `reference_yaw_rate` is in rad/s.
    pub fn update(
        &mut self,
        modelled: &Accelerations,
        measured: &Accelerations,
        body: &Body,
        reference_yaw_rate: f64,
        dt: f64,
    ) -> Option<Alert> {
        let alphas = SmoothingFactors {
            lower_cutoff: smoothing_factor(LOWER_CUTOFF, dt),
            upper_cutoff: smoothing_factor(UPPER_CUTOFF, dt),
            correlation: smoothing_factor(CORRELATION_BANDWIDTH, dt),
        };
        let wrong_translation = self.translation.update(modelled.force, measured.force, alphas, MIN_ACCELERATION, dt);
        let wrong_rotation =
            self.rotation.update(modelled.rotation, measured.rotation, alphas, MIN_ANGULAR_ACCELERATION, dt);
        let thrust_reversed = self.check_thrust(body.axis(), dt);
        let yaw_rate_error = (body.body_rate.z - reference_yaw_rate).abs();
        let spinning = self.spinning.run(yaw_rate_error > MAX_YAW_RATE_ERROR, dt) > SPIN_SECONDS;
        let by_priority = [
            (thrust_reversed, Alert::ThrustReversed),
            (wrong_rotation, Alert::SteeringResponse),
            (wrong_translation, Alert::TiltResponse),
            (spinning, Alert::Spinning),
        ];
        by_priority.into_iter().find_map(|(detected, alert)| detected.then_some(alert))
    }

    /// Compares the accelerations along `thrust_axis`, a unit vector in the world frame. Returns whether the thrust
    /// acts in the opposite direction.
    fn check_thrust(&mut self, thrust_axis: Vector3<f64>, dt: f64) -> bool {
        let thrust_over_weight = |filter: BandPass| filter.low_passed.dot(&thrust_axis) / GRAVITY + thrust_axis.z;
        let thrust_is_high = thrust_over_weight(self.translation.modelled) > HIGH_THRUST;
        let measured = thrust_over_weight(self.translation.measured);
        self.falling_under_thrust.run(thrust_is_high && measured < MAX_FALLING_THRUST, dt);
        // A load, a wall or a delay can make the thrust seem weak, but none of them can make it seem negative.
        self.thrust_reversed.run(thrust_is_high && measured < 0.0, dt) > REPORT_SECONDS
    }

    /// Returns whether the vehicle accelerates downwards although its thrust is well above its weight.
    pub fn falls_under_thrust(&self) -> bool {
        self.falling_under_thrust.seconds() > FALLING_SECONDS
    }

    /// Returns whether the measured horizontal acceleration has recently been out of phase with the tilt.
    pub fn acceleration_lags_tilt(&self) -> bool {
        self.translation.correlation.coefficient() < MIN_IN_PHASE_CORRELATION
    }

    /// Returns whether the vehicle has recently rolled and pitched about as quickly as its model.
    pub fn follows_steering(&self) -> bool {
        self.rotation.correlation.gain() > MIN_STEERING_GAIN
    }
}
