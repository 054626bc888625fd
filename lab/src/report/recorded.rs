//! The report on logs: each flight's path and error, the state of its adaptation, and the model's features.

use anyhow::{Result, ensure};
use dmrac_control::Model;
use dmrac_proto::status::word;
use maud::{Markup, html};
use serde_json::{Value, json};

use super::figure::{self, TIME, colour, dots, figure, line};
use super::{Digest, charts, features, page};
use crate::compare::distinct;

fn logarithmic(mut figure: Value) -> Value {
    (figure["layout"]["yaxis"]["type"], figure["layout"]["yaxis"]["exponentformat"]) = (json!("log"), json!("power"));
    figure
}

/// The estimate of the residual, with its 90% band and the labels, which are the measured residuals.
fn residual(Digest { readings, units, spec, summary, .. }: &Digest) -> Value {
    let (rows, mut data) = (|| readings.rows.iter().map(|(reading, _)| reading), Vec::new());
    for output in 0..spec.channels[0].outputs {
        let (name, colour) = (units.residual_name(output), colour(output));
        let edge =
            |side: f64| rows().map(move |row| [row.sample.t, row.estimate[output] + side * row.half_width[output]]);
        let mut band = line("90% band", colour, edge(1.0).chain(edge(-1.0).rev()));
        (band["fill"], band["fillcolor"], band["line"]["width"]) =
            (json!("toself"), json!(format!("{colour}33")), json!(0));
        let mut labels = dots("measured", colour, rows().map(|row| [row.sample.t, row.sample.label[output]]));
        labels["marker"]["size"] = json!(2);
        for (mut trace, listed) in [(band, false), (labels, false), (line(&name, colour, edge(0.0)), true)] {
            (trace["legendgroup"], trace["showlegend"]) = (json!(output), json!(listed));
            data.push(trace);
        }
    }
    let title = summary.coverage.map_or("Residual: the estimate, and measurements as dots".into(), |inside| {
        format!("Residual: the estimate, its 90% band, and measurements as dots ({:.0}% are inside)", 100.0 * inside)
    });
    figure(&title, TIME, &format!("residual ({})", units.residual()), data)
}

fn effort(Digest { effort, units, .. }: &Digest) -> Value {
    let part = |(at, name): (usize, &str)| line(name, colour(at), effort.rows.iter().map(|row| [row[0], row[at + 1]]));
    let data = ["baseline", "adaptive"].into_iter().enumerate().map(part).collect();
    figure("Baseline and adaptive parts of the command", TIME, &format!("magnitude ({})", units.residual()), data)
}

/// The output-layer weights over time. Only one output is shown: the one whose weights are largest.
fn weights(Digest { snapshots, units, spec, .. }: &Digest) -> Value {
    let rows = || snapshots.rows.iter().filter_map(|row| Some((row.t, row.weights.as_ref()?)));
    let size = |output: &usize| rows().map(|(_, weights)| weights.column(*output).norm_squared()).sum::<f64>();
    let output = (0..spec.channels[0].outputs).max_by(|a, b| size(a).total_cmp(&size(b))).unwrap_or(0);
    let term = |term: usize| {
        let points = rows().filter_map(|(t, weights)| Some([t, *weights.get((term, output))?]));
        line(
            &if term == 0 { "constant".into() } else { format!("term {term}") },
            if term == 0 { "#222" } else { colour(term) },
            points,
        )
    };
    let data: Vec<Value> = (0..rows().map(|(_, weights)| weights.nrows()).max().unwrap_or(0)).map(term).collect();
    let title = if data.is_empty() {
        "This law has no output-layer weights".into()
    } else {
        format!("Output-layer weights for {}", units.residual_name(output))
    };
    let mut figure = figure(&title, TIME, &format!("weight ({})", units.residual()), data);
    figure["layout"]["showlegend"] = json!(false);
    figure
}

fn excitation(Digest { snapshots, .. }: &Digest) -> Value {
    let part = |(at, name): (usize, &str)| {
        line(name, colour(at), snapshots.rows.iter().map(|row| [row.t, row.excitation[at]]))
    };
    let data = ["constant and linear terms", "all terms"].into_iter().enumerate().map(part).collect();
    logarithmic(figure(
        "Excitation of the regressor φ over the last 5 s",
        TIME,
        "smallest eigenvalue of mean φφ′ (no unit)",
        data,
    ))
}

fn timing(Digest { timing, .. }: &Digest) -> Value {
    let part = |(at, name): (usize, &str)| dots(name, colour(at), timing[at].rows.iter().copied());
    let data = ["sampled tick", "slowest tick near it"].into_iter().enumerate().map(part).collect();
    logarithmic(figure("Computing time of a control tick", TIME, "duration (µs)", data))
}

/// Bars for the phase of flight and for the fallback level, and a mark at each model swap.
fn timeline(Digest { modes, swaps, summary, .. }: &Digest) -> Value {
    let ends = modes.rows.iter().skip(1).map(|row| row.0).chain([summary.seconds]);
    let mut spans = Vec::new();
    for ((start, phase, fallback), end) in modes.rows.iter().zip(ends) {
        spans.extend(
            [("phase", word(phase)), ("fallback level", word(fallback))].map(|(row, name)| (row, name, *start, end)),
        );
    }
    let bar = |(index, (row, name)): (usize, (&str, &String))| {
        let own = spans.iter().filter(|span| span.1 == *name);
        let (starts, lengths): (Vec<f64>, Vec<f64>) = own.map(|span| (span.2, span.3 - span.2)).unzip();
        json!({"type": "bar", "orientation": "h", "name": name.replace('_', " "), "y": vec![row; starts.len()],
            "base": starts, "x": lengths, "marker": {"color": colour(index)}})
    };
    let mut data: Vec<Value> =
        distinct(spans.iter().map(|span| (span.0, &span.1))).into_iter().enumerate().map(bar).collect();
    let marker = json!({"symbol": "line-ns-open", "size": 24, "color": "#222"});
    let rows = vec!["model swap"; swaps.rows.len()];
    data.push(
        json!({"x": swaps.rows, "y": rows, "mode": "markers", "marker": marker, "showlegend": false, "name": ""}),
    );
    let mut figure = figure("Phases, fallback levels and model swaps", TIME, "", data);
    (figure["layout"]["barmode"], figure["layout"]["yaxis"]["autorange"]) = (json!("overlay"), json!("reversed"));
    figure
}

fn flight_section(digest: &Digest) -> Markup {
    let Digest { summary, units, events, more_events, .. } = digest;
    let figures = [
        ("narrow", figure::path(&[(&summary.law, &digest.path.rows)], *units)),
        ("broad", figure::error(&[(&summary.law, &digest.errors.rows)], &digest.swaps.rows, *units)),
        ("wide", residual(digest)),
        ("half", effort(digest)),
        ("half", weights(digest)),
        ("half", excitation(digest)),
        ("half", timing(digest)),
        ("wide low", timeline(digest)),
    ];
    html! { section {
        h2 { (summary.flight) }
        @if summary.cut_off {
            p { "The log was not closed properly, so this shows the flight only up to its last complete record." }
        }
        @if !summary.replayed {
            p { "The weights, the excitation and the band come from a replay of the log. "
                "It did not reproduce the recorded commands exactly, so they are approximate." }
        }
        (charts(figures))
        details {
            summary { (events.len() + more_events) " event(s)" }
            table { @for (t, text) in events { tr { td { (format!("{t:.2} s")) } td { (text) } } } }
            @if *more_events > 0 { p { (more_events) " later events are in the log but not listed here." } }
        }
    } }
}

/// Returns the page. It shows the features of `model`, or without one, those of the last model that was flown.
pub fn recorded(digests: &[Digest], model: Option<&Model>) -> Result<String> {
    let fits = |model: &Model| digests.iter().any(|digest| digest.spec.inputs == model.spec.inputs);
    ensure!(
        model.is_none_or(fits),
        "--model: its inputs differ from those in every one of these logs. Give a model that was learned \
         with the same [features]"
    );
    let model = model.or(digests.iter().rev().find_map(|digest| digest.model.as_ref()));
    let body = html! {
        .scroll { table {
            caption {
                "The errors are those of the measured state, while the vehicle was flying. "
                "Times count from each log's first tick. "
                "In a chart, drag to zoom, and click a name in the legend to show or hide its line. "
                "The charts of a long flight leave out some points, but keep the peaks of error and of computing time."
            }
            thead { tr { @for heading in ["", "vehicle", "law", "seconds", "RMS error", "peak error", "model swaps", "ticks missing"] { th { (heading) } } } }
            @for Digest { summary, units, .. } in digests {
                @let (factor, unit) = units.displayed_error();
                tr {
                    th { (summary.flight) } td { (summary.vehicle) } td { (summary.law) } td { (format!("{:.1}", summary.seconds)) }
                    @for error in [summary.rms_error, summary.peak_error] { td { (format!("{:.2} {unit}", factor * error)) } }
                    td { (summary.models_installed) } td { (summary.ticks_missing) }
                }
            }
        } }
        @for digest in digests { (flight_section(digest)) }
        section {
            h2 { "Features" }
            @match model {
                Some(model) => (features::section(digests, model)),
                None => p { "No learned model was flown. To see a model's features on these flights, add --model FILE." },
            }
        }
    };
    Ok(page("dmrac report", &body))
}
