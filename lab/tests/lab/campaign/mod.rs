//! Seeded flights, each with one fault of a random size. `CAMPAIGN_SEEDS=10000..20000` chooses other seeds, and
//! `CAMPAIGN_KIND="wild sample"` gives all of them one kind of fault.

mod ground;
mod inputs;
mod lags;
mod poses;

use std::collections::BTreeMap;

use dmrac_control::Model;
use dmrac_control::status::Phase;
use nalgebra::Vector3;
use rand::{RngExt, SeedableRng};
use rand_xoshiro::Xoshiro256PlusPlus;
use rayon::prelude::*;

use self::poses::Fault::*;
use crate::rig::Rig;
use crate::{DEFAULT_GAINS, scenario};

type Outcome = Result<(), String>;
type Flight = fn(&mut Draw) -> Outcome;

const KINDS: &[(&str, Flight)] = &[
    ("pose dropouts", |draw| poses::fly(draw, Dropouts)),
    ("pose glitches", |draw| poses::fly(draw, Glitches)),
    ("pose bursts", |draw| poses::fly(draw, Bursts)),
    ("clock jump", |draw| poses::fly(draw, ClockJump)),
    ("pose loss", |draw| poses::fly(draw, PoseLoss)),
    ("link loss", |draw| poses::fly(draw, LinkLoss)),
    ("harmful model", |draw| poses::fly(draw, HarmfulModel)),
    ("wild sample", inputs::wild_sample),
    ("bad reference", inputs::bad_reference),
    ("slow reference", inputs::slow_reference),
    ("reference steps", inputs::reference_steps),
    ("wrong velocity", inputs::wrong_velocity),
    ("wrong body rate", inputs::wrong_body_rate),
    ("hidden delay", lags::hidden_delay),
    ("hidden slew limit", lags::hidden_slew_limit),
    ("reported slew limit", lags::reported_slew_limit),
    ("raised sensor", lags::raised_sensor),
    ("shed load", ground::shed_load),
    ("wrong ground", ground::wrong_ground),
    ("false landed flag", ground::false_landed_flag),
    ("late motors", ground::late_motors),
    ("yesterday's model", ground::yesterdays_model),
];

/// The random choices of one flight.
struct Draw {
    seed: u64,
    random: Xoshiro256PlusPlus,
    /// The preset of the vehicle and its mass, the law, and the wind.
    vehicle: (&'static str, f64),
    law: &'static str,
    wind: Vector3<f64>,
}

impl Draw {
    fn new(seed: u64) -> Self {
        let random = Xoshiro256PlusPlus::seed_from_u64(seed);
        let mut draw = Self { seed, random, vehicle: ("", 0.0), law: "", wind: Vector3::zeros() };
        draw.vehicle = draw.choose(&[("hummingbird", 0.5), ("hummingbird", 0.5), ("crazyflie", 0.03), ("heavy", 3.0)]);
        draw.law = draw.choose(&["predictive", "predictive", "predictive", "pid"]);
        draw.wind = draw.direction().xy().push(0.0) * draw.between(0.0, 4.0);
        draw
    }

    fn between(&mut self, low: f64, high: f64) -> f64 {
        self.random.random_range(low..high)
    }

    fn choose<T: Copy>(&mut self, options: &[T]) -> T {
        options[self.random.random_range(0..options.len())]
    }

    fn direction(&mut self) -> Vector3<f64> {
        Vector3::from_fn(|_, _| self.between(-1.0, 1.0)).normalize()
    }

    /// The vehicle in its wind, at a height of 2 m on a figure 8 unless `changes` say otherwise.
    fn rig(&self, changes: &[&str], model: Option<Model>) -> Rig {
        let (law, wind) = (format!("controller.law={}", self.law), format!("wind.velocity={:?}", self.wind.as_slice()));
        let changes = [&["seconds=200", "crash_error=1000", &law, &wind], &DEFAULT_GAINS[..], changes].concat();
        Rig::of(&scenario(self.vehicle.0, &changes), model, self.seed)
    }
}

fn require(holds: bool, otherwise: impl FnOnce() -> String) -> Outcome {
    if holds { Ok(()) } else { Err(otherwise()) }
}

/// What no fault may cause: a non-finite command, a crash, or motors that are stopped in the air.
fn unharmed(rig: &mut Rig) -> Outcome {
    let (status, height, alerts) = (rig.status(), rig.position().z, rig.alerts);
    require(rig.commands.iter().flat_map(|command| command.values()).all(f64::is_finite), || "not finite".into())?;
    require(!rig.simulation.score().crashed, || {
        format!("crashed at {} s, {status:?}, {alerts:?}", rig.simulation.time())
    })?;
    require(status.phase != Phase::Grounded || height < 0.01, || format!("grounded at {height} m, {status:?}"))
}

#[test]
fn no_fault_harms_the_vehicle() {
    let seeds = std::env::var("CAMPAIGN_SEEDS").unwrap_or("0..880".into());
    let [first, end] = <[&str; 2]>::from(seeds.split_once("..").unwrap()).map(|seed| seed.parse::<u64>().unwrap());
    let only = std::env::var("CAMPAIGN_KIND").ok().map(|name| *KINDS.iter().find(|kind| kind.0 == name).unwrap());
    let fly = |seed: u64| {
        let ((kind, fly), mut draw) = (only.unwrap_or(KINDS[seed as usize % KINDS.len()]), Draw::new(seed));
        fly(&mut draw).err().map(|error| (kind, format!("seed {seed}, {} on {}: {error}", draw.law, draw.vehicle.0)))
    };
    let mut failures = BTreeMap::<_, Vec<_>>::new();
    for (kind, failure) in (first..end).into_par_iter().filter_map(fly).collect::<Vec<_>>() {
        failures.entry(kind).or_default().push(failure);
    }
    for (kind, failures) in &failures {
        println!("{kind}: {} failed, such as\n  {}", failures.len(), failures[..failures.len().min(5)].join("\n  "));
    }
    let count = failures.values().map(Vec::len).sum::<usize>();
    println!("{count} of {} flights failed", end - first);
    assert_eq!(count, 0);
}
