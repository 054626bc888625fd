//! Each failsafe, provoked in lock step: its mode, and how soon it comes.

use dmrac_control::Input;
use dmrac_control::signal::MultirotorInput;
use dmrac_control::status::{Alert, Cause, FallbackLevel, Order, Phase};
use dmrac_onboard::controller_and_manager;
use nalgebra::Vector3;

use crate::models::{FAN_MODEL, harmful_model};
use crate::rig::{Rig, calm};
use crate::{DEFAULT_GAINS, scenario};

#[test]
fn it_waits_takes_off_flies_holds_and_lands_on_orders_under_any_law() {
    for law in ["predictive", "pid", "indi", "dmrac"] {
        let mut rig = Rig::new("arena", &["controller.supervisor.auto_start=false", &format!("controller.law={law}")]);
        assert_eq!(rig.fly(3.0, calm).phase, Phase::Grounded);
        assert_eq!(
            (rig.samples, rig.estimate, rig.commands[299].values()[0]),
            (0, 0.0, 0.0),
            "{law} wound up on the ground"
        );

        rig.handle.order(Order::TakeOff);
        assert_eq!(rig.phase_after(Phase::TakeOff, calm), 0.01);
        assert!(rig.phase_after(Phase::Hold, calm) < 3.6 && (rig.position().z - 1.0).abs() < 0.05);
        assert_eq!(rig.fly(8.0, calm).phase, Phase::Hold);
        rig.handle.order(Order::Mission);
        assert_eq!(rig.fly(6.0, calm).phase, Phase::Mission);

        rig.handle.order(Order::Hold);
        let from = rig.position();
        rig.fly(4.0, calm);
        assert!((rig.position() - from).norm() < 1.2 && rig.sharpest(400) < 4.0 && rig.sharpest(50) < 0.8, "{law}");
        rig.handle.order(Order::Land);
        assert!(rig.phase_after(Phase::Grounded, calm) < 5.0 && rig.simulation.is_landed(), "{law}");
        assert_eq!(rig.fly(3.0, calm).phase, Phase::Grounded);
    }
}

#[test]
fn the_pilots_switch_wins_at_once_and_nothing_is_learned_meanwhile() {
    let mut rig = Rig::new("hummingbird", &["controller.supervisor.auto_start=true"]);
    rig.fly(5.0, |state| state.situation.obeyed = Some(true));
    assert_eq!(rig.phase_after(Phase::Standby, |state| state.situation.obeyed = Some(false)), 0.01);
    let samples = rig.samples;
    rig.fly(0.3, |state| state.situation.obeyed = Some(false));
    assert!(samples > 50 && rig.samples == samples);
    assert_eq!(rig.phase_after(Phase::Mission, |state| state.situation.obeyed = Some(true)), 0.01);
}

#[test]
fn a_stale_state_hands_back_to_an_autopilot_until_the_pilot_has_taken_over() {
    let mut rig = Rig::new("hummingbird", &["controller.supervisor.auto_start=true"]);
    let aged = |age, obeyed| {
        move |state: &mut MultirotorInput| (state.situation.age, state.situation.obeyed) = (age, Some(obeyed))
    };
    rig.fly(5.0, aged(0.0, true));
    let samples = rig.samples;
    assert_eq!((rig.fly(0.5, aged(0.099, true)).phase, rig.samples), (Phase::Mission, samples));
    assert_eq!(rig.phase_after(Phase::HandedBack, aged(0.101, true)), 0.01);
    assert_eq!(rig.fly(0.2, aged(0.0, true)).phase, Phase::HandedBack);
    assert_eq!(rig.phase_after(Phase::Standby, aged(0.0, false)), 0.01);
}

#[test]
fn without_an_autopilot_a_stale_state_sinks_level_and_then_holds_and_lands() {
    let mut rig = Rig::new("hummingbird", &["start=[0,0,3]", "wind.velocity=[0,0,0]"]);
    rig.fly(7.0, calm);
    let lost = |state: &mut MultirotorInput| {
        (state.situation.age, state.position, state.velocity) = (0.2, Vector3::zeros(), Vector3::x() * 9.0)
    };
    assert_eq!(rig.phase_after(Phase::Descending, lost), 0.01);
    rig.fly(2.0, lost);
    let Some((_, Input::Multirotor(state))) = rig.simulation.measure() else { unreachable!() };
    assert!(
        state.position.z < 2.4
            && (-0.9..-0.1).contains(&state.velocity.z)
            && state.q_world_body.imag().xy().norm() < 0.05,
        "{state:?}"
    );
    assert_eq!(rig.phase_after(Phase::Hold, calm), 0.01);
    assert!((rig.phase_after(Phase::Landing, calm) - 5.0).abs() < 0.02);
    assert!(rig.phase_after(Phase::Grounded, calm) < 8.0 && rig.simulation.is_landed());
}

#[test]
fn a_reference_that_stops_means_hold_and_then_land() {
    let mut rig = Rig::new("hummingbird", &[]);
    let silent = |state: &mut MultirotorInput| state.reference = None;
    rig.fly(6.0, calm);
    assert!(rig.phase_after(Phase::Hold, silent) < 0.27);
    rig.fly(1.0, silent);
    assert_eq!(rig.phase_after(Phase::Mission, calm), 0.01);
    rig.fly(4.0, calm);
    assert!(
        rig.simulation.truth().error() < 0.05
            && rig.sharpest(400) < 8.0
            && rig.status().fallback == FallbackLevel::Full
    );
    assert!((rig.phase_after(Phase::Landing, silent) - 5.26).abs() < 0.03);
}

#[test]
fn a_lasting_error_goes_through_every_fallback_level() {
    let model = dmrac_proto::model_file::decode(&FAN_MODEL).ok();
    let mut rig = Rig::of(&scenario("fan", &["crash_error=1000", "controller.supervisor.max_error=0.15"]), model, 0);
    assert_eq!(rig.fly(12.0, calm).fallback, FallbackLevel::Full);
    // The reference slips away ever faster, without saying so in its velocity.
    let seconds = std::cell::Cell::new(0.0);
    let away = |state: &mut MultirotorInput| {
        state.reference.as_mut().unwrap().position.x += 0.25 * f64::powi(seconds.replace(seconds.get() + 0.01), 2);
    };
    assert!(
        rig.until(
            |status| (status.fallback, status.fallback_cause) == (FallbackLevel::FeatureFree, Cause::LargeError),
            away
        ) < 2.0
    );
    assert!(rig.until(|status| status.fallback == FallbackLevel::Baseline, away) < 1.02);
    assert_eq!(rig.estimate, 0.0);
    assert!(rig.phase_after(Phase::Hold, away) < 1.02);
    assert!(rig.phase_after(Phase::Landing, away) < 5.02);
}

#[test]
fn a_position_that_jumps_far_under_an_autopilot_is_not_flown_back_from() {
    let mut rig = Rig::new("hummingbird", &["trajectory.hover={}", "controller.supervisor.auto_start=true"]);
    rig.fly(3.0, |state| state.situation.obeyed = Some(true));
    let before = rig.position();
    let status =
        rig.fly(3.0, |state| (state.situation.obeyed, state.position.x) = (Some(true), state.position.x + 3.0));
    assert_eq!((status.phase, status.phase_cause), (Phase::Hold, Cause::PositionJump));
    assert!((rig.position() - before).norm() < 0.03);
}

#[test]
fn a_simulator_may_put_its_vehicle_back_for_the_next_episode() {
    let mut rig = Rig::new("hummingbird", &["trajectory.hover={}"]);
    rig.fly(5.0, calm);
    let moved = |state: &mut MultirotorInput| {
        state.position.x += 5.0;
        state.reference.as_mut().unwrap().position.x += 5.0;
    };
    assert_eq!(rig.fly(3.0, moved).phase, Phase::Mission);
    assert!(rig.simulation.score().peak_error < 0.05);
}

#[test]
fn a_state_that_repeats_exactly_in_motion_is_stale() {
    let mut rig = Rig::new("hummingbird", &[]);
    rig.fly(5.0, calm);
    let Some((_, Input::Multirotor(frozen))) = rig.simulation.measure() else { unreachable!() };
    assert!(rig.phase_after(Phase::Descending, |state| *state = frozen.clone()) < 0.13);
    assert!(rig.alerts.has(Alert::FrozenState));
}

#[test]
fn under_an_autopilot_nothing_starts_unordered_by_default_or_after_a_hand_back() {
    let flying = |state: &mut MultirotorInput| state.situation.obeyed = Some(true);
    assert_eq!(Rig::new("hummingbird", &[]).fly(1.0, flying).phase, Phase::Hold);

    let mut rig = Rig::new("hummingbird", &["controller.supervisor.auto_start=true"]);
    assert_eq!(rig.fly(2.0, flying).phase, Phase::Mission);
    let objects = |state: &mut MultirotorInput| {
        (state.situation.obeyed, state.situation.objection) = (Some(true), Some(Cause::LostHeartbeat));
    };
    assert_eq!(rig.phase_after(Phase::HandedBack, objects), 0.01);
    rig.fly(0.05, |state| state.situation.obeyed = Some(false));
    assert_eq!(rig.fly(1.0, flying).phase, Phase::Hold);
}

#[test]
fn a_step_of_the_reference_is_no_fault() {
    let mut rig = Rig::new("hummingbird", &["trajectory.hover={}"]);
    rig.fly(2.0, calm);
    let status = rig.fly(8.0, |state| state.reference.as_mut().unwrap().position.x += 8.0);
    assert!(
        (status.phase, status.fallback_cause) == (Phase::Mission, Cause::Start)
            && (rig.position().x - 8.0).abs() < 0.02
    );
}

#[test]
fn an_oscillation_drops_the_adaptation_that_drives_it_for_good() {
    let gains = ["controller.law=pid", "controller.gains=[]", "controller.gains.pid.rotation_rate=3000"];
    let mut rig = Rig::new("hummingbird", &[&["trajectory.hover={}"], &gains[..]].concat());
    assert!(
        rig.until(
            |status| (status.fallback, status.fallback_cause) == (FallbackLevel::Baseline, Cause::Oscillation),
            calm
        ) < 5.0
    );
    let status = rig.fly(20.0, calm);
    assert!(
        (status.phase, status.fallback) == (Phase::Mission, FallbackLevel::Baseline)
            && rig.simulation.truth().error() < 0.1
    );
}

#[test]
fn calm_brings_back_the_adaptation_that_a_large_error_dropped() {
    let mut rig = Rig::new("hummingbird", &["trajectory.hover={}", "controller.supervisor.max_error=0.15"]);
    rig.fly(3.0, calm);
    // The reference slips away by 50 cm without saying so in its velocity.
    let slip = std::cell::Cell::new(0.0);
    let slipped = |state: &mut MultirotorInput| {
        state.reference.as_mut().unwrap().position.x += slip.replace(f64::min(slip.get() + 0.01, 0.5));
    };
    rig.until(
        |status| (status.fallback, status.fallback_cause) == (FallbackLevel::Baseline, Cause::LargeError),
        slipped,
    );
    assert!((rig.until(|status| status.fallback == FallbackLevel::Full, slipped) - 10.0).abs() < 0.1);
}

#[test]
fn a_harmful_model_is_set_aside_before_the_error_is_large() {
    let mut rig = Rig::of(&scenario("hummingbird", &[]), Some(harmful_model(5.0)), 0);
    assert!(
        rig.until(
            |status| (status.fallback, status.fallback_cause) == (FallbackLevel::FeatureFree, Cause::HarmfulModel),
            calm
        ) < 3.0
    );
    rig.fly(8.0, calm);
    assert!(rig.simulation.score().peak_error < 0.1);
}

#[test]
fn a_sound_model_is_never_set_aside() {
    for (name, seed) in
        ["fan", "gusts", "payload-drop"].into_iter().flat_map(|name| (0..4).map(move |seed| (name, seed)))
    {
        let mut rig = Rig::of(&scenario(name, &[]), dmrac_proto::model_file::decode(&FAN_MODEL).ok(), seed);
        let cause = rig.fly(30.0, calm).fallback_cause;
        // In other air than the fan's, it need never earn its place.
        assert!(cause == Cause::Start || (cause == Cause::UnprovenModel && name != "fan"), "{name}, seed {seed}");
    }
}

#[test]
fn an_estimator_reset_moves_the_reference_and_not_the_vehicle() {
    let mut rig = Rig::new("arena", &["controller.trajectory.hover={}"]);
    rig.fly(6.0, calm);
    let before = rig.position();
    let status = rig.fly(3.0, |state| {
        (state.position, state.situation.resets) = (state.position + Vector3::new(0.9, -0.7, 0.3), 1)
    });
    assert!((rig.position() - before).norm() < 0.03 && status.fallback == FallbackLevel::Full);
}

#[test]
fn the_fence_brakes_before_the_wall_and_in_a_wind_towards_it() {
    for (law, seed) in ["predictive", "pid", "l1"].into_iter().flat_map(|law| (0..6).map(move |seed| (law, seed))) {
        let fence = "controller.supervisor.fence={min=[-2,-2,1.2], max=[2,2,2.8]}";
        let wild = "trajectory.figure8={size=[4,3,1.2], period=8}";
        let changes = ["crash_error=100", fence, wild, "wind.velocity=[6,0,0]", &format!("controller.law={law}")];
        let mut rig = Rig::of(&scenario("hummingbird", &[&changes[..], &DEFAULT_GAINS].concat()), None, seed);
        assert_eq!(rig.fly(20.0, calm).phase, Phase::Mission, "{law}, seed {seed}");
        let reach =
            |axis: usize| rig.path.iter().map(|point| (point[axis] - [0.0, 0.0, 2.0][axis]).abs()).fold(0.0, f64::max);
        assert!(
            (1.6..2.0).contains(&reach(0)) && (1.4..2.0).contains(&reach(1)) && reach(2) < 0.8,
            "{law}: {:?}",
            [0, 1, 2].map(reach)
        );
    }
}

#[test]
fn meeting_the_fence_takes_a_gentle_tilt_and_a_vehicle_outside_it_comes_back_slowly() {
    let fence = "controller.supervisor.fence={min=[-2,-2,1], max=[2,2,3]}";
    let mut rig =
        Rig::new("hummingbird", &["wind.velocity=[0,0,0]", fence, "trajectory.figure8={size=[4,0,0], period=12}"]);
    assert_eq!(rig.fly(24.0, calm).fallback_cause, Cause::Start);
    assert!(rig.steepest < 26.0 && rig.path.iter().all(|point| point.x.abs() < 1.8), "{}°", rig.steepest);

    let mut rig = Rig::new("hummingbird", &["wind.velocity=[0,0,0]", fence, "trajectory.hover={}", "start=[5,0,2]"]);
    assert_eq!(rig.fly(8.0, calm).fallback_cause, Cause::Start);
    assert!(rig.steepest < 26.0 && (rig.position().x - 1.75).abs() < 0.02, "{}°", rig.steepest);
}

#[test]
fn saturation_winds_nothing_up() {
    for law in ["predictive", "pid"] {
        let mut rig = Rig::new(
            "hummingbird",
            &["trajectory.hover={}", "controller.multirotor.max_thrust=5.4", &format!("controller.law={law}")],
        );
        rig.fly(2.0, calm);
        rig.fly(12.0, |state| state.reference.as_mut().unwrap().position.z += 6.0);
        assert!((rig.position().z - 8.0).abs() < 0.03 && rig.path.iter().all(|point| point.z < 8.2), "{law}");
    }
}

#[test]
fn a_change_of_law_has_no_bump() {
    let mut rig = Rig::new("gusts", &[]);
    rig.fly(6.0, calm);
    for law in ["pid", "indi", "mrac-linear", "predictive"] {
        let (controller, _manager) = controller_and_manager(
            &scenario("gusts", &[&format!("controller.law={law}")]).vehicles[0].controller.control,
            None,
        )
        .unwrap();
        rig.handle.replace_controller(controller);
        rig.fly(4.0, calm);
        assert!(!rig.handle.is_replacing());
        let changes = rig.commands[rig.commands.len() - 401..]
            .windows(2)
            .map(|pair| (pair[1].values()[0] - pair[0].values()[0]).abs());
        assert!(changes.fold(0.0, f64::max) < 0.4 && rig.simulation.score().peak_error < 0.15, "{law}");
    }
}
