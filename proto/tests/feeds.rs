//! The Vicon, VRPN and MAVLink codecs.

use dmrac_control::estimation::pose::Pose;
use dmrac_control::signal::Steering;
use dmrac_proto::address::{Feed, SimulatedLink, Transport};
use dmrac_proto::autopilot::dialect::{MavFrame, MavMessage, ODOMETRY_DATA};
use dmrac_proto::autopilot::{self, Estimate, Firmware, MavHeader, MavlinkReader, Throttle};
use dmrac_proto::{vicon, vrpn};
use nalgebra::{UnitQuaternion, Vector3};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

fn item(name: &str, numbers: [f64; 6]) -> Vec<u8> {
    let name = name.bytes().chain(std::iter::repeat(0)).take(24);
    [0, 72, 0].into_iter().chain(name).chain(numbers.into_iter().flat_map(f64::to_le_bytes)).collect()
}

#[test]
fn vicon_is_in_millimetres_turns_about_x_first_and_shows_occlusion_as_zeros() {
    let quarter = std::f64::consts::FRAC_PI_2;
    let long = "a-name-of-more-than-24-letters";
    let items = [
        item("hidden", [0.0; 6]),
        vec![7, 2, 0, 9, 9],
        item(long, [1000.0, -500.0, 250.0, quarter, 0.0, quarter]),
        item("lost", [f64::NAN; 6]),
    ];
    let datagram = [&[7, 1, 0, 0, 4][..], &items.concat(), &[0; 20]].concat();
    let (frame, objects) = vicon::decode(&datagram).unwrap();
    let objects: Vec<_> = objects.collect();
    assert_eq!((frame, objects.len(), objects[0].pose, objects[2].pose), (263, 3, None, None));
    assert!(vicon::is_named(&objects[1], long) && !vicon::is_named(&objects[0], "hid"));
    let pose = objects[1].pose.unwrap();
    assert_eq!(pose.position, Vector3::new(1.0, -0.5, 0.25));
    // Rz takes x to y, and then Rx takes y to z.
    assert!((pose.q_world_body * Vector3::x() - Vector3::z()).norm() < 1e-12);
}

#[test]
fn north_east_down_becomes_z_up_in_either_frame_of_the_velocity() {
    // Nose east, flying forward at 2 m/s, 3 m up.
    let (half, state) =
        (std::f32::consts::FRAC_1_SQRT_2, ODOMETRY_DATA { x: 1.0, z: -3.0, yawspeed: 0.5, ..ODOMETRY_DATA::DEFAULT });
    for (child_frame_id, vx, vy) in
        [(MavFrame::MAV_FRAME_BODY_FRD, 2.0, 0.0), (MavFrame::MAV_FRAME_LOCAL_NED, 0.0, 2.0)]
    {
        let mut estimate = Estimate::default();
        assert!(estimate.read(
            Firmware::Px4,
            &MavMessage::ODOMETRY(ODOMETRY_DATA { q: [half, 0.0, 0.0, half], child_frame_id, vx, vy, ..state })
        ));
        assert_eq!((estimate.position, estimate.body_rate.z), (Vector3::new(1.0, 0.0, 3.0), -0.5));
        assert!((estimate.velocity - Vector3::y() * -2.0).norm() < 1e-6);
    }
    let Some(MavMessage::SET_ATTITUDE_TARGET(sent)) =
        autopilot::setpoint(0.0, (1, 1), 0.4, Steering::BodyRate(Vector3::new(1.0, 2.0, 3.0)))
    else {
        panic!()
    };
    assert_eq!(
        (sent.type_mask.bits(), sent.body_roll_rate, sent.body_pitch_rate, sent.body_yaw_rate),
        (128, 1.0, -2.0, -3.0)
    );
}

#[test]
fn an_unknown_message_or_noise_with_a_start_marker_in_it_holds_up_no_later_frame() {
    let heartbeat = autopilot::frame(MavHeader::default(), &Firmware::ArduCopter.heartbeat(true));
    // ArduPilot's AHRS2, whose floats here hold both markers and the longest length.
    let mut unknown = vec![0xFD, 6, 0, 0, 0, 1, 1, 178, 0, 0, 0xFE, 0xFF, 0xFD, 0xFF, 0, 7];
    unknown.extend(mavlink::calculate_crc(&unknown[1..], 47).to_le_bytes());
    for before in [unknown, vec![3, 0xFE, 0xFF]] {
        let messages = mavlink_messages(&[&before, heartbeat.raw_bytes()].concat(), 500);
        assert!(matches!(messages[..], [MavMessage::HEARTBEAT(_)]), "{messages:?}");
    }
}

#[test]
fn each_firmwares_estimator_status_and_integer_parameters_are_read() {
    let validity = |flags| match &mavlink_messages(&autopilot::ekf_status_frame(0, flags), 7)[..] {
        [MavMessage::ESTIMATOR_STATUS(status)] => autopilot::Validity::of(status),
        other => panic!("{other:?}"),
    };
    // Aided, aided and at rest, and on a constant position without and with the flags for a position.
    assert_eq!([831, 959, 167, 191].map(|flags| validity(flags).position), [true, true, false, false]);
    for (firmware, value) in [(Firmware::Px4, 7.0), (Firmware::Px4, -1.0), (Firmware::ArduCopter, 7.0)] {
        let MavMessage::PARAM_VALUE(message) = autopilot::parameter_message(firmware, "A", value, true) else {
            panic!()
        };
        assert_eq!(autopilot::parameter_value(&message), Some(value));
    }
}

#[test]
fn a_feeds_default_port_and_a_serial_ports_baud_rate_are_read() {
    let feed = Feed::parse("vrpn://127.0.0.1/Rigid Body 1?up=y").unwrap();
    assert_eq!((feed.address.port(), feed.object.as_str(), feed.y_up), (3883, "Rigid Body 1", true));
    let serial = Transport::Serial { path: "/dev/ttyACM0".into(), baud: 921_600 };
    assert_eq!(SimulatedLink::parse("mavlink://serial:/dev/ttyACM0:921600").unwrap(), SimulatedLink::Mavlink(serial));
    assert!(
        Feed::parse("vicon://127.0.0.1/quad?up=x").is_err()
            && SimulatedLink::parse("mavlink://serial:/dev/ttyACM0").is_err()
    );
}

#[test]
fn every_documented_form_of_url_is_accepted() {
    let at = |address: &str| address.parse().unwrap();
    for (url, link) in [
        ("udp://127.0.0.1:14600", SimulatedLink::Plant(at("127.0.0.1:14600"))),
        ("udp://localhost:0/", SimulatedLink::Plant(at("127.0.0.1:0"))),
        ("udp://[::1]:14600", SimulatedLink::Plant(at("[::1]:14600"))),
        ("mavlink://0.0.0.0:14540", SimulatedLink::Mavlink(Transport::UdpListen(at("0.0.0.0:14540")))),
        ("mavlink://udpin:127.0.0.1:80", SimulatedLink::Mavlink(Transport::UdpListen(at("127.0.0.1:80")))),
        ("mavlink://udpout:[::1]:14550", SimulatedLink::Mavlink(Transport::UdpSend(at("[::1]:14550")))),
        ("mavlink://tcp:localhost:5760", SimulatedLink::Mavlink(Transport::Tcp(at("127.0.0.1:5760")))),
    ] {
        assert_eq!(SimulatedLink::parse(url).unwrap(), link);
    }
    let feed = Feed::parse("vicon://[::1]/quad #1?rate=119.88&up=z").unwrap();
    assert_eq!((feed.address, feed.object.as_str(), feed.rate), (at("[::1]:51001"), "quad #1", Some(119.88)));
    assert_eq!(Feed::parse("vicon://0.0.0.0:51001").unwrap().object, "");
}

#[test]
fn the_error_for_a_bad_url_names_the_cause() {
    for (url, cause) in [
        ("udp://127.0.0.1", "the port is missing"),
        ("udp://127.0.0.1:70000", "invalid port"),
        ("udp://:14600", "host"),
        ("udp://127.0.0.1:14600/quad", "nothing may follow the port"),
        ("mavlink://tcp:me@127.0.0.1:5760", "user name"),
        ("vicon:///quad", "host"),
        ("vicon://127.0.0.1/quad?rate=1", "from 10 to 2000"),
        ("vrpn://127.0.0.1/quad?rate=100", "unknown option"),
        ("vrpn://127.0.0.1/quad?up=y#z", "may contain #"),
    ] {
        let error = if Feed::is_url(url) { Feed::parse(url).err() } else { SimulatedLink::parse(url).err() };
        let message = format!("{:#}", error.unwrap());
        assert!(message.contains(cause), "{url}: {message}");
    }
}

fn pose() -> impl Strategy<Value = Pose> {
    ([-9.0..9.0, -9.0..9.0, 0.1..9.0], [-1.5..1.5, -1.5..1.5, -1.5..1.5]).prop_map(
        |(position, turn): ([f64; 3], [f64; 3])| Pose {
            position: position.into(),
            q_world_body: UnitQuaternion::from_scaled_axis(Vector3::from(turn)),
        },
    )
}

fn near(a: Pose, b: Pose) -> bool {
    (a.position - b.position).norm() < 1e-5 && a.q_world_body.angle_to(&b.q_world_body) < 1e-4
}

fn vrpn_poses(stream: &[u8], piece: usize) -> anyhow::Result<Vec<(String, f64, Option<Pose>)>> {
    let (mut decoder, mut reports) = (vrpn::Decoder::default(), Vec::new());
    stream.chunks(piece).try_for_each(|bytes| {
        decoder.feed(bytes, |report| reports.push((report.sender.into(), report.t, report.pose)))
    })?;
    Ok(reports)
}

/// Gives a few bytes at a time, with a time-out before each piece, as a serial port does.
struct Trickle<'a>(&'a [u8], usize, bool);

impl std::io::Read for Trickle<'_> {
    fn read(&mut self, out: &mut [u8]) -> std::io::Result<usize> {
        self.2 = !self.2;
        let len = self.1.min(out.len());
        if self.2 { Err(std::io::ErrorKind::TimedOut.into()) } else { self.0.read(&mut out[..len]) }
    }
}

fn mavlink_messages(stream: &[u8], piece: usize) -> Vec<MavMessage> {
    let mut reader = MavlinkReader::new(Trickle(stream, piece, false));
    let reads = std::iter::repeat_with(|| autopilot::read(&mut reader));
    let whole =
        reads.take_while(|read| !read.as_ref().is_err_and(|error| error.kind() == std::io::ErrorKind::UnexpectedEof));
    whole.filter_map(|read| Some(read.ok()??.1)).collect()
}

/// `DMRAC_CAPTURES` names a folder of real servers' output, which is not part of the project.
#[test]
#[ignore = "needs DMRAC_CAPTURES"]
fn real_captures_decode_in_pieces_of_any_size() {
    let read =
        |name| std::fs::read(std::path::Path::new(&std::env::var("DMRAC_CAPTURES").unwrap()).join(name)).unwrap();
    let (vrpn, mavlink) = (read("vrpn_spin_tcp.bin"), read("betaflight_mavlink.bin"));
    let (reports, messages) = (vrpn_poses(&vrpn, vrpn.len()).unwrap(), mavlink_messages(&mavlink, mavlink.len()));
    let quad: Vec<_> = reports.iter().filter(|report| report.0 == "quad").collect();
    let turned: f64 = quad
        .windows(2)
        .map(|pair| (pair[0].2.unwrap().q_world_body.inverse() * pair[1].2.unwrap().q_world_body).scaled_axis().z)
        .sum();
    let hertz = turned / std::f64::consts::TAU / (quad[quad.len() - 1].1 - quad[0].1);
    assert!(
        quad.len() > 250 && (hertz - 0.5).abs() < 0.01 && reports.iter().any(|report| report.0 == "other"),
        "{hertz}"
    );
    assert!(messages.iter().any(|message| matches!(message, MavMessage::HEARTBEAT(_))) && messages.len() > 20);
    println!("{} VRPN poses, turning at {hertz:.3} Hz; {} MAVLink messages", reports.len(), messages.len());
    for piece in 1..300 {
        assert!(
            vrpn_poses(&vrpn, piece).unwrap() == reports
                && format!("{:?}", mavlink_messages(&mavlink, piece)) == format!("{messages:?}")
        );
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn a_vicon_pose_survives_and_damage_never_gives_one_that_is_not_finite(pose in pose(), damage in vec((0..90_usize, any::<u8>()), 1..9), cut in 0..300_usize) {
        let mut datagram = vicon::encode(9, "quad", &pose);
        prop_assert!(near(vicon::decode(&datagram).unwrap().1.next().unwrap().pose.unwrap(), pose));
        damage.into_iter().for_each(|(at, byte)| datagram[at] = byte);
        datagram.truncate(cut);
        let mut poses = vicon::decode(&datagram).into_iter().flat_map(|(_, objects)| objects.filter_map(|object| object.pose));
        prop_assert!(poses.all(|pose| (pose.position.sum() + pose.q_world_body.coords.sum()).is_finite()));
    }

    #[test]
    fn a_vrpn_stream_reads_the_same_in_any_pieces_even_when_damaged(poses in vec(pose(), 1..6), piece in 1..200_usize, damage in vec((0..230_usize, any::<u8>()), 1..5)) {
        let mut stream = vrpn::encode_greeting(["a", "quad"].into_iter());
        stream.extend(poses.iter().flat_map(|pose| vrpn::encode_pose(1.8e9, 1, pose)));
        let reports = vrpn_poses(&stream, piece).unwrap();
        prop_assert!(reports.len() == poses.len() && reports.iter().zip(poses).all(|(report, pose)| report.0 == "quad" && near(report.2.unwrap(), pose)));
        damage.into_iter().for_each(|(at, byte)| stream[at] = byte);
        prop_assert_eq!(vrpn_poses(&stream, piece).ok(), vrpn_poses(&stream, stream.len()).ok());
    }

    #[test]
    fn an_autopilots_state_survives_noise_between_frames_and_any_pieces(pose in pose(), noise in vec(any::<u8>(), 0..60), piece in 1..99_usize, px4: bool) {
        let firmware = if px4 { Firmware::Px4 } else { Firmware::ArduCopter };
        let sent = Estimate { t: 2.5, position: pose.position, velocity: pose.position, q_world_body: pose.q_world_body.into_inner(), ..Estimate::default() };
        let frames = sent.messages(firmware).into_iter().flat_map(|message| [&noise, autopilot::frame(MavHeader::default(), &message).raw_bytes()].concat());
        let stream: Vec<u8> = frames.chain([0; 600]).collect();
        let mut read = Estimate::default();
        prop_assert_eq!(mavlink_messages(&stream, piece).iter().filter(|message| read.read(firmware, message)).count(), 1);
        let got = Pose { position: read.position, q_world_body: UnitQuaternion::new_normalize(read.q_world_body) };
        prop_assert!(near(got, pose) && (read.velocity - sent.velocity).norm() < 1e-5 && (read.t - 2.5).abs() < 1e-9);
    }

    #[test]
    fn the_throttle_inverts_its_curve(hover in 0.05..0.95, curve in 0.0..=1.0, throttle in 0.0..1.0_f64) {
        let calibration = Throttle { hover, curve };
        prop_assert!((calibration.for_load(calibration.load(throttle)) - throttle).abs() < 1e-9 && (calibration.for_load(1.0) - hover).abs() < 1e-9);
    }

    #[test]
    fn a_feeds_url_keeps_any_object_name(object in "[^?]{0,30}") {
        prop_assert_eq!(Feed::parse(&format!("vicon://127.0.0.1:5/{object}")).unwrap().object, object);
    }
}
