//! The benchmarks of the code that runs on the vehicle, and of the simulator.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow};
use dmrac_control::Model;
use dmrac_onboard::{ControlLoop, Event, ModelManager, controller_and_manager, realtime};
use dmrac_proto::model_file;
use dmrac_sim_bridge::Simulation;

use super::Times;
use crate::Scenario;
use crate::flight::fly;

/// How long wake-ups are timed, s. A longer run would catch rarer delays, and keep the user waiting.
const WAKE_UP_SECONDS: f64 = 3.0;
/// The ticks between two model swaps. At 100 Hz this is longer than the least time that a controller allows by default.
const TICKS_BETWEEN_SWAPS: usize = 200;

/// Times how late a thread with the control loop's priority wakes from a sleep of one period.
pub fn wake_up(rate: f64) -> Result<Times> {
    let sleeper = || {
        realtime::raise_priority().unwrap_or_else(|error| tracing::warn!("timing without real-time priority: {error}"));
        let lateness = |_| {
            let (start, period) = (Instant::now(), Duration::from_secs_f64(1.0 / rate));
            std::thread::sleep(period);
            start.elapsed().saturating_sub(period).as_secs_f64() * 1e6
        };
        Times((0..(WAKE_UP_SECONDS * rate) as usize).map(lateness).collect())
    };
    std::thread::scope(|scope| scope.spawn(sleeper).join()).map_err(|_| anyhow!("the timing thread failed"))
}

/// A controller in a closed loop with a simulated plant.
struct ClosedLoop {
    simulation: Simulation,
    control_loop: ControlLoop,
    models: ModelManager,
    model: Option<Model>,
}

impl ClosedLoop {
    /// Flies the scenario once beforehand, so that a deep law is timed with a trained model.
    fn new(preset: &str, law: &str) -> Result<Self> {
        let scenario = Scenario::load(preset, &|_| Ok(()))?.with_law(law);
        let model = fly(&scenario, 0, false)?.swap_remove(0).model.map(|file| model_file::decode(&file)).transpose()?;
        let (controller, models) = controller_and_manager(&scenario.vehicles[0].controller.control, model.clone())?;
        let simulation = scenario.simulations(1).next().context("the scenario has no vehicle")??;
        Ok(Self { simulation, control_loop: ControlLoop::new(controller).0, models, model })
    }

    fn tick(&mut self, times: &mut Times) -> Result<()> {
        if let Some((stamp, input)) = self.simulation.measure()
            && let Ok(command) = times.of(1, || self.control_loop.tick(stamp, &input))
        {
            self.simulation.command(&command)?;
        }
        self.simulation.advance();
        Ok(())
    }
}

/// Times every control tick of one flight.
pub fn tick(preset: &str, law: &str) -> Result<Times> {
    let (mut closed_loop, mut times) = (ClosedLoop::new(preset, law)?, Times::default());
    while !closed_loop.simulation.is_over() {
        closed_loop.tick(&mut times)?;
        closed_loop.models.poll(|_| {});
    }
    Ok(times)
}

/// Times model swaps. Returns the timings of the control ticks on which a swap begins, and those of the model
/// manager's work before each: decoding the model, checking it, and fitting its output layer to recent flight.
pub fn swap() -> Result<[Times; 2]> {
    let mut closed_loop = ClosedLoop::new("fan", "predictive")?;
    let (mut model, [mut swaps, mut fits]) =
        (closed_loop.model.clone().context("no model was learned")?, <[Times; 2]>::default());
    while !closed_loop.simulation.is_over() {
        for _ in 0..TICKS_BETWEEN_SWAPS {
            closed_loop.tick(&mut Times::default())?;
            closed_loop.models.poll(|_| {});
        }
        model.version += 1;
        let (file, mut decided) = (model_file::encode(&model)?, false);
        fits.of(1, || {
            closed_loop
                .models
                .offer(&file)
                .map(|()| closed_loop.models.poll(|event| decided |= matches!(event, Event::Decided(_))))
        })?;
        if decided {
            closed_loop.tick(&mut swaps)?;
        }
    }
    Ok([swaps, fits])
}

/// Times whole flights without training, and divides each by its number of ticks.
pub fn simulation() -> Result<Times> {
    let scenario = Scenario::load("gusts", &|document| document.assign("controller.adaptation.freeze=training"))?;
    let (setup, mut times) = (&scenario.vehicles[0].setup, Times::default());
    (0..15).try_for_each(|seed| {
        times.of((setup.seconds * setup.rate) as usize, || fly(&scenario, seed, false)).map(drop)
    })?;
    Ok(times)
}
