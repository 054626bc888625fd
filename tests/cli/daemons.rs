//! Runs the onboard daemon against simulated plants, and against the training service.

use std::net::UdpSocket;
use std::ops::ControlFlow;
use std::path::Path;

use dmrac_lab::Scenario;
use dmrac_onboard::log::Reader;
use dmrac_sim_bridge::servers::{self, Pace, PlantServer};
use serde_json::{Value, json};
use tempfile::tempdir;

use crate::{Daemon, PATIENCE, objects};

pub const ONBOARD: &str = "onboard hummingbird --link udp://127.0.0.1:0";

/// A socket from which the test acts as the daemon's plant.
pub fn plant(daemon: &Daemon) -> UdpSocket {
    let socket = UdpSocket::bind("127.0.0.1:0").unwrap();
    socket.connect(daemon.address()).unwrap();
    socket.set_read_timeout(Some(PATIENCE)).unwrap();
    socket
}

pub fn state(t: f64) -> String {
    json!({"t": t, "position": [0, 0, 2], "velocity": [0, 0, 0], "attitude": {"w": 1, "x": 0, "y": 0, "z": 0}, "body_rate": [0, 0, 0]}).to_string()
}

/// Sends a state with the time `t`, and returns the reply.
pub fn exchange(socket: &UdpSocket, t: f64) -> Value {
    socket.send(state(t).as_bytes()).unwrap();
    let mut answer = [0; 1024];
    let len = socket.recv(&mut answer).unwrap();
    serde_json::from_slice(&answer[..len]).unwrap()
}

/// The model at the last tick that has reached the log.
pub fn model_in_use(log: &Path) -> Option<u64> {
    Reader::open(log).ok()?.ticks().last()?.unwrap().model
}

#[test]
fn bad_states_are_counted_and_get_no_answer() {
    let folder = tempdir().unwrap();
    let daemon = Daemon::start(folder.path(), ONBOARD);
    let socket = plant(&daemon);
    assert_eq!(
        exchange(&socket, 1.0),
        json!({"t": 1.0, "thrust": 4.905, "body_rate": [0.0, 0.0, 0.0], "phase": "mission", "fallback": "full"})
    );
    // Until a second state confirms it, the first stamp may be the wrong one.
    exchange(&socket, 1.01);
    let huge = state(5.0).replace("[0,0,2]", "[0,0,1e300]");
    for bad in [
        String::new(),
        "{".into(),
        state(5.0).replace("[0,0,2]", "[0,0,NaN]"),
        huge,
        state(1.01),
        state(0.5),
        "[".repeat(60_000),
    ] {
        socket.send(bad.as_bytes()).unwrap();
    }
    assert_eq!(exchange(&socket, 1.02)["t"], 1.02);
    let summary = daemon.stop();
    assert_eq!(summary["dropped"], json!({"malformed": 4, "non_finite": 1, "repeated": 1, "out_of_order": 1}));
    assert_eq!(summary["ticks"], 3);
}

#[test]
fn a_restarted_simulator_gets_a_new_controller_and_the_same_result_as_dmrac_sim() {
    let folder = tempdir().unwrap();
    let daemon = Daemon::start(folder.path(), ONBOARD);
    let expected = &objects(folder.path(), "sim gusts --seconds 5 --freeze training")[0]["rms_error"];
    for _ in 0..2 {
        let flown = objects(folder.path(), &format!("sim-bridge gusts --seconds 5 --lock-step --link {}", daemon.url));
        assert_eq!(&flown[0]["rms_error"], expected);
    }
}

#[test]
fn a_linear_plant_flies_in_real_time() {
    let folder = tempdir().unwrap();
    let daemon = Daemon::start(folder.path(), "onboard wing-rock --link udp://127.0.0.1:0");
    let flown = objects(folder.path(), &format!("sim-bridge wing-rock --seconds 1 --link {}", daemon.url));
    assert_eq!(flown[0]["crashed"], false);
    assert_eq!(daemon.stop()["ticks"], 100);
}

#[test]
fn the_vehicle_keeps_its_model_while_the_service_is_down_and_reconnects_to_a_new_one() {
    let folder = tempdir().unwrap();
    let log = folder.path().join("flight.mcap");
    let first = Daemon::start(folder.path(), "offboard --listen 127.0.0.1:0");
    let restart = format!("offboard --listen {}", first.address());
    let daemon = Daemon::start(folder.path(), &format!("{ONBOARD} --offboard {} --log flight.mcap", first.url));
    let scenario = Scenario::load("fan", &|document| document.assign("seconds=600")).unwrap();
    let mut simulation = scenario.simulations(0).next().unwrap().unwrap();

    // Fly until a model is in use, kill the service, fly 30 s, start it again, and fly until a newer model is in use.
    let (mut service, mut killed_at, mut stale) = (Some(first), None, None);
    let (mut next_check, mut worst) = (1.0, 0.0_f64);
    let mut server = PlantServer::to(daemon.address().parse().unwrap()).unwrap();
    servers::fly(
        &mut simulation,
        &mut server,
        Pace::LockStep { speed: 20.0 },
        |_, _| {},
        |simulation| {
            let t = simulation.time();
            worst = worst.max(simulation.truth().error());
            if t < next_check {
                return ControlFlow::Continue(());
            }
            next_check += 1.0;
            match (killed_at, model_in_use(&log)) {
                (None, Some(_)) => (service, killed_at) = (None, Some(t)),
                (Some(killed), model) if service.is_none() && t >= killed + 30.0 => {
                    (service, stale) = (Some(Daemon::start(folder.path(), &restart)), model);
                }
                (_, model) if stale.is_some() && model > stale => return ControlFlow::Break(()),
                _ => {}
            }
            ControlFlow::Continue(())
        },
    )
    .unwrap();
    assert!(!simulation.is_over() && worst < 0.1, "killed at {killed_at:?}, worst error {worst}");
    assert_eq!(daemon.stop()["ticks"], (simulation.time() * 100.0).round() as u64);

    let ticks = Reader::open(&log).unwrap().ticks().map(Result::unwrap);
    let outage = killed_at.unwrap() + 10.0..killed_at.unwrap() + 30.0;
    assert!(ticks.filter(|tick| outage.contains(&tick.t)).all(|tick| tick.model == stale));
}
