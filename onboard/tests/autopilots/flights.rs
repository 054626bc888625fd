//! Tests ordinary flights, and faults of the link that must not disturb them.

use dmrac_control::status::{FallbackLevel, Order, Phase};
use dmrac_onboard::link::Notice;
use dmrac_proto::autopilot::dialect::*;
use dmrac_proto::autopilot::{Firmware, MavHeader};
use dmrac_sim_bridge::autopilot::Aiding;

use crate::rig::{BOTH, Rig, Variations, configuration, without_feed};

/// Flies for `seconds`, and returns the largest tracking error. The vehicle must stay on its mission throughout.
fn worst_error(rig: &mut Rig, seconds: f64) -> f64 {
    let step = |_| {
        rig.step();
        assert_eq!(rig.phase(), Phase::Mission, "{:?} {:?}", rig.status(), rig.warnings());
        rig.error()
    };
    let worst = (0..(100.0 * seconds) as u32).map(step).fold(0.0, f64::max);
    assert_eq!(rig.status().fallback, FallbackLevel::Full, "{:?}", rig.status());
    worst
}

#[test]
fn it_waits_for_an_order_flies_and_lands_on_the_autopilots_own_hover_throttle() {
    let attitude = ["multirotor.command='attitude'", "multirotor.attitude_lag=0.15"];
    for (firmware, assignments) in BOTH.into_iter().flat_map(|firmware| [(firmware, &[][..]), (firmware, &attitude)]) {
        let mut rig = Rig::new(firmware, assignments);
        assert!(rig.engage());
        rig.run(3.0);
        assert_eq!((rig.phase(), rig.position().z), (Phase::Grounded, 0.0));
        rig.order(Order::Mission);
        rig.until("the mission", 10.0, |rig| rig.phase() == Phase::Mission);
        rig.run(6.0);
        let error = worst_error(&mut rig, 6.0);
        assert!(error < 0.1, "{firmware:?} {assignments:?}: {error} m");
        rig.order(Order::Land);
        rig.until("the autopilot to disarm", 20.0, |rig| !rig.autopilot.is_armed());
        assert_eq!(rig.warnings(), [""; 0]);
        assert_eq!(rig.notices().iter().filter(|notice| matches!(notice, Notice::Simulated)).count(), 1);
    }
}

#[test]
fn a_take_off_that_is_ordered_as_arducopter_arms_waits_for_its_motors() {
    let mut rig = Rig::new(Firmware::ArduCopter, &["supervisor.auto_start=true"]);
    rig.engage();
    assert!(rig.phase() == Phase::TakeOff && rig.position().z == 0.0);
    rig.until("the mission", 10.0, |rig| {
        assert!(rig.error() < 0.25 && rig.steepest < 25.0, "{} m, {}°", rig.error(), rig.steepest);
        rig.phase() == Phase::Mission
    });
}

#[test]
fn it_flies_with_an_uncorrected_thrust_curve() {
    let variations = Variations { curve: 0.8, ..Variations::default() };
    let mut rig = Rig::with(Firmware::Px4, configuration(&[]).unwrap(), variations).launched();
    assert!(worst_error(&mut rig, 6.0) < 0.1);
}

#[test]
fn an_autopilot_on_real_hardware_is_not_taken_for_a_simulator() {
    let mut px4 = Rig::new(Firmware::Px4, &[]);
    // An ICM-42688-P on the first SPI bus.
    px4.autopilot.parameters.set("CAL_GYRO0_ID", 2_490_378.0).unwrap();
    let mut arducopter = Rig::new(Firmware::ArduCopter, &[]);
    arducopter.downlink =
        Box::new(|message| !matches!(message, MavMessage::PARAM_VALUE(value) if value.param_id.starts_with(b"SIM_")));
    for mut rig in [px4, arducopter] {
        assert!(rig.engage() && !rig.notices().iter().any(|notice| matches!(notice, Notice::Simulated)));
    }
}

#[test]
fn the_pilots_switch_takes_the_vehicle_and_gives_it_back() {
    for firmware in BOTH {
        let mut rig = Rig::flying(firmware);
        rig.autopilot.switch(false);
        assert!(rig.until("standby", 1.0, |rig| rig.phase() == Phase::Standby) < 0.12);
        rig.run(3.0);
        assert!(rig.autopilot.switch(true));
        rig.run(3.0);
        assert!(rig.phase() == Phase::Hold && rig.error() < 0.05, "{:?}", rig.status());
    }
}

#[test]
fn an_autopilot_whose_clock_runs_one_percent_slow_is_flown_for_a_minute() {
    let mut rig = without_feed(Firmware::Px4, Aiding::Own);
    rig.clock_rate = 1.0 / 0.99;
    assert!(worst_error(&mut rig.launched(), 60.0) < 0.1);
}

#[test]
fn one_corrupt_stamp_or_status_or_a_number_that_is_not_finite_does_no_harm() {
    // Each fault corrupts a message of one type, and returns whether it did.
    type Fault = Box<dyn Fn(&mut MavMessage) -> bool>;
    let stamp = |error: f64, of_position: bool| -> Fault {
        let shifted = move |milliseconds: u32| (f64::from(milliseconds) + 1e3 * error) as u32;
        Box::new(move |message| {
            match message {
                MavMessage::ODOMETRY(data) => data.time_usec = (data.time_usec as f64 + 1e6 * error) as u64,
                MavMessage::LOCAL_POSITION_NED(data) if of_position => data.time_boot_ms = shifted(data.time_boot_ms),
                MavMessage::ATTITUDE_QUATERNION(data) if !of_position => data.time_boot_ms = shifted(data.time_boot_ms),
                _ => return false,
            }
            true
        })
    };
    let number = |part: usize, value: f32| -> Fault {
        Box::new(move |message| {
            match (message, part) {
                (MavMessage::ODOMETRY(data), _) => *[&mut data.x, &mut data.q[0], &mut data.rollspeed][part] = value,
                (MavMessage::LOCAL_POSITION_NED(data), 0) => data.x = value,
                (MavMessage::ATTITUDE_QUATERNION(data), 1 | 2) => {
                    *[&mut data.q1, &mut data.rollspeed][part - 1] = value
                }
                _ => return false,
            }
            true
        })
    };
    let status = |landed: bool| -> Fault {
        Box::new(move |message| {
            match message {
                MavMessage::EXTENDED_SYS_STATE(data) if landed => {
                    data.landed_state = MavLandedState::MAV_LANDED_STATE_ON_GROUND
                }
                MavMessage::ESTIMATOR_STATUS(data) if !landed => data.flags = EstimatorStatusFlags::empty(),
                _ => return false,
            }
            true
        })
    };
    for firmware in BOTH {
        let mut rig = without_feed(firmware, Aiding::Own).launched();
        let stamps = [0.05, 0.2, 0.8, 5.0, 1e13].into_iter().flat_map(|error| [error, -error]);
        let numbers = (0..3).flat_map(|part| [f32::NAN, f32::INFINITY].map(|value| number(part, value)));
        let stamps = stamps.flat_map(|error| [stamp(error, true), stamp(error, false)]);
        for (index, fault) in stamps.chain(numbers).chain([number(2, 1e30), status(true), status(false)]).enumerate() {
            let mut done = false;
            rig.downlink = Box::new(move |message| {
                done = done || fault(message);
                true
            });
            assert!(worst_error(&mut rig, 1.0) < 0.1, "{firmware:?}, fault {index}");
        }
        assert_eq!(rig.warnings(), [""; 0]);
    }
}

#[test]
fn one_corrupt_attitude_does_not_reach_the_throttle_through_the_angle_boost() {
    let mut rig = Rig::flying(Firmware::ArduCopter);
    let (fault, mut done) = (rig.now(), false);
    rig.downlink = Box::new(move |message| {
        if let MavMessage::ATTITUDE_QUATERNION(data) = message
            && !std::mem::replace(&mut done, true)
        {
            (data.q1, data.q2, data.q3, data.q4) = (0.0, 1.0, 0.0, 0.0);
        }
        true
    });
    worst_error(&mut rig, 1.0);
    let is_sound = |message: &_| matches!(message, MavMessage::SET_ATTITUDE_TARGET(data) if data.thrust > 0.3);
    assert!(rig.setpoints_after(fault - 0.005).all(|(_, message)| is_sound(message)));
}

#[test]
fn a_parameter_that_changes_in_flight_counts_only_when_the_autopilot_confirms_it() {
    let mut rig = Rig::flying(Firmware::ArduCopter);
    let announce = |rig: &mut Rig, name, value| {
        let message = dmrac_proto::autopilot::parameter_message(Firmware::ArduCopter, name, value, false);
        rig.hear(MavHeader { system_id: 1, component_id: 1, sequence: 0 }, &message);
    };
    announce(&mut rig, "GUID_OPTIONS", 0.0);
    (0..2).for_each(|_| announce(&mut rig, "MOT_THST_HOVER", 0.9));
    assert!(worst_error(&mut rig, 2.0) < 0.1);

    rig.autopilot.parameters.set("GUID_OPTIONS", 0.0).unwrap();
    announce(&mut rig, "GUID_OPTIONS", 0.0);
    rig.run(5.0);
    assert!(rig.phase() == Phase::HandedBack && rig.warned_of("GUID_OPTIONS") && (rig.position().z - 1.0).abs() < 0.3);
}
