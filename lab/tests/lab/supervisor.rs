//! Each failsafe, provoked in lock step: its mode, and how soon it comes.

use dmrac_control::signal::MultirotorInput;
use dmrac_control::supervisor::{Cause, Order, Phase, Rung, Status};
use dmrac_control::{Command, Input, Model};
use dmrac_lab::Scenario;
use dmrac_onboard::{Cockpit, Event, Intercom, Steward, crew};
use dmrac_sim_bridge::Simulation;
use nalgebra::Vector3;

use crate::models::FAN_MODEL;
use crate::scenario;

pub struct Rig {
    pub simulation: Simulation,
    pub cockpit: Cockpit,
    pub intercom: Intercom,
    pub steward: Steward,
    pub samples: usize,
    pub estimate: f64,
    pub commands: Vec<Command>,
    pub path: Vec<Vector3<f64>>,
}

impl Rig {
    pub fn of(scenario: &Scenario, model: Option<Model>, seed: u64) -> Self {
        let (pilot, steward) = crew(&scenario.vehicles[0].controller.control, model).unwrap();
        let (cockpit, intercom) = Cockpit::new(pilot);
        let simulation = scenario.simulations(seed).next().unwrap().unwrap();
        Self {
            simulation,
            cockpit,
            intercom,
            steward,
            samples: 0,
            estimate: 0.0,
            commands: Vec::new(),
            path: Vec::new(),
        }
    }

    fn new(name: &str, changes: &[&str]) -> Self {
        Self::of(&scenario(name, &[&["seconds=200", "crash_error=100"], changes].concat()), None, 0)
    }

    pub fn status(&mut self) -> Status {
        self.cockpit.pilot().controller.status()
    }

    pub fn position(&self) -> Vector3<f64> {
        Vector3::from_vec(self.simulation.truth().output)
    }

    /// `spoil` may change the state and its stamp, and says whether it arrives.
    pub fn tick_with(&mut self, spoil: impl FnOnce(&mut f64, &mut MultirotorInput) -> bool) {
        let Some((mut stamp, Input::Multirotor(mut state))) = self.simulation.measure() else {
            panic!("not a quadrotor")
        };
        if spoil(&mut stamp, &mut state)
            && let Ok(command) = self.cockpit.tick(stamp, &Input::Multirotor(state))
        {
            self.simulation.command(&command).unwrap();
            self.commands.push(command);
        }
        self.simulation.advance();
        self.path.push(self.position());
        self.steward.poll(|event| match event {
            Event::Sample(_) => self.samples += 1,
            Event::Tick(record) => {
                self.estimate = record.observation.estimate.iter().fold(0.0, |most, one| one.abs().max(most))
            }
            _ => {}
        });
    }

    fn fly(&mut self, seconds: f64, spoil: impl Fn(&mut MultirotorInput)) -> Status {
        for _ in 0..(seconds * 100.0).round() as usize {
            self.tick_with(|_, state| {
                spoil(state);
                true
            });
        }
        assert!(!self.simulation.score().crashed);
        self.status()
    }

    /// The seconds until the status is as `wanted`.
    fn until(&mut self, wanted: impl Fn(Status) -> bool, spoil: impl Fn(&mut MultirotorInput)) -> f64 {
        let ticks = (1..3000).find(|_| wanted(self.fly(0.01, &spoil)));
        f64::from(ticks.unwrap_or_else(|| panic!("it stayed at {:?}", self.status()))) * 0.01
    }

    fn phase_after(&mut self, phase: Phase, spoil: impl Fn(&mut MultirotorInput)) -> f64 {
        self.until(|status| status.phase == phase, spoil)
    }

    /// The largest acceleration over the last `ticks`, m/s².
    fn sharpest(&self, ticks: usize) -> f64 {
        self.path[self.path.len() - ticks..]
            .windows(3)
            .map(|p| (p[0] - p[1] * 2.0 + p[2]).norm() * 1e4)
            .fold(0.0, f64::max)
    }
}

fn calm(_: &mut MultirotorInput) {}

#[test]
fn it_waits_takes_off_flies_holds_and_lands_on_orders_under_any_law() {
    for law in ["predictive", "pid", "indi", "dmrac"] {
        let mut rig = Rig::new("arena", &["controller.supervisor.auto_start=false", &format!("controller.law={law}")]);
        assert_eq!(rig.fly(3.0, calm).phase, Phase::Grounded);
        assert_eq!(
            (rig.samples, rig.estimate, rig.commands[299].values()[0]),
            (0, 0.0, 0.0),
            "{law} wound up on the ground"
        );

        rig.intercom.order(Order::TakeOff);
        assert_eq!(rig.phase_after(Phase::TakeOff, calm), 0.01);
        assert!(rig.phase_after(Phase::Hold, calm) < 3.1 && (rig.position().z - 1.0).abs() < 0.05);
        assert_eq!(rig.fly(8.0, calm).phase, Phase::Hold);
        rig.intercom.order(Order::Mission);
        assert_eq!(rig.fly(6.0, calm).phase, Phase::Mission);

        rig.intercom.order(Order::Hold);
        let from = rig.position();
        rig.fly(4.0, calm);
        assert!((rig.position() - from).norm() < 1.2 && rig.sharpest(400) < 4.0 && rig.sharpest(50) < 0.8, "{law}");
        rig.intercom.order(Order::Land);
        assert!(rig.phase_after(Phase::Grounded, calm) < 5.0 && rig.simulation.is_landed(), "{law}");
        assert_eq!(rig.fly(3.0, calm).phase, Phase::Grounded);
    }
}

#[test]
fn the_pilots_switch_wins_at_once_and_nothing_is_learned_meanwhile() {
    let mut rig = Rig::new("hummingbird", &["controller.supervisor.auto_start=true"]);
    rig.fly(5.0, |state| state.situation.obeyed = Some(true));
    assert_eq!(rig.phase_after(Phase::Standby, |state| state.situation.obeyed = Some(false)), 0.01);
    let samples = rig.samples;
    rig.fly(0.3, |state| state.situation.obeyed = Some(false));
    assert!(samples > 50 && rig.samples == samples);
    assert_eq!(rig.phase_after(Phase::Mission, |state| state.situation.obeyed = Some(true)), 0.01);
}

#[test]
fn a_stale_state_hands_back_to_an_autopilot_until_the_pilot_has_taken_over() {
    let mut rig = Rig::new("hummingbird", &["controller.supervisor.auto_start=true"]);
    let aged = |age, obeyed| {
        move |state: &mut MultirotorInput| (state.situation.age, state.situation.obeyed) = (age, Some(obeyed))
    };
    rig.fly(5.0, aged(0.0, true));
    let samples = rig.samples;
    assert_eq!((rig.fly(0.5, aged(0.099, true)).phase, rig.samples), (Phase::Mission, samples));
    assert_eq!(rig.phase_after(Phase::HandedBack, aged(0.101, true)), 0.01);
    assert_eq!(rig.fly(0.2, aged(0.0, true)).phase, Phase::HandedBack);
    assert_eq!(rig.phase_after(Phase::Standby, aged(0.0, false)), 0.01);
}

#[test]
fn without_an_autopilot_a_stale_state_sinks_level_and_then_holds_and_lands() {
    let mut rig = Rig::new("hummingbird", &["start=[0,0,3]", "wind.velocity=[0,0,0]"]);
    rig.fly(7.0, calm);
    let lost = |state: &mut MultirotorInput| {
        (state.situation.age, state.position, state.velocity) = (0.2, Vector3::zeros(), Vector3::x() * 9.0)
    };
    assert_eq!(rig.phase_after(Phase::Descending, lost), 0.01);
    rig.fly(2.0, lost);
    let Some((_, Input::Multirotor(state))) = rig.simulation.measure() else { unreachable!() };
    assert!(
        state.position.z < 2.4
            && (-0.9..-0.1).contains(&state.velocity.z)
            && state.q_world_body.imag().xy().norm() < 0.05,
        "{state:?}"
    );
    assert_eq!(rig.phase_after(Phase::Hold, calm), 0.01);
    assert!((rig.phase_after(Phase::Landing, calm) - 5.0).abs() < 0.02);
    assert!(rig.phase_after(Phase::Grounded, calm) < 8.0 && rig.simulation.is_landed());
}

#[test]
fn a_reference_that_stops_means_hold_and_then_land() {
    let mut rig = Rig::new("hummingbird", &[]);
    let silent = |state: &mut MultirotorInput| state.reference = None;
    rig.fly(6.0, calm);
    assert!(rig.phase_after(Phase::Hold, silent) < 0.27);
    rig.fly(1.0, silent);
    assert_eq!(rig.phase_after(Phase::Mission, calm), 0.01);
    rig.fly(4.0, calm);
    assert!(rig.simulation.truth().error() < 0.05 && rig.sharpest(400) < 8.0 && rig.status().rung == Rung::Full);
    assert!((rig.phase_after(Phase::Landing, silent) - 5.26).abs() < 0.03);
}

#[test]
fn an_error_that_stays_walks_down_the_whole_ladder() {
    let trained = crate::flight("hummingbird", &["start=[0,0,500]"]).model.unwrap();
    let model = dmrac_proto::model_file::decode(&trained).ok();
    let mut rig = Rig::of(
        &scenario("hummingbird", &["crash_error=1000", "start=[0,0,500]", "controller.adaptation.freeze=all"]),
        model,
        0,
    );
    rig.fly(5.0, calm);
    let stuck = |state: &mut MultirotorInput| state.position = Vector3::new(9.0, 0.0, 500.0);
    assert_eq!(
        rig.until(|status| (status.rung, status.rung_cause) == (Rung::FeatureFree, Cause::LargeError), stuck),
        0.02
    );
    assert!(rig.until(|status| status.rung == Rung::Baseline, stuck) < 1.02);
    assert_eq!(rig.estimate, 0.0);
    assert!(rig.phase_after(Phase::Hold, stuck) < 1.02);
    assert!(rig.phase_after(Phase::Landing, stuck) < 1.02);
}

#[test]
fn a_step_of_the_reference_is_no_fault() {
    let mut rig = Rig::new("hummingbird", &["trajectory.hover={}"]);
    rig.fly(2.0, calm);
    let status = rig.fly(8.0, |state| state.reference.as_mut().unwrap().position.x += 8.0);
    assert!(
        (status.phase, status.rung_cause) == (Phase::Mission, Cause::Start) && (rig.position().x - 8.0).abs() < 0.02
    );
}

#[test]
fn an_oscillation_drops_the_adaptation_that_drives_it_and_calm_brings_it_back() {
    let mut rig = Rig::new(
        "hummingbird",
        &[
            "trajectory.hover={}",
            "controller.law=pid",
            "controller.gains=[]",
            "controller.gains.pid.rotation_rate=900",
            "start=[0,0,90]",
            "controller.supervisor.max_error=50",
        ],
    );
    assert!(rig.until(|status| (status.rung, status.rung_cause) == (Rung::Baseline, Cause::Oscillation), calm) < 5.0);
    assert!((rig.until(|status| status.rung == Rung::Full, calm) - 10.0).abs() < 0.1);
}

/// A model whose prior is sure of a large force that is not there.
pub fn harmful_model(size: f64) -> Model {
    let mut model = dmrac_proto::model_file::decode(&FAN_MODEL).unwrap();
    model.mean.layers[0].values.iter_mut().for_each(|weight| *weight *= 6.0);
    (model.draws, model.prior.mean) = (Vec::new(), model.prior.mean.map(|weight| weight.signum() * size));
    model.prior.covariance.iter_mut().for_each(|covariance| covariance.fill(0.0));
    model
}

#[test]
fn a_harmful_model_is_set_aside_before_the_error_is_large() {
    let mut rig = Rig::of(&scenario("hummingbird", &[]), Some(harmful_model(5.0)), 0);
    assert!(
        rig.until(|status| (status.rung, status.rung_cause) == (Rung::FeatureFree, Cause::HarmfulModel), calm) < 3.0
    );
    rig.fly(8.0, calm);
    assert!(rig.simulation.score().peak_error < 0.1);
}

#[test]
fn a_sound_model_is_never_set_aside() {
    for (name, seed) in
        ["fan", "gusts", "payload-drop"].into_iter().flat_map(|name| (0..4).map(move |seed| (name, seed)))
    {
        let mut rig = Rig::of(&scenario(name, &[]), dmrac_proto::model_file::decode(&FAN_MODEL).ok(), seed);
        assert_eq!(rig.fly(30.0, calm).rung_cause, Cause::Start, "{name}, seed {seed}");
    }
}

#[test]
fn an_estimator_reset_moves_the_reference_and_not_the_vehicle() {
    let mut rig = Rig::new("arena", &["controller.trajectory.hover={}"]);
    rig.fly(6.0, calm);
    let before = rig.position();
    let status = rig.fly(3.0, |state| {
        (state.position, state.situation.resets) = (state.position + Vector3::new(0.9, -0.7, 0.3), 1)
    });
    assert!((rig.position() - before).norm() < 0.03 && status.rung == Rung::Full);
}

#[test]
fn the_fence_brakes_before_the_wall_and_in_a_wind_towards_it() {
    for (law, seed) in ["predictive", "pid", "l1"].into_iter().flat_map(|law| (0..6).map(move |seed| (law, seed))) {
        let fence = "controller.supervisor.fence={min=[-2,-2,1.2], max=[2,2,2.8]}";
        let wild = "trajectory.figure8={size=[4,3,1.2], period=8}";
        let changes = ["crash_error=100", fence, wild, "wind.velocity=[6,0,0]", &format!("controller.law={law}")];
        let mut rig = Rig::of(&scenario("hummingbird", &changes), None, seed);
        assert_eq!(rig.fly(20.0, calm).phase, Phase::Mission);
        let reach =
            |axis: usize| rig.path.iter().map(|point| (point[axis] - [0.0, 0.0, 2.0][axis]).abs()).fold(0.0, f64::max);
        assert!(
            (1.6..2.0).contains(&reach(0)) && (1.5..2.0).contains(&reach(1)) && reach(2) < 0.8,
            "{law}: {:?}",
            [0, 1, 2].map(reach)
        );
    }
}

#[test]
fn saturation_winds_nothing_up() {
    for law in ["predictive", "pid"] {
        let mut rig = Rig::new(
            "hummingbird",
            &["trajectory.hover={}", "controller.multirotor.max_thrust=5.4", &format!("controller.law={law}")],
        );
        rig.fly(2.0, calm);
        rig.fly(12.0, |state| state.reference.as_mut().unwrap().position.z += 6.0);
        assert!((rig.position().z - 8.0).abs() < 0.03 && rig.path.iter().all(|point| point.z < 8.2), "{law}");
    }
}

#[test]
fn a_change_of_law_has_no_bump() {
    let mut rig = Rig::new("gusts", &[]);
    rig.fly(6.0, calm);
    for law in ["pid", "indi", "mrac-linear", "predictive"] {
        let (pilot, _steward) =
            crew(&scenario("gusts", &[&format!("controller.law={law}")]).vehicles[0].controller.control, None).unwrap();
        rig.intercom.relieve(pilot);
        rig.fly(4.0, calm);
        assert!(!rig.intercom.is_relieving());
        let changes = rig.commands[rig.commands.len() - 401..]
            .windows(2)
            .map(|pair| (pair[1].values()[0] - pair[0].values()[0]).abs());
        assert!(changes.fold(0.0, f64::max) < 0.4 && rig.simulation.score().peak_error < 0.15, "{law}");
    }
}
