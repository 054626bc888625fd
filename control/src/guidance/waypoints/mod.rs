//! A smooth path through timed waypoints, which stays at the last one when it ends.
//!
//! Each axis is a spline of quintics, with continuous velocity and acceleration and bounded jerk. How it treats the
//! waypoints depends on their spacing in time:
//!
//! - *Sparse* waypoints are places to visit. The path passes exactly through them and never overshoots one. It starts
//!   and ends at rest, and it rests between equal values.
//! - *Dense* waypoints, less than [`DENSE_INTERVAL`] apart, are samples of a curve, and the path reconstructs that
//!   curve. It may deviate from a sample by about the rounding error, and a smooth peak may lie between two samples.

mod axis;
mod knots;
mod quadratic_program;
#[cfg(test)]
mod tests;

use anyhow::{Result, ensure};
use serde::Deserialize;

use self::axis::Axis;
use self::knots::Knot;
use super::derivatives::{Derivatives, TRANSITION_SECONDS};
use crate::check;

/// The most waypoints in one path. It bounds the memory and the time to fit, and allows 2.7 hours at 100 Hz.
pub const MAX_WAYPOINTS: usize = 1_000_000;
/// Waypoints less than this many seconds apart are samples of a curve. A multirotor cannot start and stop so quickly.
pub const DENSE_INTERVAL: f64 = 0.25;
/// The shortest time between two waypoints, in seconds. The derivatives divide by powers of that time.
const MIN_INTERVAL: f64 = 1e-4;
/// A sampled curve may start or end in motion. A multirotor then speeds up or slows down with about this jerk, in m/s³,
/// which needs a body rate of 0.6 rad/s.
const RAMP_JERK: f64 = 6.0;

/// A fitted path. It is configured as a list of rows, each with a time in seconds and then one value for each axis.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(try_from = "Vec<Vec<f64>>")]
pub struct Waypoints {
    times: Vec<f64>,
    axes: Vec<Axis>,
    /// The seconds to speed up from rest at the start. It is zero if the path starts at rest anyway.
    start_ramp: f64,
    /// The seconds to slow down to rest at the end. It is zero if the path ends at rest anyway.
    end_ramp: f64,
}

impl TryFrom<Vec<Vec<f64>>> for Waypoints {
    type Error = anyhow::Error;

    fn try_from(rows: Vec<Vec<f64>>) -> Result<Self> {
        ensure!((2..=MAX_WAYPOINTS).contains(&rows.len()), "needs 2 to {MAX_WAYPOINTS} rows, not {}", rows.len());
        let table = check::matrix("row", &rows, rows.len(), None)?;
        let times: Vec<f64> = table.column(0).iter().map(|t| t - table[0]).collect();
        if let Some(before) = times.windows(2).position(|pair| pair[1] - pair[0] < MIN_INTERVAL) {
            anyhow::bail!("the time {} is not at least 0.1 ms after the one before it", table[before + 1]);
        }
        let axes: Vec<Axis> = table.column_iter().skip(1).map(|values| Axis::fit(&times, values.as_slice())).collect();
        let ramp = |end: fn(&Axis) -> Knot| {
            ramp_seconds(axes.iter().map(end)).min(TRANSITION_SECONDS).min(times[times.len() - 1])
        };
        Ok(Self { start_ramp: ramp(Axis::first_knot), end_ramp: ramp(Axis::last_knot), times, axes })
    }
}

/// Returns the seconds to go between rest and the motion at one end of the path, given each axis's knot there.
///
/// A ramp of `T` seconds has a jerk of `6v/T²` from the speed `v`, and of about `3a/T` from the acceleration `a`. Each
/// is kept within [`RAMP_JERK`].
fn ramp_seconds(knots: impl Iterator<Item = Knot> + Clone) -> f64 {
    let speed = knots.clone().map(|knot| knot.velocity.powi(2)).sum::<f64>().sqrt();
    let acceleration = knots.map(|knot| knot.acceleration.powi(2)).sum::<f64>().sqrt();
    (6.0 * speed / RAMP_JERK).sqrt().max(3.0 * acceleration / RAMP_JERK)
}

/// Returns a warped time `τ(t)` and its derivatives, for `t` up to `duration / 2`.
///
/// The rate of `τ` rises from 0 to 1 as a smoothstep, over `duration` seconds centred on `t = 0`. So `τ` is zero before
/// the ramp, and equals `t` at its end.
fn ramped_time(t: f64, duration: f64) -> Derivatives {
    let s = (t / duration + 0.5).max(0.0);
    if s == 0.0 {
        return [0.0; 5];
    }
    [
        duration * s.powi(3) * (1.0 - s / 2.0),
        s * s * (3.0 - 2.0 * s),
        6.0 * s * (1.0 - s) / duration,
        (6.0 - 12.0 * s) / duration.powi(2),
        -12.0 / duration.powi(3),
    ]
}

impl Waypoints {
    /// Returns the number of axes.
    pub fn axes(&self) -> usize {
        self.axes.len()
    }

    /// Returns the time of each waypoint, in seconds after the first.
    pub fn times(&self) -> &[f64] {
        &self.times
    }

    /// Returns the value and the derivatives of one axis, `t` seconds after the first waypoint.
    pub fn sample(&self, t: f64, axis: usize) -> Derivatives {
        self.axes[axis].sample(t)
    }

    /// Is like [`Self::sample`], but warps the time so that the path always starts and ends at rest.
    ///
    /// A curve that starts in motion sets out half a ramp before time zero, and is on schedule half a ramp after it.
    /// One that ends in motion arrives half a ramp late. The shape of the path does not change.
    pub fn sample_from_rest(&self, t: f64, axis: usize) -> Derivatives {
        let end = self.times[self.times.len() - 1];
        let [warped, d1, d2, d3, d4] = if self.start_ramp > 0.0 && t < self.start_ramp / 2.0 {
            ramped_time(t, self.start_ramp)
        } else if self.end_ramp > 0.0 && end - t < self.end_ramp / 2.0 {
            let [remaining, d1, d2, d3, d4] = ramped_time(end - t, self.end_ramp);
            [end - remaining, d1, -d2, d3, -d4]
        } else {
            return self.sample(t, axis);
        };
        // This is the chain rule to the fourth order, where `dN` is the Nth derivative of the warped time.
        let [value, velocity, acceleration, jerk, snap] = self.sample(warped, axis);
        [
            value,
            velocity * d1,
            acceleration * d1 * d1 + velocity * d2,
            jerk * d1.powi(3) + 3.0 * acceleration * d1 * d2 + velocity * d3,
            snap * d1.powi(4)
                + 6.0 * jerk * d1 * d1 * d2
                + acceleration * (4.0 * d1 * d3 + 3.0 * d2 * d2)
                + velocity * d4,
        ]
    }
}
