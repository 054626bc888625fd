//! Faults in what the plant sends: wild samples, awkward references, and signals that contradict each other.

use dmrac_control::signal::MultirotorInput;
use dmrac_control::status::{Alert, Cause, Phase};
use nalgebra::{UnitQuaternion, Vector3};

use super::{Draw, Outcome, require, unharmed};
use crate::rig::Rig;

/// Flies with `spoil` and without it, and requires the same mission within this many metres.
fn barely_moves(draw: &Draw, within: f64, mut spoil: impl FnMut(usize, &mut f64, &mut MultirotorInput)) -> Outcome {
    let [mut spoiled, mut twin] = [(); 2].map(|()| draw.rig(&[], None));
    for tick in 0..800 {
        twin.tick_with(|_, _| true);
        spoiled.tick_with(|stamp, state| {
            spoil(tick, stamp, state);
            true
        });
    }
    unharmed(&mut spoiled)?;
    let apart = spoiled.path.iter().zip(&twin.path).map(|(a, b)| (a - b).norm()).fold(0.0, f64::max);
    let status = spoiled.status();
    let untroubled = (status.phase, status.fallback_cause) == (Phase::Mission, Cause::Start);
    require(apart < within && untroubled, || format!("{apart:.3} m from its twin, {status:?}"))
}

/// One number of one state is wrong by 0.1 to 10,000, and that may be the very first state.
pub fn wild_sample(draw: &mut Draw) -> Outcome {
    let (size, direction) = (10_f64.powf(draw.between(-1.0, 4.0)), draw.direction());
    let (late, field) = (draw.between(100.0, 600.0) as usize, draw.between(0.0, 8.0) as usize);
    let at = draw.choose(&[0, 1, late, late, late, late, late, late]);
    let outcome = barely_moves(draw, 0.05, |tick, stamp, state| match (tick == at, field) {
        (false, _) => {}
        (_, 0) => state.position += direction * size,
        (_, 1) => state.velocity += direction * size,
        (_, 2) => state.body_rate += direction * size,
        (_, 3) => state.q_world_body *= *UnitQuaternion::from_scaled_axis(direction * size),
        (_, 4) => *stamp += size * direction.x.signum(),
        (_, 5) => state.reference.as_mut().unwrap().position += direction * size,
        (_, order) => state.reference.as_mut().unwrap().derivatives[order - 6] = Some(direction * size),
    });
    outcome.map_err(|error| format!("field {field} off by {size:.2} at tick {at}: {error}"))
}

/// An optional field of the reference is NaN for up to 2 s.
pub fn bad_reference(draw: &mut Draw) -> Outcome {
    let (start, field) = (draw.between(300.0, 500.0) as usize, draw.between(0.0, 5.0) as usize);
    let ticks = start..start + draw.between(1.0, 200.0) as usize;
    let outcome = barely_moves(draw, 0.1, |tick, _, state| match (state.reference.as_mut().unwrap(), field) {
        _ if !ticks.contains(&tick) => {}
        (reference, 4) => reference.yaw = Some(f64::NAN),
        (reference, order) => reference.derivatives[order] = Some(Vector3::repeat(f64::NAN)),
    });
    outcome.map_err(|error| format!("field {field}: {error}"))
}

/// A planner of 10 to 50 Hz, with up to three derivatives, whose samples are repeated or left out.
pub fn slow_reference(draw: &mut Draw) -> Outcome {
    let (hertz, derivatives, repeated) =
        (draw.between(10.0, 50.0), draw.choose(&[0, 0, 1, 2, 3]), draw.choose(&[true, false]));
    let mut last = (usize::MAX, None);
    // That is how far the fastest part of the path moves in one and a half samples.
    let outcome = barely_moves(draw, 0.03 + 3.3 / hertz, |tick, _, state| {
        let sample = (tick as f64 * hertz / 100.0) as usize;
        state.reference.as_mut().unwrap().derivatives[derivatives..].fill(None);
        if sample == last.0 {
            state.reference = last.1.filter(|_| repeated);
        } else {
            last = (sample, state.reference);
        }
    });
    outcome.map_err(|error| format!("{hertz:.0} Hz with {derivatives} derivatives: {error}"))
}

/// Steps of 2 cm to 5 m, every 0.3 to 2 s.
pub fn reference_steps(draw: &mut Draw) -> Outcome {
    let (size, every) = (0.02 * 250_f64.powf(draw.between(0.0, 1.0)), draw.between(30.0, 200.0) as usize);
    let (mut rig, mut offset) = (draw.rig(&["trajectory.hover={}", "start=[0,0,8]"], None), Vector3::zeros());
    for tick in 0..1400 {
        if tick % every == 0 && (100..800).contains(&tick) {
            offset = draw.direction() * size;
        }
        rig.tick_with(|_, state| {
            state.reference.as_mut().unwrap().position += offset;
            true
        });
    }
    unharmed(&mut rig)?;
    let (status, error) = (rig.status(), (rig.position() - offset - Vector3::z() * 8.0).norm());
    let untroubled = (status.phase, status.fallback_cause) == (Phase::Mission, Cause::Start) && rig.steepest < 50.0;
    require(untroubled && error < 0.1, || {
        format!("{size:.2} m each {every}: {error:.2} m off, {:.0}°, {status:?}", rig.steepest)
    })
}

/// Flies until the vehicle has landed, and requires that it did and that one of `causes` was named.
fn lands_and_names(mut rig: Rig, causes: &[Alert], spoil: impl Fn(usize, &mut MultirotorInput)) -> Outcome {
    for tick in 0..4000 {
        rig.tick_with(|_, state| {
            spoil(tick, state);
            true
        });
        if rig.status().phase == Phase::Grounded {
            break;
        }
    }
    unharmed(&mut rig)?;
    let (status, alerts) = (rig.status(), rig.alerts);
    let named = causes.iter().any(|cause| alerts.has(*cause));
    require(named && status.phase_cause == Cause::Touchdown, || format!("{status:?}, {alerts:?}"))
}

/// From some moment on, the velocity has wrong axes, a wrong unit or a bias, or it or the position is stuck.
pub fn wrong_velocity(draw: &mut Draw) -> Outcome {
    use Alert::{FrozenPosition, VelocityAxes, VelocityDisagrees, VelocityUnit};
    let (kind, at, bias) =
        (draw.between(0.0, 6.0) as usize, draw.between(300.0, 500.0) as usize, draw.direction() * 3.0);
    let stuck = std::cell::Cell::new(Vector3::zeros());
    let causes = if kind == 5 { &[FrozenPosition][..] } else { &[VelocityAxes, VelocityUnit, VelocityDisagrees] };
    let outcome = lands_and_names(draw.rig(&["start=[0,0,3]"], None), causes, |tick, state| match kind {
        _ if tick < at => stuck.set(state.position),
        0 => state.velocity.swap_rows(0, 1),
        1 => state.velocity.component_mul_assign(&Vector3::new(1.0, -1.0, -1.0)),
        2 => state.velocity *= 3.28,
        3 => state.velocity += bias * (0.01 * (tick - at) as f64).min(1.0),
        4 => state.velocity = Vector3::zeros(),
        _ => state.position = stuck.get(),
    });
    outcome.map_err(|error| format!("kind {kind}: {error}"))
}

/// From some moment on, the body rate has wrong axes, a wrong unit or a bias.
pub fn wrong_body_rate(draw: &mut Draw) -> Outcome {
    use Alert::{BodyRateAxes, BodyRateDisagrees, BodyRateUnit};
    let (kind, at, bias) =
        (draw.between(0.0, 4.0) as usize, draw.between(300.0, 500.0) as usize, draw.direction() * 2.0);
    let causes = [BodyRateAxes, BodyRateUnit, BodyRateDisagrees, Alert::Spinning];
    let outcome = lands_and_names(draw.rig(&["start=[0,0,3]"], None), &causes, |tick, state| match kind {
        _ if tick < at => {}
        0 => state.body_rate.swap_rows(0, 1),
        1 => state.body_rate.component_mul_assign(&Vector3::new(1.0, -1.0, -1.0)),
        2 => state.body_rate *= 57.3,
        _ => state.body_rate += bias * (0.01 * (tick - at) as f64).min(1.0),
    });
    outcome.map_err(|error| format!("kind {kind}: {error}"))
}
