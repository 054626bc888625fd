//! A multirotor's unmodelled effects: a payload, a broken rotor, a flapping cloth, a weak battery and ground effect.

use std::f64::consts::TAU;

use anyhow::{Result, ensure};
use dmrac_control::check;
use nalgebra::{Vector3, Vector4};
use serde::Deserialize;

use super::random::{Random, Stream};

/// The cloth's Strouhal number: its flutter frequency times its length, divided by the airspeed. This is about a
/// flag's.
const STROUHAL: f64 = 0.2;
/// The intensity of the random walk of the flutter's phase, rad/√s. It keeps the flutter from being exactly periodic.
const PHASE_NOISE: f64 = 2.0;
/// The limit on the term `ρ (radius / 4 height)²` of ground effect. Without it, the gain would be infinite just above
/// the ground. With it, a rotor's thrust rises by at most two thirds.
const MAX_GROUND_EFFECT: f64 = 0.4;

/// A scenario's `[faults]` table.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub(crate) struct Faults {
    payload: Option<Payload>,
    rotor: Option<BrokenRotor>,
    cloth: Option<Cloth>,
    battery: Option<Battery>,
    /// The strength `ρ` of ground effect, which multiplies a rotor's thrust by `1 / (1 - ρ (radius / 4 height)²)`.
    ground_effect: f64,
}

/// A point mass fixed to the body.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Payload {
    /// kg.
    pub mass: f64,
    /// Its position in the body frame, m.
    #[serde(default)]
    pub offset: Vector3<f64>,
    /// The time at which it is released, s.
    drop_at: Option<f64>,
}

/// One rotor, chosen at random, breaks at a random time.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
struct BrokenRotor {
    /// The fraction of its force and torque that the rotor loses.
    loss: f64,
    /// The earliest and the latest time at which it breaks, s.
    between: [f64; 2],
    /// The standard deviation of the noise that the unbalanced rotor adds to the measured body rate, rad/s.
    #[serde(default)]
    vibration: f64,
}

/// A cloth that hangs from the body and flaps.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
struct Cloth {
    /// The drag coefficient, N/(m/s)².
    drag: f64,
    /// The amplitude of the oscillating force, as a fraction of the drag.
    flutter: f64,
    /// m. A longer cloth flutters more slowly.
    length: f64,
    /// The point in the body frame at which it is attached, m.
    offset: Vector3<f64>,
}

/// A battery whose voltage falls with use and under load. The rotors' speeds fall in proportion.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
struct Battery {
    /// The voltage when it is full and has no load, V.
    full: f64,
    /// The fraction of that voltage that is lost for good in each second of hover.
    drain: f64,
    /// The fraction by which the voltage drops under the load of a hover.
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
            ensure!(rotor.between[0] <= rotor.between[1], "rotor.between: give the earlier time first");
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

/// How the faults develop during one flight.
pub(crate) struct FaultState {
    faults: Faults,
    t: f64,
    broken_rotor: usize,
    breaks_at: f64,
    flutter_phase: f64,
    /// The fraction of the full voltage that has been lost for good.
    drained: f64,
    /// The present voltage, as a fraction of the full voltage.
    pub voltage: f64,
    random: Random,
}

impl FaultState {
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

    /// Moves on by one tick. `load` is the rotors' thrust in still air, divided by the airframe's weight.
    pub fn advance(&mut self, t: f64, dt: f64, airspeed: f64, load: f64) {
        self.t = t;
        if let Some(cloth) = &self.faults.cloth {
            self.flutter_phase +=
                TAU * STROUHAL * airspeed / cloth.length * dt + self.random.normal(PHASE_NOISE * dt.sqrt());
        }
        if let Some(battery) = &self.faults.battery {
            // By momentum theory, a rotor's power grows as its thrust to the power 1.5.
            let power = load * load.sqrt();
            self.drained += battery.drain * power * dt;
            self.voltage = (1.0 - self.drained - battery.sag * power).max(0.0);
        }
    }

    /// The payload, until it is released.
    pub fn payload(&self) -> Option<&Payload> {
        self.faults.payload.as_ref().filter(|payload| payload.drop_at.is_none_or(|at| self.t < at))
    }

    fn broken(&self) -> Option<&BrokenRotor> {
        self.faults.rotor.as_ref().filter(|_| self.t >= self.breaks_at)
    }

    /// The standard deviation of the extra noise on the gyro, rad/s.
    pub fn vibration(&self) -> f64 {
        self.broken().map_or(0.0, |rotor| rotor.vibration)
    }

    /// The battery's voltage, if the scenario has a battery.
    pub fn volts(&self) -> Option<f64> {
        self.faults.battery.as_ref().map(|battery| battery.full * self.voltage)
    }

    /// The factor by which ground effect and damage multiply each rotor's force and torque. `heights` returns each
    /// rotor's height above the ground divided by its radius, and is called only if there is ground effect.
    #[inline]
    pub fn efficiency(&self, heights: impl FnOnce() -> Vector4<f64>) -> Vector4<f64> {
        let (mut factors, strength) = (Vector4::repeat(1.0), self.faults.ground_effect);
        if strength > 0.0 {
            factors = heights()
                .map(|height| 1.0 / (1.0 - (strength / (16.0 * height * height).max(1e-9)).min(MAX_GROUND_EFFECT)));
        }
        self.broken().inspect(|rotor| factors[self.broken_rotor] *= 1.0 - rotor.loss);
        factors
    }

    /// The point at which the cloth pulls and its force, when the body moves through the air at `airspeed`. All three
    /// are in the body frame.
    #[inline]
    pub fn cloth(&self, airspeed: Vector3<f64>) -> Option<(Vector3<f64>, Vector3<f64>)> {
        let cloth = self.faults.cloth.as_ref()?;
        let drag = airspeed * (-cloth.drag * airspeed.norm());
        let (sideways, along) = (self.flutter_phase.sin(), (2.0 * self.flutter_phase).cos());
        Some((cloth.offset, drag + (Vector3::z().cross(&drag) * sideways + drag * along) * cloth.flutter))
    }
}
