//! Searches a law's gains with CMA-ES, on their logarithms.
//!
//! The cost is the mean logarithm of the RMS error, plus two penalties. One is for an RMS command change beyond the
//! scenario's limits, and the other is for oscillating when the scenario's extra delay is added. Every candidate is flown
//! on the same seeds.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use cmaes::{CMAESOptions, DVector};
use dmrac_control::Controller;
use rayon::prelude::*;

use crate::flight::fly;
use crate::scenario::Vehicle;
use crate::{Outcome, Scenario};

/// The natural logarithm of each gain stays within this of its start, which is a factor of 1,100 either way.
const MAX_LOG_STEP: f64 = 7.0;
/// The search aims for this share of each limit, so that other seeds keep to it too.
const HEADROOM: f64 = 0.95;
/// An RMS command change 1% over that aim costs as much as this many percent of error. That is more than it could gain.
const ROUGHNESS_PENALTY: f64 = 5.0;
/// With the extra delay, the error and the RMS command change may grow by these factors. More shows the start of an
/// oscillation.
const ERROR_ALLOWANCE: f64 = 5.0;
const ROUGHNESS_ALLOWANCE: f64 = 2.0;

pub type Gains = BTreeMap<String, f64>;

#[derive(Clone, Copy, Debug, serde::Serialize)]
pub struct Rating {
    #[serde(skip)]
    cost: f64,
    /// The geometric mean over the flights.
    pub rms_error: f64,
    /// Whether no flight crashed, with the extra delay or without it, and none exceeded its limits on the command change.
    pub within_limits: bool,
    /// Whether every flight crashed, even without the extra delay.
    pub crashed: bool,
}

pub struct Tuned {
    pub gains: Gains,
    pub before: Rating,
    pub after: Rating,
}

pub struct Search<'a> {
    pub scenarios: &'a [Scenario],
    pub law: &'a str,
    pub seeds: &'a [u64],
    /// How many sets of gains are flown.
    pub budget: usize,
    /// The first standard deviation of the gains' natural logarithms.
    pub spread: f64,
}

impl Search<'_> {
    /// The gains in force, which must be the same for every vehicle.
    fn first_gains(&self) -> Result<Gains> {
        let mut all = self.scenarios.iter().flat_map(|scenario| scenario.with_law(self.law).vehicles).map(|vehicle| {
            let (_, factory) = Controller::new(&vehicle.controller.control, None)?;
            anyhow::Ok(factory.gains().iter().map(|gain| (gain.name.clone(), gain.value)).collect::<Gains>())
        });
        let first = all.next().context("there is no scenario")??;
        for other in all {
            ensure!(other? == first, "these scenarios' controllers start from different gains; tune each on its own");
        }
        Ok(first)
    }

    fn fly(&self, scenario: &Scenario, gains: &Gains, seed: u64, extra_delay: f64) -> Result<Vec<Outcome>> {
        let mut scenario = scenario.with_law(self.law);
        for vehicle in &mut scenario.vehicles {
            vehicle.controller.control.gains.insert(self.law.into(), gains.clone());
            vehicle.setup.delay += extra_delay;
        }
        Ok(fly(&scenario, seed, false)?.into_iter().map(|flight| flight.outcome).collect())
    }

    /// Flies one scenario on one seed, and returns a rating for each of its vehicles.
    fn rate_run(&self, scenario: &Scenario, gains: &Gains, seed: u64) -> Result<Vec<Rating>> {
        let limits = scenario.limits;
        let plain = self.fly(scenario, gains, seed, 0.0)?;
        let delayed =
            if limits.extra_delay > 0.0 { self.fly(scenario, gains, seed, limits.extra_delay)? } else { plain.clone() };
        let rate = |(Outcome { score, .. }, Outcome { score: delayed, .. }): (Outcome, Outcome)| {
            let loads = [(score.roughness, limits.roughness), (score.thrust_roughness, limits.thrust_roughness)];
            let loads = loads.map(|(roughness, limit)| limit.map_or(0.0, |limit| roughness / limit));
            let excess = |ratio: f64| ratio.max(1.0).ln();
            Rating {
                cost: score.rms_error.max(1e-12).ln()
                    + ROUGHNESS_PENALTY * loads.iter().map(|load| excess(load / HEADROOM)).sum::<f64>()
                    + 2.0 * excess(delayed.rms_error / score.rms_error / ERROR_ALLOWANCE)
                    + excess(delayed.roughness / limits.roughness.unwrap_or(score.roughness) / ROUGHNESS_ALLOWANCE),
                rms_error: score.rms_error,
                crashed: score.crashed,
                within_limits: !score.crashed && !delayed.crashed && loads.iter().all(|load| *load <= 1.0),
            }
        };
        Ok(plain.into_iter().zip(delayed).map(rate).collect())
    }

    fn rate(&self, gains: &Gains) -> Result<Rating> {
        let runs: Vec<_> =
            self.scenarios.iter().flat_map(|scenario| self.seeds.iter().map(move |seed| (scenario, *seed))).collect();
        let ratings = runs.into_par_iter().map(|(scenario, seed)| self.rate_run(scenario, gains, seed));
        let ratings = ratings.collect::<Result<Vec<_>>>()?.concat();
        Ok(Rating {
            cost: ratings.iter().map(|rating| rating.cost).sum::<f64>() / ratings.len() as f64,
            rms_error: crate::compare::geometric_mean(ratings.iter().map(|rating| rating.rms_error)),
            crashed: ratings.iter().all(|rating| rating.crashed),
            within_limits: ratings.iter().all(|rating| rating.within_limits),
        })
    }

    /// Calls `done` after each set of gains. A gain of zero stays zero. The result is never worse than the start.
    pub fn run(&self, done: impl Fn() + Sync) -> Result<Tuned> {
        let first = self.first_gains()?;
        let before = self.rate(&first)?;
        let gains_at = |point: &DVector<f64>| -> Gains {
            let moved = first
                .iter()
                .zip(point.iter())
                .map(|((name, gain), step)| (name.clone(), gain * step.clamp(-MAX_LOG_STEP, MAX_LOG_STEP).exp()));
            moved.map(|(name, gain)| (name, format!("{:.2e}", gain.min(1e9)).parse().unwrap_or(gain))).collect()
        };
        let cost = |point: &DVector<f64>| {
            let cost = self.rate(&gains_at(point)).map_or(f64::MAX, |rating| rating.cost);
            done();
            cost
        };
        let options =
            CMAESOptions::new(vec![0.0; first.len()], self.spread).seed(self.seeds[0]).max_function_evals(self.budget);
        let mut search = options.build(cost).map_err(|error| anyhow::anyhow!("the search cannot start: {error:?}"))?;
        let ending = search.run_parallel();

        let mut best = Tuned { gains: first.clone(), before, after: before };
        for point in ending.overall_best.map(|best| best.point).into_iter().chain([ending.final_mean]) {
            let gains = gains_at(&point);
            let after = self.rate(&gains)?;
            let rank = |rating: Rating| (rating.crashed, !rating.within_limits, rating.cost);
            if rank(after) < rank(best.after) {
                best = Tuned { gains, before, after };
            }
        }
        Ok(best)
    }
}

/// The vehicle's controller as a file of its own, with these laws' gains. It flies the first of them.
pub fn configuration(vehicle: &Vehicle, found: &[(&str, Gains)]) -> Result<String> {
    let mut all = vehicle.controller.control.gains.clone();
    all.extend(found.iter().map(|(law, gains)| (law.to_string(), gains.clone())));
    let mut table = vehicle.controller_table.clone();
    table.extend(found.first().map(|(law, _)| ("law".into(), (*law).into())));
    table.insert("gains".into(), toml::Value::try_from(all)?);
    Ok(format!("# A controller with gains from `dmrac tune`.\n{table}"))
}
