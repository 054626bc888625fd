//! Chooses the velocity and the acceleration at each waypoint: those of least squared jerk that keep the path in bounds.
//!
//! A quintic lies within its six Bézier control points, and is monotone if they are. Seen from a knot with velocity `v`
//! and acceleration `a`, along a segment of `s` seconds (negative towards the past), the next two are offset by
//!
//! ```text
//! c1 = v·s/5        c2 = 2·v·s/5 + a·s²/20
//! ```
//!
//! So bounds on them are linear in `(v, a)`, and involve no other knot. The integral of the squared jerk is quadratic.
//! Gauss–Seidel sweeps minimise it one knot at a time. Every sweep leaves a path that is smooth and in bounds, so a
//! fixed number of them serves, and the time is linear in the number of points.

use arrayvec::ArrayVec;
use nalgebra::{Matrix2, Vector2};

use super::DENSE;

/// The slowest error shrinks by about a fifth in each sweep, so this many leave under 1% of the first guess's error.
const SWEEPS: usize = 24;
/// Between dense samples, the path may always pass them by this many metres, which is their likely rounding.
pub(super) const ROUNDING: f64 = 0.001;
/// A parabola of acceleration `a` that turns between two knots `h` apart has control points up to `0.15·a·h²` beyond
/// them. This factor leaves room for a turn that is sharper at its middle than at the knots.
const TURN: f64 = 0.3;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) struct Knot {
    pub value: f64,
    pub velocity: f64,
    pub acceleration: f64,
}

/// What the path may do between two points.
#[derive(Clone, Copy)]
enum Bound {
    Rest,
    /// The first three control points make at most this share of the rise, and the last three at most the remainder.
    Monotone(f64),
    /// It stays within this distance of the two values' range.
    Within(f64),
}

/// Half-planes `normal · x ≤ limit`, each of which holds the origin.
type Polygon = ArrayVec<(Vector2<f64>, f64), 8>;

/// `dense` says for each segment whether it is part of a sampled curve. An end of the path that is not is at rest.
pub(super) fn knots(times: &[f64], values: &[f64], dense: &[bool]) -> Vec<Knot> {
    let mut knots: Vec<Knot> = (0..times.len()).map(|at| parabola(times, values, dense, at)).collect();
    let (bounds, last) = (bounds(times, &knots, dense), times.len() - 1);
    for _ in 0..SWEEPS {
        for at in usize::from(!dense[0])..last + usize::from(dense[last - 1]) {
            let others = [at.checked_sub(1), (at < last).then_some(at + 1)].into_iter().flatten();
            let sides = others.map(|other| (times[other] - times[at], knots[other], bounds[other.min(at)]));
            knots[at] = smoothest(knots[at].value, sides.collect());
        }
    }
    knots
}

/// The first guess: the parabola through a point and its nearest two.
fn parabola(times: &[f64], values: &[f64], dense: &[bool], at: usize) -> Knot {
    let (value, last) = (values[at], times.len() - 1);
    if last < 2 || (at == 0 && !dense[0]) || (at == last && !dense[last - 1]) {
        return Knot { value, ..Knot::default() };
    }
    let middle = at.clamp(1, last - 1);
    let (back, ahead) = (times[middle] - times[middle - 1], times[middle + 1] - times[middle]);
    let (before, after) = ((values[middle] - values[middle - 1]) / back, (values[middle + 1] - values[middle]) / ahead);
    let acceleration = 2.0 * (after - before) / (back + ahead);
    Knot { value, velocity: before + acceleration * (back / 2.0 + times[at] - times[middle]), acceleration }
}

/// The coefficients of `(v, a)` in the offsets `c1` and `c2`.
fn control_points(span: f64) -> [Vector2<f64>; 2] {
    [Vector2::new(span / 5.0, 0.0), Vector2::new(2.0 * span / 5.0, span * span / 20.0)]
}

/// One for each segment.
fn bounds(times: &[f64], guess: &[Knot], dense: &[bool]) -> Vec<Bound> {
    let bound = |from: usize| {
        let (span, rise) = (times[from + 1] - times[from], guess[from + 1].value - guess[from].value);
        if dense[from] {
            // A smooth turn bends the same way at both knots. A corner bends at one, and a step in opposite ways.
            let (first, second) = (guess[from].acceleration, guess[from + 1].acceleration);
            let bend = if first * second > 0.0 { first.abs().min(second.abs()) } else { 0.0 };
            return Bound::Within(ROUNDING + TURN * bend * span * span);
        }
        // The two halves meet where the guess has them meet, so a guess that is monotone is not cut.
        let share = |knot: Knot, span: f64, rise: f64| {
            (control_points(span)[1].dot(&Vector2::new(knot.velocity, knot.acceleration)) / rise).clamp(0.0, 1.0)
        };
        let meeting = (share(guess[from], span, rise) + 1.0 - share(guess[from + 1], -span, -rise)) / 2.0;
        Bound::Monotone(meeting.clamp(0.1, 0.9))
    };
    let mut bounds: Vec<Bound> = (0..times.len() - 1).map(bound).collect();
    // Equal values for a shorter time than `DENSE` are a turning point or rounding, and no rest.
    let mut first = 0;
    for equal in guess.chunk_by(|a, b| a.value == b.value) {
        let last = first + equal.len() - 1;
        if times[last] - times[first] >= DENSE {
            bounds[first..last].fill(Bound::Rest);
        }
        first = last + 1;
    }
    bounds
}

/// The knot at `value` with the least jerk on its sides. Each has the seconds to the neighbour, that knot, and the bound
/// between them.
fn smoothest(value: f64, sides: ArrayVec<(f64, Knot, Bound), 2>) -> Knot {
    // Time counts in the shorter span, which keeps the numbers near one.
    let unit = sides.iter().map(|side| side.0.abs()).fold(f64::MAX, f64::min);
    let (mut hessian, mut pull, mut polygon) = (Matrix2::zeros(), Vector2::zeros(), Polygon::new());
    for (seconds, other, bound) in sides {
        let (s, rise) = (seconds / unit, other.value - value);
        let (v, a) = (other.velocity * seconds, other.acceleration * seconds * seconds);
        let weight = s.abs().powi(-5);
        hessian += Matrix2::new(384.0, 72.0 * s, 72.0 * s, 18.0 * s * s) * (s * s * weight);
        pull +=
            Vector2::new(720.0 * rise - 336.0 * v + 48.0 * a, s * (120.0 * rise - 48.0 * v + 6.0 * a)) * (s * weight);
        let [c1, c2] = control_points(s);
        match bound {
            Bound::Rest => return Knot { value, ..Knot::default() },
            Bound::Monotone(meeting) => {
                let (sign, share) = (rise.signum(), if s > 0.0 { meeting } else { 1.0 - meeting });
                polygon.extend([(c1 * -sign, 0.0), ((c1 - c2) * sign, 0.0), (c2 * sign, share * rise.abs())]);
            }
            Bound::Within(overshoot) => {
                let (above, below) = (rise.max(0.0) + overshoot, (-rise).max(0.0) + overshoot);
                polygon.extend([(c1, above), (c2, above), (-c1, below), (-c2, below)]);
            }
        }
    }
    let best = minimum(&hessian, pull, &polygon);
    Knot { value, velocity: best.x / unit, acceleration: best.y / (unit * unit) }
}

/// The point of `polygon` at which `x'·hessian·x / 2 - pull·x` is least: the free minimum, or else a point on an edge.
fn minimum(hessian: &Matrix2<f64>, pull: Vector2<f64>, polygon: &Polygon) -> Vector2<f64> {
    let free = hessian.try_inverse().map(|inverse| inverse * pull);
    if let Some(free) = free.filter(|free| polygon.iter().all(|(normal, limit)| normal.dot(free) <= *limit)) {
        return free;
    }
    let on_edge = |edge: usize| {
        let (normal, limit) = polygon[edge];
        let (foot, along) = (normal * (limit / normal.norm_squared()), Vector2::new(-normal.y, normal.x));
        let (mut least, mut most) = (f64::MIN, f64::MAX);
        for (_, (normal, limit)) in polygon.iter().enumerate().filter(|(other, _)| *other != edge) {
            let (slope, room) = (normal.dot(&along), limit - normal.dot(&foot));
            if slope > 0.0 {
                most = most.min(room / slope);
            } else if slope < 0.0 {
                least = least.max(room / slope);
            } else if room < 0.0 {
                return None;
            }
        }
        let step = along.dot(&(pull - hessian * foot)) / along.dot(&(hessian * along));
        (least <= most).then(|| foot + along * step.clamp(least, most))
    };
    let cost = |x: &Vector2<f64>| x.dot(&(hessian * x / 2.0 - pull));
    (0..polygon.len())
        .filter_map(on_edge)
        .fold(Vector2::zeros(), |best, x| if cost(&x) < cost(&best) { x } else { best })
}
