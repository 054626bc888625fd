//! Tests the pre-flight check: what it reads from the autopilot, and when it refuses to fly.

use dmrac_control::status::{Order, Phase};
use dmrac_proto::autopilot::Firmware::{self, ArduCopter, Px4};
use dmrac_proto::autopilot::dialect::*;
use dmrac_sim_bridge::autopilot::Aiding;

use crate::rig::{BOTH, Rig, configuration, without_feed};

/// Does everything that would start a flight. The vehicle must stay on the ground, and one warning must contain `words`.
fn assert_refused(rig: &mut Rig, words: &str) {
    rig.engage();
    rig.order(Order::Mission);
    rig.run(4.0);
    assert!(rig.position().z == 0.0 && !rig.autopilot.has_flown(), "it flew despite {words}");
    let warnings = rig.warnings();
    assert_eq!(warnings.iter().filter(|warning| warning.contains(words)).count(), 1, "{words}: {warnings:?}");
}

#[test]
fn an_unsafe_parameter_is_named_with_what_to_set_and_setting_that_allows_the_flight() {
    let cases: [(Firmware, &str, f64, f64); 10] = [
        (ArduCopter, "GUID_TIMEOUT", 3.0, 0.5),
        (ArduCopter, "GUID_TIMEOUT", 0.1, 0.5),
        (ArduCopter, "GUID_OPTIONS", 4.0, 12.0),
        (ArduCopter, "GUID_OPTIONS", 40.0, 8.0),
        (Px4, "COM_OF_LOSS_T", 1.0, 0.5),
        (Px4, "COM_OBL_RC_ACT", 2.0, 0.0),
        (Px4, "COM_OBL_RC_ACT", 3.0, 0.0),
        (Px4, "COM_OBL_RC_ACT", 6.0, 0.0),
        (Px4, "COM_OBL_RC_ACT", 7.0, 0.0),
        (Px4, "MAV_FWDEXTSP", 0.0, 1.0),
    ];
    for (firmware, name, value, safe) in cases {
        let mut rig = Rig::with_parameter(firmware, name, value);
        assert_refused(&mut rig, &format!("{name} = {value}:"));
        assert!(rig.warned_of(&format!("set it to {safe}")), "{:?}", rig.warnings());
        rig.autopilot.parameters.set(name, safe).unwrap();
        rig.run(2.0);
        assert!(!rig.autopilot.has_flown(), "the order that was refused took effect later");
        rig.autopilot.switch(false);
        rig.until("the autopilot to disarm", 10.0, |rig| !rig.autopilot.is_armed());
        rig.launched();
    }
}

#[test]
fn a_parameter_that_never_comes_is_named() {
    for (firmware, name) in [(Px4, "COM_OF_LOSS_T"), (Px4, "MPC_THR_HOVER"), (ArduCopter, "ATC_ACCEL_P_MAX")] {
        let mut rig = Rig::new(firmware, &[]);
        rig.downlink = Box::new(
            move |message| !matches!(message, MavMessage::PARAM_VALUE(value) if value.param_id.to_str() == Ok(name)),
        );
        assert_refused(&mut rig, name);
    }
}

#[test]
fn a_throttle_calibration_that_contradicts_the_autopilots_is_refused() {
    for (firmware, [hover, curve]) in
        BOTH.into_iter().zip([["MPC_THR_HOVER", "THR_MDL_FAC"], ["MOT_THST_HOVER", "MOT_THST_EXPO"]])
    {
        assert_refused(&mut Rig::new(firmware, &["onboard.mavlink.throttle.hover=0.25"]), hover);
        assert_refused(&mut Rig::new(firmware, &["onboard.mavlink.throttle.curve=0.5"]), curve);
        assert_refused(&mut Rig::new(firmware, &["multirotor.max_thrust=20"]), "multirotor.max_thrust");
        assert_refused(&mut Rig::with_parameter(firmware, hover, 0.0), hover);
        Rig::new(firmware, &["onboard.mavlink.throttle.hover=0.36"]).launched();
    }
}

#[test]
fn arducopters_slew_limits_are_read_under_their_old_and_new_names() {
    for renamed in [false, true] {
        let mut rig = Rig::new(ArduCopter, &[]);
        rig.downlink = Box::new(move |message| {
            if let (MavMessage::PARAM_VALUE(value), true) = (message, renamed)
                && let Some(axis) = value.param_id.to_str().unwrap().strip_prefix("ATC_ACCEL_")
            {
                (value.param_id, value.param_value) =
                    (format!("ATC_ACC_{axis}").as_str().into(), value.param_value / 100.0);
            }
            true
        });
        rig.run(3.0);
        let limit = rig.situation.slew_limit.unwrap();
        assert!((limit - nalgebra::Vector3::new(19.2, 19.2, 4.7)).norm() < 0.02 && rig.situation.objection.is_none());
    }
    let mut px4 = Rig::new(Px4, &[]);
    px4.run(3.0);
    assert_eq!(px4.situation.slew_limit, None);
}

#[test]
fn an_autopilot_without_a_position_is_not_flown_on_its_own_estimate_nor_trusted_to_hold_on_ours() {
    for firmware in BOTH {
        assert_refused(&mut without_feed(firmware, Aiding::Poses), "no valid position");
        let mut deaf = Rig::new(firmware, &[]);
        deaf.uplink = Box::new(|message| !matches!(message, MavMessage::ODOMETRY(_)));
        assert_refused(&mut deaf, if firmware == Px4 { "EKF2_EV_CTRL" } else { "VISO_TYPE" });
    }
}

#[test]
fn a_port_that_is_too_slow_is_named() {
    let (mut rig, mut count) = (Rig::new(Px4, &[]), 0);
    rig.downlink = Box::new(move |message| {
        count += u32::from(matches!(message, MavMessage::ODOMETRY(_)));
        !matches!(message, MavMessage::ODOMETRY(_)) || count % 20 == 0
    });
    assert_refused(&mut rig, "MAV_n_RATE");
    let slow = configuration(&["onboard.link='mavlink://serial:/dev/ttyUSB0:57600'"]);
    assert!(format!("{:#}", slow.unwrap_err()).contains("57600 baud"));
}

#[test]
fn an_error_in_the_links_table_names_its_key_whichever_link_is_in_use() {
    for link in ["onboard.link='mavlink://127.0.0.1:0'", "onboard.link='udp://127.0.0.1:0'"] {
        let message = format!("{:#}", configuration(&[link, "onboard.mavlink.system='one'"]).unwrap_err());
        assert!(message.contains("onboard.mavlink.system"), "{message}");
    }
}

#[test]
fn an_autopilot_link_needs_a_fence_or_the_choice_of_none() {
    let read = |assignment: &str| {
        let mut document = dmrac_settings::Document::load(dmrac_settings::Kind::Controller, "hummingbird")?;
        ["onboard.link='mavlink://127.0.0.1:0'", assignment].iter().try_for_each(|text| document.assign(text))?;
        dmrac_onboard::Configuration::read(document)
    };
    assert!(format!("{:#}", read("supervisor.ground=0").unwrap_err()).contains("supervisor.fence"));
    read("supervisor.fence='none'").unwrap();
}

#[test]
fn a_switch_in_the_air_with_an_unsafe_parameter_leaves_arducopter_to_itself() {
    let mut rig = Rig::flying(ArduCopter);
    rig.autopilot.switch(false);
    rig.autopilot.parameters.set("GUID_TIMEOUT", 3.0).unwrap();
    rig.run(2.0);
    let start = rig.now();
    rig.autopilot.switch(true);
    rig.run(3.0);
    assert!(rig.setpoints_after(start).count() == 0 && rig.phase() == Phase::HandedBack);
}
