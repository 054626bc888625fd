//! Compares laws by flying each of them on every scenario and seed.

mod table;

use anyhow::{Context, Result};
use rayon::prelude::*;

pub use self::table::{Cell, Row, Table, distinct, geometric_mean};
use crate::flight::fly;
use crate::{Flight, Scenario};

/// Flies the runs in parallel, and calls `done` after each. The flights are returned in the order of scenario, law,
/// seed and vehicle, however many cores there are. If `traced`, the flights of the first seed keep their traces.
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
    let fly_one = |(scenario, seed): (&Scenario, u64)| {
        let mut flights = fly(scenario, seed, traced && seed == seeds[0]).with_context(|| scenario.name.clone())?;
        flights.iter_mut().for_each(|flight| flight.model = None);
        done();
        Ok(flights)
    };
    let flights: Vec<Vec<Flight>> = runs.into_par_iter().with_max_len(1).map(fly_one).collect::<Result<_>>()?;
    Ok(flights.into_iter().flatten().collect())
}
