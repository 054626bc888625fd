//! Summarises flights in a table, with a row for each vehicle of each scenario and a column for each law.

use crate::outcome::{Flight, Outcome};
use crate::units::Units;

/// Values below 10⁻¹² count as 10⁻¹², so that one perfect flight does not make the mean zero.
pub fn geometric_mean(values: impl Iterator<Item = f64>) -> f64 {
    let (sum, count) = values.fold((0.0, 0.0), |(sum, count), value| (sum + value.max(1e-12).ln(), count + 1.0));
    (sum / count).exp()
}

/// The results of one law on one vehicle of one scenario, over all the seeds.
pub struct Cell {
    /// The geometric mean of the flights' RMS errors.
    pub error: f64,
    /// The least and the greatest of those errors.
    pub range: [f64; 2],
    pub crashes: usize,
    pub flights: usize,
    /// The mean of the flights' RMS command changes from tick to tick.
    pub command_change: f64,
    /// The same for a multirotor's thrust, N.
    pub thrust_change: f64,
}

pub struct Row {
    /// The scenario's name, followed by the vehicle's if the scenario has several.
    pub title: String,
    pub units: Units,
    /// A cell for each law, in the order of [`Table::laws`].
    pub cells: Vec<Cell>,
}

pub struct Table {
    pub laws: Vec<String>,
    pub rows: Vec<Row>,
}

/// The values without repeats, in the order in which they first appear.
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
            command_change: mean(|outcome| outcome.score.roughness),
            thrust_change: mean(|outcome| outcome.score.thrust_roughness),
        }
    }
}

impl Table {
    pub fn of(flights: &[Flight]) -> Self {
        let outcomes = || flights.iter().map(|flight| &flight.outcome);
        let laws = distinct(outcomes().map(|outcome| outcome.law.clone()));
        let cases = distinct(outcomes().map(|outcome| (&outcome.scenario, &outcome.vehicle, outcome.units)));
        let row = |&(scenario, vehicle, units): &(&String, &String, Units)| {
            let in_row: Vec<&Outcome> =
                outcomes().filter(|outcome| outcome.scenario == *scenario && outcome.vehicle == *vehicle).collect();
            let cell = |law: &String| {
                Cell::of(&in_row.iter().copied().filter(|outcome| outcome.law == *law).collect::<Vec<_>>())
            };
            let is_only_vehicle = cases.iter().filter(|case| case.0 == scenario).count() == 1;
            let title = if is_only_vehicle { scenario.clone() } else { format!("{scenario}/{vehicle}") };
            Row { title, units, cells: laws.iter().map(cell).collect() }
        };
        Self { rows: cases.iter().map(row).collect(), laws }
    }

    /// Each law's error divided by the first law's, as a geometric mean over the rows.
    pub fn ratios(&self) -> Vec<f64> {
        let ratio = |law: usize| {
            let both = self.rows.iter().filter(|row| row.cells[law].flights > 0 && row.cells[0].flights > 0);
            geometric_mean(both.map(|row| row.cells[law].error / row.cells[0].error))
        };
        (0..self.laws.len()).map(ratio).collect()
    }
}
