//! The configuration that describes a CSV file's columns, units and frames. `dmrac init nanobench` prints an example.

use std::f64::consts::{FRAC_PI_2, PI};

use anyhow::{Result, bail, ensure};
use dmrac_control::check;
use dmrac_settings::sheet::Column;
use dmrac_settings::{Document, Kind};
use nalgebra::{Quaternion, UnitQuaternion, Vector3};
use serde::Deserialize;

/// A quaternion's length must be in this range. That allows for rounding in the file, and catches a wrong column.
const QUATERNION_LENGTH: std::ops::Range<f64> = 0.9..1.1;
/// The mean command may be this many times the top of `thrust.range` before the range is taken to be wrong.
const MAX_COMMAND: f64 = 1.5;

struct Unit {
    spellings: &'static [&'static str],
    /// The spellings of this unit per second.
    rate_spellings: &'static [&'static str],
    /// Its size in SI units.
    size: f64,
}

impl Unit {
    const fn new(spellings: &'static [&'static str], rate_spellings: &'static [&'static str], size: f64) -> Self {
        Self { spellings, rate_spellings, size }
    }
}

const TIMES: &[Unit] = &[
    Unit::new(&["s", "sec", "seconds"], &[], 1.0),
    Unit::new(&["ms"], &[], 1e-3),
    Unit::new(&["us"], &[], 1e-6),
    Unit::new(&["ns"], &[], 1e-9),
];
const LENGTHS: &[Unit] = &[
    Unit::new(&["m"], &["m/s", "mps"], 1.0),
    Unit::new(&["cm"], &["cm/s"], 0.01),
    Unit::new(&["mm"], &["mm/s"], 1e-3),
    Unit::new(&["ft"], &["ft/s"], 0.3048),
];
const ANGLES: &[Unit] = &[Unit::new(&["rad"], &[], 1.0), Unit::new(&["deg", "degrees"], &[], PI / 180.0)];

/// The unit that `name` spells, or the first of `units` if there is no name.
fn unit(key: &str, name: &Option<String>, units: &'static [Unit]) -> Result<&'static Unit> {
    let named = |unit: &&Unit| {
        name.as_ref()
            .is_none_or(|name| unit.spellings.iter().chain(unit.rate_spellings).any(|spelling| spelling == name))
    };
    let names: Vec<&str> = units.iter().map(|unit| unit.spellings[0]).collect();
    units.iter().find(named).ok_or_else(|| anyhow::anyhow!("{key}.unit: must be one of {}", names.join(", ")))
}

#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
struct Time {
    column: String,
    unit: Option<String>,
}

#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
struct Axes {
    columns: [String; 3],
    unit: Option<String>,
}

#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
struct Attitude {
    w: Option<String>,
    x: Option<String>,
    y: Option<String>,
    z: Option<String>,
    roll: Option<String>,
    pitch: Option<String>,
    yaw: Option<String>,
    unit: Option<String>,
}

#[derive(Clone, Copy, Default, Deserialize)]
enum Up {
    #[default]
    #[serde(rename = "z")]
    Z,
    #[serde(rename = "-z")]
    MinusZ,
    #[serde(rename = "y")]
    Y,
}

#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
struct Thrust {
    columns: Vec<String>,
    range: [f64; 2],
    hover: Option<f64>,
}

#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Columns {
    time: Time,
    position: Axes,
    velocity: Option<Axes>,
    attitude: Attitude,
    #[serde(default)]
    up: Up,
    #[serde(default = "min_height")]
    pub(super) min_height: f64,
    battery: Option<String>,
    thrust: Thrust,
}

/// By default, a vehicle below this height in metres counts as on the ground. That is clear of a small vehicle's legs
/// and of most of its ground effect.
fn min_height() -> f64 {
    0.3
}

/// A row in SI units, with z up. A quantity is `None` if any of its cells is empty.
pub(super) struct Row {
    pub t: Option<f64>,
    pub position: Option<Vector3<f64>>,
    pub velocity: Option<Vector3<f64>>,
    /// The direction of the thrust.
    pub axis: Option<Vector3<f64>>,
    pub volts: Option<f64>,
    /// The motors' commands as fractions of their range: their mean, their mean square, and the smallest.
    pub commands: Option<[f64; 3]>,
}

impl Columns {
    pub fn load(source: &str) -> Result<Self> {
        Self::read(&Document::load(Kind::Columns, source)?)
    }

    pub fn read(document: &Document) -> Result<Self> {
        let columns: Self = document.read()?;
        let Thrust { columns: motors, range: [none, full], hover } = &columns.thrust;
        let check = || {
            check::within("thrust.columns (its length)", motors.len() as f64, 1.0, 16.0)?;
            check::positive("thrust.range (its span)", full - none)?;
            check::within("thrust.hover", hover.unwrap_or(0.5), 0.01, 1.0)?;
            check::bounded("min_height", &[columns.min_height])?;
            columns.wanted().map(drop)
        };
        document.blame(check()).map(|()| columns)
    }

    pub(super) fn hover(&self) -> Option<f64> {
        self.thrust.hover
    }

    pub(super) fn has_velocity(&self) -> bool {
        self.velocity.is_some()
    }

    /// The columns in the order in which [`Self::row`] takes them, each with the size of its unit.
    pub(super) fn wanted(&self) -> Result<Vec<(Column, f64)>> {
        let mut wanted = Vec::new();
        let mut want = |name: &String, units, size| wanted.push((Column { names: vec![name.clone()], units }, size));
        let (time, length) = (unit("time", &self.time.unit, TIMES)?, unit("position", &self.position.unit, LENGTHS)?);
        want(&self.time.column, time.spellings, time.size);
        self.position.columns.iter().for_each(|name| want(name, length.spellings, length.size));
        if let Some(velocity) = &self.velocity {
            let speed = unit("velocity", &velocity.unit.clone().or(self.position.unit.clone()), LENGTHS)?;
            velocity.columns.iter().for_each(|name| want(name, speed.rate_spellings, speed.size));
        }
        let Attitude { w, x, y, z, roll, pitch, yaw, unit: angles } = &self.attitude;
        match (w, x, y, z, roll, pitch, yaw) {
            (Some(w), Some(x), Some(y), Some(z), None, None, None) => {
                [w, x, y, z].iter().for_each(|name| want(name, &[], 1.0))
            }
            (None, None, None, None, Some(roll), Some(pitch), Some(yaw)) if angles.is_some() => {
                let angle = unit("attitude", angles, ANGLES)?;
                [roll, pitch, yaw].iter().for_each(|name| want(name, angle.spellings, angle.size));
            }
            _ => bail!("attitude: give w, x, y and z, or else roll, pitch, yaw and their unit"),
        }
        self.battery.iter().for_each(|name| want(name, &["V", "volts"], 1.0));
        self.thrust.columns.iter().for_each(|name| want(name, &[], 1.0));
        Ok(wanted)
    }

    /// Interprets one row, whose `cells` are already in SI units.
    pub(super) fn row(&self, mut cells: &[Option<f64>]) -> Result<Row> {
        let mut take = |count: usize| {
            let part = cells.split_off(..count).unwrap_or_default();
            part.iter().copied().collect::<Option<dmrac_control::signal::States>>().filter(|part| !part.is_empty())
        };
        let about_x = match self.up {
            Up::Z => 0.0,
            Up::MinusZ => PI,
            Up::Y => FRAC_PI_2,
        };
        let to_z_up = UnitQuaternion::from_axis_angle(&Vector3::x_axis(), about_x);
        let t = take(1).map(|t| t[0]);
        let [position, velocity] = [3, if self.has_velocity() { 3 } else { 0 }]
            .map(|count| take(count).map(|axes| to_z_up * Vector3::from_column_slice(&axes)));
        let attitude = match take(if self.attitude.w.is_some() { 4 } else { 3 }).as_deref() {
            Some(&[roll, pitch, yaw]) => Some(UnitQuaternion::from_euler_angles(roll, pitch, yaw)),
            // Some trackers write zeros for a body that they cannot see.
            Some(&[w, x, y, z]) if [w, x, y, z] != [0.0; 4] => {
                let q = Quaternion::new(w, x, y, z);
                ensure!(QUATERNION_LENGTH.contains(&q.norm()), "the attitude is not a unit quaternion");
                Some(UnitQuaternion::new_normalize(q))
            }
            _ => None,
        };
        let volts = take(self.battery.iter().len()).map(|volts| volts[0]).or(self.battery.is_none().then_some(1.0));
        let [none, full] = self.thrust.range;
        let commands = take(self.thrust.columns.len()).map(|motors| {
            let (fractions, count) = (motors.iter().map(|value| (value - none) / (full - none)), motors.len() as f64);
            let mean = |power| fractions.clone().map(|fraction| fraction.max(0.0).powi(power)).sum::<f64>() / count;
            [mean(1), mean(2), fractions.clone().fold(f64::MAX, f64::min)]
        });
        ensure!(commands.is_none_or(|[mean, ..]| mean < MAX_COMMAND), "the thrust is far outside thrust.range");
        let axis = attitude.map(|attitude| to_z_up * attitude * to_z_up.inverse() * Vector3::z());
        Ok(Row { t, position, velocity, axis, volts, commands })
    }
}
