//! Tests each way in which a flight can end. The link is a simulated quadrotor.

use std::sync::{Arc, Mutex};

use dmrac_control::status::Status;
use dmrac_control::{Command, Model};
use dmrac_proto::model_file;
use dmrac_settings::{Document, Kind};
use dmrac_sim_bridge::{Setup, Simulation};

use super::*;
use crate::link::{Notice, Received};
use crate::log::{Entry, Reader};

/// The fault begins this many seconds into the flight.
const FAULT_AT: f64 = 0.5;

#[derive(Clone, Copy, PartialEq)]
enum Fault {
    None,
    /// The daemon is asked to stop this many times.
    Requests(usize),
    /// The real-time thread panics this many times.
    Panics(usize),
}

/// Where the vehicle was when the daemon left it.
#[derive(Debug, PartialEq)]
enum Left {
    OnTheGround,
    InTheAir,
}

struct SimulatedLink {
    simulation: Simulation,
    fault: Fault,
    requests: Arc<AtomicUsize>,
    left: Arc<Mutex<Vec<Left>>>,
}

impl Link for SimulatedLink {
    fn url(&self) -> String {
        String::new()
    }

    fn receive(&mut self) -> Received {
        // This holds the flight to ten times real time, so that the background thread keeps up.
        std::thread::sleep(Duration::from_millis(1));
        match self.fault {
            _ if self.simulation.time() < FAULT_AT => {}
            Fault::None | Fault::Panics(0) => {}
            Fault::Requests(count) => self.requests.store(count, Ordering::Relaxed),
            Fault::Panics(times) => {
                self.fault = Fault::Panics(times - 1);
                panic!("a fault on the real-time thread");
            }
        }
        self.simulation.measure().map_or(Received::Nothing, |(stamp, input)| Received::State(stamp, input))
    }

    fn send(&mut self, _: f64, command: &Command, _: Status) {
        self.simulation.command(command).unwrap();
        self.simulation.advance();
    }

    fn leave(&mut self) {
        assert!(!self.simulation.score().crashed);
        self.left.lock().unwrap().push(if self.simulation.is_landed() { Left::OnTheGround } else { Left::InTheAir });
    }
}

/// Hovers until the fault. Returns whether the daemon ended without an error, and where the vehicle was at each call of
/// `leave`.
fn fly(fault: Fault, changes: &[&str], poll: impl Fn(&mut Housekeeping, &Counters)) -> (bool, Vec<Left>) {
    let mut scenario = Document::load(Kind::Scenario, "hummingbird").unwrap();
    scenario.table.retain(|key, _| !["trajectory", "limits", "wind"].contains(&key));
    ["seconds=3600", "start=[0, 0, 1]"].iter().for_each(|change| scenario.assign(change).unwrap());
    let mut controller = scenario.split_off("controller").unwrap();
    changes.iter().chain(&["onboard.record=false"]).for_each(|change| controller.assign(change).unwrap());
    let (configuration, setup): (_, Setup) = (Configuration::read(controller).unwrap(), scenario.read().unwrap());

    let (requests, left) = (Arc::<AtomicUsize>::default(), Arc::<Mutex<Vec<Left>>>::default());
    let simulation = Simulation::new(&setup, &configuration.control, 0).unwrap();
    let link = Box::new(SimulatedLink { simulation, fault, requests: requests.clone(), left: left.clone() });
    let (housekeeping, control_loop) = Housekeeping::new(configuration, None, RingBuffer::new(1).1).unwrap();
    let succeeded = Daemon { control_loop, link, housekeeping, commands: None }.run_with(&requests, poll).is_ok();
    (succeeded, std::mem::take(&mut left.lock().unwrap()))
}

#[test]
fn one_request_lands_and_a_second_leaves_at_once() {
    assert_eq!(fly(Fault::Requests(1), &[], Housekeeping::poll), (true, vec![Left::OnTheGround]));
    assert_eq!(fly(Fault::Requests(2), &[], Housekeeping::poll), (true, vec![Left::InTheAir]));
}

#[test]
fn the_vehicle_lands_after_a_panic_on_the_background_thread() {
    let failing = |housekeeping: &mut Housekeeping, counters: &Counters| {
        housekeeping.poll(counters);
        assert!(!housekeeping.phase().is_flying(), "a fault on the background thread");
    };
    assert_eq!(fly(Fault::None, &[], failing), (false, vec![Left::OnTheGround]));
}

#[test]
fn after_a_panic_of_the_tick_the_autopilot_takes_over_or_else_a_new_controller_lands() {
    let autopilot = [
        "onboard={link='mavlink://127.0.0.1:0', mavlink.throttle.hover=0.2}",
        "supervisor={auto_start=true, fence={min=[-5, -5, 0], max=[5, 5, 5]}}",
    ];
    assert_eq!(fly(Fault::Panics(1), &autopilot, Housekeeping::poll), (false, vec![Left::InTheAir]));
    assert_eq!(fly(Fault::Panics(1), &[], Housekeeping::poll), (false, vec![Left::InTheAir, Left::OnTheGround]));
    assert_eq!(fly(Fault::Panics(9), &[], Housekeeping::poll), (false, vec![Left::InTheAir, Left::InTheAir]));
}

#[test]
fn once_the_autopilot_shows_itself_a_simulator_the_flight_is_a_rehearsal() {
    let folder = tempfile::tempdir().unwrap();
    let (path, log) = (folder.path().join("model"), folder.path().join("log"));
    let mut document = Document::load(Kind::Controller, "arena").unwrap();
    let stored = concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/stored/1/fleet/model-000001.safetensors");
    let origin = Configuration::read(document.clone()).unwrap().control.origin(true).ok();
    let model = Model { origin, ..model_file::read(stored.as_ref()).unwrap() };
    std::fs::write(&path, model_file::encode(&model).unwrap()).unwrap();
    document.put("onboard.model", path.to_str().unwrap());

    let (mut notify, notices) = RingBuffer::new(1);
    let (mut housekeeping, _control_loop) =
        Housekeeping::new(Configuration::read(document).unwrap(), Some(&log), notices).unwrap();
    assert!(notify.push(Notice::Simulated).is_ok());
    housekeeping.poll(&Counters::default());
    housekeeping.end_flight(&Counters::default());

    let log = Reader::open(&log).unwrap();
    let first = log.setup.clone();
    let later = log.filter_map(|entry| if let Entry::Setup(setup) = entry.unwrap() { Some(setup) } else { None });
    let flown: Vec<_> =
        [first].into_iter().chain(later).map(|setup| (setup.simulated(), !setup.model.is_empty())).collect();
    assert_eq!(flown, [(false, false), (true, true)]);
}
