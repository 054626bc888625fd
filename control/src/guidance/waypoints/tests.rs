use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::axis::FIT_TOLERANCE;
use super::knots::ROUNDING_ALLOWANCE;
use super::*;
use crate::guidance::derivatives::constant;

/// Fits a path of one axis to pairs of a time and a value.
fn path(points: &[(f64, f64)]) -> Waypoints {
    Waypoints::try_from(points.iter().map(|(t, value)| vec![*t, *value]).collect::<Vec<_>>()).unwrap()
}

/// Returns 201 evenly spaced times, including both ends.
fn between(from: f64, to: f64) -> impl Iterator<Item = f64> {
    (0..=200).map(move |step| from + (to - from) * f64::from(step) / 200.0)
}

#[test]
fn it_rests_between_equal_points_and_moves_straight_to_the_next() {
    let path = path(&[(0.0, 0.0), (20.0, 0.0), (22.0, 2.0), (42.0, 2.0)]);
    assert!(between(-1.0, 19.99).all(|t| path.sample(t, 0) == constant(0.0)));
    assert!(between(22.0, 50.0).all(|t| path.sample(t, 0) == constant(2.0)));
    // The quintic of least jerk from rest to rest peaks at 15/8 of the mean speed.
    assert_eq!(path.sample(21.0, 0)[..3], [1.0, 1.875, 0.0]);
}

#[test]
fn it_does_not_stop_at_points_along_its_way() {
    let path = path(&(0..=20).map(|t| (f64::from(t), 0.5 * f64::from(t))).collect::<Vec<_>>());
    assert!(between(7.0, 13.0).all(|t| (path.sample(t, 0)[1] - 0.5).abs() < 0.005));
}

/// Fits a path to 20 s of `curve`, sampled at `rate` Hz and rounded to this many `decimals`.
fn sampled(rate: f64, decimals: i32, curve: impl Fn(f64) -> f64) -> Waypoints {
    let (times, scale) = ((0..=(20.0 * rate) as u32).map(|index| f64::from(index) / rate), 10_f64.powi(decimals));
    path(&times.map(|t| (t, (curve(t) * scale).round() / scale)).collect::<Vec<_>>())
}

#[test]
fn samples_of_a_smooth_curve_give_back_its_derivatives_even_when_rounded() {
    // These are the allowed errors in m, m/s, m/s² and m/s³. A jerk of 1 m/s³ is a body rate of 0.1 rad/s.
    let (exact, rounded) = ([1e-4, 0.002, 0.02, 0.5], [FIT_TOLERANCE, 0.02, 0.4, 8.0]);
    for (rate, frequency, decimals, max_errors) in [
        (5.0, 2.0, 12, exact),
        (10.0, 3.0, 12, exact),
        (200.0, 3.0, 12, exact),
        (100.0, 2.0, 3, rounded),
        (50.0, 0.003, 3, rounded),
    ] {
        // With this phase, a turning point lies half way between two samples.
        let angle = |t: f64| frequency * (t - 3.0 - 0.5 / rate) + if frequency < 1.0 { 1.0 } else { 0.0 };
        let path = sampled(rate, decimals, |t| angle(t).cos());
        for t in (0..16_000).map(|step| 2.0 + f64::from(step) * 0.001) {
            let (sin, cos) = angle(t).sin_cos();
            for (order, wave) in [cos, -sin, -cos, sin].into_iter().enumerate() {
                let error = path.sample_from_rest(t, 0)[order] - wave * frequency.powi(order as i32);
                assert!(error.abs() < max_errors[order], "order {order} at {t} s and {rate} Hz is off by {error}");
            }
        }
    }
}

#[test]
fn dense_steps_and_corners_are_not_overshot_and_the_path_is_constant_away_from_them() {
    let curves: [fn(f64) -> f64; 3] =
        [|t| f64::from(t > 7.03), |t| (t - 7.03).clamp(0.0, 1.0), |t| (1.0 - (t - 7.0).abs()).max(0.0)];
    for (curve, rate) in curves.into_iter().flat_map(|curve| [5.0, 10.0, 100.0].map(|rate| (curve, rate))) {
        let path = sampled(rate, 12, curve);
        for t in (0..20_000).map(|step| f64::from(step) * 0.001) {
            let [value, ..] = path.sample(t, 0);
            assert!(
                (-FIT_TOLERANCE - ROUNDING_ALLOWANCE..1.0 + FIT_TOLERANCE + ROUNDING_ALLOWANCE).contains(&value),
                "{value} at {t} s and {rate} Hz"
            );
            assert!((5.7..8.4).contains(&t) || path.sample(t, 0) == constant(curve(t)), "at {t} s and {rate} Hz");
        }
        assert!(path.times().iter().all(|t| (path.sample(*t, 0)[0] - curve(*t)).abs() <= FIT_TOLERANCE));
    }
}

#[test]
fn a_curve_that_starts_and_ends_at_speed_is_joined_and_left_smoothly() {
    let path = sampled(20.0, 12, |t| 2.0 * (t + 0.3).sin());
    let at = |t: f64| path.sample_from_rest(t, 0);
    assert_eq!([at(-2.0), at(22.0)].map(|motion| motion[1..] == [0.0; 4]), [true; 2]);
    for t in (0..24_000).map(|step| f64::from(step) * 0.001 - 2.0) {
        let (here, next) = (at(t), at(t + 0.001));
        assert!(here[0].abs() < 2.001 && here[2].abs() < 4.0 && here[3].abs() < 3.0 * RAMP_JERK, "{here:?} at {t}");
        for order in 0..3 {
            let slope = (next[order] - here[order]) / 0.001;
            let (low, high) = (here[order + 1].min(next[order + 1]), here[order + 1].max(next[order + 1]));
            assert!((low - 0.05..high + 0.05).contains(&slope), "order {order} at {t}");
        }
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn any_sparse_path_keeps_within_its_points_and_its_derivatives_agree(
        steps in proptest::collection::vec((-0.6..2.0_f64, prop_oneof![Just(0.0), -3.0..3.0, -0.01..0.01]), 2..12),
    ) {
        let mut last = (0.0, 1.0);
        let next = |(power, rise): &(f64, f64)| {
            let next = (last.0 + 10_f64.powf(*power), last.1 + rise);
            std::mem::replace(&mut last, next)
        };
        let points: Vec<(f64, f64)> = steps.iter().map(next).collect();
        let path = path(&points);
        for pair in points.windows(2) {
            let [(from, first), (to, second)] = [pair[0], pair[1]];
            let (duration, tolerance) = (to - from, 1e-9);
            for t in between(from, to) {
                let [value, velocity, ..] = path.sample(t, 0);
                prop_assert!((first.min(second) - tolerance..=first.max(second) + tolerance).contains(&value), "{value} at {t}");
                prop_assert!(velocity * (second - first) >= -1e-9, "it turns back at {t}");
            }
            // Time is scaled by the segment's duration, so that every derivative has about the size of the rise.
            let (middle, delta) = (from + 0.37 * duration, 1e-7 * duration);
            let [before, here, after] = [-delta, 0.0, delta].map(|offset| path.sample(middle + offset, 0));
            let [arriving, leaving] = [to - 1e-9 * duration, to].map(|t| path.sample(t, 0));
            prop_assert_eq!(leaving[0], second);
            for order in 0..4 {
                let slope = (after[order] - before[order]) / (2.0 * delta);
                prop_assert!((slope - here[order + 1]).abs() * duration.powi(order as i32 + 1) < 0.1);
                prop_assert!(order == 3 || (arriving[order] - leaving[order]).abs() * duration.powi(order as i32) < 1e-4);
            }
        }
    }
}
