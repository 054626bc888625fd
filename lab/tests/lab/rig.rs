//! A quadrotor and its controller in lock step, with a place to spoil what passes between them.

use dmrac_control::signal::MultirotorInput;
use dmrac_control::status::{Alerts, Phase, Status};
use dmrac_control::{Command, Input, Model};
use dmrac_lab::Scenario;
use dmrac_onboard::{ControlLoop, Event, LoopHandle, ModelManager, controller_and_manager};
use dmrac_sim_bridge::Simulation;
use nalgebra::Vector3;

use crate::scenario;

pub struct Rig {
    pub simulation: Simulation,
    pub control_loop: ControlLoop,
    pub handle: LoopHandle,
    pub manager: ModelManager,
    pub samples: usize,
    pub estimate: f64,
    pub commands: Vec<Command>,
    pub path: Vec<Vector3<f64>>,
    /// Every alert so far.
    pub alerts: Alerts,
    /// The largest measured tilt so far, in degrees.
    pub steepest: f64,
}

impl Rig {
    pub fn of(scenario: &Scenario, model: Option<Model>, seed: u64) -> Self {
        let (controller, manager) = controller_and_manager(&scenario.vehicles[0].controller.control, model).unwrap();
        let (control_loop, handle) = ControlLoop::new(controller);
        let simulation = scenario.simulations(seed).next().unwrap().unwrap();
        Self {
            simulation,
            control_loop,
            handle,
            manager,
            samples: 0,
            estimate: 0.0,
            commands: Vec::new(),
            path: Vec::new(),
            alerts: Alerts::default(),
            steepest: 0.0,
        }
    }

    pub fn new(name: &str, changes: &[&str]) -> Self {
        Self::of(&scenario(name, &[&["seconds=200", "crash_error=100"], changes].concat()), None, 0)
    }

    pub fn status(&mut self) -> Status {
        self.control_loop.active().controller.status()
    }

    pub fn position(&self) -> Vector3<f64> {
        Vector3::from_vec(self.simulation.truth().output)
    }

    /// `spoil` may change the state and its stamp, and says whether it arrives.
    pub fn tick_with(&mut self, spoil: impl FnOnce(&mut f64, &mut MultirotorInput) -> bool) {
        self.tick_through(spoil, |_| {});
    }

    /// `actuate` stands between the controller and the plant, and may change the command.
    pub fn tick_through(
        &mut self,
        spoil: impl FnOnce(&mut f64, &mut MultirotorInput) -> bool,
        actuate: impl FnOnce(&mut Command),
    ) {
        let Some((mut stamp, Input::Multirotor(mut state))) = self.simulation.measure() else {
            return self.simulation.advance();
        };
        self.steepest = self.steepest.max(2.0 * state.q_world_body.imag().xy().norm().asin().to_degrees());
        if spoil(&mut stamp, &mut state)
            && let Ok(mut command) = self.control_loop.tick(stamp, &Input::Multirotor(state))
        {
            self.commands.push(command.clone());
            actuate(&mut command);
            self.simulation.command(&command).unwrap();
            self.alerts.0 |= self.status().alerts.0;
        }
        self.simulation.advance();
        self.path.push(self.position());
        self.manager.poll(|event| match event {
            Event::Sample(_) => self.samples += 1,
            Event::Tick(record) => {
                self.estimate = record.observation.estimate.iter().fold(0.0, |most, one| one.abs().max(most))
            }
            _ => {}
        });
    }

    pub fn fly(&mut self, seconds: f64, spoil: impl Fn(&mut MultirotorInput)) -> Status {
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
    pub fn until(&mut self, wanted: impl Fn(Status) -> bool, spoil: impl Fn(&mut MultirotorInput)) -> f64 {
        let ticks = (1..3000).find(|_| wanted(self.fly(0.01, &spoil)));
        f64::from(ticks.unwrap_or_else(|| panic!("it stayed at {:?}", self.status()))) * 0.01
    }

    pub fn phase_after(&mut self, phase: Phase, spoil: impl Fn(&mut MultirotorInput)) -> f64 {
        self.until(|status| status.phase == phase, spoil)
    }

    /// The largest acceleration over the last `ticks`, m/s².
    pub fn sharpest(&self, ticks: usize) -> f64 {
        self.path[self.path.len() - ticks..]
            .windows(3)
            .map(|p| (p[0] - p[1] * 2.0 + p[2]).norm() * 1e4)
            .fold(0.0, f64::max)
    }
}

pub fn calm(_: &mut MultirotorInput) {}
