//! Chooses the velocity and the acceleration at each knot of a spline, for the least squared jerk without overshoot.
//!
//! A quintic lies within the range of its six Bézier control points, and is monotonic if they are. Take a knot with the
//! velocity `v` and the acceleration `a`, and a segment of `s` seconds from it, where `s` is negative towards the past.
//! The next two control points differ from the knot's value by
//!
//! ```text
//! c1 = v·s/5        c2 = 2·v·s/5 + a·s²/20
//! ```
//!
//! So bounds on the control points are linear in `(v, a)`, and involve no other knot. The integral of the squared jerk
//! is quadratic in `(v, a)`. Gauss–Seidel sweeps minimise it one knot at a time, each by a small quadratic program.
//! The spline is smooth and within its bounds after every sweep. So a fixed number of sweeps is enough, and the time is
//! linear in the number of knots.

use arrayvec::ArrayVec;
use nalgebra::{Matrix2, Vector2};

use super::DENSE_INTERVAL;
use super::quadratic_program::{self, Constraints};

/// The number of Gauss–Seidel sweeps. Each removes about a fifth of the slowest error, so under 1% of it is left.
const SWEEPS: usize = 24;
/// Between dense samples, the spline may always overshoot by this many metres, which is their likely rounding error.
pub(super) const ROUNDING_ALLOWANCE: f64 = 0.001;
/// Where the curve has a smooth peak, the spline may also overshoot by this factor times `a·h²`. A parabola with the
/// acceleration `a` that peaks between knots `h` seconds apart needs 0.15. Twice that admits a peak which is sharper in
/// the middle than at the knots.
const PEAK_ALLOWANCE: f64 = 0.3;
/// The range of [`Bound::Monotonic`]'s split. It leaves each knot at least a tenth of the rise, so that neither is
/// forced to stop.
const MIN_SPLIT: f64 = 0.1;
const MAX_SPLIT: f64 = 0.9;

/// The spline's value and first two time derivatives at one knot.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) struct Knot {
    pub value: f64,
    pub velocity: f64,
    pub acceleration: f64,
}

impl Knot {
    fn at_rest(value: f64) -> Self {
        Self { value, ..Self::default() }
    }
}

/// What the spline may do on one segment.
#[derive(Clone, Copy)]
enum Bound {
    /// It is constant.
    Rest,
    /// It is monotonic. The first three control points stay within the fraction `split` of the rise, and the last three
    /// within the remainder, so that each knot can be constrained without the other.
    Monotonic { split: f64 },
    /// It leaves the range between the two knots' values by at most `overshoot`.
    Within { overshoot: f64 },
}

/// One of the two segments that meet at a knot, as seen from that knot.
struct Side {
    /// The seconds to the neighbouring knot, which are negative for the earlier one.
    seconds: f64,
    neighbour: Knot,
    bound: Bound,
}

/// Returns the knots with these `times` and `values`.
///
/// `dense` says for each segment whether it is part of a sampled curve. If the first or the last segment is not, the
/// spline is at rest at that end.
pub(super) fn minimum_jerk(times: &[f64], values: &[f64], dense: &[bool]) -> Vec<Knot> {
    let mut knots: Vec<Knot> = (0..times.len()).map(|index| initial_guess(times, values, dense, index)).collect();
    let (bounds, last) = (segment_bounds(times, &knots, dense), times.len() - 1);
    let free_knots = usize::from(!dense[0])..last + usize::from(dense[last - 1]);
    for _ in 0..SWEEPS {
        for index in free_knots.clone() {
            let neighbours = [index.checked_sub(1), (index < last).then_some(index + 1)].into_iter().flatten();
            let sides = neighbours.map(|other| Side {
                seconds: times[other] - times[index],
                neighbour: knots[other],
                bound: bounds[other.min(index)],
            });
            knots[index] = optimal_knot(knots[index].value, sides.collect());
        }
    }
    knots
}

/// Returns the knot that lies on the parabola through this point and the two nearest ones.
fn initial_guess(times: &[f64], values: &[f64], dense: &[bool], index: usize) -> Knot {
    let (value, last) = (values[index], times.len() - 1);
    if last < 2 || (index == 0 && !dense[0]) || (index == last && !dense[last - 1]) {
        return Knot::at_rest(value);
    }
    let middle = index.clamp(1, last - 1);
    let (seconds_before, seconds_after) = (times[middle] - times[middle - 1], times[middle + 1] - times[middle]);
    let slope_before = (values[middle] - values[middle - 1]) / seconds_before;
    let slope_after = (values[middle + 1] - values[middle]) / seconds_after;
    let acceleration = 2.0 * (slope_after - slope_before) / (seconds_before + seconds_after);
    let velocity = slope_before + acceleration * (seconds_before / 2.0 + times[index] - times[middle]);
    Knot { value, velocity, acceleration }
}

/// Returns the coefficients of `(v, a)` in `c1` and in `c2`, for a segment of the signed duration `s`.
fn control_point_coefficients(s: f64) -> [Vector2<f64>; 2] {
    [Vector2::new(s / 5.0, 0.0), Vector2::new(2.0 * s / 5.0, s * s / 20.0)]
}

/// Returns the bound of each segment, given the initial `guess` of the knots.
fn segment_bounds(times: &[f64], guess: &[Knot], dense: &[bool]) -> Vec<Bound> {
    let bound = |segment: usize| {
        let (start, end, duration) = (guess[segment], guess[segment + 1], times[segment + 1] - times[segment]);
        if dense[segment] { dense_bound(start, end, duration) } else { sparse_bound(start, end, duration) }
    };
    let mut bounds: Vec<Bound> = (0..times.len() - 1).map(bound).collect();
    // Equal values are a rest only if they last. Briefly equal samples come from a peak or from rounding.
    let mut first = 0;
    for equal_values in guess.chunk_by(|a, b| a.value == b.value) {
        let last = first + equal_values.len() - 1;
        if times[last] - times[first] >= DENSE_INTERVAL {
            bounds[first..last].fill(Bound::Rest);
        }
        first = last + 1;
    }
    bounds
}

/// Allows the overshoot that a smooth peak needs, and next to none at a corner or a step.
fn dense_bound(start: Knot, end: Knot, duration: f64) -> Bound {
    // A smooth peak curves the same way at both knots. A corner curves at only one, and a step in opposite ways.
    let curves_one_way = start.acceleration * end.acceleration > 0.0;
    let curvature = if curves_one_way { start.acceleration.abs().min(end.acceleration.abs()) } else { 0.0 };
    Bound::Within { overshoot: ROUNDING_ALLOWANCE + PEAK_ALLOWANCE * curvature * duration * duration }
}

/// Splits the rise half way between the guess's two middle control points, so that a monotonic guess stays feasible.
fn sparse_bound(start: Knot, end: Knot, duration: f64) -> Bound {
    let fraction_of_rise = |knot: Knot, s: f64, rise: f64| {
        let c2 = control_point_coefficients(s)[1].dot(&Vector2::new(knot.velocity, knot.acceleration));
        (c2 / rise).clamp(0.0, 1.0)
    };
    let rise = end.value - start.value;
    let split = (fraction_of_rise(start, duration, rise) + 1.0 - fraction_of_rise(end, -duration, -rise)) / 2.0;
    Bound::Monotonic { split: split.clamp(MIN_SPLIT, MAX_SPLIT) }
}

/// Returns the knot at `value` that minimises the squared jerk on its `sides`, with its neighbours held fixed.
fn optimal_knot(value: f64, sides: ArrayVec<Side, 2>) -> Knot {
    // Time is measured in units of the shorter segment, which keeps the problem well scaled.
    let time_unit = sides.iter().map(|side| side.seconds.abs()).fold(f64::MAX, f64::min);
    let (mut hessian, mut linear, mut constraints) = (Matrix2::zeros(), Vector2::zeros(), Constraints::new());
    for Side { seconds, neighbour, bound } in sides {
        // These are the terms in `(v, a)` of the integral of the squared jerk over one quintic segment.
        let (s, rise) = (seconds / time_unit, neighbour.value - value);
        let (v1, a1) = (neighbour.velocity * seconds, neighbour.acceleration * seconds * seconds);
        let weight = s.abs().powi(-5);
        hessian += Matrix2::new(384.0, 72.0 * s, 72.0 * s, 18.0 * s * s) * (s * s * weight);
        let for_velocity = 720.0 * rise - 336.0 * v1 + 48.0 * a1;
        let for_acceleration = s * (120.0 * rise - 48.0 * v1 + 6.0 * a1);
        linear += Vector2::new(for_velocity, for_acceleration) * (s * weight);

        let [c1, c2] = control_point_coefficients(s);
        match bound {
            Bound::Rest => return Knot::at_rest(value),
            Bound::Monotonic { split } => {
                // In the direction of the rise, 0 ≤ c1 ≤ c2 ≤ this knot's fraction of the rise.
                let (sign, fraction) = (rise.signum(), if s > 0.0 { split } else { 1.0 - split });
                constraints.extend([(c1 * -sign, 0.0), ((c1 - c2) * sign, 0.0), (c2 * sign, fraction * rise.abs())]);
            }
            Bound::Within { overshoot } => {
                let (above, below) = (rise.max(0.0) + overshoot, (-rise).max(0.0) + overshoot);
                constraints.extend([(c1, above), (c2, above), (-c1, below), (-c2, below)]);
            }
        }
    }
    let best = quadratic_program::solve(&hessian, linear, &constraints);
    Knot { value, velocity: best.x / time_unit, acceleration: best.y / (time_unit * time_unit) }
}
