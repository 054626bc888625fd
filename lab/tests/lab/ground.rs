//! What the supervisor does on the ground, on the way up and on the way down.

use dmrac_control::Command;
use dmrac_control::signal::MultirotorInput;
use dmrac_control::status::{Alert, Cause, FallbackLevel, Order, Phase};
use nalgebra::{UnitQuaternion, Vector3};

use crate::models::{FAN_MODEL, WINDY_MODEL};
use crate::rig::{Rig, calm};
use crate::scenario;

const STANDING: [&str; 3] = ["start=[0,0,0]", "controller.supervisor.ground=0", "wind.velocity=[0,0,0]"];

fn standing(changes: &[&str]) -> Rig {
    Rig::new("hummingbird", &[&STANDING[..], &["trajectory.hover={position=[0,0,1]}"], changes].concat())
}

fn never_had_thrust(rig: &Rig) -> bool {
    rig.commands.iter().all(|command| command.values()[0] == 0.0)
}

/// The vehicle is held still at this roll angle.
fn held_at(roll: f64) -> impl Fn(&mut MultirotorInput) {
    move |state| {
        state.q_world_body = *UnitQuaternion::from_euler_angles(roll, 0.0, 0.0);
        (state.position, state.velocity, state.body_rate) = Default::default();
    }
}

/// Ticks with the plant's motors cut off from the controller.
fn without_motors(rig: &mut Rig, seconds: f64, spoil: impl Fn(&mut MultirotorInput)) {
    for _ in 0..(100.0 * seconds) as usize {
        let spoil = |_: &mut f64, state: &mut MultirotorInput| {
            spoil(state);
            true
        };
        rig.tick_through(spoil, |command| {
            let Command::Multirotor { thrust, .. } = command else { unreachable!() };
            *thrust = 0.0;
        });
    }
}

#[test]
fn a_vehicle_on_its_back_or_stuck_on_its_side_stops_and_only_an_order_starts_it() {
    for roll in [3.1, 1.6, 0.9] {
        let mut rig = standing(&[]);
        without_motors(&mut rig, 0.5, calm);
        assert_eq!(rig.status().phase, Phase::TakeOff);
        without_motors(&mut rig, 0.7, held_at(roll));
        let status = rig.status();
        assert!((status.phase, status.phase_cause) == (Phase::Grounded, Cause::Tumbled), "{roll}: {status:?}");

        rig.commands.clear();
        rig.fly(2.0, calm);
        for obeyed in [false, true] {
            rig.fly(2.0, |state| (state.situation.obeyed, state.situation.landed) = (Some(obeyed), Some(true)));
        }
        assert!(rig.commands.iter().all(|command| command.values().iter().all(|value| *value == 0.0)));
        rig.handle.order(Order::TakeOff);
        assert!(rig.phase_after(Phase::Hold, calm) < 4.0 && rig.alerts.has(Alert::Tumbled));
    }
}

#[test]
fn a_take_off_needs_a_vehicle_that_is_upright_at_rest_and_inside_the_fence_and_is_not_put_off() {
    let outside = "controller.supervisor.fence={min=[1,-2,0.2], max=[3,2,2]}";
    let turning = |state: &mut MultirotorInput| state.body_rate.z = 0.52;
    type Spoiler<'a> = &'a dyn Fn(&mut MultirotorInput);
    let cases: [(&[&str], Spoiler, _); 3] = [
        (&[], &held_at(0.5), Alert::NotUpright),
        (&[], &turning, Alert::NotAtRest),
        (&[outside], &calm, Alert::OutsideFence),
    ];
    for (changes, spoil, alert) in cases {
        let mut rig = standing(changes);
        rig.fly(3.5, spoil);
        assert_eq!(rig.fly(5.0, calm).phase, Phase::Grounded);
        assert!(never_had_thrust(&rig) && rig.alerts.has(alert), "{alert:?}: {:?}", rig.alerts);
    }
}

#[test]
fn a_mistake_that_shows_while_the_vehicle_is_carried_is_named_and_prevents_the_take_off() {
    type Mistake = fn(&mut MultirotorInput, UnitQuaternion<f64>);
    let mistakes: [(Mistake, Option<Alert>); 8] = [
        (|_, _| {}, None),
        (|state, attitude| state.velocity = attitude.inverse() * state.velocity, Some(Alert::VelocityFrame)),
        (|state, _| state.velocity *= 100.0, Some(Alert::VelocityUnit)),
        (|state, _| state.position *= 1000.0, Some(Alert::VelocityUnit)),
        (|state, _| state.velocity.swap_rows(0, 1), Some(Alert::VelocityAxes)),
        (|state, attitude| state.body_rate = attitude * state.body_rate, Some(Alert::BodyRateFrame)),
        (|state, _| state.body_rate *= 57.3, Some(Alert::BodyRateUnit)),
        (|state, _| state.q_world_body.conjugate_mut(), Some(Alert::BodyRateAxes)),
    ];
    for (mistake, alert) in mistakes {
        let mut rig = standing(&["controller.supervisor.auto_start=false"]);
        for tick in 0..900 {
            // It is swung along x and rocked about its own x axis for 4 s, with its nose to the left.
            let (swing, rate) = (std::f64::consts::TAU * f64::from(tick.min(400)) / 100.0, std::f64::consts::TAU);
            rig.tick_with(|_, state| {
                let attitude = UnitQuaternion::from_euler_angles(0.25 * (1.0 - swing.cos()), 0.0, 2.0);
                (state.position, state.velocity) =
                    (Vector3::x() * 0.2 * (1.0 - swing.cos()), Vector3::x() * 0.2 * rate * swing.sin());
                (state.q_world_body, state.body_rate) = (*attitude, Vector3::x() * 0.25 * rate * swing.sin());
                mistake(state, attitude);
                true
            });
            assert!(tick != 880 || rig.handle.order(Order::TakeOff));
        }
        let status = rig.status();
        assert_eq!(status.alerts.iter().next(), alert);
        assert_eq!(status.phase, if alert.is_some() { Phase::Grounded } else { Phase::TakeOff });
    }
}

#[test]
fn a_state_with_z_down_is_named_and_stopped_near_the_ground() {
    let mut rig = standing(&[]);
    for _ in 0..300 {
        rig.tick_with(|_, state| {
            for vector in [&mut state.position, &mut state.velocity, &mut state.body_rate] {
                vector.component_mul_assign(&Vector3::new(1.0, -1.0, -1.0));
            }
            (state.q_world_body.j, state.q_world_body.k) = (-state.q_world_body.j, -state.q_world_body.k);
            true
        });
    }
    assert!(rig.status().alerts.has(Alert::ThrustReversed) && rig.path.iter().all(|point| point.z < 0.4));
}

#[test]
fn a_take_off_whose_motors_never_start_is_given_up() {
    let mut rig = standing(&[]);
    without_motors(&mut rig, 8.1, calm);
    assert_eq!((rig.status().phase, rig.status().phase_cause), (Phase::Grounded, Cause::NoLiftOff));
    assert!(rig.fly(3.0, calm).phase == Phase::Grounded && rig.samples == 0);
}

#[test]
fn a_vehicle_that_was_wrongly_taken_to_be_on_the_ground_is_caught_as_it_falls() {
    let mut rig = Rig::new("hummingbird", &["controller.supervisor={ground=2, auto_start=false}"]);
    assert!(rig.until(|status| (status.phase, status.phase_cause) == (Phase::Landing, Cause::Falling), calm) < 0.25);
    assert!(rig.phase_after(Phase::Grounded, calm) < 10.0 && rig.simulation.is_landed());
}

#[test]
fn an_autopilot_that_says_in_the_air_outranks_the_configured_ground() {
    let mut rig = Rig::new("hummingbird", &["controller.supervisor.ground=2.5"]);
    let status = rig.fly(3.0, |state| (state.situation.obeyed, state.situation.landed) = (Some(true), Some(false)));
    assert!(status.phase == Phase::Hold && rig.path.iter().all(|point| point.z > 1.97));
    assert!(rig.samples > 40 && rig.alerts.has(Alert::WrongGround));
}

#[test]
fn a_second_flight_takes_off_as_calmly_as_the_first() {
    let mut rig = standing(&["controller.supervisor.auto_start=false"]);
    rig.fly(0.1, calm);
    for _ in 0..2 {
        rig.handle.order(Order::TakeOff);
        assert!(rig.phase_after(Phase::Hold, calm) < 3.5 && (rig.position().z - 1.0).abs() < 0.03);
        rig.handle.order(Order::Land);
        assert!(rig.phase_after(Phase::Grounded, calm) < 4.5 && rig.steepest < 8.0);
        rig.fly(1.0, calm);
    }
}

#[test]
fn a_model_acts_only_once_it_has_predicted_this_flight_better_than_none() {
    let fly = |name: &str, file: &[u8], changes: &[&str]| {
        let mut rig = Rig::of(&scenario(name, changes), dmrac_proto::model_file::decode(file).ok(), 0);
        let first = rig.fly(0.2, calm);
        assert_eq!(first.fallback, FallbackLevel::FeatureFree);
        rig.fly(8.0, calm).fallback
    };
    assert_eq!(fly("fan", &FAN_MODEL, &[]), FallbackLevel::Full);
    assert_eq!(
        fly("hummingbird", &WINDY_MODEL, &["wind.velocity=[0,0,0]", "controller.adaptation.freeze=all"]),
        FallbackLevel::FeatureFree
    );
}

#[test]
fn an_estimate_that_drifts_after_the_impact_neither_tilts_the_vehicle_nor_delays_the_touchdown() {
    // It rebounds, or it misses the impact and goes on sinking. Each is the vertical velocity at first, and a second later.
    for ([first, later], within) in [([0.0, 0.25], 1.7), ([-0.3, -0.3], 3.5)] {
        let mut rig = Rig::new("hummingbird", &["trajectory.hover={}", "start=[0,0,1]", "wind.velocity=[0,0,0]"]);
        let (mut since_impact, mut turn) = (0.0, 0.0);
        for tick in 0..1000 {
            rig.tick_with(|_, state| {
                if since_impact > 0.0 || state.position.z < 0.002 {
                    since_impact += 0.01;
                    state.velocity.x = f64::min(3.0 * since_impact, 0.3);
                    state.velocity.z = first + (later - first) * f64::min(since_impact, 1.0);
                }
                (state.situation.obeyed, state.situation.landed) = (Some(true), Some(since_impact > 1.5));
                true
            });
            assert!(tick != 200 || rig.handle.order(Order::Land));
            if since_impact > 0.0 {
                // This plant stays level on the ground. Another would turn by as much as it is told to.
                turn += 0.01 * rig.commands.last().unwrap().values()[2];
            }
            assert!(since_impact < within || rig.status().phase == Phase::Grounded, "{first}: {:?}", rig.status());
        }
        assert!(since_impact > within && (first < 0.0 || f64::abs(turn) < 0.4), "{turn} rad");
    }
}
