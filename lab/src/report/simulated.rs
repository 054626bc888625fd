//! The report on simulated flights: laws side by side, against the plant's true state.

use dmrac_sim_bridge::score::Truth;
use maud::{Markup, html};
use serde_json::{Value, json};

use super::figure::{self, TIME, Units, colour, figure, line};
use super::{charts, page};
use crate::Flight;
use crate::compare::{Table, distinct};

fn uncertainty(Flight { outcome, trace, .. }: &Flight, units: Units) -> Value {
    let mut data = Vec::new();
    for output in 0..trace.truth[0].residual.len() {
        let (name, colour) = (units.output(output), colour(output));
        let mut truth =
            line(&format!("true {name}"), colour, trace.truth.iter().map(|row| [row.t, row.residual[output]]));
        (truth["line"]["width"], truth["opacity"]) = (json!(4), json!(0.3));
        let estimates = trace.estimates.iter().map(|(t, estimate)| [*t, estimate[output]]);
        data.extend([truth, line(&format!("estimated {name}"), colour, estimates)]);
    }
    let title = format!("True and estimated uncertainty: {}", outcome.law);
    figure(&title, TIME, &format!("residual ({})", units.residual()), data)
}

/// `flights` are of one vehicle under different laws, and all have traces.
fn figures(flights: &[&Flight]) -> Markup {
    let units = Units { spatial: flights[0].outcome.unit == "m" };
    let tracks: Vec<(&str, &[Truth])> = flights.iter().map(|one| (&*one.outcome.law, &*one.trace.truth)).collect();
    let (path, error) = (figure::path(&tracks, units), figure::error(&tracks, &flights[0].trace.swaps, units));
    charts([("narrow", path), ("broad", error), ("wide", uncertainty(flights[0], units))])
}

/// `introduction` says how the flights were made. The first law is the one that the others are compared with.
pub fn simulated(title: &str, introduction: &str, flights: &[Flight]) -> String {
    let table = Table::of(flights);
    let cases = distinct(flights.iter().map(|flight| (&flight.outcome.scenario, &flight.outcome.vehicle)));
    let body = html! {
        p { (introduction) }
        (summary(&table))
        @for (row, case) in table.rows.iter().zip(cases) {
            @let traced: Vec<&Flight> = flights.iter()
                .filter(|flight| (&flight.outcome.scenario, &flight.outcome.vehicle) == case && !flight.trace.truth.is_empty())
                .collect();
            @if let Some(first) = traced.first() {
                section {
                    h2 { (row.title) }
                    p { "Seed " (first.outcome.seed) ". Drag to zoom, and click a legend to hide a line." }
                    (figures(&traced))
                }
            }
        }
    };
    page(title, &body)
}

fn summary(table: &Table) -> Markup {
    html! {
        .scroll { table {
            caption {
                "RMS tracking error, from the plant's true state. With several seeds: their geometric mean, then their range. "
                "Roughness is the RMS change of the steering command from tick to tick."
            }
            thead { tr { th {} @for law in &table.laws { th { (law) } } } }
            tbody {
                @for row in &table.rows {
                    @let (factor, unit) = row.display_unit();
                    @let best = row.cells.iter().map(|cell| cell.error).fold(f64::INFINITY, f64::min);
                    tr {
                        th { (row.title) " (" (unit) ")" }
                        @for cell in &row.cells {
                            td.best[cell.error == best] {
                                @if cell.flights > 0 {
                                    (format!("{:.2}", factor * cell.error))
                                    @if cell.flights > 1 { small { (format!("{:.2} to {:.2}", factor * cell.range[0], factor * cell.range[1])) } }
                                    small { (format!("roughness {:.3}", cell.roughness)) }
                                    @if cell.crashes > 0 { small.crash { "crashed " (cell.crashes) " of " (cell.flights) } }
                                }
                            }
                        }
                    }
                }
            }
            @if table.laws.len() > 1 {
                tfoot { tr { th { "Against " (table.laws[0]) } @for ratio in table.ratios() { td { (format!("{ratio:.2}×")) } } } }
            }
        } }
    }
}
