use dmrac_control::signal::Steering;
use dmrac_control::status::{Phase, Status};
use dmrac_control::{Command, Input};
use dmrac_proto::plant::*;
use nalgebra::{UnitQuaternion, Vector3};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

const STATE: &str = r#"{"t": 1.23, "position": [0, 0, 2], "velocity": [0, 0.5, 0], "extra": {"x": [1]},
    "attitude": {"x": 0, "y": 0, "z": 0.6, "w": 0.8}, "body_rate": [0, 0, 0], "reference": {"position": [1, 0, 2], "jerk": [0, 3, 0]}}"#;

#[test]
fn a_state_is_read_by_key_and_survives_a_round_trip() {
    let (t, input) = decode_multirotor_state(STATE.as_bytes()).unwrap();
    let Input::Multirotor(state) = &input else { panic!("not a multirotor") };
    assert_eq!((t, state.q_world_body.w, state.q_world_body.k, state.velocity.y), (1.23, 0.8, 0.6, 0.5));
    assert_eq!(state.reference.as_ref().unwrap().derivatives, [None, None, Some(Vector3::y() * 3.0), None]);
    let mut datagram = Vec::new();
    encode_state(t, &input, &mut datagram).unwrap();
    assert_eq!(decode_multirotor_state(&datagram).unwrap(), (t, input));
}

#[test]
fn what_would_need_a_guess_is_refused() {
    let changes = [
        (r#"{"x": 0, "y": 0, "z": 0.6, "w": 0.8}"#, "[0, 0, 0.6, 0.8]"),
        ("[0, 0, 2]", "[0, 2]"),
        ("[0, 0, 2]", "[0, 0, 2, 1]"),
        ("0.5", "NaN"),
        (r#""t""#, r#""time""#),
    ];
    for (old, new) in changes {
        assert!(decode_multirotor_state(STATE.replace(old, new).as_bytes()).is_err(), "{new}");
    }
}

#[test]
fn a_bad_field_of_the_reference_costs_only_that_field() {
    let bad = [
        "NaN",
        "-Infinity",
        "-nan",
        "inf",
        "[0, null, 0]",
        "[0, NaN, 0]",
        "[1, 2]",
        "[[1, 2, 3], 4]",
        "true",
        r#""up""#,
    ];
    for value in bad {
        let mut datagram =
            STATE.replace("[0, 3, 0]", &format!(r#"{value}, "note": "NaN \" inf", "yaw": 2e-1"#)).into_bytes();
        blank_non_finite(&mut datagram);
        let Ok((_, Input::Multirotor(state))) = decode_multirotor_state(&datagram) else { panic!("{value}") };
        let reference = state.reference.unwrap();
        assert!(reference.derivatives[2].unwrap().norm().is_nan() && reference.yaw == Some(0.2), "{value}");
        assert!(str::from_utf8(&datagram).unwrap().contains(r#""NaN \" inf""#));
    }
    let mut datagram = STATE.replace("0.5", "NaN").into_bytes();
    blank_non_finite(&mut datagram);
    assert!(decode_multirotor_state(&datagram).is_err());
    assert!(decode_linear_state(br#"{"t": 0, "x": [1, 2], "r": "one"}"#).is_ok());
}

#[test]
fn a_bare_number_is_a_list_of_one() {
    let list = decode_linear_state(br#"{"t": 0, "x": [1, 2], "r": [-1]}"#).unwrap();
    assert_eq!(decode_linear_state(br#"{"t": 0, "x": [1, 2], "r": -1}"#).unwrap(), list);
    assert!(decode_linear_state(format!(r#"{{"t": 0, "x": {:?}}}"#, [0; 33]).as_bytes()).is_err());
}

#[test]
fn a_command_has_only_its_own_keys_and_then_the_phase_and_the_fallback() {
    let steered = |steering| Command::Multirotor { thrust: 4.9, steering };
    let cases = [
        (steered(Steering::BodyRate(Vector3::x())), r#"{"t":1.5,"thrust":4.9,"body_rate":[1.0,0.0,0.0]}"#),
        (steered(Steering::Torque(Vector3::y())), r#"{"t":1.5,"thrust":4.9,"torque":[0.0,1.0,0.0]}"#),
        (
            steered(Steering::Attitude(UnitQuaternion::identity())),
            r#"{"t":1.5,"thrust":4.9,"attitude":{"w":1.0,"x":0.0,"y":0.0,"z":0.0}}"#,
        ),
        (Command::Vector { u: [2.0].into_iter().collect() }, r#"{"t":1.5,"u":[2.0]}"#),
    ];
    for (command, text) in cases {
        let mut datagram = Vec::new();
        encode_command(1.5, &command, Status { phase: Phase::TakeOff, ..Status::default() }, &mut datagram).unwrap();
        assert_eq!(
            str::from_utf8(&datagram).unwrap().replace(r#","phase":"take_off","fallback":"full""#, "+"),
            format!("{}+}}", &text[..text.len() - 1])
        );
        assert_eq!(decode_command(&datagram).unwrap(), (1.5, command));
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 2000, rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn a_damaged_state_is_refused_or_read_as_what_it_says(at in 0..STATE.len(), byte: u8, cut in 0..STATE.len()) {
        let mut datagram = STATE.as_bytes().to_vec();
        prop_assert!(decode_multirotor_state(&datagram[..cut]).is_err());
        datagram[at] = byte;
        if let Ok((t, _)) = decode_multirotor_state(&datagram) {
            let plain: serde_json::Value = serde_json::from_str(&String::from_utf8_lossy(&datagram)).unwrap();
            prop_assert_eq!(plain["t"].as_f64(), Some(t));
        }
    }
}
