//! What can be wrong with a quadrotor, beside the wind.

use std::f64::consts::TAU;

use anyhow::{Result, ensure};
use dmrac_control::check;
use nalgebra::{Vector3, Vector4};
use serde::Deserialize;

use crate::random::{Random, Stream};

/// Flutter frequency times length over airspeed, as for a flag.
const STROUHAL: f64 = 0.2;
/// How fast the flutter's phase wanders, rad/√s.
const PHASE_NOISE: f64 = 2.0;

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub(crate) struct Faults {
    payload: Option<Payload>,
    rotor: Option<BrokenRotor>,
    cloth: Option<Cloth>,
    battery: Option<Battery>,
    /// The `ρ` of a rotor's gain in thrust near the ground, `1 / (1 - ρ (radius / 4 height)²)`.
    ground_effect: f64,
}

/// A point mass fixed to the body.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Payload {
    pub mass: f64,
    #[serde(default)]
    pub offset: Vector3<f64>,
    drop_at: Option<f64>,
}

/// A rotor, chosen at random, loses this share of its forces at a random time `between` two seconds.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
struct BrokenRotor {
    loss: f64,
    between: [f64; 2],
    /// Noise that the imbalance adds to the measured body rate, rad/s.
    #[serde(default)]
    vibration: f64,
}

/// A cloth that hangs from the body and flaps.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
struct Cloth {
    /// Newtons for each squared m/s.
    drag: f64,
    /// The swing of its force, as a share of the drag.
    flutter: f64,
    length: f64,
    offset: Vector3<f64>,
}

/// The voltage falls from `full` as the battery drains and under load, and the rotors slow down with it.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
struct Battery {
    full: f64,
    /// The share of the voltage lost in each second of hover.
    drain: f64,
    /// The share lost at once under the load of a hover.
    sag: f64,
}

impl Faults {
    pub(crate) fn check(&self) -> Result<()> {
        if let Some(payload) = &self.payload {
            check::positive("payload.mass", payload.mass)?;
            check::bounded("payload.offset", payload.offset.as_slice())?;
            check::not_negative("payload.drop_at", payload.drop_at.unwrap_or(0.0))?;
        }
        if let Some(rotor) = &self.rotor {
            check::within("rotor.loss", rotor.loss, 0.0, 1.0)?;
            check::not_negative("rotor.vibration", rotor.vibration)?;
            check::bounded("rotor.between", &rotor.between)?;
            ensure!(rotor.between[0] <= rotor.between[1], "rotor.between: the earlier time comes first");
        }
        if let Some(cloth) = &self.cloth {
            check::not_negative("cloth.drag", cloth.drag)?;
            check::not_negative("cloth.flutter", cloth.flutter)?;
            check::positive("cloth.length", cloth.length)?;
            check::bounded("cloth.offset", cloth.offset.as_slice())?;
        }
        if let Some(battery) = &self.battery {
            check::positive("battery.full", battery.full)?;
            check::within("battery.drain", battery.drain, 0.0, 0.1)?;
            check::within("battery.sag", battery.sag, 0.0, 0.3)?;
        }
        check::within("ground_effect", self.ground_effect, 0.0, 100.0)
    }
}

/// The faults in the course of one flight.
pub(super) struct Condition {
    faults: Faults,
    t: f64,
    broken_rotor: usize,
    breaks_at: f64,
    flutter_phase: f64,
    drained: f64,
    /// The share of the full voltage.
    pub voltage: f64,
    random: Random,
}

impl Condition {
    pub fn new(faults: &Faults, seed: u64) -> Self {
        let mut random = Random::new(seed, Stream::Faults);
        Self {
            faults: faults.clone(),
            t: 0.0,
            broken_rotor: random.between([0.0, 4.0]) as usize,
            breaks_at: faults.rotor.as_ref().map_or(f64::INFINITY, |rotor| random.between(rotor.between)),
            flutter_phase: 0.0,
            drained: 0.0,
            voltage: 1.0 - faults.battery.as_ref().map_or(0.0, |battery| battery.sag),
            random,
        }
    }

    /// `load` is the rotors' thrust in still air over the weight.
    pub fn advance(&mut self, t: f64, dt: f64, airspeed: f64, load: f64) {
        self.t = t;
        if let Some(cloth) = &self.faults.cloth {
            self.flutter_phase +=
                TAU * STROUHAL * airspeed / cloth.length * dt + self.random.normal(PHASE_NOISE * dt.sqrt());
        }
        if let Some(battery) = &self.faults.battery {
            let power = load * load.sqrt();
            self.drained += battery.drain * power * dt;
            self.voltage = (1.0 - self.drained - battery.sag * power).max(0.0);
        }
    }

    pub fn payload(&self) -> Option<&Payload> {
        self.faults.payload.as_ref().filter(|payload| payload.drop_at.is_none_or(|at| self.t < at))
    }

    fn broken(&self) -> Option<&BrokenRotor> {
        self.faults.rotor.as_ref().filter(|_| self.t >= self.breaks_at)
    }

    pub fn vibration(&self) -> f64 {
        self.broken().map_or(0.0, |rotor| rotor.vibration)
    }

    pub fn volts(&self) -> Option<f64> {
        self.faults.battery.as_ref().map(|battery| battery.full * self.voltage)
    }

    /// The factor on each rotor's forces. `radii` gives their heights above the ground, in their own radii.
    #[inline]
    pub fn efficiency(&self, radii: impl FnOnce() -> Vector4<f64>) -> Vector4<f64> {
        let (mut factors, strength) = (Vector4::repeat(1.0), self.faults.ground_effect);
        if strength > 0.0 {
            factors = radii().map(|radii| 1.0 / (1.0 - (strength / (16.0 * radii * radii).max(1e-9)).min(0.4)));
        }
        self.broken().inspect(|rotor| factors[self.broken_rotor] *= 1.0 - rotor.loss);
        factors
    }

    /// Where the cloth pulls, and how hard, when the body moves through the air at `airspeed`.
    #[inline]
    pub fn cloth(&self, airspeed: Vector3<f64>) -> Option<(Vector3<f64>, Vector3<f64>)> {
        let cloth = self.faults.cloth.as_ref()?;
        let drag = airspeed * (-cloth.drag * airspeed.norm());
        let (sideways, along) = (self.flutter_phase.sin(), (2.0 * self.flutter_phase).cos());
        Some((cloth.offset, drag + (Vector3::z().cross(&drag) * sideways + drag * along) * cloth.flutter))
    }
}
