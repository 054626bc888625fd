//! The `[trajectory]` table: references that are defined in the configuration, as functions of time.
//!
//! A trajectory is evaluated one axis at a time. For a multirotor the axes are x, y and z, in metres. For a linear
//! plant they are the entries of the reference command `r`.

use std::f64::consts::{FRAC_PI_2, TAU};

use anyhow::{Result, ensure};
use serde::Deserialize;

use super::derivatives::{Derivatives, constant, sine, transition};
use crate::check;

/// The most waves, steps or segments in one trajectory. It bounds the computation in one tick.
const MAX_PARTS: usize = 1000;
/// The shortest period, step or segment, in seconds. It is one tick at 100 Hz.
const MIN_SECONDS: f64 = 0.01;
/// The highest frequency of a wave, in rad/s. It keeps the fourth derivative far from overflow.
const MAX_FREQUENCY: f64 = 1e3;

/// A reference as a function of time.
///
/// If `position` or `centre` is left out, a multirotor uses the point where its mission starts, and a linear plant
/// zero.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub enum Trajectory {
    /// A constant reference.
    Hover { position: Option<Vec<f64>> },
    /// A circle in the first two axes, once in `period` seconds. From above it is anticlockwise unless `clockwise`.
    Circle {
        centre: Option<Vec<f64>>,
        radius: f64,
        period: f64,
        #[serde(default)]
        clockwise: bool,
    },
    /// A figure of eight, with the amplitude `size` on each axis. In `period` seconds the first axis completes one
    /// cycle, and the others two.
    Figure8 { centre: Option<Vec<f64>>, size: Vec<f64>, period: f64 },
    /// A sum of sine waves.
    Sinusoids { centre: Option<Vec<f64>>, waves: Vec<Wave> },
    /// Each row of `values` in turn for `hold` seconds, repeated for ever.
    Steps { values: Vec<Vec<f64>>, hold: f64 },
    /// A smooth path through timed points.
    Waypoints(crate::guidance::waypoints::Waypoints),
    /// Several trajectories, one after another. The last one continues for ever.
    Sequence(Vec<Segment>),
}

/// The term `amplitude · sin(frequency·t + phase)` on one axis.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Wave {
    /// The index of the axis, from 0.
    #[serde(default)]
    pub axis: usize,
    /// The amplitude, in the axis's unit.
    pub amplitude: f64,
    /// The angular frequency, in rad/s.
    pub frequency: f64,
    /// The phase at time zero, in radians.
    #[serde(default)]
    pub phase: f64,
}

/// One part of a [`Trajectory::Sequence`].
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Segment {
    /// How long the segment lasts.
    pub seconds: f64,
    /// What is flown. Its time starts at zero when the segment begins.
    pub trajectory: Trajectory,
}

impl Default for Trajectory {
    fn default() -> Self {
        Self::Hover { position: None }
    }
}

impl Trajectory {
    /// Checks the trajectory for a reference with this many `axes`. An error names its key without the table's name.
    pub fn check(&self, axes: usize) -> Result<()> {
        let point = |key: &str, point: &Option<Vec<f64>>| point.iter().try_for_each(|at| check::vector(key, at, axes));
        let duration = |key: &str, seconds: f64| check::within(key, seconds, MIN_SECONDS, check::HUGE);
        let count =
            |key: &str, len: usize| check::within(&format!("{key} (its length)"), len as f64, 1.0, MAX_PARTS as f64);
        match self {
            Self::Hover { position } => point("hover.position", position),
            Self::Circle { centre, radius, period, .. } => {
                ensure!(axes >= 2, "circle: needs two axes, and the reference has {axes}");
                check::positive("circle.radius", *radius)?;
                duration("circle.period", *period).and(point("circle.centre", centre))
            }
            Self::Figure8 { centre, size, period } => {
                check::vector("figure8.size", size, axes)?;
                duration("figure8.period", *period).and(point("figure8.centre", centre))
            }
            Self::Sinusoids { centre, waves } => {
                for (index, wave) in waves.iter().enumerate() {
                    let key = format!("sinusoids.waves[{index}]");
                    ensure!(wave.axis < axes, "{key}.axis: must be below {axes}, not {}", wave.axis);
                    check::bounded(&key, &[wave.amplitude, wave.phase])?;
                    check::within(&format!("{key}.frequency"), wave.frequency, -MAX_FREQUENCY, MAX_FREQUENCY)?;
                }
                count("sinusoids.waves", waves.len()).and(point("sinusoids.centre", centre))
            }
            Self::Steps { values, hold } => {
                count("steps.values", values.len())?;
                check::matrix("steps.values", values, values.len(), Some(axes))?;
                duration("steps.hold", *hold)
            }
            Self::Waypoints(points) => {
                ensure!(
                    points.axes() == axes,
                    "waypoints: needs a time and {axes} values in each row, not {}",
                    points.axes()
                );
                Ok(())
            }
            Self::Sequence(segments) => {
                for (index, segment) in segments.iter().enumerate() {
                    duration(&format!("sequence[{index}].seconds"), segment.seconds)?;
                    check::under(&format!("sequence[{index}].trajectory"), segment.trajectory.check(axes))?;
                }
                count("sequence", segments.len())
            }
        }
    }

    /// Returns the value and the derivatives of one axis at the time `t`, in seconds.
    ///
    /// `default_centre` is this axis's centre if none is configured. A change from one step or segment to the next
    /// takes `transition_seconds`. If that is zero, changes are instant, and waypoints may start and end in motion.
    pub fn sample(&self, t: f64, axis: usize, default_centre: f64, transition_seconds: f64) -> Derivatives {
        let around = |centre: &Option<Vec<f64>>, mut motion: Derivatives| {
            motion[0] += centre.as_ref().map_or(default_centre, |centre| centre[axis]);
            motion
        };
        match self {
            Self::Hover { position } => around(position, [0.0; 5]),
            Self::Circle { centre, radius, period, clockwise } => {
                let (amplitude, phase) = match axis {
                    0 => (*radius, FRAC_PI_2),
                    1 => (if *clockwise { -radius } else { *radius }, 0.0),
                    _ => (0.0, 0.0),
                };
                around(centre, sine(amplitude, TAU / period, phase, t))
            }
            Self::Figure8 { centre, size, period } => {
                let angle_per_period = if axis == 0 { TAU } else { 2.0 * TAU };
                around(centre, sine(size[axis], angle_per_period / period, 0.0, t))
            }
            Self::Sinusoids { centre, waves } => {
                let on_axis = waves.iter().filter(|wave| wave.axis == axis);
                let terms = on_axis.map(|wave| sine(wave.amplitude, wave.frequency, wave.phase, t));
                around(centre, terms.fold([0.0; 5], |sum, term| std::array::from_fn(|n| sum[n] + term[n])))
            }
            Self::Steps { values, hold } => {
                let step = (t / hold) as usize;
                let value = |step: usize| constant(values[step % values.len()][axis]);
                let elapsed = t - step as f64 * hold;
                transition(value(step.saturating_sub(1)), value(step), elapsed, transition_seconds.min(*hold))
            }
            Self::Waypoints(points) if transition_seconds > 0.0 => points.sample_from_rest(t, axis),
            Self::Waypoints(points) => points.sample(t, axis),
            Self::Sequence(segments) => sample_sequence(segments, t, axis, default_centre, transition_seconds),
        }
    }
}

/// Implements [`Trajectory::sample`] for a sequence. During a transition, the previous segment runs on past its end.
fn sample_sequence(
    segments: &[Segment],
    t: f64,
    axis: usize,
    default_centre: f64,
    transition_seconds: f64,
) -> Derivatives {
    let (mut index, mut elapsed) = (0, t);
    while index + 1 < segments.len() && elapsed >= segments[index].seconds {
        (index, elapsed) = (index + 1, elapsed - segments[index].seconds);
    }
    let current = segments[index].trajectory.sample(elapsed, axis, default_centre, transition_seconds);
    let duration = transition_seconds.min(segments[index].seconds);
    if index > 0 && elapsed < duration {
        let Segment { seconds, trajectory } = &segments[index - 1];
        transition(trajectory.sample(seconds + elapsed, axis, default_centre, duration), current, elapsed, duration)
    } else {
        current
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn derivatives_match_finite_differences_through_every_transition() {
        let parts = [
            Trajectory::Circle { centre: None, radius: 1.0, period: 5.0, clockwise: true },
            Trajectory::Steps { values: vec![vec![0.0, 1.0], vec![2.0, -1.0]], hold: 3.0 },
            Trajectory::Figure8 { centre: Some(vec![1.0, 1.0]), size: vec![1.0, 0.5], period: 6.0 },
        ];
        let path = Trajectory::Sequence(parts.map(|trajectory| Segment { seconds: 7.0, trajectory }).into());
        path.check(2).unwrap();
        for (step, axis) in (1..2500).flat_map(|step| [(step, 0), (step, 1)]) {
            let at = |offset: f64| path.sample(f64::from(step) * 0.01 + offset, axis, 0.5, 2.0);
            let (before, here, after) = (at(-1e-6), at(0.0), at(1e-6));
            for n in 0..4 {
                assert!(((after[n] - before[n]) / 2e-6 - here[n + 1]).abs() < 2e-3, "order {n} at step {step}");
            }
        }
    }

    #[test]
    fn steps_without_transitions_are_sharp_and_repeat() {
        let steps = Trajectory::Steps { values: vec![vec![1.0], vec![-1.0]], hold: 2.0 };
        assert_eq!([0.0, 1.99, 2.0, 4.5].map(|t| steps.sample(t, 0, 0.0, 0.0)[0]), [1.0, 1.0, -1.0, 1.0]);
    }
}
