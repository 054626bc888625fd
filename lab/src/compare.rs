//! Laws side by side: every law on every scenario and seed, and what that comes to.

use anyhow::{Context, Result};
use rayon::prelude::*;

use crate::flight::fly;
use crate::report::Units;
use crate::{Flight, Outcome, Scenario};

/// Flies on all cores, and calls `done` after each run. The order of the result does not depend on the cores.
/// With `traced`, the flights of the first seed keep their traces.
pub fn run(
    scenarios: &[Scenario],
    laws: &[String],
    seeds: &[u64],
    traced: bool,
    done: impl Fn() + Sync,
) -> Result<Vec<Flight>> {
    let variants: Vec<Scenario> =
        scenarios.iter().flat_map(|scenario| laws.iter().map(|law| scenario.with_law(law))).collect();
    let runs: Vec<(&Scenario, u64)> =
        variants.iter().flat_map(|variant| seeds.iter().map(move |seed| (variant, *seed))).collect();
    let one = |(scenario, seed): (&Scenario, u64)| {
        let mut flights = fly(scenario, seed, traced && seed == seeds[0]).with_context(|| scenario.name.clone())?;
        flights.iter_mut().for_each(|flight| flight.model = None);
        done();
        Ok(flights)
    };
    let flights: Vec<Vec<Flight>> = runs.into_par_iter().with_max_len(1).map(one).collect::<Result<_>>()?;
    Ok(flights.into_iter().flatten().collect())
}

pub fn geometric_mean(values: impl Iterator<Item = f64>) -> f64 {
    let (sum, count) = values.fold((0.0, 0.0), |(sum, count), value| (sum + value.max(1e-12).ln(), count + 1.0));
    (sum / count).exp()
}

/// One law on one vehicle of one scenario, over the seeds.
pub struct Cell {
    /// The geometric mean of the flights' RMS errors, and the least and greatest.
    pub error: f64,
    pub range: [f64; 2],
    pub crashes: usize,
    pub flights: usize,
    /// Means.
    pub roughness: f64,
    pub thrust_roughness: f64,
}

pub struct Row {
    /// The scenario, and the vehicle if it has several.
    pub title: String,
    pub unit: &'static str,
    /// One for each law.
    pub cells: Vec<Cell>,
}

pub struct Table {
    pub laws: Vec<String>,
    pub rows: Vec<Row>,
}

/// Each value once, in the order of first appearance.
pub fn distinct<T: PartialEq>(values: impl Iterator<Item = T>) -> Vec<T> {
    values.fold(Vec::new(), |mut seen, value| {
        if !seen.contains(&value) {
            seen.push(value);
        }
        seen
    })
}

impl Cell {
    fn of(outcomes: &[&Outcome]) -> Self {
        let errors = outcomes.iter().map(|outcome| outcome.score.rms_error);
        let mean = |value: fn(&Outcome) -> f64| {
            outcomes.iter().map(|outcome| value(outcome)).sum::<f64>() / outcomes.len() as f64
        };
        Self {
            error: geometric_mean(errors.clone()),
            range: [errors.clone().fold(f64::INFINITY, f64::min), errors.fold(0.0, f64::max)],
            crashes: outcomes.iter().filter(|outcome| outcome.score.crashed).count(),
            flights: outcomes.len(),
            roughness: mean(|outcome| outcome.score.roughness),
            thrust_roughness: mean(|outcome| outcome.score.thrust_roughness),
        }
    }
}

impl Row {
    /// The factor from the errors' unit to one that people read easily, and that one's name.
    pub fn display_unit(&self) -> (f64, &'static str) {
        Units { spatial: self.unit == "m" }.error()
    }
}

impl Table {
    pub fn of(flights: &[Flight]) -> Self {
        let outcomes = || flights.iter().map(|flight| &flight.outcome);
        let laws = distinct(outcomes().map(|outcome| outcome.law.clone()));
        let cases = distinct(outcomes().map(|outcome| (&outcome.scenario, &outcome.vehicle, outcome.unit)));
        let row = |&(scenario, vehicle, unit): &(&String, &String, &'static str)| {
            let here: Vec<&Outcome> =
                outcomes().filter(|outcome| outcome.scenario == *scenario && outcome.vehicle == *vehicle).collect();
            let cell = |law: &String| {
                Cell::of(&here.iter().copied().filter(|outcome| outcome.law == *law).collect::<Vec<_>>())
            };
            let alone = cases.iter().filter(|case| case.0 == scenario).count() == 1;
            let title = if alone { scenario.clone() } else { format!("{scenario}/{vehicle}") };
            Row { title, unit, cells: laws.iter().map(cell).collect() }
        };
        Self { rows: cases.iter().map(row).collect(), laws }
    }

    /// For each law, the geometric mean over the rows of its error divided by the first law's.
    pub fn ratios(&self) -> Vec<f64> {
        let ratio = |law: usize| {
            let both = self.rows.iter().filter(|row| row.cells[law].flights > 0 && row.cells[0].flights > 0);
            geometric_mean(both.map(|row| row.cells[law].error / row.cells[0].error))
        };
        (0..self.laws.len()).map(ratio).collect()
    }
}
