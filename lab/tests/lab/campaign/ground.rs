//! Faults of the take-off and the landing.

use dmrac_control::Command;
use dmrac_control::signal::MultirotorInput;
use dmrac_control::status::{Cause, Order, Phase};

use super::{Draw, Outcome, require, unharmed};
use crate::models::WINDY_MODEL;
use crate::rig::Rig;

const HOVER: &str = "trajectory.hover={}";

/// Orders a landing after 4 s, and requires a touchdown.
fn lands(rig: &mut Rig, mut spoil: impl FnMut(usize, &mut MultirotorInput)) -> Outcome {
    for tick in 0..3000 {
        rig.tick_with(|_, state| {
            spoil(tick, state);
            true
        });
        assert!(tick != 400 || rig.handle.order(Order::Land));
        if rig.status().phase == Phase::Grounded {
            break;
        }
    }
    let status = rig.status();
    unharmed(rig).and(require(status.phase_cause == Cause::Touchdown, || format!("{status:?}")))
}

/// While it lands, the vehicle drops a load of up to 45% of the mass that the controller was told.
pub fn shed_load(draw: &mut Draw) -> Outcome {
    let (mass, share) = (draw.vehicle.1, draw.between(0.1, 0.45));
    let load = format!("faults.payload={{mass={}, drop_at={}}}", mass * share, draw.between(4.0, 8.0));
    let rest = format!("quadrotor.mass={}", mass * (1.0 - share));
    let ground = draw.choose(&["controller.supervisor.ground=0", "wind.ramp=4"]);
    let outcome = lands(&mut draw.rig(&[HOVER, "start=[0,0,3]", &load, &rest, ground], None), |_, _| {});
    outcome.map_err(|error| format!("{share:.2}: {error}"))
}

/// The configured ground is wrong by up to 4 m, and the measured height drifts. The vehicle must keep its height, go on
/// learning, and land.
pub fn wrong_ground(draw: &mut Draw) -> Outcome {
    let (ground, drift) = (draw.choose(&[-1.0, 0.5, 2.3]) + draw.between(0.0, 1.4), draw.between(-0.05, 0.05));
    let mut rig = draw.rig(&[HOVER, &format!("controller.supervisor.ground={ground}")], None);
    let landed = lands(&mut rig, |tick, state| {
        state.position.z += drift * 0.01 * tick as f64;
        state.reference.as_mut().unwrap().position.z += drift * 0.01 * tick as f64;
    });
    let kept = rig.path.get(..400).is_some_and(|path| path.iter().all(|point| (point.z - 2.0).abs() < 0.1));
    let learned = rig.samples > 100 || draw.law == "pid";
    let outcome = landed.and(require(kept && learned, || format!("kept its height {kept}, {} samples", rig.samples)));
    outcome.map_err(|error| format!("ground {ground:.2}: {error}"))
}

/// For up to 2 s of the landing, the autopilot wrongly reports that the vehicle is on the ground.
pub fn false_landed_flag(draw: &mut Draw) -> Outcome {
    let start = draw.between(300.0, 600.0) as usize;
    let ticks = start..start + draw.between(1.0, 200.0) as usize;
    lands(&mut draw.rig(&[HOVER], None), |tick, state| {
        state.situation.landed = Some(ticks.contains(&tick) || state.position.z < 0.01);
    })
}

/// Takes off to 1 m with motors that start after `wait` seconds, and requires a calm rise. Returns its largest tilt.
fn takes_off(mut rig: Rig, wait: f64) -> Result<f64, String> {
    for tick in 0..(100.0 * (wait + 8.0)) as usize {
        let without_reference = |_: &mut f64, state: &mut MultirotorInput| state.reference.take().is_some();
        rig.tick_through(without_reference, |command| {
            let Command::Multirotor { thrust, .. } = command else { unreachable!() };
            *thrust *= f64::from(tick as f64 >= 100.0 * wait);
        });
    }
    unharmed(&mut rig)?;
    let highest = rig.path.iter().map(|point| point.z).fold(0.0, f64::max);
    let fastest = rig.path.windows(2).map(|pair| 100.0 * (pair[1].z - pair[0].z)).fold(0.0, f64::max);
    let status = rig.status();
    let calm = (0.9..1.15).contains(&highest) && fastest < 1.5 && rig.steepest < 30.0 && status.phase == Phase::Mission;
    require(calm, || format!("rose to {highest:.2} m at {fastest:.1} m/s and {:.0}°, {status:?}", rig.steepest))
        .map(|()| rig.steepest)
}

const ON_THE_GROUND: [&str; 2] = ["start=[0,0,0]", "controller.supervisor.ground=0"];

/// The motors start up to 5 s late, on a vehicle that is from 20% lighter to 40% heavier than configured.
pub fn late_motors(draw: &mut Draw) -> Outcome {
    let (wait, factor) = (draw.between(0.0, 5.0), draw.between(0.8, 1.4));
    let mass = format!("quadrotor.mass={}", draw.vehicle.1 * factor);
    let outcome = takes_off(draw.rig(&[&ON_THE_GROUND[..], &[&mass]].concat(), None), wait).map(drop);
    outcome.map_err(|error| format!("{wait:.1} s, mass {factor:.2}: {error}"))
}

/// A calm take-off with a model that was learned in a strong wind.
pub fn yesterdays_model(draw: &mut Draw) -> Outcome {
    (draw.vehicle, draw.law) = (("hummingbird", 0.5), "predictive");
    draw.wind *= 0.2;
    let frozen = draw.choose(&["controller.adaptation.freeze=all", "wind.ramp=4", "wind.ramp=4"]);
    let model = dmrac_proto::model_file::decode(&WINDY_MODEL).ok();
    let wait = draw.between(0.0, 1.0);
    let [with, without] =
        [model, None].map(|model| takes_off(draw.rig(&[&ON_THE_GROUND[..], &[frozen]].concat(), model), wait));
    let (with, without) = (with?, without?);
    require(with < without + 2.0, || format!("it tilted by {with:.0}°, and by {without:.0}° without the model"))
}
