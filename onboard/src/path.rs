//! Measures a configured trajectory, and says why a multirotor must not fly it.
//!
//! The trajectory is sampled through every part. By differential flatness, an acceleration `a` needs the specific
//! thrust `f = a + g·z`. Its size gives the thrust, its direction the tilt, and the jerk across it the body rate. Drag is
//! left out, and so is the way from the take-off to the start of the path.
//!
//! A trajectory without a centre is flown around its *home*, the point where the mission begins. Each position is
//! `fixed + share·home`, so the fence bounds the home, and the path fits if any home is left.

use std::f64::consts::{SQRT_2, TAU};
use std::fmt;

use anyhow::{Result, bail, ensure};
use dmrac_control::dynamics::multirotor::airframe::Airframe;
use dmrac_control::guidance::jet::{EASE, Jet};
use dmrac_control::guidance::trajectory::Trajectory;
use dmrac_control::guidance::waypoints::DENSE;
use dmrac_control::{Config, GRAVITY};
use nalgebra::Vector3;
use serde::Serialize;

/// Samples of one period or one change of step. A sine's peak is then missed by under 0.01%.
const SAMPLES: usize = 512;
/// Waves that never repeat are sampled over this many periods of the slowest, in which their peaks nearly coincide.
const BEATS: f64 = 200.0;
/// The most samples of such waves, and about the most between sparse waypoints. They take a fraction of a second.
const MAX_SAMPLES: usize = 200_000;
/// In a long file, the samples between two sparse waypoints. Dense ones get their share of these.
const LEAST_SAMPLES: usize = 8;
/// A path may pass a wall or the ground by this many metres, so that one whose points lie on it is not refused.
const SLACK: f64 = 0.005;
/// Without a fence, a height over this many metres is taken for millimetres. Aviation rules mostly stop at 120 m.
const MAX_UNFENCED_HEIGHT: f64 = 200.0;
/// Waypoints are too slow only if they also last this many seconds: a flight of 10 minutes, or of 0.6 s in milliseconds.
const LONG: f64 = 600.0;
const AXES: [&str; 3] = ["x", "y", "z"];

/// The extent and the peaks of a trajectory. For a linear plant the axes are the entries of `r`, in their own units.
#[derive(Clone, Debug, Serialize)]
pub struct Survey {
    /// The least and the greatest value on each axis.
    pub extent: Vec<[f64; 2]>,
    /// For each axis, whether those count from the point where the mission begins.
    pub relative: Vec<bool>,
    pub speed: f64,
    pub acceleration: f64,
    /// Only waypoints have an end.
    pub seconds: Option<f64>,
    #[serde(flatten)]
    pub demands: Option<Demands>,
    /// With a fence and a path that has no centre: where the mission may begin, on each axis.
    pub start_within: Option<[[f64; 2]; 3]>,
}

/// The most that a path asks of a multirotor: newtons, radians, and radians a second.
#[derive(Clone, Copy, Debug, Default, Serialize)]
pub struct Demands {
    pub thrust: f64,
    pub tilt: f64,
    pub body_rate: f64,
}

/// Calls `visit` with times up to `until` that show all that `trajectory` does.
fn instants(trajectory: &Trajectory, until: f64, visit: &mut dyn FnMut(f64)) {
    let mut spread = |from: f64, seconds: f64, count: usize| {
        let times = (0..=count).map(|step| from + seconds.min(until - from) * step as f64 / count as f64);
        times.filter(|_| from <= until).for_each(&mut *visit);
    };
    match trajectory {
        Trajectory::Hover { .. } => spread(0.0, 0.0, 1),
        Trajectory::Circle { period, .. } | Trajectory::Figure8 { period, .. } => spread(0.0, *period, SAMPLES),
        Trajectory::Sinusoids { waves, .. } => {
            let periods = waves.iter().map(|wave| TAU / wave.frequency.abs()).filter(|period| period.is_finite());
            // An irrational number of periods keeps the samples from falling on the same few phases.
            spread(0.0, periods.fold(0.0, f64::max) * BEATS * SQRT_2, MAX_SAMPLES);
        }
        Trajectory::Steps { values, hold } => {
            (0..=values.len()).for_each(|step| spread(step as f64 * hold, EASE.min(*hold), SAMPLES))
        }
        Trajectory::Waypoints(points) => {
            let times = points.times();
            for pair in times.windows(2) {
                let (span, share) = (pair[1] - pair[0], MAX_SAMPLES / times.len());
                let least = (LEAST_SAMPLES as f64 * (span / DENSE).min(1.0)).ceil() as usize;
                spread(pair[0], span, share.clamp(least, SAMPLES));
            }
            // The ramps at the ends reach past the points.
            [0.0, times[times.len() - 1]].into_iter().for_each(|end| spread(end - EASE / 2.0, EASE, SAMPLES));
        }
        Trajectory::Sequence(legs) => {
            let mut start = 0.0;
            for (index, leg) in legs.iter().enumerate() {
                let seconds = (until - start).min(if index + 1 < legs.len() { leg.seconds } else { f64::INFINITY });
                if seconds < 0.0 {
                    break;
                }
                let ease = EASE.min(seconds);
                (0..=SAMPLES).for_each(|step| visit(start + ease * step as f64 / SAMPLES as f64));
                instants(&leg.trajectory, seconds, &mut |t| visit(start + t.max(0.0)));
                // A path that repeats may have spent its first period fading in.
                if !matches!(leg.trajectory, Trajectory::Waypoints(_) | Trajectory::Sequence(_)) {
                    instants(&leg.trajectory, seconds - ease, &mut |t| visit(start + ease + t));
                }
                start += leg.seconds;
            }
        }
    }
}

/// Widens `range` to hold `value`.
fn widen(range: &mut [f64; 2], value: f64) {
    *range = [range[0].min(value), range[1].max(value)];
}

const EMPTY: [f64; 2] = [f64::INFINITY, f64::NEG_INFINITY];

impl Survey {
    /// `config` has been checked. `start` is where the mission begins, if that is known.
    pub fn of(config: &Config, trajectory: &Trajectory, start: Option<&[f64]>) -> Result<Self> {
        let (airframe, ease, known): (_, _, Vec<Option<f64>>) = match (&config.multirotor, start) {
            (None, _) => (None, 0.0, vec![Some(0.0); config.vehicle()?.reference_axes()]),
            (Some(airframe), Some(start)) => (Some(airframe), EASE, start.iter().copied().map(Some).collect()),
            (Some(airframe), None) => {
                let height = config.supervisor.ground.map(|ground| ground + config.supervisor.take_off_height);
                (Some(airframe), EASE, vec![None, None, height])
            }
        };
        let fence = config.supervisor.fence().filter(|_| airframe.is_some());

        // An unknown home is put in the middle of any fixed parts of the path.
        let (mut fixed_parts, mut homes) = (vec![EMPTY; known.len()], [[f64::NEG_INFINITY, f64::INFINITY]; 3]);
        instants(trajectory, f64::INFINITY, &mut |t| {
            for axis in (0..known.len()).filter(|axis| known[*axis].is_none()) {
                let [fixed, moved] = [0.0, 1.0].map(|home| trajectory.sample(t, axis, home, ease)[0]);
                match (moved - fixed, fence) {
                    (0.0, _) => widen(&mut fixed_parts[axis], fixed),
                    (share @ 0.5.., Some(fence)) => {
                        let [least, most] = [fence.min[axis], fence.max[axis]].map(|wall| (wall - fixed) / share);
                        homes[axis] = [homes[axis][0].max(least), homes[axis][1].min(most)];
                    }
                    _ => {}
                }
            }
        });
        let relative: Vec<bool> =
            known.iter().zip(&fixed_parts).map(|(home, part)| home.is_none() && *part == EMPTY).collect();
        let home = |axis: usize| {
            let ([least, most], [first, last]) = (fixed_parts[axis], homes.get(axis).copied().unwrap_or(EMPTY));
            known[axis].unwrap_or(if relative[axis] { 0.0 } else { ((least + most) / 2.0).max(first).min(last) })
        };
        let mut survey = Self {
            extent: vec![EMPTY; known.len()],
            relative: relative.clone(),
            speed: 0.0,
            acceleration: 0.0,
            seconds: if let Trajectory::Waypoints(points) = trajectory { points.times().last().copied() } else { None },
            demands: airframe.map(|_| Demands::default()),
            start_within: Some(homes).filter(|homes| homes.as_flattened().iter().any(|bound| bound.is_finite())),
        };
        let mut jets = vec![[0.0; 5]; known.len()];
        instants(trajectory, f64::INFINITY, &mut |t| {
            for (axis, jet) in jets.iter_mut().enumerate() {
                *jet = trajectory.sample(t, axis, home(axis), ease);
            }
            survey.include(&jets, airframe);
        });
        Ok(survey)
    }

    fn include(&mut self, jets: &[Jet], airframe: Option<&Airframe>) {
        self.extent.iter_mut().zip(jets).for_each(|(range, jet)| widen(range, jet[0]));
        let size = |order: usize| jets.iter().map(|jet| jet[order].powi(2)).sum::<f64>().sqrt();
        (self.speed, self.acceleration) = (self.speed.max(size(1)), self.acceleration.max(size(2)));
        if let Some((most, airframe)) = self.demands.as_mut().zip(airframe) {
            let [acceleration, jerk] = [2, 3].map(|order| Vector3::from_fn(|axis, _| jets[axis][order]));
            let force = acceleration + Vector3::z() * GRAVITY;
            most.thrust = most.thrust.max(airframe.mass * force.norm());
            most.tilt = most.tilt.max(force.xy().norm().atan2(force.z));
            most.body_rate = most.body_rate.max(force.cross(&jerk).norm() / force.norm_squared());
        }
    }

    /// [`Self::faults`] as an error, which also shows the path.
    pub fn check(&self, config: &Config, speeds: [f64; 2]) -> Result<()> {
        let Some(faults) = self.faults(config, speeds) else { return Ok(()) };
        bail!(
            "trajectory: this path cannot be flown: {faults}. Check that it is in metres and seconds, and not in \
             millimetres, milliseconds or minutes. Dense waypoints need three decimals and no sharp corners.\n{self}"
        )
    }

    /// Why the multirotor of `config` must not fly this path. `speeds` bounds its greatest speed, in m/s.
    pub fn faults(&self, config: &Config, speeds: [f64; 2]) -> Option<String> {
        let (airframe, Demands { thrust, tilt, body_rate }) = config.multirotor.as_ref().zip(self.demands)?;
        let mut faults = self.misplacements(config);
        for (needed, limit, unit, key) in [
            (thrust, airframe.max_thrust, "N of thrust", "multirotor.max_thrust"),
            (tilt, airframe.max_tilt, "rad of tilt", "multirotor.max_tilt"),
            (body_rate, airframe.max_body_rate, "rad/s of body rate", "multirotor.max_body_rate"),
            (self.speed, speeds[1], "m/s", "onboard.path_speeds[1]"),
        ] {
            faults.extend((needed > limit).then(|| format!("it needs {needed:.2} {unit}, and {key} is {limit}")));
        }
        if let Some(seconds) =
            self.seconds.filter(|seconds| *seconds > LONG && self.speed > 0.0 && self.speed < speeds[0])
        {
            let least = speeds[0];
            faults.push(format!("it lasts {seconds:.0} s and never reaches onboard.path_speeds[0], {least} m/s"));
        }
        (!faults.is_empty()).then(|| faults.join("; "))
    }

    /// How the path leaves the fence, or the space above the ground.
    fn misplacements(&self, config: &Config) -> Vec<String> {
        let (mut faults, fence) = (Vec::new(), config.supervisor.fence());
        for (axis, fence) in (0..3).filter_map(|axis| Some((axis, fence?))) {
            let (name, [least, most], [min, max]) = (AXES[axis], self.extent[axis], [fence.min[axis], fence.max[axis]]);
            if self.relative[axis] && most - least > max - min + SLACK {
                faults.push(format!(
                    "it spans {:.2} m in {name}, and supervisor.fence only {}",
                    most - least,
                    max - min
                ));
            } else if !self.relative[axis] && (least < min - SLACK || most > max + SLACK) {
                faults.push(format!(
                    "{name} runs from {least:.2} to {most:.2} m, and supervisor.fence from {min} to {max}"
                ));
            }
        }
        let [lowest, highest] = self.extent[2];
        if let Some(ground) = config.supervisor.ground.filter(|ground| lowest < ground - SLACK) {
            faults.push(format!("z goes down to {lowest:.2} m, below supervisor.ground at {ground}; z must point up"));
        }
        if config.supervisor.ground.is_some()
            && self.seconds.is_none()
            && faults.iter().any(|fault| fault.starts_with('z'))
        {
            faults.push("without a centre, it is flown at supervisor.take_off_height above the ground".into());
        }
        let ground = config.supervisor.ground.unwrap_or(0.0);
        if fence.is_none() && (highest - ground).max(ground - lowest) > MAX_UNFENCED_HEIGHT {
            faults.push(format!("z goes beyond {MAX_UNFENCED_HEIGHT} m, which needs a supervisor.fence that holds it"));
        }
        faults
    }
}

/// Refuses a range of speeds that is not one.
pub(crate) fn check_speeds([least, most]: [f64; 2]) -> Result<()> {
    ensure!(least >= 0.0 && most > least, "onboard.path_speeds: must be a least and a greater speed, in m/s");
    Ok(())
}

impl fmt::Display for Survey {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let metres = if self.demands.is_some() { " m" } else { " " };
        // Adding zero turns a rounded -0.00 into 0.00.
        let range =
            |range: [f64; 2]| range.map(|end| format!("{:.2}", (end * 100.0).round() / 100.0 + 0.0)).join(" to ");
        let axis = |axis: usize| {
            let name = if self.demands.is_some() { AXES[axis].into() } else { format!("r{axis}") };
            let origin = if self.relative[axis] { " from the start" } else { "" };
            format!("{name} {}{}{origin}", range(self.extent[axis]), metres.trim_end())
        };
        writeln!(out, "  extent        {}", (0..self.extent.len()).map(axis).collect::<Vec<_>>().join(", "))?;
        let jumps = if self.demands.is_none() && self.seconds.is_none() { ", apart from any steps" } else { "" };
        writeln!(out, "  speed         up to {:.3}{metres}/s{jumps}", self.speed)?;
        write!(out, "  acceleration  up to {:.3}{metres}/s²", self.acceleration)?;
        if let Some(seconds) = self.seconds {
            write!(out, "\n  duration      {seconds:.1} s")?;
        }
        if let Some(Demands { thrust, tilt, body_rate }) = self.demands {
            write!(
                out,
                "\n  needs         {thrust:.2} N of thrust, {tilt:.2} rad of tilt, {body_rate:.2} rad/s of body rate"
            )?;
        }
        if let Some(homes) = self.start_within.filter(|homes| homes.iter().all(|[least, most]| least <= most)) {
            let bounded = AXES.iter().zip(homes).filter(|(_, home)| home[0].is_finite());
            let ranges: Vec<String> = bounded.map(|(name, home)| format!("{name} {} m", range(home))).collect();
            write!(out, "\n  fits the fence from a start at {}", ranges.join(", "))?;
        }
        Ok(())
    }
}
