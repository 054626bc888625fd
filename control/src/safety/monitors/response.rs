//! Checks the vehicle's measured accelerations against those that the nominal model gives for its commands.
//!
//! Both go through the same band-pass filter, which removes steady disturbances and noise. A true vehicle may respond
//! more weakly or later than its model, but not in another direction.

use nalgebra::Vector3;

use crate::GRAVITY;
use crate::dynamics::multirotor::body::{Accelerations, Body};
use crate::math::correlation::Correlation;
use crate::math::low_pass::smoothing_factor;
use crate::math::timer::Timer;
use crate::status::Alert;

/// The edges of the band, rad/s. It holds the position and attitude loops of any usual multirotor.
const BAND: [f64; 2] = [1.0, 12.0];
/// How fast the correlations are followed, rad/s.
const EVIDENCE_BANDWIDTH: f64 = 3.0;
/// Only RMS accelerations above these, in m/s² and rad/s², are judged, since gusts can cause smaller ones.
const LEAST_FORCE: f64 = 3.0;
const LEAST_ROTATION: f64 = 8.0;
/// Below this correlation, for this many seconds, the response has the wrong direction.
const UNRELATED: f64 = 0.15;
const PERSISTENCE: f64 = 0.3;
/// The vehicle falls under thrust when more than this multiple of its weight is asked for and less than this multiple is
/// felt, for this many seconds. A true vehicle would have to be about twice as heavy as configured.
const FALLING: (f64, f64, f64) = (1.3, 0.7, 0.03);
/// Below this correlation the acceleration lags the tilt by over 25°, which is more than filters and noise explain.
const IN_PHASE: f64 = 0.9;
/// A yaw rate this far from the reference's, in rad/s, is over twice what the controller ever asks for.
const SPIN: f64 = 5.0;
/// A vehicle follows its steering if it gives at least this share of the modelled angular acceleration, in phase.
const FOLLOWING: f64 = 0.6;

/// One channel of the motion, modelled and measured.
#[derive(Clone, Copy, Default)]
struct Channel {
    /// Each signal through the upper edge's filter, and through the lower edge's too.
    fast: [Vector3<f64>; 2],
    slow: [Vector3<f64>; 2],
    /// Of the horizontal accelerations, or of those of the tilt.
    correlation: Correlation,
    unrelated: Timer,
}

impl Channel {
    fn update(&mut self, signals: [Vector3<f64>; 2], [slow, fast, evidence]: [f64; 3], least: f64, dt: f64) -> bool {
        let passed = [0, 1].map(|side| {
            self.fast[side] += (signals[side] - self.fast[side]) * fast;
            self.slow[side] += (self.fast[side] - self.slow[side]) * slow;
            (self.fast[side] - self.slow[side]).xy().push(0.0)
        });
        self.correlation.add(passed, evidence);
        let unrelated = self.correlation.smaller() > least && self.correlation.coefficient() < UNRELATED;
        self.unrelated.run(unrelated, dt) > PERSISTENCE
    }
}

#[derive(Clone, Copy, Default)]
pub(crate) struct ResponseMonitor {
    force: Channel,
    rotation: Channel,
    falling: Timer,
    reversed: Timer,
    spinning: Timer,
}

impl ResponseMonitor {
    /// `modelled` and `measured` are the mean accelerations over the `dt` seconds up to `body`, and `yaw_rate`
    /// is the reference's.
    pub fn update(
        &mut self,
        modelled: &Accelerations,
        measured: &Accelerations,
        body: &Body,
        yaw_rate: f64,
        dt: f64,
    ) -> Option<Alert> {
        let shares = [BAND[0], BAND[1], EVIDENCE_BANDWIDTH].map(|bandwidth| smoothing_factor(bandwidth, dt));
        let tilt = self.force.update([modelled.force, measured.force], shares, LEAST_FORCE, dt);
        let steering = self.rotation.update([modelled.rotation, measured.rotation], shares, LEAST_ROTATION, dt);
        let axis = body.axis();
        let [asked, felt] = self.force.fast.map(|acceleration| acceleration.dot(&axis) / GRAVITY + axis.z);
        self.falling.run(asked > FALLING.0 && felt < FALLING.1, dt);
        // Only a thrust that pulls downwards cannot be the work of a load, a wall or a delay.
        let reversed = self.reversed.run(asked > FALLING.0 && felt < 0.0, dt) > PERSISTENCE;
        let spinning = self.spinning.run((body.body_rate.z - yaw_rate).abs() > SPIN, dt) > 2.0 * PERSISTENCE;
        let found = [
            (reversed, Alert::ThrustReversed),
            (steering, Alert::SteeringResponse),
            (tilt, Alert::TiltResponse),
            (spinning, Alert::Spinning),
        ];
        found.into_iter().find_map(|(wrong, alert)| wrong.then_some(alert))
    }

    pub fn falls_under_thrust(&self) -> bool {
        self.falling.seconds() > FALLING.2
    }

    /// Whether the measured horizontal acceleration has been out of phase with the tilt.
    pub fn accelerates_late(&self) -> bool {
        self.force.correlation.coefficient() < IN_PHASE
    }

    /// Whether the vehicle has been turning about as fast as its model.
    pub fn follows_steering(&self) -> bool {
        let correlation = &self.rotation.correlation;
        correlation.coefficient() * (correlation.squares[1] / correlation.squares[0]).sqrt() > FOLLOWING
    }
}
