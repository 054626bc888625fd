//! Reads a multirotor's track, which is its recorded motion and thrust commands, and turns that into the observations
//! that a controller would have made.

use std::collections::VecDeque;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use dmrac_control::adaptation::model::Calibration;
use dmrac_control::adaptation::spec::Labels;
use dmrac_control::dynamics::actuator::Lag;
use dmrac_control::signal::{Observation, zeros};
use dmrac_control::{GRAVITY, Input, Spec};
use dmrac_onboard::log::Reader;
use dmrac_settings::sheet::Sheet;
use nalgebra::{UnitQuaternion, Vector3};

use super::Columns;

/// Rows that are further apart than this many seconds have a gap between them, and a command is held for no longer. It
/// just admits files that were recorded at 10 Hz.
const MAX_GAP: f64 = 0.11;
/// A position that departs from constant velocity by more than this many metres in one row is a glitch of the tracker.
/// At 100 Hz, a real one would take an acceleration of 100 g.
const MAX_JUMP: f64 = 0.1;
/// The thrust axis must point up by at least this much on average, which is a tilt of 60°.
const MIN_UPWARD: f64 = 0.5;
/// The mean squared difference between the given velocity and the position's derivative may be this fraction of their
/// mean square, plus an allowance for noise in m²/s². A wrong unit or frame gives a larger difference.
const MAX_VELOCITY_MISMATCH: f64 = 0.25;
const VELOCITY_NOISE_ALLOWANCE: f64 = 0.01;

#[derive(Clone, Copy, Default)]
pub(super) struct TrackPoint {
    /// Seconds since the start.
    pub t: f64,
    /// Seconds since the point before, or zero unless the vehicle was in free flight throughout that interval.
    pub dt: f64,
    pub position: Vector3<f64>,
    pub velocity: Vector3<f64>,
    /// The direction of the thrust.
    pub axis: Vector3<f64>,
    /// The mean and the mean square of the motors' commands, which apply until the next point.
    pub commands: [f64; 2],
    pub volts: f64,
}

impl TrackPoint {
    /// The quantity that thrust is proportional to, according to this curve.
    pub fn drive(&self, curve: &Calibration) -> f64 {
        self.commands[usize::from(curve.squared)] * if curve.battery { self.volts.powi(2) } else { 1.0 }
    }
}

/// Reads the track of a log, whose commands are in newtons.
pub(super) fn of_log(log: Reader, mut visit: impl FnMut(&TrackPoint)) -> Result<()> {
    for tick in log.ticks() {
        let tick = tick?;
        if let (Input::Multirotor(state), Some(thrust)) = (tick.checked_input()?, tick.command.first()) {
            let (t, dt) = tick.interval.as_ref().map_or((0.0, 0.0), |interval| (interval.t, interval.dt));
            let axis = UnitQuaternion::new_normalize(state.q_world_body) * Vector3::z();
            let (position, velocity) = (state.position, state.velocity);
            visit(&TrackPoint { t, dt, position, velocity, axis, commands: [*thrust, thrust * thrust], volts: 1.0 });
        }
    }
    Ok(())
}

/// Sums over the rows in flight, from which a wrong unit or frame can be detected.
#[derive(Default)]
struct Plausibility {
    flown: u64,
    /// Of the thrust axis's vertical component.
    upward: f64,
    /// Of `d·d`, `d·v` and `v·v`, where `d` is the position's derivative and `v` is the given velocity.
    products: [f64; 3],
}

impl Plausibility {
    fn check(&self, columns: &Columns) -> Result<()> {
        ensure!(
            self.flown > 0,
            "it has no flight. That takes rows within {MAX_GAP} s of each other, above {} m, with every motor turning. Check the \
             units and `up` in the columns",
            columns.min_height
        );
        ensure!(
            self.upward > MIN_UPWARD * self.flown as f64,
            "the vehicle is mostly on its side or back; check `attitude` and `up`"
        );
        let [derived, both, given] = self.products.map(|sum| sum / self.flown as f64);
        ensure!(
            derived - 2.0 * both + given < MAX_VELOCITY_MISMATCH * derived.max(given) + VELOCITY_NOISE_ALLOWANCE,
            "the velocity is not the change of the position; check its unit, and that it is in the world frame"
        );
        Ok(())
    }
}

/// Reads the track of a CSV file. Each point is visited one row late, because its derivative needs the row after it.
pub(super) fn of_csv(path: &Path, columns: &Columns, mut visit: impl FnMut(&TrackPoint)) -> Result<()> {
    let (wanted, sizes): (Vec<_>, Vec<f64>) = columns.wanted()?.into_iter().unzip();
    let mut sheet = Sheet::new(std::fs::File::open(path)?, wanted)?;
    let (mut cells, mut plausibility, mut window) =
        (Vec::new(), Plausibility::default(), VecDeque::<(TrackPoint, bool)>::new());
    let (mut first, mut last, mut last_valid) = (None, f64::MIN, None);
    let (mut commands, mut volts) = (None, None);
    while let Some(values) = sheet.row()? {
        // The first time is subtracted before the unit is converted, or times since 1970 would lose their last digits.
        let start = values[0].map_or(0.0, |t| *first.get_or_insert(t));
        cells.clear();
        cells.extend(values.iter().zip(&sizes).map(|(value, size)| value.map(|value| value * size)));
        cells[0] = values[0].map(|t| (t - start) * sizes[0]);
        let line = sheet.line();
        let row = columns.row(&cells).with_context(|| format!("line {line}"))?;
        let Some(t) = row.t else { continue };
        ensure!(t >= last, "line {line}: the time goes back");
        commands = row.commands.map(|commands| (t, commands)).or(commands.filter(|(then, _)| t - then < MAX_GAP));
        volts = row.volts.or(volts);
        let velocity = row.velocity.or((!columns.has_velocity()).then(Vector3::zeros));
        let (Some(position), Some(velocity), Some(axis), Some(volts), Some((_, [mean, square, least])), true) =
            (row.position, velocity, row.axis, volts, commands, t > last)
        else {
            continue;
        };
        last = t;
        let airborne = position.z > columns.min_height && least > 0.0;
        window.push_back((
            TrackPoint { t, dt: 0.0, position, velocity, axis, commands: [mean, square], volts },
            airborne,
        ));
        let [(before, _), (mut now, airborne), (after, _)] = *window.make_contiguous() else { continue };
        window.pop_front();

        let (back, ahead) = (now.t - before.t, after.t - now.t);
        let slopes = [(now.position - before.position) / back, (after.position - now.position) / ahead];
        let derived = slopes[0].lerp(&slopes[1], back / (back + ahead));
        let valid =
            airborne && back.max(ahead) < MAX_GAP && (slopes[1] - slopes[0]).norm() * back.min(ahead) < MAX_JUMP;
        now.velocity = if columns.has_velocity() { now.velocity } else { derived };
        now.dt = if valid && last_valid == Some(before.t) { back } else { 0.0 };
        last_valid = valid.then_some(now.t);
        if now.dt > 0.0 {
            (plausibility.flown, plausibility.upward) = (plausibility.flown + 1, plausibility.upward + now.axis.z);
            let products = [derived.dot(&derived), derived.dot(&now.velocity), now.velocity.dot(&now.velocity)];
            plausibility.products.iter_mut().zip(products).for_each(|(sum, product)| *sum += product);
        }
        visit(&now);
    }
    plausibility.check(columns)
}

/// The inputs that a track has, in the order of [`Observer::observe`].
const INPUTS: [&str; 10] = ["vx", "vy", "vz", "tx", "ty", "tz", "px", "py", "pz", "battery"];

/// Describes each interval of a track as the multirotor's own observer would. A track has no torques, so the outputs
/// for the rotation stay zero.
#[derive(Clone)]
pub(super) struct Observer {
    /// For each of the model's inputs, its index in [`INPUTS`].
    inputs: Vec<usize>,
    last: TrackPoint,
    /// The commands that are still delayed, each with the time at which it reaches the motors.
    sent: VecDeque<(f64, f64)>,
    /// The motors' thrust per unit of mass, m/s².
    thrust: f64,
    observation: Observation,
}

impl Observer {
    pub fn new(spec: &Spec) -> Result<Self> {
        ensure!(
            spec.labels == Labels::Measured,
            "the thesis's laws train on their own estimates, which a CSV file does not have"
        );
        let place = |name: &str| {
            INPUTS
                .iter()
                .position(|known| *known == name)
                .with_context(|| format!("the model's input {name} cannot be read from a CSV file"))
        };
        let inputs = spec.inputs.iter().map(|input| place(&input.name)).collect::<Result<_>>()?;
        let (measured, modelled) = (zeros(spec.outputs()), zeros(spec.outputs()));
        ensure!(spec.channel_ranges().eq([0..3, 3..6]), "CSV files can be used only with a multirotor's model");
        let observation = Observation { measured, modelled, ..Observation::default() };
        Ok(Self { inputs, last: TrackPoint::default(), sent: VecDeque::new(), thrust: 0.0, observation })
    }

    pub fn observe(&mut self, now: &TrackPoint, calibration: &Calibration) -> &Observation {
        let (before, commanded) =
            (std::mem::replace(&mut self.last, *now), GRAVITY * now.drive(calibration) / calibration.hover);
        if now.dt == 0.0 {
            (self.sent, self.thrust) = ([(f64::MIN, commanded)].into(), commanded);
        }
        self.sent.push_back((now.t + calibration.delay, commanded));
        while self.sent.get(1).is_some_and(|(arrival, _)| *arrival <= now.t - now.dt / 2.0) && self.sent.len() > 2 {
            self.sent.pop_front();
        }
        let thrust = Lag::new(calibration.lag, now.dt.max(1e-9)).follow(&mut self.thrust, self.sent[0].1);
        let force = (before.axis + now.axis).normalize() * thrust - Vector3::z() * GRAVITY;
        let vectors = [before.velocity.lerp(&now.velocity, 0.5), force, before.position.lerp(&now.position, 0.5)];
        let input = |at: &usize| vectors.get(at / 3).map_or(now.volts, |vector| vector[at % 3]);
        (self.observation.t, self.observation.dt, self.observation.inputs) =
            (now.t, now.dt, self.inputs.iter().map(input).collect());
        self.observation.measured[..3].copy_from_slice(now.velocity.as_slice());
        self.observation.modelled[..3].copy_from_slice(force.as_slice());
        &self.observation
    }
}
