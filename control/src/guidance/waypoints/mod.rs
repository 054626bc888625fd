//! A smooth path through timed points, which then stays at the last one.
//!
//! Each axis is a chain of quintics, with continuous velocity and acceleration and bounded jerk. It starts and ends at
//! rest, moves from one point's value to the next without passing either, and rests between equal values.
//!
//! Points less than [`DENSE`] apart are samples of a curve, and the path follows that curve. It may miss them by about
//! their rounding, and where they turn smoothly it turns between two samples, as the curve does.

mod axis;
mod slopes;
#[cfg(test)]
mod tests;

use anyhow::{Result, ensure};
use serde::Deserialize;

use self::axis::Axis;
use super::jet::{EASE, Jet};
use crate::check;

pub const MAX_WAYPOINTS: usize = 1_000_000;
/// Points closer than this in time, in seconds, are samples of a curve. A multirotor cannot start and stop so quickly.
pub const DENSE: f64 = 0.25;
/// The jerk with which a multirotor gets up to the speed at which a sampled curve starts, and down from that at which it
/// ends, in m/s³. It takes a body rate of 0.6 rad/s.
const RAMP_JERK: f64 = 6.0;

/// Configured as rows of a time and then a value for each axis.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(try_from = "Vec<Vec<f64>>")]
pub struct Waypoints {
    times: Vec<f64>,
    axes: Vec<Axis>,
    /// The seconds of the ramps at the start and at the end. They are zero where the path is at rest anyway.
    ramps: [f64; 2],
}

impl TryFrom<Vec<Vec<f64>>> for Waypoints {
    type Error = anyhow::Error;

    fn try_from(rows: Vec<Vec<f64>>) -> Result<Self> {
        ensure!((2..=MAX_WAYPOINTS).contains(&rows.len()), "needs 2 to {MAX_WAYPOINTS} rows, not {}", rows.len());
        let table = check::matrix("row", &rows, rows.len(), None)?;
        let times: Vec<f64> = table.column(0).iter().map(|t| t - table[0]).collect();
        if let Some(before) = times.windows(2).position(|pair| pair[1] - pair[0] < 1e-4) {
            anyhow::bail!("the time {} is not at least 0.1 ms after the one before it", table[before + 1]);
        }
        let axes: Vec<Axis> =
            table.column_iter().skip(1).map(|values| Axis::through(&times, values.as_slice())).collect();
        // A ramp of T seconds has a jerk of 6·v/T² from the speed, and of about 3·a/T from the acceleration.
        let ramp = |end: usize| {
            let size = |order: usize| axes.iter().map(|axis| axis.ends()[end][order].powi(2)).sum::<f64>().sqrt();
            (6.0 * size(1) / RAMP_JERK).sqrt().max(3.0 * size(2) / RAMP_JERK).min(EASE).min(times[times.len() - 1])
        };
        Ok(Self { ramps: [ramp(0), ramp(1)], times, axes })
    }
}

/// A clock whose rate rises smoothly from zero to one over `seconds`, centred on zero, and which from then on shows `t`.
fn ramped_clock(t: f64, seconds: f64) -> Jet {
    let s = (t / seconds + 0.5).max(0.0);
    if s == 0.0 {
        return [0.0; 5];
    }
    let rate = [s * s * (3.0 - 2.0 * s), 6.0 * s * (1.0 - s) / seconds, (6.0 - 12.0 * s) / seconds.powi(2)];
    [seconds * s.powi(3) * (1.0 - s / 2.0), rate[0], rate[1], rate[2], -12.0 / seconds.powi(3)]
}

impl Waypoints {
    pub fn axes(&self) -> usize {
        self.axes.len()
    }

    /// Of the points, in seconds from the first.
    pub fn times(&self) -> &[f64] {
        &self.times
    }

    /// `t` counts from the first point.
    pub fn sample(&self, t: f64, axis: usize) -> Jet {
        self.axes[axis].sample(t)
    }

    /// The same from rest to rest. A sampled curve that starts at speed sets out a little before time zero, and is on
    /// time by as much after it. One that ends at speed arrives a little late.
    pub fn sample_from_rest(&self, t: f64, axis: usize) -> Jet {
        let ([first, last], end) = (self.ramps, self.times[self.times.len() - 1]);
        let [time, d1, d2, d3, d4] = if first > 0.0 && t < first / 2.0 {
            ramped_clock(t, first)
        } else if last > 0.0 && end - t < last / 2.0 {
            let [left, d1, d2, d3, d4] = ramped_clock(end - t, last);
            [end - left, d1, -d2, d3, -d4]
        } else {
            return self.sample(t, axis);
        };
        // The chain rule, to the fourth order.
        let [value, velocity, acceleration, jerk, snap] = self.sample(time, axis);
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
