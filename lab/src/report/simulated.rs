//! The report on simulated flights. It compares laws by their error from the plant's true state.

use dmrac_sim_bridge::score::Truth;
use maud::{Markup, html};
use serde_json::{Value, json};

use super::figure::{self, TIME, colour, figure, line};
use super::{charts, page};
use crate::Flight;
use crate::compare::{Table, distinct};

/// The true residual beside the law's estimate of it, or nothing if the plant does not give its true residual.
fn residual(Flight { outcome, trace, .. }: &Flight) -> Option<Value> {
    let (units, mut data) = (outcome.units, Vec::new());
    for output in 0..trace.truth[0].residual.len() {
        let (name, colour) = (units.residual_name(output), colour(output));
        let mut truth =
            line(&format!("true {name}"), colour, trace.truth.iter().map(|row| [row.t, row.residual[output]]));
        (truth["line"]["width"], truth["opacity"]) = (json!(4), json!(0.3));
        let estimates = trace.estimates.iter().filter_map(|(t, estimate)| Some([*t, *estimate.get(output)?]));
        data.extend([truth, line(&format!("estimated {name}"), colour, estimates)]);
    }
    let title = format!("Residual (what the nominal model leaves out): true, and as {} estimates it", outcome.law);
    (!data.is_empty()).then(|| figure(&title, TIME, &format!("residual ({})", units.residual()), data))
}

/// The figures of one vehicle. `flights` has a traced flight of it under each law.
fn figures(flights: &[&Flight]) -> Markup {
    let units = flights[0].outcome.units;
    let tracks: Vec<(&str, &[Truth])> = flights.iter().map(|one| (&*one.outcome.law, &*one.trace.truth)).collect();
    let (path, error) = (figure::path(&tracks, units), figure::error(&tracks, &flights[0].trace.swaps, units));
    charts([("narrow", path), ("broad", error)].into_iter().chain(residual(flights[0]).map(|figure| ("wide", figure))))
}

/// Returns the page. `introduction` tells the reader how the flights were made. The other laws are compared with the
/// first flight's.
pub fn simulated(title: &str, introduction: &str, flights: &[Flight]) -> String {
    let table = Table::of(flights);
    let cases = distinct(flights.iter().map(|flight| (&flight.outcome.scenario, &flight.outcome.vehicle)));
    let body = html! {
        p { (introduction) }
        (summary_table(&table))
        @for (row, case) in table.rows.iter().zip(cases) {
            @let traced: Vec<&Flight> = flights.iter()
                .filter(|flight| (&flight.outcome.scenario, &flight.outcome.vehicle) == case && !flight.trace.truth.is_empty())
                .collect();
            @if let Some(first) = traced.first() {
                section {
                    h2 { (row.title) }
                    p { "The charts show seed " (first.outcome.seed) ". "
                        "Drag to zoom, and click a name in a legend to show or hide its line." }
                    (figures(&traced))
                }
            }
        }
    };
    page(title, &body)
}

fn summary_table(table: &Table) -> Markup {
    html! {
        .scroll { table {
            caption {
                "Each cell gives the RMS tracking error of the plant's true state. With several seeds it gives their "
                "geometric mean, and their range below it. The command change is the RMS difference between one "
                "command and the next, leaving out a multirotor's thrust; a smaller one is gentler on the actuators."
            }
            thead { tr { th {} @for law in &table.laws { th { (law) } } } }
            tbody {
                @for row in &table.rows {
                    @let (factor, unit) = row.units.displayed_error();
                    @let best = row.cells.iter().map(|cell| cell.error).fold(f64::INFINITY, f64::min);
                    tr {
                        th { (row.title) " (" (unit) ")" }
                        @for cell in &row.cells {
                            td.best[cell.error == best] {
                                @if cell.flights > 0 {
                                    (format!("{:.2}", factor * cell.error))
                                    @if cell.flights > 1 { small { (format!("{:.2} to {:.2}", factor * cell.range[0], factor * cell.range[1])) } }
                                    small { (format!("command change {:.3}", cell.command_change)) }
                                    @if cell.crashes > 0 { small.crash { "crashed " (cell.crashes) " of " (cell.flights) } }
                                }
                            }
                        }
                    }
                }
            }
            @if table.laws.len() > 1 {
                tfoot { tr { th { "Error relative to " (table.laws[0]) } @for ratio in table.ratios() { td { (format!("{ratio:.2}×")) } } } }
            }
        } }
    }
}
