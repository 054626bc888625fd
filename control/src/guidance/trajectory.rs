//! Configured references. For a multirotor the axes are x, y and z; for a linear plant, the entries of `r`.

use std::f64::consts::{FRAC_PI_2, TAU};

use anyhow::{Result, ensure};
use serde::Deserialize;

use super::jet::{Jet, mix, sine, still};
use crate::check;

const MAX_PARTS: usize = 1000;

/// Where `position` or `centre` is left out, it is where a multirotor starts, and zero for a linear plant.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub enum Trajectory {
    Hover {
        position: Option<Vec<f64>>,
    },
    /// Level, and anticlockwise from above unless `clockwise`.
    Circle {
        centre: Option<Vec<f64>>,
        radius: f64,
        period: f64,
        #[serde(default)]
        clockwise: bool,
    },
    /// `size` is the amplitude on each axis. The first goes round once in a period, the others twice.
    Figure8 {
        centre: Option<Vec<f64>>,
        size: Vec<f64>,
        period: f64,
    },
    Sinusoids {
        centre: Option<Vec<f64>>,
        waves: Vec<Wave>,
    },
    /// Each of `values` for `hold` seconds, over and over.
    Steps {
        values: Vec<Vec<f64>>,
        hold: f64,
    },
    Waypoints(crate::guidance::waypoints::Waypoints),
    /// One leg after another. The last goes on for ever.
    Sequence(Vec<Leg>),
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Wave {
    #[serde(default)]
    pub axis: usize,
    pub amplitude: f64,
    /// rad/s.
    pub frequency: f64,
    #[serde(default)]
    pub phase: f64,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Leg {
    pub seconds: f64,
    pub trajectory: Trajectory,
}

impl Default for Trajectory {
    fn default() -> Self {
        Self::Hover { position: None }
    }
}

impl Trajectory {
    /// Errors name a key inside the trajectory's table.
    pub fn check(&self, axes: usize) -> Result<()> {
        let point = |key: &str, point: &Option<Vec<f64>>| point.iter().try_for_each(|at| check::vector(key, at, axes));
        let duration = |key: &str, seconds: f64| check::within(key, seconds, 0.01, check::HUGE);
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
                    check::within(&format!("{key}.frequency"), wave.frequency, -1e3, 1e3)?;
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
            Self::Sequence(legs) => {
                for (index, leg) in legs.iter().enumerate() {
                    duration(&format!("sequence[{index}].seconds"), leg.seconds)?;
                    check::under(&format!("sequence[{index}].trajectory"), leg.trajectory.check(axes))?;
                }
                count("sequence", legs.len())
            }
        }
    }

    /// One axis at time `t`. Changes of step or leg take `ease` seconds, and `home` stands in for a missing centre.
    pub fn sample(&self, t: f64, axis: usize, home: f64, ease: f64) -> Jet {
        let around = |centre: &Option<Vec<f64>>, mut jet: Jet| {
            jet[0] += centre.as_ref().map_or(home, |centre| centre[axis]);
            jet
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
                around(centre, sine(size[axis], if axis == 0 { TAU } else { 2.0 * TAU } / period, 0.0, t))
            }
            Self::Sinusoids { centre, waves } => {
                let jets = waves.iter().filter(|wave| wave.axis == axis);
                let jets = jets.map(|wave| sine(wave.amplitude, wave.frequency, wave.phase, t));
                around(centre, jets.fold([0.0; 5], |sum, jet| std::array::from_fn(|n| sum[n] + jet[n])))
            }
            Self::Steps { values, hold } => {
                let step = (t / hold) as usize;
                let [from, to] = [step.saturating_sub(1), step].map(|step| still(values[step % values.len()][axis]));
                mix(from, to, t - step as f64 * hold, ease.min(*hold))
            }
            Self::Waypoints(points) if ease > 0.0 => points.sample_from_rest(t, axis),
            Self::Waypoints(points) => points.sample(t, axis),
            Self::Sequence(legs) => {
                let (mut index, mut since) = (0, t);
                while index + 1 < legs.len() && since >= legs[index].seconds {
                    (index, since) = (index + 1, since - legs[index].seconds);
                }
                let to = legs[index].trajectory.sample(since, axis, home, ease);
                let ease = ease.min(legs[index].seconds);
                match index.checked_sub(1).map(|before| &legs[before]).filter(|_| since < ease) {
                    Some(before) => {
                        mix(before.trajectory.sample(before.seconds + since, axis, home, ease), to, since, ease)
                    }
                    None => to,
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn derivatives_match_finite_differences_through_every_change() {
        let legs = [
            Trajectory::Circle { centre: None, radius: 1.0, period: 5.0, clockwise: true },
            Trajectory::Steps { values: vec![vec![0.0, 1.0], vec![2.0, -1.0]], hold: 3.0 },
            Trajectory::Figure8 { centre: Some(vec![1.0, 1.0]), size: vec![1.0, 0.5], period: 6.0 },
        ];
        let path = Trajectory::Sequence(legs.map(|trajectory| Leg { seconds: 7.0, trajectory }).into());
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
    fn steps_without_easing_are_sharp_and_repeat() {
        let steps = Trajectory::Steps { values: vec![vec![1.0], vec![-1.0]], hold: 2.0 };
        assert_eq!([0.0, 1.99, 2.0, 4.5].map(|t| steps.sample(t, 0, 0.0, 0.0)[0]), [1.0, 1.0, -1.0, 1.0]);
    }
}
