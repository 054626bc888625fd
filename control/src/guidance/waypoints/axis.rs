//! One axis of a path: which waypoints are its knots, and the quintics between them.
//!
//! A curve through every one of a file's dense samples would follow their rounding too. At 100 Hz, half a millimetre of
//! that is a jerk of thousands of m/s³. So only some samples are knots, and more are added where the path misses one.

use super::slopes::Knot;
use super::{DENSE, slopes};
use crate::guidance::jet::{Jet, still};

/// The seconds between the knots that are first tried. Rounding to millimetres then costs about 2 m/s³ of jerk, and the
/// quintics still follow a turn of 5 rad/s to a tenth of a millimetre. It is just under a multiple of the usual periods.
const SPACING: f64 = 0.19;
/// The path may miss a sample by this many metres: its own rounding to millimetres, and that of the knots beside it.
pub(super) const MISS: f64 = 0.0015;
/// Each round halves the segments that miss a sample. Eleven take `SPACING` down to the closest that points can be.
const ROUNDS: usize = 16;

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Axis {
    times: Vec<f64>,
    knots: Vec<Knot>,
}

/// The places of both ends of every sparse segment, and of a sample every `SPACING` between those.
fn first_knots(times: &[f64]) -> Vec<usize> {
    let (mut places, mut start) = (Vec::new(), 0);
    for run in times.chunk_by(|earlier, later| later - earlier < DENSE) {
        let (end, mut last) = (run[run.len() - 1], f64::MIN);
        for (at, t) in run.iter().enumerate() {
            if at == 0 || *t == end || (t - last >= SPACING && end - t >= SPACING / 2.0) {
                places.push(start + at);
                last = *t;
            }
        }
        start += run.len();
    }
    places
}

impl Axis {
    pub fn through(times: &[f64], values: &[f64]) -> Self {
        let mut places = first_knots(times);
        let mut axis = Self::with_knots(times, values, &places);
        for _ in 0..ROUNDS {
            let misses = |segment: &usize| {
                (places[*segment] + 1..places[segment + 1])
                    .any(|at| (axis.on(*segment, times[at])[0] - values[at]).abs() > MISS)
            };
            let middles: Vec<usize> = (0..places.len() - 1)
                .filter(misses)
                .map(|segment| places[segment].midpoint(places[segment + 1]))
                .collect();
            if middles.is_empty() {
                break;
            }
            places.extend(middles);
            places.sort();
            axis = Self::with_knots(times, values, &places);
        }
        axis
    }

    fn with_knots(times: &[f64], values: &[f64], places: &[usize]) -> Self {
        let dense: Vec<bool> = places[1..].iter().map(|at| times[*at] - times[at - 1] < DENSE).collect();
        let (times, values): (Vec<f64>, Vec<f64>) = places.iter().map(|at| (times[*at], values[*at])).unzip();
        Self { knots: slopes::knots(&times, &values, &dense), times }
    }

    /// The value, the velocity and the acceleration at the first point and at the last.
    pub fn ends(&self) -> [[f64; 3]; 2] {
        [self.knots[0], self.knots[self.knots.len() - 1]].map(|knot| [knot.value, knot.velocity, knot.acceleration])
    }

    pub fn sample(&self, t: f64) -> Jet {
        match self.times.partition_point(|time| *time <= t) {
            0 => still(self.knots[0].value),
            passed if passed == self.times.len() => still(self.knots[passed - 1].value),
            passed => self.on(passed - 1, t),
        }
    }

    /// The quintic of one segment.
    fn on(&self, segment: usize, t: f64) -> Jet {
        let (start, end) = (self.knots[segment], self.knots[segment + 1]);
        // The coefficients of the powers of `s`, which runs from 0 to 1.
        let span = self.times[segment + 1] - self.times[segment];
        let (s, rise) = ((t - self.times[segment]) / span, end.value - start.value);
        let [v0, v1] = [start.velocity, end.velocity].map(|velocity| velocity * span);
        let [a0, a1] = [start.acceleration, end.acceleration].map(|acceleration| acceleration * span * span);
        let c3 = 10.0 * rise - 6.0 * v0 - 4.0 * v1 - 1.5 * a0 + 0.5 * a1;
        let c4 = -15.0 * rise + 8.0 * v0 + 7.0 * v1 + 1.5 * a0 - a1;
        let c5 = 6.0 * rise - 3.0 * (v0 + v1) - 0.5 * (a0 - a1);
        [
            start.value + s * (v0 + s * (a0 / 2.0 + s * (c3 + s * (c4 + s * c5)))),
            (v0 + s * (a0 + s * (3.0 * c3 + s * (4.0 * c4 + s * 5.0 * c5)))) / span,
            (a0 + s * (6.0 * c3 + s * (12.0 * c4 + s * 20.0 * c5))) / span.powi(2),
            (6.0 * c3 + s * (24.0 * c4 + s * 60.0 * c5)) / span.powi(3),
            (24.0 * c4 + s * 120.0 * c5) / span.powi(4),
        ]
    }
}
