//! A multirotor's recorded motion and thrust commands, and what a controller would have observed of them.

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

/// Rows further apart than this, in seconds, do not follow on. A command or a voltage also holds this long.
const MAX_GAP: f64 = 0.11;
/// A jump of the position by more than this, in metres beyond what the velocity explains, is a glitch of the tracker.
const MAX_JUMP: f64 = 0.1;

#[derive(Clone, Copy, Default)]
pub(super) struct Moment {
    /// Seconds since the start, and since the last moment. The second is zero unless the vehicle flew in between.
    pub t: f64,
    pub dt: f64,
    pub position: Vector3<f64>,
    pub velocity: Vector3<f64>,
    /// The direction of the thrust.
    pub axis: Vector3<f64>,
    /// The mean and the mean square of the motors' commands, which hold from now on.
    pub commands: [f64; 2],
    pub volts: f64,
}

impl Moment {
    /// A number that the thrust is in proportion to, by this curve.
    pub fn drive(&self, curve: &Calibration) -> f64 {
        self.commands[usize::from(curve.squared)] * if curve.battery { self.volts.powi(2) } else { 1.0 }
    }
}

/// The commands are in newtons.
pub(super) fn of_log(log: Reader, mut visit: impl FnMut(&Moment)) -> Result<()> {
    for tick in log.ticks() {
        let tick = tick?;
        if let (Input::Multirotor(state), Some(thrust)) = (tick.checked_input()?, tick.command.first()) {
            let (t, dt) = tick.interval.as_ref().map_or((0.0, 0.0), |interval| (interval.t, interval.dt));
            let axis = UnitQuaternion::new_normalize(state.q_world_body) * Vector3::z();
            let (position, velocity) = (state.position, state.velocity);
            visit(&Moment { t, dt, position, velocity, axis, commands: [*thrust, thrust * thrust], volts: 1.0 });
        }
    }
    Ok(())
}

/// Sums that show a wrong unit or frame.
#[derive(Default)]
struct Evidence {
    flown: u64,
    upward: f64,
    /// Of the velocity from positions with itself, with the given one, and of that with itself.
    products: [f64; 3],
}

impl Evidence {
    fn check(&self, columns: &Columns) -> Result<()> {
        ensure!(
            self.flown > 0,
            "it has no flight: rows within {MAX_GAP} s of each other, above {} m, with every motor turning. Check the \
             units and `up` in the columns",
            columns.min_height
        );
        ensure!(
            self.upward > 0.5 * self.flown as f64,
            "the vehicle is mostly on its side or back; check `attitude` and `up`"
        );
        let [derived, both, given] = self.products.map(|sum| sum / self.flown as f64);
        ensure!(
            derived - 2.0 * both + given < 0.25 * derived.max(given) + 0.01,
            "the velocity is not the change of the position; check its unit, and that it is in the world frame"
        );
        Ok(())
    }
}

pub(super) fn of_sheet(path: &Path, columns: &Columns, mut visit: impl FnMut(&Moment)) -> Result<()> {
    let (wanted, sizes): (Vec<_>, Vec<f64>) = columns.wanted()?.into_iter().unzip();
    let mut sheet = Sheet::new(std::fs::File::open(path)?, wanted)?;
    let (mut cells, mut evidence, mut window) = (Vec::new(), Evidence::default(), VecDeque::<(Moment, bool)>::new());
    let (mut first, mut last, mut passed) = (None, f64::MIN, None);
    let (mut commands, mut volts) = (None, None);
    while let Some(values) = sheet.row()? {
        // Times since 1970 lose their last digits unless the start is taken off first.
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
        window.push_back((Moment { t, dt: 0.0, position, velocity, axis, commands: [mean, square], volts }, airborne));
        let [(before, _), (mut now, airborne), (after, _)] = *window.make_contiguous() else { continue };
        window.pop_front();

        let (back, ahead) = (now.t - before.t, after.t - now.t);
        let slopes = [(now.position - before.position) / back, (after.position - now.position) / ahead];
        let derived = slopes[0].lerp(&slopes[1], back / (back + ahead));
        let sound =
            airborne && back.max(ahead) < MAX_GAP && (slopes[1] - slopes[0]).norm() * back.min(ahead) < MAX_JUMP;
        now.velocity = if columns.has_velocity() { now.velocity } else { derived };
        now.dt = if sound && passed == Some(before.t) { back } else { 0.0 };
        passed = sound.then_some(now.t);
        if now.dt > 0.0 {
            (evidence.flown, evidence.upward) = (evidence.flown + 1, evidence.upward + now.axis.z);
            let products = [derived.dot(&derived), derived.dot(&now.velocity), now.velocity.dot(&now.velocity)];
            evidence.products.iter_mut().zip(products).for_each(|(sum, product)| *sum += product);
        }
        visit(&now);
    }
    evidence.check(columns)
}

/// The inputs that a track has, in the order of [`Observer::observe`].
const INPUTS: [&str; 10] = ["vx", "vy", "vz", "tx", "ty", "tz", "px", "py", "pz", "battery"];

/// Describes each interval of a track as the multirotor's own observer would. It knows nothing of the rotation.
#[derive(Clone)]
pub(super) struct Observer {
    inputs: Vec<usize>,
    last: Moment,
    /// Commands that have yet to reach the motors, by the time at which they will; and what the motors give.
    sent: VecDeque<(f64, f64)>,
    thrust: f64,
    seen: Observation,
}

impl Observer {
    pub fn new(spec: &Spec) -> Result<Self> {
        ensure!(spec.labels == Labels::Measured, "a CSV file has no estimates, which the thesis's laws learn from");
        let place = |name: &str| {
            INPUTS.iter().position(|known| *known == name).with_context(|| format!("a CSV file gives no input {name}"))
        };
        let inputs = spec.inputs.iter().map(|input| place(&input.name)).collect::<Result<_>>()?;
        let (measured, modelled) = (zeros(spec.outputs()), zeros(spec.outputs()));
        ensure!(spec.ranges().eq([0..3, 3..6]), "a CSV file is of a multirotor, and this model is not");
        let seen = Observation { measured, modelled, ..Observation::default() };
        Ok(Self { inputs, last: Moment::default(), sent: VecDeque::new(), thrust: 0.0, seen })
    }

    pub fn observe(&mut self, now: &Moment, calibration: &Calibration) -> &Observation {
        let (before, asked) =
            (std::mem::replace(&mut self.last, *now), GRAVITY * now.drive(calibration) / calibration.hover);
        if now.dt == 0.0 {
            (self.sent, self.thrust) = ([(f64::MIN, asked)].into(), asked);
        }
        self.sent.push_back((now.t + calibration.delay, asked));
        while self.sent.get(1).is_some_and(|(arrival, _)| *arrival <= now.t - now.dt / 2.0) && self.sent.len() > 2 {
            self.sent.pop_front();
        }
        let thrust = Lag::new(calibration.lag, now.dt.max(1e-9)).follow(&mut self.thrust, self.sent[0].1);
        let force = (before.axis + now.axis).normalize() * thrust - Vector3::z() * GRAVITY;
        let vectors = [before.velocity.lerp(&now.velocity, 0.5), force, before.position.lerp(&now.position, 0.5)];
        let input = |at: &usize| vectors.get(at / 3).map_or(now.volts, |vector| vector[at % 3]);
        (self.seen.t, self.seen.dt, self.seen.inputs) = (now.t, now.dt, self.inputs.iter().map(input).collect());
        self.seen.measured[..3].copy_from_slice(now.velocity.as_slice());
        self.seen.modelled[..3].copy_from_slice(force.as_slice());
        &self.seen
    }
}
