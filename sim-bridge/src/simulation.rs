//! One vehicle's flight. On each tick, call [`Simulation::measure`], [`Simulation::command`] and
//! [`Simulation::advance`], in that order.

use std::collections::VecDeque;
use std::mem::discriminant;

use anyhow::{Result, ensure};
use dmrac_control::dynamics::actuator::DelayLine;
use dmrac_control::signal::Steering;
use dmrac_control::{Command, Config, Input};
use nalgebra::UnitQuaternion;

use crate::parts::rate_loop::RateTuning;
use crate::plant::Plant;
use crate::score::{Score, Scorer, Truth};
use crate::setup::Setup;

pub struct Simulation {
    plant: Box<dyn Plant>,
    error_unit: &'static str,
    /// Ticks per second.
    rate: f64,
    /// The time from sending a command until it acts, s.
    command_delay: f64,
    crash_error: f64,
    tick: u64,
    first_scored_tick: u64,
    /// The tick at which the flight ends. A crash brings it forward.
    end_tick: u64,
    /// The states that have been measured but not yet sent, each with its time.
    delayed_states: VecDeque<(f64, Input)>,
    sensor_delay_ticks: usize,
    commands: DelayLine,
    scorer: Scorer,
}

impl Simulation {
    /// `controller` says which form of command will come, and what the score is measured against. An error names the
    /// key of the scenario that is wrong.
    pub fn new(setup: &Setup, controller: &Config, seed: u64) -> Result<Self> {
        let plant = setup.build_plant(controller, seed)?;
        let ticks = |seconds: f64| (seconds * setup.rate).round();
        let sensor_delay_ticks = ticks(setup.sensors.delay);
        ensure!(
            (sensor_delay_ticks - setup.sensors.delay * setup.rate).abs() < 1e-3,
            "sensors.delay: must be a whole number of ticks of {} s. Add the remainder to the scenario's `delay`",
            1.0 / setup.rate
        );
        Ok(Self {
            commands: DelayLine::new(plant.initial_command().values()),
            plant,
            error_unit: setup.plant_kind()?.1.error_unit(),
            rate: setup.rate,
            command_delay: setup.delay,
            crash_error: setup.crash_error,
            tick: 0,
            first_scored_tick: ticks(setup.scored_from) as u64,
            end_tick: ticks(setup.seconds) as u64,
            delayed_states: VecDeque::new(),
            sensor_delay_ticks: sensor_delay_ticks as usize,
            scorer: Scorer::default(),
        })
    }

    /// Puts an autopilot's rate loop between the commands and the motors.
    pub(crate) fn use_rate_loop(&mut self, tuning: RateTuning) -> Result<()> {
        ensure!(
            self.is_landed() && self.plant.use_rate_loop(tuning),
            "a simulated autopilot needs a multirotor that starts on the ground, as with start = [0, 0, 0]"
        );
        self.commands = DelayLine::new(self.plant.initial_command().values());
        Ok(())
    }

    pub(crate) fn attitude_target(&self) -> Option<UnitQuaternion<f64>> {
        self.plant.attitude_target()
    }

    /// The time since the start of the flight, s.
    pub fn time(&self) -> f64 {
        self.tick as f64 / self.rate
    }

    /// The length of a tick, s.
    pub fn period(&self) -> f64 {
        1.0 / self.rate
    }

    /// The SI unit of the tracking error.
    pub fn error_unit(&self) -> &'static str {
        self.error_unit
    }

    pub fn is_landed(&self) -> bool {
        self.plant.is_landed()
    }

    /// Whether the flight has reached its end or crashed.
    pub fn is_over(&self) -> bool {
        self.tick >= self.end_tick
    }

    /// The state that reaches the controller on this tick, and the time at which it was measured. With a sensor delay,
    /// the first ticks have none.
    pub fn measure(&mut self) -> Option<(f64, Input)> {
        self.delayed_states.push_back((self.time(), self.plant.measure(self.time())));
        if self.delayed_states.len() > self.sensor_delay_ticks { self.delayed_states.pop_front() } else { None }
    }

    /// Sends a command. It acts after the scenario's delay, and holds until the next one does.
    pub fn command(&mut self, command: &Command) -> Result<()> {
        let expected = self.plant.initial_command();
        ensure!(
            have_same_form(command, &expected),
            "the controller sent {}, but the plant expects {}. Run the controller that the scenario names",
            describe_form(command),
            describe_form(&expected)
        );
        if self.tick >= self.first_scored_tick {
            self.scorer.add_command(self.commands.last(), command);
        }
        self.commands.push(self.time(), command.values());
        Ok(())
    }

    /// Scores the present state, and then integrates the plant over one tick. A crash ends the flight instead.
    pub fn advance(&mut self) {
        let (t, error) = (self.time(), self.plant.error(self.time()));
        if self.plant.is_wrecked() || error > self.crash_error || error.is_nan() {
            self.scorer.add_crash(self.crash_error, self.end_tick - self.tick.max(self.first_scored_tick));
            self.end_tick = self.tick;
            return;
        }
        self.scorer.add_error(error, self.tick >= self.first_scored_tick);
        self.plant.advance(t, self.period(), &self.commands.mean(t - self.command_delay, self.period()));
        self.tick += 1;
    }

    pub fn truth(&self) -> Truth {
        self.plant.truth(self.time())
    }

    /// The score of the flight so far.
    pub fn score(&self) -> Score {
        self.scorer.score()
    }
}

fn have_same_form(one: &Command, other: &Command) -> bool {
    match (one, other) {
        (Command::Vector { u }, Command::Vector { u: other }) => u.len() == other.len(),
        (Command::Multirotor { steering, .. }, Command::Multirotor { steering: other, .. }) => {
            discriminant(steering) == discriminant(other)
        }
        _ => false,
    }
}

fn describe_form(command: &Command) -> String {
    match command {
        Command::Vector { u } => format!("a vector u of length {}", u.len()),
        Command::Multirotor { steering: Steering::Torque(_), .. } => "a thrust and a torque".into(),
        Command::Multirotor { steering: Steering::BodyRate(_), .. } => "a thrust and a body rate".into(),
        Command::Multirotor { steering: Steering::Attitude(_), .. } => "a thrust and an attitude".into(),
    }
}
