//! HTML reports. Each is one file with its scripts and data inside, so it opens without a network.
//!
//! [`simulated()`] reports on simulated flights, whose true state is known. [`recorded()`] reports on logs.

mod digest;
mod embedding;
mod features;
mod figure;
mod recorded;
mod series;
mod simulated;

use maud::{DOCTYPE, Markup, PreEscaped, html};
use serde_json::Value;

pub use self::digest::Digest;
pub use self::recorded::recorded;
pub use self::simulated::simulated;

/// Lays figures out in a grid. Each comes with its class in `page.css`: a `narrow` and a `broad` figure share a row, so
/// do two `half` figures, and a `wide` one has a row to itself.
fn charts(figures: impl IntoIterator<Item = (&'static str, Value)>) -> Markup {
    html! { .charts { @for (width, figure) in figures { .chart.(width) data-figure=(figure.to_string()) {} } } }
}

fn page(title: &str, body: &Markup) -> String {
    let scripts = plotly::Plot::offline_js_sources();
    // Keep only the first script, which is plotly.js. The second typesets formulas, and reports have none.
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
                (body)
                script { (PreEscaped(include_str!("page.js"))) }
            }
        }
    };
    page.into_string()
}
