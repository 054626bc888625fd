//! One self-contained HTML page about some flights.

mod digest;
mod embedding;
mod figure;
mod recorded;
mod simulated;

use maud::{DOCTYPE, Markup, PreEscaped, html};
use serde_json::Value;

pub use self::digest::Digest;
pub(crate) use self::figure::Units;
pub use self::recorded::recorded;
pub use self::simulated::simulated;

/// Each figure with its width: narrow and broad share a row, as do two halves, and wide has its own.
fn charts(figures: impl IntoIterator<Item = (&'static str, Value)>) -> Markup {
    html! { .charts { @for (width, figure) in figures { .chart.(width) data-figure=(figure.to_string()) {} } } }
}

fn page(title: &str, body: &Markup) -> String {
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
                (body)
                script { (PreEscaped(include_str!("page.js"))) }
            }
        }
    };
    page.into_string()
}
