//! One vehicle's flight, a tick at a time: [`Simulation::measure`], [`Simulation::command`], [`Simulation::advance`].

use std::collections::VecDeque;
use std::mem::discriminant;

use anyhow::{Result, bail, ensure};
use dmrac_control::dynamics::actuator::DelayLine;
use dmrac_control::{Command, Config, Input};

use crate::Setup;
use crate::linear::Linear;
use crate::plant::{Plant, Truth};
use crate::quadrotor::{Quadrotor, RateTuning};
use crate::score::{Score, Tally};

pub struct Simulation {
    plant: Box<dyn Plant>,
    rate: f64,
    delay: f64,
    crash_error: f64,
    tick: u64,
    first_scored: u64,
    ticks: u64,
    /// States on their way from the sensors, and how many ticks that takes.
    in_transit: VecDeque<(f64, Input)>,
    sensor_ticks: usize,
    commands: DelayLine,
    tally: Tally,
}

impl Simulation {
    /// `controller` says what kind of command will come, and what the score is measured against. Errors name a key.
    pub fn new(setup: &Setup, controller: &Config, seed: u64) -> Result<Self> {
        setup.check()?;
        let plant: Box<dyn Plant> = match (&setup.quadrotor, &setup.linear, &controller.multirotor, &controller.linear)
        {
            (Some(airframe), None, Some(nominal), _) => {
                Box::new(Quadrotor::new(setup, airframe, nominal, &controller.trajectory, seed)?)
            }
            (None, Some(parameters), _, Some(system)) => {
                Box::new(Linear::new(setup, parameters, system, &controller.trajectory, seed)?)
            }
            _ => {
                bail!(
                    "quadrotor, linear: give exactly one of these tables, to suit the {} controller",
                    controller.vehicle()?.name()
                )
            }
        };
        let ticks = |seconds: f64| (seconds * setup.rate).round();
        let sensor_ticks = ticks(setup.sensors.delay);
        ensure!(
            (sensor_ticks - setup.sensors.delay * setup.rate).abs() < 1e-3,
            "sensors.delay: must be a whole number of ticks of {} s; put the rest in delay",
            1.0 / setup.rate
        );
        Ok(Self {
            commands: DelayLine::new(plant.neutral().values()),
            plant,
            rate: setup.rate,
            delay: setup.delay,
            crash_error: setup.crash_error,
            tick: 0,
            first_scored: ticks(setup.scored_from) as u64,
            ticks: ticks(setup.seconds) as u64,
            in_transit: VecDeque::new(),
            sensor_ticks: sensor_ticks as usize,
            tally: Tally::default(),
        })
    }

    pub(crate) fn use_rate_loop(&mut self, tuning: RateTuning) -> Result<()> {
        ensure!(self.is_landed() && self.plant.use_rate_loop(tuning), "an autopilot needs a quadrotor on the ground");
        self.commands = DelayLine::new(self.plant.neutral().values());
        Ok(())
    }

    pub(crate) fn aimed_attitude(&self) -> Option<nalgebra::UnitQuaternion<f64>> {
        self.plant.aimed_attitude()
    }

    pub fn time(&self) -> f64 {
        self.tick as f64 / self.rate
    }

    pub fn period(&self) -> f64 {
        1.0 / self.rate
    }

    pub fn is_landed(&self) -> bool {
        self.plant.is_landed()
    }

    pub fn is_over(&self) -> bool {
        self.tick >= self.ticks
    }

    /// The state that reaches the controller now, stamped with the time at which it was measured.
    pub fn measure(&mut self) -> Option<(f64, Input)> {
        self.in_transit.push_back((self.time(), self.plant.measure(self.time())));
        if self.in_transit.len() > self.sensor_ticks { self.in_transit.pop_front() } else { None }
    }

    /// Sends a command now. It holds until the next.
    pub fn command(&mut self, command: &Command) -> Result<()> {
        let fits = match (command, &self.plant.neutral()) {
            (Command::Vector { u }, Command::Vector { u: neutral }) => u.len() == neutral.len(),
            (Command::Multirotor { steering, .. }, Command::Multirotor { steering: neutral, .. }) => {
                discriminant(steering) == discriminant(neutral)
            }
            _ => false,
        };
        ensure!(
            fits,
            "the scenario's controller commands like {:?}, but this one sent {command:?}",
            self.plant.neutral()
        );
        if self.tick >= self.first_scored {
            self.tally.add_change(self.commands.last(), command);
        }
        self.commands.push(self.time(), command.values());
        Ok(())
    }

    pub fn advance(&mut self) {
        let (t, error) = (self.time(), self.plant.error(self.time()));
        if self.plant.is_wrecked() || error > self.crash_error || error.is_nan() {
            self.tally.crash(self.crash_error, self.ticks - self.tick.max(self.first_scored));
            self.ticks = self.tick;
            return;
        }
        self.tally.add_error(error, self.tick >= self.first_scored);
        self.plant.advance(t, self.period(), &self.commands.mean(t - self.delay, self.period()));
        self.tick += 1;
    }

    pub fn truth(&self) -> Truth {
        self.plant.truth(self.time())
    }

    pub fn score(&self) -> Score {
        self.tally.score()
    }
}
