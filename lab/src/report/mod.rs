//! One self-contained HTML page about some flights.

mod charts;

use maud::{DOCTYPE, Markup, PreEscaped, html};

use crate::Flight;
use crate::compare::{Table, distinct};

/// `introduction` says how the flights were made. The first law is the one that the others are compared with.
pub fn page(title: &str, introduction: &str, flights: &[Flight]) -> String {
    let table = Table::of(flights);
    let cases = distinct(flights.iter().map(|flight| (&flight.outcome.scenario, &flight.outcome.vehicle)));
    let scripts = plotly::Plot::offline_js_sources();
    // The second script only typesets formulas.
    let plotly = scripts.split_inclusive("</script>").next().unwrap_or_default();
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                title { (title) }
                style { (PreEscaped(include_str!("page.css"))) }
                (PreEscaped(plotly))
            }
            body {
                h1 { (title) }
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
                            .charts {
                                @for chart in charts::all(&traced, row) { .chart data-figure=(chart) {} }
                            }
                        }
                    }
                }
                script { (PreEscaped(include_str!("page.js"))) }
            }
        }
    };
    page.into_string()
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
