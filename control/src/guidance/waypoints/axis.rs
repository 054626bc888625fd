//! One axis of a waypoint path, as a quintic Hermite spline.
//!
//! A *knot* is a waypoint at which two quintics meet. Every sparse waypoint is a knot, but only some dense samples are.
//! A spline through all of them would also follow their rounding errors, and at 100 Hz an error of half a millimetre is
//! a jerk of thousands of m/s³. So the fit starts with knots at a coarse spacing, and splits each segment that passes
//! too far from a sample until none does.

use super::knots::Knot;
use super::{DENSE_INTERVAL, knots};
use crate::guidance::derivatives::{Derivatives, constant};

/// The initial spacing of the knots among dense samples, in seconds. Rounding to millimetres then causes a jerk of
/// about 2 m/s³, and the quintics still follow a turn of 5 rad/s to a tenth of a millimetre. The value is just under
/// 0.2 s, which is a multiple of the usual sample periods.
const INITIAL_KNOT_SPACING: f64 = 0.19;
/// The spline may pass this many metres from a sample. That covers the rounding to millimetres of the sample and of the
/// knots beside it.
pub(super) const FIT_TOLERANCE: f64 = 0.0015;
/// The most rounds of splitting. Eleven halvings take the initial spacing down to the shortest interval that is
/// accepted.
const MAX_REFINEMENTS: usize = 16;

/// The spline of one axis.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Axis {
    /// The time of each knot, in seconds.
    times: Vec<f64>,
    knots: Vec<Knot>,
}

/// Returns the indices of the waypoints that are knots in the first fit.
///
/// They are every sparse waypoint, both ends of each run of dense samples, and evenly spaced samples within the run.
fn initial_knot_indices(times: &[f64]) -> Vec<usize> {
    let (mut indices, mut run_start) = (Vec::new(), 0);
    for run in times.chunk_by(|earlier, later| later - earlier < DENSE_INTERVAL) {
        let (end_time, mut last_knot_time) = (run[run.len() - 1], f64::MIN);
        for (index, t) in run.iter().enumerate() {
            let is_due = t - last_knot_time >= INITIAL_KNOT_SPACING && end_time - t >= INITIAL_KNOT_SPACING / 2.0;
            if index == 0 || *t == end_time || is_due {
                indices.push(run_start + index);
                last_knot_time = *t;
            }
        }
        run_start += run.len();
    }
    indices
}

impl Axis {
    /// Fits a spline to at least two waypoints, whose `times` must increase.
    pub fn fit(times: &[f64], values: &[f64]) -> Self {
        let mut indices = initial_knot_indices(times);
        let mut axis = Self::with_knots_at(times, values, &indices);
        for _ in 0..MAX_REFINEMENTS {
            let fits_badly = |segment: &usize| {
                let error = |sample: usize| axis.sample_segment(*segment, times[sample])[0] - values[sample];
                (indices[*segment] + 1..indices[segment + 1]).any(|sample| error(sample).abs() > FIT_TOLERANCE)
            };
            let new_indices: Vec<usize> = (0..indices.len() - 1)
                .filter(fits_badly)
                .map(|segment| indices[segment].midpoint(indices[segment + 1]))
                .collect();
            if new_indices.is_empty() {
                break;
            }
            indices.extend(new_indices);
            indices.sort();
            axis = Self::with_knots_at(times, values, &indices);
        }
        axis
    }

    /// Returns the spline whose knots are the waypoints with these `indices`.
    fn with_knots_at(times: &[f64], values: &[f64], indices: &[usize]) -> Self {
        let dense: Vec<bool> = indices[1..].iter().map(|end| times[*end] - times[end - 1] < DENSE_INTERVAL).collect();
        let (times, values): (Vec<f64>, Vec<f64>) = indices.iter().map(|index| (times[*index], values[*index])).unzip();
        Self { knots: knots::minimum_jerk(&times, &values, &dense), times }
    }

    pub fn first_knot(&self) -> Knot {
        self.knots[0]
    }

    pub fn last_knot(&self) -> Knot {
        self.knots[self.knots.len() - 1]
    }

    /// Evaluates the spline at the time `t`. It is constant before the first knot and after the last.
    pub fn sample(&self, t: f64) -> Derivatives {
        match self.times.partition_point(|time| *time <= t) {
            0 => constant(self.first_knot().value),
            passed if passed == self.times.len() => constant(self.last_knot().value),
            passed => self.sample_segment(passed - 1, t),
        }
    }

    /// Evaluates the quintic that matches the value, velocity and acceleration at both ends of `segment`.
    fn sample_segment(&self, segment: usize, t: f64) -> Derivatives {
        let (start, end) = (self.knots[segment], self.knots[segment + 1]);
        let duration = self.times[segment + 1] - self.times[segment];
        // The polynomial is in the normalised time `s`, which runs from 0 to 1, and `cN` is the coefficient of `s^N`.
        let (s, rise) = ((t - self.times[segment]) / duration, end.value - start.value);
        let [v0, v1] = [start.velocity, end.velocity].map(|velocity| velocity * duration);
        let [a0, a1] = [start.acceleration, end.acceleration].map(|acceleration| acceleration * duration * duration);
        let c3 = 10.0 * rise - 6.0 * v0 - 4.0 * v1 - 1.5 * a0 + 0.5 * a1;
        let c4 = -15.0 * rise + 8.0 * v0 + 7.0 * v1 + 1.5 * a0 - a1;
        let c5 = 6.0 * rise - 3.0 * (v0 + v1) - 0.5 * (a0 - a1);
        [
            start.value + s * (v0 + s * (a0 / 2.0 + s * (c3 + s * (c4 + s * c5)))),
            (v0 + s * (a0 + s * (3.0 * c3 + s * (4.0 * c4 + s * 5.0 * c5)))) / duration,
            (a0 + s * (6.0 * c3 + s * (12.0 * c4 + s * 20.0 * c5))) / duration.powi(2),
            (6.0 * c3 + s * (24.0 * c4 + s * 60.0 * c5)) / duration.powi(3),
            (24.0 * c4 + s * 120.0 * c5) / duration.powi(4),
        ]
    }
}
