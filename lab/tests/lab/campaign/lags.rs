//! Lags that the controller was not told of. They may spoil the flight, but it must end calm.

use std::collections::VecDeque;

use dmrac_control::Command;
use dmrac_control::signal::{MultirotorInput, Steering};
use dmrac_control::status::{Alert, FallbackLevel, Order, Phase};
use nalgebra::{UnitQuaternion, Vector3};

use super::{Draw, Outcome, require, unharmed};
use crate::rig::Rig;

/// Flies for 24 s and then holds, and requires three calm seconds within the next twelve. Neither a fence that is touched nor a stream of small steps
/// may stand in the way of that.
fn calms_down(
    draw: &mut Draw,
    mut spoil: impl FnMut(&mut MultirotorInput),
    mut actuate: impl FnMut(usize, &mut Command),
) -> Result<Rig, String> {
    let (path, steps) = (draw.choose(&["wind.ramp=4", "trajectory.hover={}"]), draw.choose(&[0.0, 0.05]));
    let fence = draw.choose(&["wind.ramp=4", "controller.supervisor.fence={min=[-1.2,-1.2,0.3], max=[0.25,1.2,4]}"]);
    let (mut rig, mut calmest) = (draw.rig(&[path, fence], None), f64::MAX);
    for tick in 0..3600 {
        let spoil = |_: &mut f64, state: &mut MultirotorInput| {
            state.reference.as_mut().unwrap().position.y += steps * (tick / 40 % 2) as f64;
            spoil(state);
            true
        };
        rig.tick_through(spoil, |command| actuate(tick, command));
        if tick % 300 == 299 {
            calmest = if tick > 2700 { rig.steepest.min(calmest) } else { calmest };
            rig.steepest = 0.0;
        }
        if tick == 2400 && rig.status().phase == Phase::Mission {
            rig.handle.order(Order::Hold);
        }
    }
    unharmed(&mut rig)?;
    // The wind needs up to 12°.
    let status = rig.status();
    require(calmest < 22.0, || format!("it still tilts by {:.0}°, {status:?}", calmest)).map(|()| rig)
}

/// The position and the velocity, or the whole state, are 30 to 150 ms late.
pub fn hidden_delay(draw: &mut Draw) -> Outcome {
    let whole = draw.choose(&[true, false]);
    let (ticks, mut past) = (draw.between(3.0, if whole { 9.0 } else { 16.0 }) as usize, VecDeque::new());
    let delay = |state: &mut MultirotorInput| {
        past.push_back(state.clone());
        let old = if past.len() > ticks { past.pop_front().unwrap() } else { past[0].clone() };
        (state.position, state.velocity) = (old.position, old.velocity);
        if whole {
            (state.q_world_body, state.body_rate) = (old.q_world_body, old.body_rate);
        }
    };
    calms_down(draw, delay, |_, _| {}).map(drop).map_err(|error| format!("{ticks} ticks, whole {whole}: {error}"))
}

/// The autopilot slews its rate setpoint at 10 to 40 rad/s², and the vehicle gets a knock.
fn slew_limit(draw: &mut Draw, reported: bool) -> Result<Rig, String> {
    let limit = Vector3::new(1.0, 1.0, 0.25) * draw.between(10.0, 40.0);
    let (knock, at) = (draw.direction() * draw.between(0.5, 2.5), draw.between(400.0, 800.0) as usize);
    let mut setpoint = Vector3::zeros();
    let slew = |tick: usize, command: &mut Command| {
        let Command::Multirotor { steering: Steering::BodyRate(rate), .. } = command else { unreachable!() };
        setpoint += (*rate - setpoint).zip_map(&(limit * 0.01), |change: f64, most| change.clamp(-most, most));
        *rate = setpoint + knock * f64::from((at..at + 15).contains(&tick));
    };
    let outcome = calms_down(draw, |state| state.situation.slew_limit = reported.then_some(limit), slew);
    outcome.map_err(|error| format!("{:.0} rad/s²: {error}", limit.x))
}

pub fn hidden_slew_limit(draw: &mut Draw) -> Outcome {
    slew_limit(draw, false).map(drop)
}

/// A limit that the autopilot reports must not even start an oscillation of the default law.
pub fn reported_slew_limit(draw: &mut Draw) -> Outcome {
    let status = slew_limit(draw, true)?.status();
    require(status.fallback == FallbackLevel::Full || draw.law == "pid", || format!("{status:?}"))
}

/// The tracked point is up to 8 cm above the centre of mass.
pub fn raised_sensor(draw: &mut Draw) -> Outcome {
    let lever = Vector3::z() * draw.between(0.01, 0.08);
    let raise = |state: &mut MultirotorInput| {
        let attitude = UnitQuaternion::new_normalize(state.q_world_body);
        state.position += attitude * lever - lever;
        state.velocity += attitude * state.body_rate.cross(&lever);
    };
    calms_down(draw, raise, |_, _| {}).map(drop).map_err(|error| format!("{:.3} m: {error}", lever.z))
}

/// These flights of the 3 kg vehicle overturned while its gains returned to full between gusts.
#[test]
fn a_hidden_slew_limit_is_found_and_named() {
    for seed in [156, 1412, 302_617, 304_142] {
        let mut draw = Draw { vehicle: ("heavy", 3.0), law: "predictive", ..Draw::new(seed) };
        assert!(slew_limit(&mut draw, false).unwrap().alerts.has(Alert::SlewLimit), "seed {seed}");
    }
}
