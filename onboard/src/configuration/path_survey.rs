//! Measures a configured trajectory, and finds the reasons why a multirotor could not fly it.
//!
//! The trajectory is sampled over all its parts. By differential flatness, an acceleration `a` needs the specific
//! thrust `f = a + g·z`. The norm of `f` gives the thrust, its direction gives the tilt, and the jerk perpendicular to
//! it gives the body rate. Drag is ignored, and so is the transfer from the take-off point to the start of the path.
//!
//! A trajectory without a centre is flown around its *home*, the point where the mission begins, which is not known in
//! advance. Each position has the form `fixed + share·home`. So each sample, together with the fence, bounds the home,
//! and the path fits the fence if some home meets all those bounds.

use std::fmt;

use anyhow::{Result, bail};
use dmrac_control::dynamics::multirotor::airframe::Airframe;
use dmrac_control::guidance::derivatives::{Derivatives, TRANSITION_SECONDS};
use dmrac_control::guidance::trajectory::Trajectory;
use dmrac_control::{Config, GRAVITY};
use nalgebra::Vector3;
use serde::Serialize;

use super::path_sampling::visit_sample_times;

/// A path may cross the fence or the ground by this many metres, so that rounding does not refuse points that lie on
/// it.
const BOUNDARY_TOLERANCE: f64 = 0.005;
/// Without a fence, a height above this many metres is taken to be in millimetres. Aviation rules mostly stop at 120 m.
const MAX_UNFENCED_HEIGHT: f64 = 200.0;
/// Slow waypoints are refused only if they also last longer than this many seconds. Any path of over 0.6 s does, if its
/// times were given in milliseconds.
const LONG_FLIGHT_SECONDS: f64 = 600.0;
const AXES: [&str; 3] = ["x", "y", "z"];

/// The extent and the peak values of a trajectory. For a linear plant, the axes are the entries of `r`, in their own
/// units.
#[derive(Clone, Debug, Serialize)]
pub struct PathSurvey {
    /// The minimum and the maximum on each axis.
    pub extent: Vec<[f64; 2]>,
    /// For each axis, whether the extent is relative to the point where the mission begins.
    pub relative: Vec<bool>,
    pub speed: f64,
    pub acceleration: f64,
    /// The duration. Only a list of waypoints has one.
    pub seconds: Option<f64>,
    #[serde(flatten)]
    pub demands: Option<Demands>,
    /// If there is a fence and the path has no centre: the range on each axis in which the mission may begin.
    pub start_within: Option<[[f64; 2]; 3]>,
}

/// The peak thrust (N), tilt (rad) and body rate (rad/s) that a path needs.
#[derive(Clone, Copy, Debug, Default, Serialize)]
pub struct Demands {
    pub thrust: f64,
    pub tilt: f64,
    pub body_rate: f64,
}

/// Widens `range` to include `value`.
fn widen(range: &mut [f64; 2], value: f64) {
    *range = [range[0].min(value), range[1].max(value)];
}

const EMPTY: [f64; 2] = [f64::INFINITY, f64::NEG_INFINITY];

impl PathSurvey {
    /// `config` must have passed its checks. `start` is where the mission begins, if that is known.
    pub fn of(config: &Config, trajectory: &Trajectory, start: Option<&[f64]>) -> Result<Self> {
        let (airframe, ease, known): (_, _, Vec<Option<f64>>) = match (&config.multirotor, start) {
            (None, _) => (None, 0.0, vec![Some(0.0); config.vehicle()?.reference_axes()]),
            (Some(airframe), Some(start)) => {
                (Some(airframe), TRANSITION_SECONDS, start.iter().copied().map(Some).collect())
            }
            (Some(airframe), None) => {
                let height = config.supervisor.ground.map(|ground| ground + config.supervisor.take_off_height);
                (Some(airframe), TRANSITION_SECONDS, vec![None, None, height])
            }
        };
        let fence = config.supervisor.fence().filter(|_| airframe.is_some());

        // If the path also has fixed parts, an unknown home is assumed to lie in their middle.
        let (mut fixed_parts, mut home_ranges) = (vec![EMPTY; known.len()], [[f64::NEG_INFINITY, f64::INFINITY]; 3]);
        visit_sample_times(trajectory, f64::INFINITY, &mut |t| {
            for axis in (0..known.len()).filter(|axis| known[*axis].is_none()) {
                let [fixed, moved] = [0.0, 1.0].map(|home| trajectory.sample(t, axis, home, ease)[0]);
                match (moved - fixed, fence) {
                    (0.0, _) => widen(&mut fixed_parts[axis], fixed),
                    (share @ 0.5.., Some(fence)) => {
                        let [least, most] = [fence.min[axis], fence.max[axis]].map(|wall| (wall - fixed) / share);
                        home_ranges[axis] = [home_ranges[axis][0].max(least), home_ranges[axis][1].min(most)];
                    }
                    _ => {}
                }
            }
        });
        let relative: Vec<bool> =
            known.iter().zip(&fixed_parts).map(|(home, part)| home.is_none() && *part == EMPTY).collect();
        let home = |axis: usize| {
            let ([least, most], [first, last]) = (fixed_parts[axis], home_ranges.get(axis).copied().unwrap_or(EMPTY));
            known[axis].unwrap_or(if relative[axis] { 0.0 } else { ((least + most) / 2.0).max(first).min(last) })
        };
        let mut survey = Self {
            extent: vec![EMPTY; known.len()],
            relative: relative.clone(),
            speed: 0.0,
            acceleration: 0.0,
            seconds: if let Trajectory::Waypoints(points) = trajectory { points.times().last().copied() } else { None },
            demands: airframe.map(|_| Demands::default()),
            start_within: Some(home_ranges)
                .filter(|home_ranges| home_ranges.as_flattened().iter().any(|bound| bound.is_finite())),
        };
        let mut axes_motion = vec![[0.0; 5]; known.len()];
        visit_sample_times(trajectory, f64::INFINITY, &mut |t| {
            for (axis, derivatives) in axes_motion.iter_mut().enumerate() {
                *derivatives = trajectory.sample(t, axis, home(axis), ease);
            }
            survey.include(&axes_motion, airframe);
        });
        Ok(survey)
    }

    fn include(&mut self, axes_motion: &[Derivatives], airframe: Option<&Airframe>) {
        self.extent.iter_mut().zip(axes_motion).for_each(|(range, derivatives)| widen(range, derivatives[0]));
        let size = |order: usize| axes_motion.iter().map(|derivatives| derivatives[order].powi(2)).sum::<f64>().sqrt();
        (self.speed, self.acceleration) = (self.speed.max(size(1)), self.acceleration.max(size(2)));
        if let Some((most, airframe)) = self.demands.as_mut().zip(airframe) {
            let [acceleration, jerk] = [2, 3].map(|order| Vector3::from_fn(|axis, _| axes_motion[axis][order]));
            let force = acceleration + Vector3::z() * GRAVITY;
            most.thrust = most.thrust.max(airframe.mass * force.norm());
            most.tilt = most.tilt.max(force.xy().norm().atan2(force.z));
            most.body_rate = most.body_rate.max(force.cross(&jerk).norm() / force.norm_squared());
        }
    }

    /// Turns [`Self::faults`] into an error, which also describes the path.
    pub fn check(&self, config: &Config, speeds: [f64; 2]) -> Result<()> {
        let Some(faults) = self.faults(config, speeds) else { return Ok(()) };
        bail!(
            "trajectory: this path cannot be flown: {faults}. Check that it is in metres and seconds, and not in \
             millimetres, milliseconds or minutes. Dense waypoints need three decimals and no sharp corners.\n{self}"
        )
    }

    /// Why the multirotor of `config` must not fly this path, if there is a reason. `speeds` is the plausible range of
    /// the top speed, m/s.
    pub fn faults(&self, config: &Config, speeds: [f64; 2]) -> Option<String> {
        let (airframe, Demands { thrust, tilt, body_rate }) = config.multirotor.as_ref().zip(self.demands)?;
        let mut faults = self.boundary_violations(config);
        for (needed, limit, unit, key) in [
            (thrust, airframe.max_thrust, "N of thrust", "multirotor.max_thrust"),
            (tilt, airframe.max_tilt, "rad of tilt", "multirotor.max_tilt"),
            (body_rate, airframe.max_body_rate, "rad/s of body rate", "multirotor.max_body_rate"),
            (self.speed, speeds[1], "m/s", "onboard.path_speeds[1]"),
        ] {
            faults.extend((needed > limit).then(|| format!("it needs {needed:.2} {unit}, and {key} is {limit}")));
        }
        if let Some(seconds) =
            self.seconds.filter(|seconds| *seconds > LONG_FLIGHT_SECONDS && self.speed > 0.0 && self.speed < speeds[0])
        {
            let least = speeds[0];
            faults.push(format!("it lasts {seconds:.0} s and never reaches onboard.path_speeds[0], {least} m/s"));
        }
        (!faults.is_empty()).then(|| faults.join("; "))
    }

    /// Describes each way in which the path leaves the fence or goes below the ground.
    fn boundary_violations(&self, config: &Config) -> Vec<String> {
        let (mut faults, fence) = (Vec::new(), config.supervisor.fence());
        for (axis, fence) in (0..3).filter_map(|axis| Some((axis, fence?))) {
            let (name, [least, most], [min, max]) = (AXES[axis], self.extent[axis], [fence.min[axis], fence.max[axis]]);
            if self.relative[axis] && most - least > max - min + BOUNDARY_TOLERANCE {
                faults.push(format!(
                    "it spans {:.2} m in {name}, and supervisor.fence only {}",
                    most - least,
                    max - min
                ));
            } else if !self.relative[axis] && (least < min - BOUNDARY_TOLERANCE || most > max + BOUNDARY_TOLERANCE) {
                faults.push(format!(
                    "{name} runs from {least:.2} to {most:.2} m, and supervisor.fence from {min} to {max}"
                ));
            }
        }
        let [lowest, highest] = self.extent[2];
        if let Some(ground) = config.supervisor.ground.filter(|ground| lowest < ground - BOUNDARY_TOLERANCE) {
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

impl fmt::Display for PathSurvey {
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
        if let Some(home_ranges) =
            self.start_within.filter(|home_ranges| home_ranges.iter().all(|[least, most]| least <= most))
        {
            let bounded = AXES.iter().zip(home_ranges).filter(|(_, home)| home[0].is_finite());
            let ranges: Vec<String> = bounded.map(|(name, home)| format!("{name} {} m", range(home))).collect();
            write!(out, "\n  fits the fence from a start at {}", ranges.join(", "))?;
        }
        Ok(())
    }
}
