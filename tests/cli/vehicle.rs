//! Tests the daemon's orders, and the real transports of pose feeds and autopilots.

use std::io::{Read, Write};
use std::net::{TcpListener, UdpSocket};
use std::ops::ControlFlow;
use std::os::unix::fs::PermissionsExt;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use dmrac_control::estimation::pose::Pose;
use dmrac_lab::Scenario;
use dmrac_onboard::log::Reader;
use dmrac_proto::autopilot::{self, Estimate, Firmware, MavHeader};
use dmrac_proto::{vicon, vrpn};
use dmrac_sim_bridge::servers::{self, Pace, PlantServer};
use rustix::process::Signal;
use serde_json::{Value, json};
use tempfile::tempdir;

use crate::daemons::{ONBOARD, plant};
use crate::{Daemon, dmrac, objects, refusal, signal, wait_until};

/// Runs `background` in a loop for as long as `test` takes.
fn with_background(mut background: impl FnMut(u32) + Send, test: impl FnOnce()) {
    struct Done<'a>(&'a AtomicBool);
    impl Drop for Done<'_> {
        fn drop(&mut self) {
            self.0.store(true, Ordering::Relaxed);
        }
    }
    let done = AtomicBool::new(false);
    std::thread::scope(|scope| {
        scope.spawn(|| {
            for frame in (0..).take_while(|_| !done.load(Ordering::Relaxed)) {
                background(frame);
                std::thread::sleep(Duration::from_millis(10));
            }
        });
        let _done = Done(&done);
        test();
    });
}

/// A pose at this position, with a tiny jitter so that the feed does not seem frozen.
fn pose(position: [f64; 3], frame: u32) -> Pose {
    Pose { position: [position[0] + 1e-7 * f64::from(frame % 2), position[1], position[2]].into(), ..Pose::default() }
}

fn assert_at(found: &Value, position: [f64; 3]) {
    assert!((0..3).all(|axis| (found["position"][axis].as_f64().unwrap() - position[axis]).abs() < 1e-5), "{found}");
}

#[test]
fn orders_are_carried_out_and_a_signal_lands() {
    let folder = tempdir().unwrap();
    let path = folder.path();
    let mut daemon = Daemon::start(
        path,
        "onboard hummingbird --link udp://127.0.0.1:0 --set supervisor={ground=0,auto_start=false}",
    );
    let scenario = Scenario::load("arena", &|document| document.assign("seconds=900")).unwrap();
    let mut simulation = scenario.simulations(0).next().unwrap().unwrap();
    let mut server = PlantServer::to(daemon.address().parse().unwrap()).unwrap();
    let done = AtomicBool::new(false);
    std::thread::scope(|scope| {
        let over =
            |_: &_| if done.load(Ordering::Relaxed) { ControlFlow::Break(()) } else { ControlFlow::Continue(()) };
        let simulation = &mut simulation;
        scope.spawn(move || servers::fly(simulation, &mut server, Pace::LockStep { speed: 10.0 }, |_, _| {}, over));
        let reaches = |key: &str, value: &str| wait_until(value, || objects(path, "order status")[0][key] == value);
        reaches("phase", "grounded");
        assert!(!dmrac(path, "order hold").output().unwrap().status.success());
        assert_ne!(objects(path, "order take-off")[0]["phase"], "grounded");
        reaches("phase", "hold");
        objects(path, "order law indi --name vehicle");
        reaches("law", "indi");
        objects(path, "order mission");
        reaches("phase", "mission");
        let private = path.join(format!("dmrac-{}", rustix::process::getuid().as_raw())).metadata().unwrap();
        assert_eq!(private.permissions().mode() & 0o777, 0o700);
        signal(&daemon.child, Signal::INT);
        assert!(daemon.child.wait().unwrap().success());
        done.store(true, Ordering::Relaxed);
    });
    assert!(simulation.is_landed() && !simulation.score().crashed);
}

#[test]
fn an_order_to_take_off_waits_for_the_outcome_and_fails_with_the_cause_of_a_refusal() {
    let folder = tempdir().unwrap();
    let path = folder.path();
    let daemon = Daemon::start(path, &format!("{ONBOARD} --set supervisor={{ground=0,auto_start=false}}"));
    let (socket, tilted, mut ticks) = (plant(&daemon), AtomicBool::new(true), 0);
    // The vehicle stands on the ground, either level or rolled by 40°, and its time runs at up to five times real time.
    let mut stand = |_| {
        for _ in 0..5 {
            ticks += 1;
            let half_roll = if tilted.load(Ordering::Relaxed) { 20_f64.to_radians() } else { 0.0 };
            let state = json!({
                "t": f64::from(ticks) * 0.01, "position": [1e-6 * f64::from(ticks % 2), 0, 0], "velocity": [0, 0, 0],
                "attitude": {"w": half_roll.cos(), "x": half_roll.sin(), "y": 0, "z": 0}, "body_rate": [0, 0, 0],
            });
            socket.send(state.to_string().as_bytes()).and_then(|_| socket.recv(&mut [0; 1024])).unwrap();
        }
    };
    let reaches = |phase: &str| wait_until(phase, || objects(path, "order status")[0]["phase"] == phase);
    with_background(&mut stand, || {
        reaches("grounded");
        // The second refusal leaves the status unchanged, and must be noticed all the same.
        for order in ["order take-off", "order mission"] {
            let message = refusal(path, order);
            assert!(message.contains("take_off_refused") && message.contains("tilted"), "{message}");
        }
    });

    // While no states arrive there is no outcome. The order stands, and is carried out when they resume.
    assert_eq!(objects(path, "order take-off")[0]["take_off_pending"], true);
    tilted.store(false, Ordering::Relaxed);
    with_background(&mut stand, || reaches("take_off"));
}

#[test]
fn a_linear_plant_takes_orders_and_a_signal_ends_its_daemon_without_a_landing() {
    let folder = tempdir().unwrap();
    let path = folder.path();
    let mut daemon = Daemon::start(path, "onboard wing-rock --link udp://127.0.0.1:0 --log flight.mcap");
    let scenario = Scenario::load("wing-rock", &|document| document.assign("seconds=900")).unwrap();
    let mut simulation = scenario.simulations(0).next().unwrap().unwrap();
    let socket = plant(&daemon);
    socket.set_read_timeout(Some(Duration::from_millis(200))).unwrap();
    let step = |_| {
        let ((stamp, input), mut state, mut reply) = (simulation.measure().unwrap(), Vec::new(), [0; 1024]);
        dmrac_proto::plant::encode_state(stamp, &input, &mut state).unwrap();
        if let Ok(len) = socket.send(&state).and_then(|_| socket.recv(&mut reply)) {
            simulation.command(&dmrac_proto::plant::decode_command(&reply[..len]).unwrap().1).unwrap();
        }
        simulation.advance();
    };
    with_background(step, || {
        let reaches = |phase: &str| wait_until(phase, || objects(path, "order status")[0]["phase"] == phase);
        reaches("mission");
        for (order, phase) in [("hold", "hold"), ("land", "grounded"), ("take-off", "hold"), ("mission", "mission")] {
            objects(path, &format!("order {order}"));
            reaches(phase);
        }
        signal(&daemon.child, Signal::INT);
        assert!(daemon.child.wait().unwrap().success());
    });
    let last_tick = Reader::open(&path.join("flight.mcap")).unwrap().ticks().last().unwrap().unwrap();
    assert_eq!(last_tick.status.unwrap().phase(), dmrac_proto::v1::Phase::Mission);
}

#[test]
fn several_listeners_share_one_vicon_stream_and_outlive_the_first() {
    let folder = tempdir().unwrap();
    let (path, socket) = (folder.path(), UdpSocket::bind("127.0.0.1:0").unwrap());
    let address = UdpSocket::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
    let stream = |frame| {
        for (name, position) in
            [("one", [1.0, 0.0, 1.0]), ("two", [2.0, 0.5, 1.0])].into_iter().filter(|_| frame % 20 != 7)
        {
            socket.send_to(&vicon::encode(frame, name, &pose(position, frame)), address).unwrap();
        }
    };
    with_background(stream, || {
        let first =
            Daemon::start(path, &format!("onboard hummingbird --link udp://127.0.0.1:0 --link vicon://{address}/one"));
        let found = &objects(path, &format!("probe vicon://{address}/two --seconds 1.5"))[0];
        assert_at(found, [2.0, 0.5, 1.0]);
        assert!(found["objects"] == json!(["one", "two"]) && found["dropouts"].as_u64() > Some(0));

        let second =
            Daemon::start(path, &format!("onboard hummingbird --link udp://127.0.0.1:0 --link vicon://{address}/two"));
        drop(first);
        wait_until("the second had the port", || UdpSocket::bind(address).is_err());
        let missing = dmrac(path, &format!("probe vicon://{address}/three --seconds 1")).output().unwrap();
        assert!(!missing.status.success() && String::from_utf8_lossy(&missing.stderr).contains(r#""one", "two""#));
        drop(second);
    });
}

#[test]
fn a_vrpn_feed_with_y_up_is_converted_and_millimetres_are_noticed() {
    let folder = tempdir().unwrap();
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    listener.set_nonblocking(true).unwrap();
    let (address, mut client) = (listener.local_addr().unwrap(), None);
    let serve = |frame| {
        if let Ok((mut new, _)) = listener.accept() {
            new.set_nonblocking(false).and(new.read_exact(&mut [0; 24])).unwrap();
            client = new.write_all(&vrpn::encode_greeting(["quad", "giant"].into_iter())).ok().map(|()| new);
        }
        let poses = [[1.0, 2.0, 3.0], [500.0, 0.0, 900.0]].into_iter().enumerate();
        let bytes: Vec<u8> = poses
            .flat_map(|(id, at)| vrpn::encode_pose(1.8e9 + f64::from(frame) * 0.01, id, &pose(at, frame)))
            .collect();
        // The server closes the connection every 60 frames.
        client.take_if(|client| client.write_all(&bytes).is_err() || frame % 60 == 59);
    };
    with_background(serve, || {
        assert_at(
            &objects(folder.path(), &format!("probe vrpn://{address}/quad?up=y --seconds 1.5"))[0],
            [1.0, -3.0, 2.0],
        );
        let giant = &objects(folder.path(), &format!("probe vrpn://{address}/giant --seconds 1"))[0];
        assert!(giant["warnings"].to_string().contains("millimetres"));
    });
}

fn autopilot_bytes(frame: u32) -> Vec<u8> {
    let Pose { position, q_world_body } = pose([1.0, 2.0, 3.0], frame);
    let estimate =
        Estimate { t: f64::from(frame) * 0.01, position, q_world_body: *q_world_body, ..Estimate::default() };
    let messages = std::iter::once(Firmware::Px4.heartbeat(false)).chain(estimate.messages(Firmware::Px4));
    messages
        .flat_map(|message| {
            autopilot::frame(MavHeader { system_id: 4, component_id: 1, sequence: 0 }, &message).raw_bytes().to_vec()
        })
        .collect()
}

#[test]
fn mavlink_is_read_over_tcp_and_a_serial_port() {
    let folder = tempdir().unwrap();
    let probe =
        |url: String| assert_at(&objects(folder.path(), &format!("probe {url} --seconds 1"))[0], [1.0, 2.0, 3.0]);
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    listener.set_nonblocking(true).unwrap();
    let mut client = None;
    let serve = |frame| {
        client = client.take().or(listener.accept().ok());
        client.as_mut().map(|(client, _)| client.write_all(&autopilot_bytes(frame)));
    };
    with_background(serve, || probe(format!("mavlink://tcp:{}", listener.local_addr().unwrap())));

    let (mut autopilot, ours) = serialport::TTYPort::pair().unwrap();
    let path = serialport::SerialPort::name(&ours).unwrap();
    drop(ours);
    with_background(
        |frame| drop(autopilot.write_all(&autopilot_bytes(frame))),
        || probe(format!("mavlink://serial:{path}:921600")),
    );
}

#[test]
fn the_probe_checks_an_autopilot_that_has_no_position_and_names_an_unsafe_parameter() {
    for timeout in [0.5, 3.0] {
        let (folder, socket) = (tempdir().unwrap(), UdpSocket::bind("127.0.0.1:0").unwrap());
        socket.set_nonblocking(true).unwrap();
        let (firmware, mut probe) = (Firmware::ArduCopter, None);
        let send_telemetry = |frame: u32| {
            probe = socket.recv_from(&mut [0; 512]).ok().map(|(_, sender)| sender).or(probe);
            let q_world_body = *Pose::default().q_world_body;
            let attitude =
                Estimate { t: f64::from(frame) * 0.01, q_world_body, ..Estimate::default() }.messages(firmware).pop();
            let parameter = autopilot::parameter_message(firmware, "GUID_TIMEOUT", timeout, false);
            for message in [firmware.heartbeat(false), parameter].into_iter().chain(attitude) {
                let frame = autopilot::frame(MavHeader { system_id: 1, component_id: 1, sequence: 0 }, &message);
                probe.map(|probe| socket.send_to(frame.raw_bytes(), probe));
            }
        };
        let command = format!("probe mavlink://udpout:{} --seconds 2", socket.local_addr().unwrap());
        with_background(send_telemetry, || {
            if timeout > 1.0 {
                let refusal = refusal(folder.path(), &command);
                assert!(refusal.contains("GUID_TIMEOUT = 3") && refusal.contains("set it to 0.5"), "{refusal}");
            } else {
                let found = &objects(folder.path(), &command)[0];
                let mut checks = found["checks"].as_array().unwrap().iter();
                assert!(checks.any(|check| check["subject"] == "GUID_TIMEOUT" && check["verdict"] == "ok"));
                assert!(found["position"].is_null() && found["attitude"]["w"] == 1.0, "{found}");
            }
        });
    }
}

#[test]
fn the_deployed_configurations_are_valid() {
    let deploy = std::path::Path::new(env!("CARGO_MANIFEST_DIR")).join("deploy");
    for name in ["px4-vicon", "arducopter-motive"] {
        assert_eq!(
            objects(tempdir().unwrap().path(), &format!("check {}/{name}.toml", deploy.display()))[0]["valid"],
            true
        );
    }
}
