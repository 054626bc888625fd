//! A smooth path through timed points: the cubic spline that starts and ends at rest, and then stays there.

use anyhow::{Result, ensure};
use serde::Deserialize;

use crate::check;
use crate::trajectory::{Jet, still};

pub const MAX_WAYPOINTS: usize = 1_000_000;

/// Configured as rows of a time and then a value for each axis.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(try_from = "Vec<Vec<f64>>")]
pub struct Waypoints {
    times: Vec<f64>,
    /// For each axis, the value and the second derivative at each time.
    axes: Vec<Vec<[f64; 2]>>,
}

impl TryFrom<Vec<Vec<f64>>> for Waypoints {
    type Error = anyhow::Error;

    fn try_from(rows: Vec<Vec<f64>>) -> Result<Self> {
        ensure!((2..=MAX_WAYPOINTS).contains(&rows.len()), "needs 2 to {MAX_WAYPOINTS} rows, not {}", rows.len());
        let table = check::matrix("row", &rows, rows.len(), None)?;
        let times: Vec<f64> = table.column(0).iter().map(|t| t - table[0]).collect();
        if let Some(before) = times.windows(2).position(|pair| pair[1] - pair[0] < 1e-4) {
            anyhow::bail!("the time {} is not after the one before it", table[before + 1]);
        }
        let axes = table.column_iter().skip(1).map(|values| spline(&times, values.as_slice())).collect();
        Ok(Self { times, axes })
    }
}

/// Solves the spline's tridiagonal system by Thomas's algorithm.
fn spline(times: &[f64], values: &[f64]) -> Vec<[f64; 2]> {
    let span = |from: usize| times.get(from + 1).map_or(0.0, |to| to - times[from]);
    let slope = |from: usize| values.get(from + 1).map_or(0.0, |to| (to - values[from]) / span(from));
    let mut rows: Vec<[f64; 2]> = Vec::with_capacity(times.len());
    for knot in 0..times.len() {
        let (before, slope_before) = knot.checked_sub(1).map_or((0.0, 0.0), |last| (span(last), slope(last)));
        let [upper, right] = rows.last().copied().unwrap_or_default();
        let pivot = 2.0 * (before + span(knot)) - before * upper;
        rows.push([span(knot) / pivot, (6.0 * (slope(knot) - slope_before) - before * right) / pivot]);
    }
    let mut next = 0.0;
    for (row, value) in rows.iter_mut().zip(values).rev() {
        next = row[1] - row[0] * next;
        *row = [*value, next];
    }
    rows
}

impl Waypoints {
    pub fn axes(&self) -> usize {
        self.axes.len()
    }

    /// `t` counts from the first point.
    pub fn sample(&self, t: f64, axis: usize) -> Jet {
        let (knots, from) = (&self.axes[axis], self.times.partition_point(|time| *time <= t).saturating_sub(1));
        let [value, curve] = knots[from];
        let Some([next_value, next_curve]) = knots.get(from + 1) else { return still(value) };
        let (span, s) = (self.times[from + 1] - self.times[from], t - self.times[from]);
        let (slope, jerk) =
            ((next_value - value) / span - span * (2.0 * curve + next_curve) / 6.0, (next_curve - curve) / span);
        [
            value + s * (slope + s * (curve / 2.0 + s * jerk / 6.0)),
            slope + s * (curve + s * jerk / 2.0),
            curve + s * jerk,
            jerk,
            0.0,
        ]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_passes_through_every_point_smoothly_and_rests_at_both_ends() {
        let rows = vec![vec![10.0, 1.0], vec![11.0, 3.0], vec![13.5, -2.0], vec![14.0, 0.0]];
        let path = Waypoints::try_from(rows.clone()).unwrap();
        for row in &rows[1..] {
            let [before, after] = [-1e-9, 1e-9].map(|offset| path.sample(row[0] - 10.0 + offset, 0));
            assert!((before[0] - row[1]).abs() < 1e-6 && (before[1] - after[1]).abs() < 1e-6);
            assert!(row[0] == 14.0 || (before[2] - after[2]).abs() < 1e-6);
        }
        assert!(path.sample(0.0, 0)[1].abs() < 1e-12 && path.sample(99.0, 0) == still(0.0));
    }
}
