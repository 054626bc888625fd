//! Detects a slew limit that the autopilot has not reported. It shows as a vehicle whose angular acceleration stays far
//! below the one that the nominal model gives for the commands.
//!
//! A sudden outside torque looks the same at first, so a limit begins as a suspicion. If that is not disproved, the limit
//! is established, and the gains allow for it for the rest of the flight. At full gains, the residual's estimate would wind
//! up against it in the next gust, and would keep the vehicle turning long after it should stop.
//!
//! An undeclared delay looks the same too, and lower gains also cure that. The command itself is never slewed to a limit
//! that was found here, because slewing adds phase lag, which would make a delayed loop worse.

use nalgebra::{Vector2, Vector3};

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
/// Once a limit is suspected, a modelled acceleration of this many times that limit is enough to find it again.
const BEYOND_LIMIT: f64 = 2.5;
/// A vehicle is balancing an outside torque when its model gives over the first angular acceleration and it has less than
/// the second, in rad/s², for this many seconds. Under a slew limit it would be accelerating at that limit.
const BALANCING_MODELLED: f64 = 20.0;
const BALANCING_MEASURED: f64 = 7.0;
const BALANCING_SECONDS: f64 = 0.04;
/// A limit is established this many seconds after the vehicle last fell behind. An outside torque is balanced sooner.
const ESTABLISHING_SECONDS: f64 = 0.5;
/// The established limit is this share of the observed acceleration, to which a gust may have added. If the vehicle falls
/// behind again, the limit is lowered by at least the same factor.
const MARGIN: f64 = 0.7;
/// An outside torque makes the vehicle fall behind once, in one direction. If it falls behind again within this many
/// seconds, which is longer than a half swing, in the opposite direction or after a disproof, the limit is confirmed.
/// Balancing then no longer disproves it, since a limited vehicle also seems to balance while its acceleration reverses.
const CONFIRMING_SECONDS: f64 = 1.0;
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

/// The last time that the vehicle fell behind.
#[derive(Clone, Copy)]
struct Finding {
    /// The angular acceleration that it had then, rad/s², and the one that it should have had.
    limit: f64,
    modelled: Vector2<f64>,
    /// The seconds since then.
    age: f64,
    /// Saturated rotors give little torque, which explains it without a slew limit. It is then never established.
    saturated: bool,
    confirmed: bool,
    disproved: bool,
}

#[derive(Clone, Copy, Default)]
pub(crate) struct SlewMonitor {
    finding: Option<Finding>,
    /// The limit that has been established, rad/s².
    pub established: Option<f64>,
    /// The filtered angular accelerations, modelled and measured, and the steady part of their difference.
    accelerations: [Vector3<f64>; 2],
    steady: Vector3<f64>,
    balancing: Timer,
    behind: Timer,
}

impl SlewMonitor {
    /// The limit that is suspected or established, rad/s².
    pub fn limit(&self) -> Option<f64> {
        self.finding.as_ref().filter(|finding| !finding.disproved).map(|finding| finding.limit)
    }

    /// Takes the modelled and measured accelerations of `dt` seconds of free flight, and whether the thrust was saturated.
    pub fn update(&mut self, accelerations: [Accelerations; 2], saturated: bool, dt: f64) -> SlewEvidence {
        for (filtered, acceleration) in self.accelerations.iter_mut().zip(accelerations) {
            *filtered += (acceleration.rotation - *filtered) * smoothing_factor(BANDWIDTH, dt);
        }
        let disproved = self.review_finding(dt);
        let [modelled, measured] = self.accelerations;
        self.steady += (modelled - measured - self.steady) * smoothing_factor(STEADY_BANDWIDTH, dt);
        let (modelled, measured) = ((modelled - self.steady).xy(), measured.xy());
        let (asked, given) = (modelled.norm(), measured.dot(&modelled) / modelled.norm().max(1.0));
        // A vehicle that does not turn that way at all is being held.
        let turns_slowly = (LEAST_LIMIT / 2.0..BEHIND_SHARE * asked).contains(&given);
        let least_asked =
            self.finding.as_ref().map_or(BEHIND_MODELLED, |last| BEHIND_MODELLED.min(BEYOND_LIMIT * last.limit));
        if self.behind.run(asked > least_asked && turns_slowly, dt) < BEHIND_SECONDS {
            return if disproved { SlewEvidence::Disproved } else { SlewEvidence::None };
        }
        let recent = self.finding.as_ref().filter(|last| last.age < CONFIRMING_SECONDS);
        let confirmed =
            recent.is_some_and(|last| last.confirmed || last.disproved || last.modelled.dot(&modelled) < 0.0);
        self.finding =
            Some(Finding { limit: given.max(LEAST_LIMIT), modelled, age: 0.0, saturated, confirmed, disproved: false });
        SlewEvidence::FallingBehind
    }

    /// Establishes, disproves or forgets the last finding. Returns whether it has just been disproved.
    fn review_finding(&mut self, dt: f64) -> bool {
        let [modelled, measured] = self.accelerations.map(|acceleration| acceleration.xy().norm());
        let balances = modelled > BALANCING_MODELLED && measured < BALANCING_MEASURED;
        let balances = self.balancing.run(balances, dt) >= BALANCING_SECONDS;
        self.finding.take_if(|finding| finding.disproved && finding.age >= CONFIRMING_SECONDS);
        let Some(finding) = &mut self.finding else { return false };
        let was_decided = finding.disproved || finding.age >= ESTABLISHING_SECONDS;
        finding.age += dt;
        if was_decided {
            return false;
        }
        if finding.age < ESTABLISHING_SECONDS {
            finding.disproved = balances && !finding.confirmed;
        } else if !finding.saturated {
            let observed = self.established.map_or(finding.limit, |limit| limit.min(finding.limit));
            self.established = Some((MARGIN * observed).max(LEAST_LIMIT));
        }
        finding.disproved
    }
}
