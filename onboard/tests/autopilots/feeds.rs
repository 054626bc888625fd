//! The pose feed beside the autopilot.

use std::f64::consts::{FRAC_PI_2, PI};

use dmrac_control::estimation::pose::Pose;
use dmrac_control::status::{Order, Phase};
use dmrac_proto::autopilot::dialect::*;
use dmrac_proto::autopilot::{Firmware, MavHeader};
use nalgebra::{UnitQuaternion, Vector3};

use crate::rig::{BOTH, Rig};

fn turn(x: f64, y: f64, z: f64) -> UnitQuaternion<f64> {
    UnitQuaternion::from_scaled_axis(Vector3::new(x, y, z))
}

fn forwarded(rig: &Rig, after: f64) -> Vec<&ODOMETRY_DATA> {
    let poses = rig.sent.iter().filter(|(t, _)| *t > after);
    poses.filter_map(|(_, message)| if let MavMessage::ODOMETRY(data) = message { Some(data) } else { None }).collect()
}

#[test]
fn poses_are_forwarded_at_40_hz_on_an_even_clock() {
    for firmware in BOTH {
        let mut rig = Rig::new(firmware, &[]);
        rig.run(6.0);
        let poses = forwarded(&rig, 0.995);
        assert!((199..=201).contains(&poses.len()) && rig.autopilot.has_position(), "{}", poses.len());
        assert!(poses.windows(2).all(|pair| (pair[1].time_usec - pair[0].time_usec).abs_diff(25_000) <= 1));
    }
}

#[test]
fn px4_gets_stamps_on_the_clock_of_whoever_answers_its_timesync() {
    let mut rig = Rig::new(Firmware::Px4, &[]);
    rig.protocol.unix_clock = 1.8e9;
    let offset = |rig: &mut Rig| {
        rig.run(1.0);
        forwarded(rig, 0.0).last().unwrap().time_usec as f64 * 1e-6 - rig.now()
    };
    assert!((offset(&mut rig) - 1.8e9).abs() < 0.05);
    let answer = TIMESYNC_DATA { tc1: ((rig.now() + 700.0) * 1e9) as i64, ts1: 1, ..TIMESYNC_DATA::DEFAULT };
    rig.hear(MavHeader { system_id: 1, component_id: 240, sequence: 0 }, &MavMessage::TIMESYNC(answer));
    assert!((offset(&mut rig) - 700.0).abs() < 0.05);
}

#[test]
#[expect(deprecated, reason = "it is the message that the link sends")]
fn an_arducopter_that_waits_for_satellites_gets_no_origin() {
    let mut rig = Rig::new(Firmware::ArduCopter, &[]);
    rig.step();
    let source = dmrac_proto::autopilot::parameter_message(Firmware::ArduCopter, "EK3_SRC1_POSXY", 3.0, true);
    rig.hear(MavHeader { system_id: 1, component_id: 1, sequence: 0 }, &source);
    rig.run(5.0);
    assert!(!rig.sent.iter().any(|(_, message)| matches!(message, MavMessage::SET_GPS_GLOBAL_ORIGIN(_))));
}

#[test]
fn an_arena_that_is_turned_against_the_autopilots_north_makes_no_difference() {
    let attitude = ["multirotor.command='attitude'", "multirotor.attitude_lag=0.15"];
    for assignments in [&[][..], &attitude] {
        let (mut rig, world) = (Rig::new(Firmware::Px4, assignments), turn(0.0, 0.0, 2.0));
        rig.feed = Box::new(move |pose| {
            Some(Pose { position: world * pose.position, q_world_body: world * pose.q_world_body })
        });
        let mut rig = rig.launched();
        rig.run(12.0);
        assert!(rig.phase() == Phase::Mission && rig.warnings().is_empty(), "{:?}", rig.warnings());
    }
}

#[test]
fn a_mistake_that_shows_at_rest_is_named_before_the_take_off() {
    let y_up_world: fn(Pose) -> Pose = |pose| {
        let world = turn(-FRAC_PI_2, 0.0, 0.0);
        Pose { position: world * pose.position, q_world_body: world * pose.q_world_body }
    };
    let z_down_body: fn(Pose) -> Pose = |pose| Pose { q_world_body: pose.q_world_body * turn(PI, 0.0, 0.0), ..pose };
    let tilted: fn(Pose) -> Pose = |pose| Pose { q_world_body: pose.q_world_body * turn(0.21, 0.21, 0.0), ..pose };
    for firmware in BOTH {
        for (mistake, words) in [(y_up_world, "up=y"), (z_down_body, "points down"), (tilted, "tilted 17°")] {
            let mut rig = Rig::new(firmware, &[]);
            rig.feed = Box::new(move |pose| Some(mistake(pose)));
            rig.engage();
            rig.order(Order::Mission);
            rig.run(4.0);
            assert!(rig.warned_of(words) && !rig.autopilot.has_flown(), "{words}: {:?}", rig.warnings());
            assert!(forwarded(&rig, 1.0).is_empty());
        }
    }
}

#[test]
fn a_feed_in_centimetres_is_named_by_its_noise_before_the_take_off() {
    let mut rig = Rig::new(Firmware::Px4, &[]);
    // This is a system with 0.1 mm of noise, a third of the simulated one's.
    rig.feed = Box::new(|pose| Some(Pose { position: pose.position * 100.0 / 3.0, ..pose }));
    rig.engage();
    rig.order(Order::Mission);
    rig.run(4.0);
    assert!(rig.warned_of("unit may be wrong") && !rig.autopilot.has_flown(), "{:?}", rig.warnings());
}

#[test]
fn a_mistake_that_shows_only_in_motion_is_named_and_handed_back_before_it_does_harm() {
    let body_yaw: fn(Pose) -> Pose =
        |pose| Pose { q_world_body: pose.q_world_body * turn(0.0, 0.0, FRAC_PI_2), ..pose };
    let backwards: fn(Pose) -> Pose = |pose| Pose { q_world_body: pose.q_world_body * turn(0.0, 0.0, PI), ..pose };
    let y_up: fn(Pose) -> Pose = |pose| {
        let world = turn(-FRAC_PI_2, 0.0, 0.0);
        Pose { position: world * pose.position, q_world_body: world * pose.q_world_body * world.inverse() }
    };
    let mirrored: fn(Pose) -> Pose =
        |pose| Pose { position: pose.position.component_mul(&Vector3::new(-1.0, 1.0, 1.0)), ..pose };
    let cases =
        [(body_yaw, "about 90° of yaw"), (backwards, "about 180° of yaw"), (y_up, "up=y"), (mirrored, "other axes")];
    for firmware in BOTH {
        for (mistake, words) in cases {
            let mut rig = Rig::new(firmware, &["onboard.mavlink.forward_pose=false"]);
            rig.feed = Box::new(move |pose| Some(mistake(pose)));
            rig.engage();
            rig.order(Order::Mission);
            rig.until(words, 8.0, |rig| rig.warned_of("the pose feed"));
            rig.run(5.0);
            assert!(rig.warned_of(words) && !rig.phase().is_flying(), "{firmware:?} {words}: {:?}", rig.warnings());
            assert!(
                rig.steepest < 50.0 && rig.position().norm() < 2.5,
                "{words}: {}°, {:?}",
                rig.steepest,
                rig.position()
            );
        }
    }
}

#[test]
fn an_object_that_is_turned_by_any_angle_is_flown_or_handed_back_without_harm() {
    for (firmware, degrees) in
        BOTH.into_iter().flat_map(|firmware| [10, -20, 30, -40, 55, -75, 110, 160].map(|angle| (firmware, angle)))
    {
        let (mut rig, yaw) =
            (Rig::new(firmware, &["onboard.mavlink.forward_pose=false"]), f64::from(degrees).to_radians());
        rig.feed = Box::new(move |pose| Some(Pose { q_world_body: pose.q_world_body * turn(0.0, 0.0, yaw), ..pose }));
        rig.engage();
        rig.order(Order::Mission);
        rig.run(15.0);
        assert!(rig.steepest < 50.0, "{firmware:?}, {degrees}°: {}° of tilt", rig.steepest);
        assert!(i32::abs(degrees) < 35 || rig.warned_of("of yaw"), "{firmware:?}, {degrees}°: {:?}", rig.warnings());
    }
}

#[test]
fn another_objects_poses_never_reach_the_autopilot() {
    for firmware in BOTH {
        let mut rig = Rig::flying(firmware);
        let swap = rig.now();
        rig.feed = Box::new(|pose| Some(Pose { position: pose.position + Vector3::new(1.2, 0.5, 0.0), ..pose }));
        rig.run(4.0);
        assert!(forwarded(&rig, swap + 0.06).is_empty() && rig.warned_of("another object"), "{:?}", rig.warnings());
        rig.feed = Box::new(Some);
        rig.run(1.0);
        assert!(!forwarded(&rig, swap + 4.0).is_empty());
    }
}
