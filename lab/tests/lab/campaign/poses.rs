//! Faults between the motion capture and the tick, on a path that runs into the fence.

use std::sync::LazyLock;

use dmrac_control::estimation::pose::{Fix, Pose, PoseFilter};
use dmrac_control::signal::STALE;
use dmrac_control::status::Phase;
use nalgebra::{UnitQuaternion, Vector3};
use rand::RngExt;

use super::{Draw, Outcome};
use crate::models::harmful_model;
use crate::rig::Rig;
use crate::scenario;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fault {
    /// No poses for up to 90 ms, again and again.
    Dropouts,
    Glitches,
    /// Poses that wait, and then come together.
    Bursts,
    ClockJump,
    /// No poses for up to a second.
    PoseLoss,
    /// No states and no commands for up to 200 ms.
    LinkLoss,
    HarmfulModel,
}

use Fault::*;

const FENCE: [[f64; 3]; 2] = [[-1.6, -1.6, 1.0], [1.6, 1.6, 3.0]];

static INTO_THE_FENCE: LazyLock<dmrac_lab::Scenario> = LazyLock::new(|| {
    let fence = format!("controller.supervisor.fence={{min={:?}, max={:?}}}", FENCE[0], FENCE[1]);
    let path = "trajectory.figure8={size=[1.9,0.9,0.3], period=6}";
    scenario("hummingbird", &[&fence, path, "crash_error=50", "sensors.position=0.0003", "wind.turbulence=0.4"])
});

pub fn fly(Draw { random, seed, .. }: &mut Draw, fault: Fault) -> Outcome {
    let (base, seed) = (&*INTO_THE_FENCE, *seed);
    let (start, length) = (random.random_range(300..600), random.random_range(0.1..1.0));
    let leap = [3.0, 1e3, 1.8e9][random.random_range(0..3)];
    let mut rig = Rig::of(base, (fault == HarmfulModel).then(|| harmful_model(10.0 * length)), seed);
    let (mut filter, mut fix, mut waiting) = (PoseFilter::default(), None::<Fix>, Vec::new());
    let mut trusted = true;
    for tick in 0..1000 {
        let during = |ticks: f64| (start..start + (ticks * length) as i32).contains(&tick);
        let glitch = Vector3::from_fn(|_, _| random.random_range(-1.0..1.0))
            * if fault == Glitches && tick > start && tick % 13 == 0 { length } else { 0.0 };
        rig.tick_with(|stamp, state| {
            let lost = (fault == Dropouts && tick > start && tick % 40 < (9.9 * length) as i32)
                || (fault == PoseLoss && during(100.0));
            if !lost {
                waiting.push((
                    *stamp,
                    Pose {
                        position: state.position + glitch,
                        q_world_body: UnitQuaternion::new_normalize(state.q_world_body),
                    },
                ));
            }
            if fault != Bursts || tick < start || tick % (2 + (6.0 * length) as i32) == 0 {
                fix = waiting.drain(..).filter_map(|(t, pose)| filter.update(t, pose).ok()).last().or(fix);
            }
            let Some(fix) = fix else { return false };
            let now = fix.later(*stamp - fix.t);
            (state.position, state.velocity, state.q_world_body) =
                (now.pose.position, now.velocity, now.pose.q_world_body.into_inner());
            state.situation.age = *stamp - fix.t;
            trusted &= state.situation.age <= STALE && !(fault == LinkLoss && during(20.0) && length > 0.5);
            *stamp += if fault == ClockJump && tick >= start { leap } else { 0.0 };
            !(fault == LinkLoss && during(20.0))
        });
        let position = rig.position();
        if trusted && (0..3).any(|axis| !(FENCE[0][axis]..FENCE[1][axis]).contains(&position[axis])) {
            return Err(format!("outside the fence at tick {tick}, {position:?}"));
        }
    }
    let finite = rig.commands.iter().flat_map(|command| command.values()).all(f64::is_finite);
    let (crashed, status) = (rig.simulation.score().crashed, rig.status());
    let carried_on = fault == PoseLoss || status.phase == Phase::Mission;
    if finite && !crashed && carried_on {
        Ok(())
    } else {
        Err(format!("finite {finite}, crashed {crashed}, {status:?}"))
    }
}
