//! One vehicle in flight: its simulated plant, and the parts of `dmrac onboard` that fly it.

use anyhow::Result;
use dmrac_control::adaptation::label::Sample;
use dmrac_learn::features::Source;
use dmrac_onboard::log::FlightLogger;
use dmrac_onboard::{ControlLoop, Event, ModelManager};
use dmrac_sim_bridge::Simulation;

use super::fleet::Fleet;
use crate::outcome::Trace;

pub(super) struct FlyingVehicle {
    /// How the learner identifies this vehicle. The connection's number is the vehicle's index in the scenario.
    pub source: Source,
    /// The time on the scenario's clock at which its flight starts, s.
    pub joins_at: f64,
    pub simulation: Simulation,
    pub control_loop: ControlLoop,
    pub models: ModelManager,
    pub logger: Option<FlightLogger>,
    pub fleet_name: String,
    /// The arrival time of the last model that it was offered.
    pub last_offer: f64,
    /// The trace keeps one tick in this many. With `None`, it keeps only the times of model swaps.
    pub trace_stride: Option<usize>,
    pub ticks: usize,
    pub trace: Trace,
}

impl FlyingVehicle {
    /// The time of its next tick on the scenario's clock, or `None` once its flight is over.
    pub fn time(&self) -> Option<f64> {
        (!self.simulation.is_over()).then(|| self.joins_at + self.simulation.time())
    }

    /// Runs one control tick, and then the work that the daemon does in the background: it takes new models from the
    /// `fleet`, sends it samples through `uplink`, and writes the log.
    pub fn tick(&mut self, mut fleet: Option<&mut Fleet>, uplink: &mut impl FnMut(usize, &mut Sample)) -> Result<()> {
        let now = self.joins_at + self.simulation.time();
        let traced = self.trace_stride.is_some_and(|stride| self.ticks.is_multiple_of(stride));
        self.ticks += 1;
        if traced {
            self.trace.truth.push(self.simulation.truth());
        }
        if let Some((stamp, input)) = self.simulation.measure()
            && let Ok(command) = self.control_loop.tick(stamp, &input)
        {
            self.simulation.command(&command)?;
        }
        self.simulation.advance();

        let arrived = fleet.as_ref().and_then(|fleet| fleet.arrived_model(now));
        if let Some(model) = arrived.filter(|model| model.arrival > self.last_offer) {
            self.last_offer = model.arrival;
            self.models.offer(&model.file)?;
        }
        let mut learned = Ok(());
        self.models.poll(|event| {
            self.logger.iter_mut().for_each(|logger| logger.record_event(&event));
            match (event, &mut fleet) {
                (Event::Tick(record), _) if traced => {
                    self.trace.estimates.push((record.stamp, record.observation.estimate.clone()))
                }
                (Event::Sample(sample), Some(fleet)) => {
                    let mut sample = sample.clone();
                    uplink(self.source.connection as usize, &mut sample);
                    learned = fleet.learn(&self.source, sample, now);
                }
                (Event::Installed { stamp, .. }, _) => self.trace.swaps.push(stamp),
                _ => {}
            }
        });
        self.logger.iter_mut().for_each(FlightLogger::record_ticks);
        learned
    }
}
