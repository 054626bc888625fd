//! Detects a slew limit that the autopilot has not reported. It shows as a vehicle whose angular acceleration stays far
//! below the one that the nominal model gives for the commands.

use nalgebra::Vector3;

use crate::dynamics::multirotor::body::Accelerations;
use crate::math::low_pass::smoothing_factor;
use crate::math::timer::Timer;

/// The bandwidth of the filter on the modelled and measured angular accelerations, rad/s. It removes most of the noise
/// of differentiating a gyro, and delays the detection by only 25 ms.
const BANDWIDTH: f64 = 40.0;
/// A steady difference between the two balances an outside torque. It is found by a filter of this bandwidth, in rad/s,
/// and does not count.
const STEADY_BANDWIDTH: f64 = 3.0;
/// The vehicle falls behind when its model gives over this angular acceleration, in rad/s², and it has less than this
/// share of that, for this many seconds. Ordinary errors of the model's lags leave it a larger share.
const BEHIND_MODELLED: f64 = 45.0;
const BEHIND_SHARE: f64 = 0.6;
const BEHIND_SECONDS: f64 = 0.02;
/// Once a limit has been found, a modelled acceleration of this many times that limit is enough to find it again.
const BEYOND_LIMIT: f64 = 2.5;
/// A vehicle is balancing an outside torque when its model gives over the first angular acceleration and it has less than
/// the second, in rad/s², for this many seconds. Under a slew limit it would be accelerating at that limit.
const BALANCING_MODELLED: f64 = 20.0;
const BALANCING_MEASURED: f64 = 7.0;
const BALANCING_SECONDS: f64 = 0.04;
/// Balancing disproves a limit only within this many seconds of finding it, when both can have had the same cause.
const DISPROOF_SECONDS: f64 = 0.5;
/// No autopilot is assumed to have a lower limit than this, in rad/s². It is what the largest frames are set to.
const LEAST_LIMIT: f64 = 8.0;

/// What the monitor concludes from one interval.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum SlewEvidence {
    None,
    /// The vehicle is turning more slowly than it is told to.
    FallingBehind,
    /// What looked like a limit was an outside torque.
    Disproved,
}

#[derive(Default)]
pub(crate) struct SlewMonitor {
    /// The angular acceleration that the vehicle had when it last fell behind, rad/s², and the seconds since then.
    pub limit: Option<f64>,
    since_found: f64,
    /// The filtered angular accelerations, modelled and measured, and the steady part of their difference.
    accelerations: [Vector3<f64>; 2],
    steady: Vector3<f64>,
    balancing: Timer,
    behind: Timer,
}

impl SlewMonitor {
    /// Takes the modelled and measured accelerations of `dt` seconds of free flight.
    pub fn update(&mut self, accelerations: [Accelerations; 2], dt: f64) -> SlewEvidence {
        for (filtered, acceleration) in self.accelerations.iter_mut().zip(accelerations) {
            *filtered += (acceleration.rotation - *filtered) * smoothing_factor(BANDWIDTH, dt);
        }
        let [modelled, measured] = self.accelerations;
        self.since_found += dt;
        let balanced = modelled.xy().norm() > BALANCING_MODELLED && measured.xy().norm() < BALANCING_MEASURED;
        let disproves = self.balancing.run(balanced, dt) >= BALANCING_SECONDS && self.since_found < DISPROOF_SECONDS;
        let disproved = disproves && self.limit.take().is_some();

        self.steady += (modelled - measured - self.steady) * smoothing_factor(STEADY_BANDWIDTH, dt);
        let (modelled, measured) = ((modelled - self.steady).xy(), measured.xy());
        let (asked, given) = (modelled.norm(), measured.dot(&modelled) / modelled.norm().max(1.0));
        // A vehicle that does not turn that way at all is being held.
        let turns_slowly = (LEAST_LIMIT / 2.0..BEHIND_SHARE * asked).contains(&given);
        let least_asked = self.limit.map_or(BEHIND_MODELLED, |limit| BEHIND_MODELLED.min(BEYOND_LIMIT * limit));
        if self.behind.run(asked > least_asked && turns_slowly, dt) >= BEHIND_SECONDS {
            (self.limit, self.since_found) = (Some(given.max(LEAST_LIMIT)), 0.0);
            return SlewEvidence::FallingBehind;
        }
        if disproved { SlewEvidence::Disproved } else { SlewEvidence::None }
    }
}
