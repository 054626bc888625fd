//! Times the round trip from a state to its command through the daemon, and compares it with a bare echo of the same
//! bytes.
//!
//! `cargo bench --bench link`

#[path = "../tests/support/mod.rs"]
mod support;

use std::net::UdpSocket;
use std::time::{Duration, Instant};

use dmrac_control::{Command, GRAVITY, Input};
use dmrac_lab::Scenario;
use dmrac_proto::autopilot::{self, Estimate, Firmware, MavHeader, Validity, dialect::MavMessage};
use dmrac_proto::plant;
use support::binary::Daemon;
use support::talker::FLIGHT;

const TRIPS: usize = 3000;

fn socket_to(address: &str) -> UdpSocket {
    let socket = UdpSocket::bind("127.0.0.1:0").unwrap();
    socket.connect(address).and_then(|()| socket.set_read_timeout(Some(Duration::from_secs(1)))).unwrap();
    socket
}

/// The echo server. It runs as a second process of this program, at the control loop's priority, and ends after 5 s of
/// silence.
fn echo() {
    let socket = UdpSocket::bind("127.0.0.1:0").unwrap();
    socket.set_read_timeout(Some(Duration::from_secs(5))).unwrap();
    println!("{}", serde_json::json!({"listening": format!("udp://{}", socket.local_addr().unwrap())}));
    dmrac_onboard::realtime::raise_priority().ok();
    let mut bytes = [0; 2048];
    while let Ok((len, sender)) = socket.recv_from(&mut bytes) {
        socket.send_to(&bytes[..len], sender).unwrap();
    }
}

/// Waits for `pause` and sends `bytes`. Returns the microseconds until an answer arrives, and that answer.
fn trip(socket: &UdpSocket, bytes: &[u8], pause: Duration, is_answer: fn(&[u8]) -> bool) -> (f64, Vec<u8>) {
    std::thread::sleep(pause);
    let (mut answer, start) = ([0; 2048], Instant::now());
    socket.send(bytes).unwrap();
    loop {
        let len = socket.recv(&mut answer).unwrap();
        let microseconds = start.elapsed().as_secs_f64() * 1e6;
        if is_answer(&answer[..len]) {
            return (microseconds, answer[..len].into());
        }
    }
}

fn report(name: &str, pairs: Vec<[f64; 2]>) {
    let [ours, echo] = [0, 1].map(|side| {
        let mut times: Vec<f64> = pairs.iter().map(|pair| pair[side]).collect();
        *times.select_nth_unstable_by(pairs.len() / 2, f64::total_cmp).1
    });
    println!("{name}: {ours:.1} µs at the median, a bare echo {echo:.1} µs, {:.2} times as long", ours / echo);
}

/// Decodes the command in a MAVLink frame, for the Hummingbird's 0.5 kg and a hover throttle of 0.2.
fn setpoint(bytes: &[u8]) -> Option<Command> {
    let (_, MavMessage::SET_ATTITUDE_TARGET(data)) =
        autopilot::read(&mut autopilot::MavlinkReader::new(bytes)).ok()??
    else {
        return None;
    };
    let thrust = 0.5 * GRAVITY * f64::from(data.thrust) / 0.2;
    autopilot::read_setpoint(&data)[1].map(|steering| Command::Multirotor { thrust, steering })
}

fn main() {
    if std::env::args().any(|argument| argument == "--json") {
        return echo();
    }
    // Without a pause, as in lock step, the processor's caches stay warm. With one, both ends sleep as they do in
    // flight.
    [Duration::ZERO, Duration::from_millis(2)].into_iter().for_each(measure);
}

fn measure(pause: Duration) {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("model"), &FLIGHT.2).unwrap();
    let scenario =
        Scenario::load("fan", &|document| document.assign("seconds=1000").and(document.assign("crash_error=100")))
            .unwrap();
    let mut simulation = scenario.simulations(1).next().unwrap().unwrap();

    let echo_process = Daemon::spawn(std::process::Command::new(std::env::current_exe().unwrap()));
    let echo = socket_to(echo_process.address());
    let daemon = Daemon::start(folder.path(), "onboard hummingbird --link udp://127.0.0.1:0 --model model");
    let (socket, mut bytes) = (socket_to(daemon.address()), Vec::new());
    let udp = |_| {
        let (t, input) = simulation.measure().unwrap();
        plant::encode_state(t, &input, &mut bytes).unwrap();
        let (microseconds, answer) = trip(&socket, &bytes, pause, |_| true);
        simulation.command(&plant::decode_command(&answer).unwrap().1).unwrap();
        simulation.advance();
        [microseconds, trip(&echo, &bytes, pause, |_| true).0]
    };
    report(&format!("the plant protocol, pausing {pause:?}"), (0..TRIPS).map(udp).collect());

    let onboard = "onboard hummingbird --link mavlink://127.0.0.1:0 --model model --accept-unlike \
                   --set onboard.mavlink.throttle.hover=0.2 \
                   --set supervisor={fence='none',auto_start=true}";
    let daemon = Daemon::start(folder.path(), onboard);
    let (socket, start) = (socket_to(daemon.address()), Instant::now());
    let frame = |message: &_| autopilot::frame(MavHeader { system_id: 1, component_id: 1, sequence: 0 }, message);
    // Sends the autopilot's status, and returns its state.
    let send_status = |t: f64, input: &Input, obeys: bool| {
        let Input::Multirotor(state) = input else { unreachable!() };
        let (position, velocity, q_world_body, body_rate) =
            (state.position, state.velocity, state.q_world_body, state.body_rate);
        let estimate = Estimate { t, position_t: Some(t), position, velocity, q_world_body, body_rate, resets: 0 };
        let valid = Validity { attitude: true, vertical: true, position: true };
        let status = [Firmware::Px4.heartbeat(obeys), autopilot::landed_message(false), valid.message()];
        socket.send(&status.map(|message| frame(&message).raw_bytes().to_vec()).concat()).unwrap();
        frame(&estimate.messages(Firmware::Px4)[0])
    };
    // The daemon sends setpoints once its pre-flight check has passed, which takes a second.
    let mut simulation = scenario.simulations(1).next().unwrap().unwrap();
    let (_, first) = simulation.measure().unwrap();
    socket.set_nonblocking(true).unwrap();
    while start.elapsed() < Duration::from_millis(1500) {
        socket.send(send_status(start.elapsed().as_secs_f64(), &first, false).raw_bytes()).unwrap();
        for (name, value) in [("COM_OF_LOSS_T", 0.5), ("COM_OBL_RC_ACT", 0.0)] {
            socket.send(frame(&autopilot::parameter_message(Firmware::Px4, name, value, false)).raw_bytes()).unwrap();
        }
        std::thread::sleep(Duration::from_millis(10));
        while socket.recv(&mut [0; 512]).is_ok() {}
    }
    socket.set_nonblocking(false).unwrap();
    let began = start.elapsed().as_secs_f64();
    let mavlink = |_| {
        let (t, input) = simulation.measure().unwrap();
        let state = send_status(began + t, &input, true);
        let (microseconds, answer) = trip(&socket, state.raw_bytes(), pause, |bytes| setpoint(bytes).is_some());
        simulation.command(&setpoint(&answer).unwrap()).unwrap();
        simulation.advance();
        [microseconds, trip(&echo, state.raw_bytes(), pause, |_| true).0]
    };
    report(&format!("MAVLink, pausing {pause:?}"), (0..TRIPS / 10).map(mavlink).collect());
}
