//! Keeps the steering within what an autopilot's slew limit lets the vehicle follow.
//!
//! A limit that the autopilot has reported is applied to the command here. That keeps the nominal model true, so the law
//! does not take the limit for a disturbance. The time that the command needs to catch up acts as extra delay, and the
//! gains come down for it at once. A limit that nobody reported shows as a vehicle that turns far more slowly than it is
//! told to, and the gains then come down as far as they go.

use nalgebra::Vector3;

use crate::GRAVITY;
use crate::dynamics::multirotor::body::Accelerations;
use crate::math::low_pass::smoothing_factor;
use crate::math::timer::Timer;

/// The share of a reported limit that is used. The rest allows for commands that arrive unevenly.
const USED: f64 = 0.9;
/// The share of the limit that the command's RMS change may take, so that noise leaves room for a disturbance.
const SMOOTH: f64 = 0.5;
/// The change of the tilt rate that a gust asks for, rad/s.
const USUAL_CHANGE: f64 = 0.4;
/// Under a slew limit `L`, a velocity error `v` takes a time of the order of `∛(v / gL)` to remove. The loop is tuned as
/// for a latency of this many times that, which is about twice the latency at which it would oscillate.
const LATENCY_PER_TIME_SCALE: f64 = 1.2;
/// The extra delay is forgotten at this rate, rad/s, which is slower than the oscillation that it prevents.
const RELEASE: f64 = 1.0;
/// The gains come down no further than to this share, where the loop is as slow as an autopilot's own. Above the second
/// share, the strain is over.
const LEAST_SPEED: f64 = 0.25;
const RELEASED: f64 = 0.99;
/// Of the filter on the modelled and measured angular accelerations, rad/s.
const BANDWIDTH: f64 = 40.0;
/// The vehicle falls behind when its model gives over this angular acceleration, in rad/s², and it has less than this
/// share of that, for this many seconds. The part that balances a steady torque does not count, and is found at this
/// rate, in rad/s.
const FALLING_BEHIND: (f64, f64, f64) = (45.0, 0.6, 0.02);
const STEADY_BANDWIDTH: f64 = 3.0;
/// A vehicle whose model gives over this angular acceleration, in rad/s², and which has less than this for this many
/// seconds, is balancing an outside torque. Under a slew limit it would be accelerating at that limit.
const BALANCING: (f64, f64, f64) = (20.0, 7.0, 0.04);
/// That disproves a limit only within this many seconds of its observation. A limit that stands is found again sooner:
/// when the model gives this many times as much.
const PROBATION: f64 = 0.5;
const BEYOND_OBSERVED: f64 = 2.5;
/// No autopilot is taken to have a lower limit than this, in rad/s². It is what the largest frames are set to.
const LEAST_LIMIT: f64 = 8.0;

pub(crate) struct SlewLimiter {
    /// The loop's own latency, and the recent peak of the time needed to catch up, in seconds.
    latency: f64,
    backlog: f64,
    /// About each axis, rad/s².
    reported: Option<Vector3<f64>>,
    /// The angular acceleration that the vehicle had when it last fell behind, and the seconds since.
    observed: Option<f64>,
    observed_for: f64,
    /// Modelled and measured.
    accelerations: [Vector3<f64>; 2],
    /// Of their difference.
    steady: Vector3<f64>,
    balancing: Timer,
    behind: Timer,
}

impl SlewLimiter {
    pub fn new(latency: f64) -> Self {
        let (accelerations, steady, balancing, behind) = Default::default();
        Self {
            latency,
            backlog: 0.0,
            reported: None,
            observed: None,
            observed_for: 0.0,
            accelerations,
            steady,
            balancing,
            behind,
        }
    }

    /// Takes the autopilot's limit, and the modelled and measured accelerations of `dt` seconds of free flight.
    pub fn observe(&mut self, reported: Option<Vector3<f64>>, accelerations: Option<[Accelerations; 2]>, dt: f64) {
        self.reported = reported.filter(|limit| limit.iter().all(|limit| *limit > 0.0));
        self.backlog = if self.ease() < RELEASED { self.backlog / (1.0 + RELEASE * dt) } else { 0.0 };
        let Some(accelerations) = accelerations else { return };
        for (filtered, acceleration) in self.accelerations.iter_mut().zip(accelerations) {
            *filtered += (acceleration.rotation - *filtered) * smoothing_factor(BANDWIDTH, dt);
        }
        let [modelled, measured] = self.accelerations;
        let balanced = modelled.xy().norm() > BALANCING.0 && measured.xy().norm() < BALANCING.1;
        self.observed_for += dt;
        let disproved = self.balancing.run(balanced, dt) >= BALANCING.2 && self.observed_for < PROBATION;
        if disproved && self.observed.take().is_some() {
            self.backlog = 0.0;
        }
        self.steady += (modelled - measured - self.steady) * smoothing_factor(STEADY_BANDWIDTH, dt);
        let (modelled, measured) = ((modelled - self.steady).xy(), measured.xy());
        let (asked, given) = (modelled.norm(), measured.dot(&modelled) / modelled.norm().max(1.0));
        // A vehicle that does not turn that way at all is being held.
        let turns_slowly = (LEAST_LIMIT / 2.0..FALLING_BEHIND.1 * asked).contains(&given);
        let least_asked = self.observed.map_or(FALLING_BEHIND.0, |limit| FALLING_BEHIND.0.min(BEYOND_OBSERVED * limit));
        let behind = asked > least_asked && turns_slowly;
        if self.behind.run(behind, dt) >= FALLING_BEHIND.2 {
            (self.observed, self.observed_for) = (Some(given.max(LEAST_LIMIT)), 0.0);
            self.strain(f64::INFINITY);
        }
    }

    fn strain(&mut self, seconds: f64) {
        self.backlog = self.backlog.max(seconds.min(self.latency * (1.0 / LEAST_SPEED - 1.0)));
    }

    /// Slows the loop to what the reported limit allows at this horizontal velocity error, in m/s.
    pub fn allow_for(&mut self, velocity_error: f64) {
        let Some(limit) = self.reported else { return };
        let time_scale = (velocity_error / (GRAVITY * limit.xy().min())).cbrt();
        let extra = LATENCY_PER_TIME_SCALE * time_scale - self.latency;
        if extra > self.usual_backlog() {
            self.strain(extra);
        }
    }

    /// Under a reported limit, even a usual change takes this many seconds.
    fn usual_backlog(&self) -> f64 {
        self.reported.map_or(0.0, |limit| USUAL_CHANGE / limit.xy().min())
    }

    /// Cuts `rate`, which follows `last` by `period` seconds, to the reported limit.
    pub fn apply(&mut self, rate: &mut Vector3<f64>, last: Vector3<f64>, period: f64) {
        let Some(limit) = self.reported else { return };
        let (change, most) = (*rate - last, limit * (USED * period));
        *rate = last + change.zip_map(&most, |change, most| change.clamp(-most, most));
        self.strain((change.xy().component_div(&most.xy()).amax() - 1.0) * period);
    }

    /// From 1, when the command keeps up, down to the least speed, when it is far behind.
    pub fn ease(&self) -> f64 {
        self.latency / (self.latency + self.backlog)
    }

    /// The factor on the bandwidth of the horizontal position.
    pub fn speed(&self) -> f64 {
        self.latency / (self.latency + self.backlog.max(self.usual_backlog()))
    }

    /// The limit on the tilt's angular acceleration, rad/s². One that was only observed lapses with the strain, unless
    /// the vehicle `has_oscillated`.
    pub fn limit(&self, has_oscillated: bool) -> Option<f64> {
        let observed = self.observed.filter(|_| has_oscillated || self.backlog > 0.0);
        self.reported.map(|limit| limit.xy().min()).or(observed)
    }

    /// The RMS change of the command in `period` seconds that the reported limit leaves room for, rad/s.
    pub fn smooth_change(&self, period: f64) -> f64 {
        self.reported.map_or(f64::INFINITY, |limit| SMOOTH * limit.xy().min() * period)
    }
}
