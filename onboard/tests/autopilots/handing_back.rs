//! Tests that a hand-back brings the vehicle safely to rest, and that dmrac stays out until the pilot acts.

use dmrac_control::Command;
use dmrac_control::signal::Steering;
use dmrac_control::status::{Cause, Order, Phase};
use dmrac_proto::autopilot::Firmware;
use dmrac_proto::autopilot::dialect::*;
use dmrac_sim_bridge::autopilot::Aiding;
use nalgebra::Vector3;

use crate::rig::{BOTH, HOVER, Rig, Variations, configuration, without_feed};

/// The vehicle must come to rest near where it is, from up to 1.5 m/s and in the wind, without a steep tilt.
fn assert_holds(rig: &mut Rig) {
    let start = rig.position();
    rig.run(4.5);
    let (distance, speed, steepest) = (rig.position() - start, rig.speed(), rig.steepest);
    assert!(distance.norm() < 1.5 && distance.z.abs() < 0.2, "it moved {distance:?}");
    assert!(speed < 0.25 && steepest < 25.0, "{speed} m/s, {steepest}°");
}

fn lose_poses(rig: &mut Rig) {
    rig.feed = Box::new(|_| None);
    assert!(rig.until("the hand-back", 1.0, |rig| rig.phase() == Phase::HandedBack) < 0.13);
}

/// Orders a landing, and returns as soon as the thrust has fallen to zero.
fn touch_down(rig: &mut Rig) {
    rig.order(Order::Land);
    let is_idle = |message: &_| matches!(message, MavMessage::SET_ATTITUDE_TARGET(data) if data.thrust < 0.01);
    rig.until("the touchdown", 10.0, |rig| rig.sent.last().is_some_and(|(_, message)| is_idle(message)));
}

/// For 5 s, no setpoint may be sent and the supervisor must not be flying.
fn assert_silent(rig: &mut Rig) {
    let start = rig.now();
    rig.run(5.0);
    assert!(rig.setpoints_after(start).count() == 0 && !rig.phase().is_flying(), "{:?}", rig.status());
}

fn assert_the_pilot_can_give_it_back(rig: &mut Rig) {
    rig.autopilot.switch(false);
    rig.run(1.5);
    assert!(rig.autopilot.switch(true));
    rig.run(2.0);
    assert!(rig.phase() == Phase::Hold && rig.autopilot.is_in_our_mode(), "{:?}", rig.status());
}

#[test]
fn lost_poses_end_in_a_hold_and_their_return_does_not_take_the_vehicle_again() {
    for firmware in BOTH {
        let mut rig = Rig::flying(firmware);
        lose_poses(&mut rig);
        assert_holds(&mut rig);
        rig.feed = Box::new(Some);
        assert_silent(&mut rig);
        assert_eq!(rig.autopilot.is_in_our_mode(), firmware == Firmware::ArduCopter);
        assert_the_pilot_can_give_it_back(&mut rig);
    }
}

#[test]
fn a_px4_that_does_not_report_the_pilots_choice_stays_out_of_offboard_too() {
    for reports_failsafe in [true, false] {
        let mut rig = Rig::new(Firmware::Px4, &[]);
        rig.downlink = Box::new(move |message| {
            if let (MavMessage::HEARTBEAT(heartbeat), false) = (&mut *message, reports_failsafe) {
                heartbeat.system_status = MavState::MAV_STATE_ACTIVE;
            }
            !matches!(message, MavMessage::CURRENT_MODE(_))
        });
        let mut rig = rig.launched();
        lose_poses(&mut rig);
        rig.run(0.6);
        rig.feed = Box::new(Some);
        assert_silent(&mut rig);
        assert!(!rig.autopilot.is_in_our_mode());
        if reports_failsafe {
            assert_the_pilot_can_give_it_back(&mut rig);
        }
    }
}

#[test]
fn a_hand_back_is_level_at_the_hover_throttle_and_survives_the_loss_of_most_frames() {
    for firmware in BOTH {
        let mut rig = Rig::flying(firmware);
        lose_poses(&mut rig);
        let (start, mut count) = (rig.now() - 0.015, 0);
        rig.uplink = Box::new(move |_| {
            count += 1;
            count % 5 == 0
        });
        assert_holds(&mut rig);
        for (_, message) in rig.setpoints_after(start).take(3) {
            let MavMessage::SET_ATTITUDE_TARGET(data) = message else { panic!("{message:?}") };
            assert!(data.type_mask.bits() < 128 && data.q[1..3] == [0.0; 2] && data.thrust == HOVER as f32, "{data:?}");
        }
    }
}

#[test]
fn px4_never_keeps_the_controllers_last_body_rate_while_it_has_not_noticed_the_hand_back() {
    // The faults cover the whole half second between PX4's checks of the setpoints' kind, and
    // the last command is a fast roll.
    for wait in [0.0, 0.1, 0.2, 0.3, 0.4] {
        let mut rig = Rig::flying(Firmware::Px4);
        rig.run(wait);
        rig.feed = Box::new(|_| None);
        rig.run(0.09);
        rig.send_command(Command::Multirotor { thrust: 4.9, steering: Steering::BodyRate(Vector3::x() * 3.0) });
        rig.run(4.5);
        assert!(rig.steepest < 25.0 && rig.speed() < 0.25, "{}° after {wait} s", rig.steepest);
    }
}

#[test]
fn px4s_standby_setpoints_are_of_the_same_kind_as_the_controllers_commands() {
    for (assignments, mask) in [(&[][..], 128), (&["multirotor.command='attitude'", "multirotor.attitude_lag=0.15"], 7)]
    {
        let mut rig = Rig::new(Firmware::Px4, assignments).launched();
        rig.autopilot.switch(false);
        rig.run(1.0);
        let is_of_kind =
            |message: &_| matches!(message, MavMessage::SET_ATTITUDE_TARGET(data) if data.type_mask.bits() == mask);
        assert!(rig.setpoints_after(0.0).all(|(_, message)| is_of_kind(message)));
    }
}

#[test]
fn without_a_position_the_hand_back_is_level_and_then_silent_so_that_the_autopilot_holds_its_height() {
    for firmware in BOTH {
        let configuration = configuration(&["onboard.mavlink.forward_pose=false"]).unwrap();
        let mut rig =
            Rig::with(firmware, configuration, Variations { aiding: Some(Aiding::Poses), ..Variations::default() })
                .launched();
        lose_poses(&mut rig);
        rig.run(0.1);
        assert_silent(&mut rig);
        assert!((rig.position().z - 1.0).abs() < 0.2 && rig.warned_of("cannot hold its position"));
    }
}

#[test]
fn lost_heartbeats_cause_a_hand_back() {
    for firmware in BOTH {
        let mut rig = Rig::flying(firmware);
        rig.downlink = Box::new(|message| !matches!(message, MavMessage::HEARTBEAT(_) | MavMessage::CURRENT_MODE(_)));
        rig.until("the hand-back", 2.6, |rig| rig.phase() == Phase::HandedBack);
        assert!(rig.status().phase_cause == Cause::LostHeartbeat && rig.warned_of("heartbeat"));
        assert_holds(&mut rig);
        rig.downlink = Box::new(|_| true);
        assert_silent(&mut rig);
        assert_the_pilot_can_give_it_back(&mut rig);
    }
}

#[test]
fn an_estimate_that_the_autopilot_reports_invalid_ends_the_flight() {
    for firmware in BOTH {
        let mut rig = without_feed(firmware, Aiding::Own).launched();
        rig.downlink = Box::new(|message| {
            if let MavMessage::ESTIMATOR_STATUS(status) = message {
                status.flags = EstimatorStatusFlags::from_bits_retain(1 | 4 | 32 | 128);
            }
            true
        });
        rig.until("the hand-back", 0.3, |rig| rig.phase() == Phase::HandedBack);
        assert_eq!(rig.status().phase_cause, Cause::InvalidEstimate);
    }
}

#[test]
fn a_link_that_is_cut_and_comes_back_does_not_take_the_vehicle_again() {
    for (firmware, both_ways) in [(Firmware::Px4, true), (Firmware::Px4, false), (Firmware::ArduCopter, true)] {
        let mut rig = Rig::flying(firmware);
        rig.uplink = Box::new(|_| false);
        rig.downlink = Box::new(move |_| !both_ways);
        rig.run(1.5);
        rig.uplink = Box::new(|_| true);
        rig.downlink = Box::new(|_| true);
        rig.run(2.0);
        assert_silent(&mut rig);
        assert!(rig.speed() < 0.25 && rig.autopilot.is_in_our_mode() == (firmware == Firmware::ArduCopter));
    }
}

#[test]
fn a_daemon_that_was_suspended_or_started_again_waits_for_the_pilot() {
    for (firmware, restarts) in BOTH.into_iter().flat_map(|firmware| [(firmware, false), (firmware, true)]) {
        let mut rig = Rig::new(firmware, &["supervisor.fence='none'"]).launched();
        rig.running = false;
        rig.run(1.5);
        let back = rig.now() - 0.005;
        if restarts {
            rig.restart();
        }
        rig.running = true;
        rig.run(3.0);
        assert!(firmware == Firmware::ArduCopter || rig.setpoints_after(back).count() == 0, "{restarts}");
        assert_silent(&mut rig);
        assert_the_pilot_can_give_it_back(&mut rig);
    }
}

#[test]
fn leaving_in_the_air_hands_back() {
    for firmware in BOTH {
        let mut rig = Rig::flying(firmware);
        assert!(rig.leave() < 0.52);
        assert_holds(&mut rig);
    }
}

#[test]
fn leaving_after_a_touchdown_keeps_the_thrust_at_zero_until_the_autopilot_has_seen_it() {
    for firmware in BOTH {
        let mut rig = Rig::flying(firmware);
        touch_down(&mut rig);
        assert!(!rig.autopilot.reports_landed());
        assert!(rig.leave() < 1.5 && rig.autopilot.reports_landed());
        rig.until("the autopilot to disarm", 11.0, |rig| !rig.autopilot.is_armed() || rig.position().z > 0.0);
        assert_eq!(rig.position().z, 0.0);
    }
}

#[test]
fn leaving_ends_even_if_no_landing_is_ever_reported() {
    let mut rig = Rig::flying(Firmware::Px4);
    touch_down(&mut rig);
    rig.autopilot.parameters.set("COM_DISARM_LAND", -1.0).unwrap();
    rig.downlink = Box::new(|message| !matches!(message, MavMessage::EXTENDED_SYS_STATE(_)));
    assert!((4.9..5.1).contains(&rig.leave()));
}

#[test]
fn a_fault_before_the_lift_off_leaves_the_vehicle_on_the_ground() {
    let mut rig = Rig::new(Firmware::ArduCopter, &[]);
    rig.engage();
    rig.order(Order::TakeOff);
    rig.run(0.3);
    assert!(rig.phase() == Phase::TakeOff && rig.autopilot.reports_landed());
    rig.feed = Box::new(|_| None);
    rig.until("the autopilot to disarm", 11.0, |rig| !rig.autopilot.is_armed() || rig.position().z > 0.0);
    assert_eq!(rig.position().z, 0.0);
}

#[test]
fn px4_gets_the_hover_throttle_in_standby_whenever_it_reports_being_in_the_air() {
    let mut rig = without_feed(Firmware::Px4, Aiding::Own).launched();
    rig.autopilot.switch(false);
    // The estimator's origin is 2 m up, so by `supervisor.ground` the vehicle would be standing.
    rig.downlink = Box::new(|message| {
        if let MavMessage::ODOMETRY(data) = message {
            data.z += 2.0;
        }
        true
    });
    rig.run(0.5);
    let start = rig.now();
    rig.run(1.0);
    let hovers = |message: &_| matches!(message, MavMessage::SET_ATTITUDE_TARGET(data) if data.thrust == HOVER as f32);
    assert!(rig.setpoints_after(start).filter(|(_, message)| hovers(message)).count() > 95);
}
