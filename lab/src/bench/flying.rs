//! The measures of the vehicle's side.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow};
use dmrac_control::Model;
use dmrac_onboard::{ControlLoop, Event, ModelManager, controller_and_manager, realtime};
use dmrac_proto::model_file;
use dmrac_sim_bridge::Simulation;

use super::Times;
use crate::Scenario;
use crate::flight::fly;

const WAKE_UP_SECONDS: f64 = 3.0;

/// How late a thread with the tick's priority wakes.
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

struct Rig {
    simulation: Simulation,
    cockpit: ControlLoop,
    steward: ModelManager,
    model: Option<Model>,
}

impl Rig {
    /// A deep law flies the model that it learned on an earlier flight.
    fn new(preset: &str, law: &str) -> Result<Self> {
        let scenario = Scenario::load(preset, &|_| Ok(()))?.with_law(law);
        let model = fly(&scenario, 0, false)?.swap_remove(0).model.map(|file| model_file::decode(&file)).transpose()?;
        let (pilot, steward) = controller_and_manager(&scenario.vehicles[0].controller.control, model.clone())?;
        let simulation = scenario.simulations(1).next().context("the scenario has no vehicle")??;
        Ok(Self { simulation, cockpit: ControlLoop::new(pilot).0, steward, model })
    }

    fn tick(&mut self, times: &mut Times) -> Result<()> {
        if let Some((stamp, input)) = self.simulation.measure()
            && let Ok(command) = times.of(1, || self.cockpit.tick(stamp, &input))
        {
            self.simulation.command(&command)?;
        }
        self.simulation.advance();
        Ok(())
    }
}

pub fn tick(preset: &str, law: &str) -> Result<Times> {
    let (mut rig, mut times) = (Rig::new(preset, law)?, Times::default());
    while !rig.simulation.is_over() {
        rig.tick(&mut times)?;
        rig.steward.poll(|_| {});
    }
    Ok(times)
}

/// The ticks on which a swap begins, and the steward's work before each: decoding, checking, fitting and judging.
pub fn swap() -> Result<[Times; 2]> {
    let mut rig = Rig::new("fan", "predictive")?;
    let (mut model, [mut swaps, mut fits]) =
        (rig.model.clone().context("no model was learned")?, <[Times; 2]>::default());
    while !rig.simulation.is_over() {
        for _ in 0..200 {
            rig.tick(&mut Times::default())?;
            rig.steward.poll(|_| {});
        }
        model.version += 1;
        let (file, mut decided) = (model_file::encode(&model)?, false);
        fits.of(1, || {
            rig.steward.offer(&file).map(|()| rig.steward.poll(|event| decided |= matches!(event, Event::Decided(_))))
        })?;
        if decided {
            rig.tick(&mut swaps)?;
        }
    }
    Ok([swaps, fits])
}

/// Whole flights without training, over their control steps.
pub fn simulation() -> Result<Times> {
    let scenario = Scenario::load("gusts", &|document| document.assign("controller.adaptation.freeze=training"))?;
    let (setup, mut times) = (&scenario.vehicles[0].setup, Times::default());
    (0..15).try_for_each(|seed| {
        times.of((setup.seconds * setup.rate) as usize, || fly(&scenario, seed, false)).map(drop)
    })?;
    Ok(times)
}
