//! The report on logs: what each flight did, what the law made of it, and what its features see.

use anyhow::{Result, ensure};
use dmrac_control::Model;
use dmrac_control::adaptation::features::{Basis, Deep};
use dmrac_proto::status::word;
use maud::{Markup, html};
use nalgebra::DMatrix;
use serde_json::{Value, json};

use super::figure::{self, TIME, colour, dots, figure, line};
use super::{Digest, charts, embedding, page};
use crate::compare::distinct;

/// The most samples whose features are shown.
const MAX_POINTS: usize = 1200;

fn logarithmic(mut figure: Value) -> Value {
    (figure["layout"]["yaxis"]["type"], figure["layout"]["yaxis"]["exponentformat"]) = (json!("log"), json!("power"));
    figure
}

fn uncertainty(Digest { readings, units, spec, summary, .. }: &Digest) -> Value {
    let (rows, mut data) = (|| readings.rows.iter().map(|(reading, _)| reading), Vec::new());
    for output in 0..spec.channels[0].outputs {
        let (name, colour) = (units.output(output), colour(output));
        let edge =
            |side: f64| rows().map(move |row| [row.sample.t, row.estimate[output] + side * row.half_width[output]]);
        let mut band = line("90% band", colour, edge(1.0).chain(edge(-1.0).rev()));
        (band["fill"], band["fillcolor"], band["line"]["width"]) =
            (json!("toself"), json!(format!("{colour}33")), json!(0));
        let mut labels = dots("label", colour, rows().map(|row| [row.sample.t, row.sample.label[output]]));
        labels["marker"]["size"] = json!(2);
        for (mut trace, listed) in [(band, false), (labels, false), (line(&name, colour, edge(0.0)), true)] {
            (trace["legendgroup"], trace["showlegend"]) = (json!(output), json!(listed));
            data.push(trace);
        }
    }
    let title =
        format!("Estimated uncertainty, its 90% band, and the labels ({:.0}% inside)", 100.0 * summary.coverage);
    figure(&title, TIME, &format!("residual ({})", units.residual()), data)
}

fn effort(Digest { effort, units, .. }: &Digest) -> Value {
    let part = |(at, name): (usize, &str)| line(name, colour(at), effort.rows.iter().map(|row| [row[0], row[at + 1]]));
    let data = ["linear", "adaptive"].into_iter().enumerate().map(part).collect();
    figure("Linear and adaptive effort", TIME, &format!("size ({})", units.residual()), data)
}

/// Those of the output that has the largest.
fn weights(Digest { insights, units, spec, .. }: &Digest) -> Value {
    let rows = || insights.rows.iter().filter_map(|row| Some((row.t, row.weights.as_ref()?)));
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
        "This law has no outer weights".into()
    } else {
        format!("Outer weights of {}", units.output(output))
    };
    let mut figure = figure(&title, TIME, &format!("weight ({})", units.residual()), data);
    figure["layout"]["showlegend"] = json!(false);
    figure
}

fn excitation(Digest { insights, .. }: &Digest) -> Value {
    let part =
        |(at, name): (usize, &str)| line(name, colour(at), insights.rows.iter().map(|row| [row.t, row.excitation[at]]));
    let data = ["constant and linear terms", "all terms"].into_iter().enumerate().map(part).collect();
    logarithmic(figure("Excitation over the last 5 s", TIME, "smallest eigenvalue of mean φφ′ (no unit)", data))
}

fn timing(Digest { timing, .. }: &Digest) -> Value {
    let part = |(at, name): (usize, &str)| dots(name, colour(at), timing[at].rows.iter().copied());
    let data = ["a tick", "the slowest nearby"].into_iter().enumerate().map(part).collect();
    logarithmic(figure("Tick timing", TIME, "time to compute (µs)", data))
}

fn timeline(Digest { modes, swaps, summary, .. }: &Digest) -> Value {
    let ends = modes.rows.iter().skip(1).map(|row| row.0).chain([summary.seconds]);
    let mut spans = Vec::new();
    for ((start, phase, fallback), end) in modes.rows.iter().zip(ends) {
        spans.extend(
            [("phase", word(phase)), ("adaptation", word(fallback))].map(|(row, name)| (row, name, *start, end)),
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
    let mut figure = figure("Modes and swaps", TIME, "", data);
    (figure["layout"]["barmode"], figure["layout"]["yaxis"]["autorange"]) = (json!("overlay"), json!("reversed"));
    figure
}

fn flight(digest: &Digest) -> Markup {
    let Digest { summary, units, events, more_events, .. } = digest;
    let figures = [
        ("narrow", figure::path(&[(&summary.law, &digest.path.rows)], *units)),
        ("broad", figure::error(&[(&summary.law, &digest.errors.rows)], &digest.swaps.rows, *units)),
        ("wide", uncertainty(digest)),
        ("half", effort(digest)),
        ("half", weights(digest)),
        ("half", excitation(digest)),
        ("half", timing(digest)),
        ("wide low", timeline(digest)),
    ];
    html! { section {
        h2 { (summary.flight) }
        @if summary.cut_off { p { "The log was cut off, and ends where it was last written whole." } }
        @if !summary.replayed {
            p { "A replay does not give the recorded commands exactly, so the weights, the excitation and the band are near ones." }
        }
        (charts(figures))
        details {
            summary { (events.len() + more_events) " event(s)" }
            table { @for (t, text) in events { tr { td { (format!("{t:.2} s")) } td { (text) } } } }
            @if *more_events > 0 { p { (more_events) " later ones are in the log." } }
        }
    } }
}

/// The samples of all flights that `model` fits, through its network.
fn features(digests: &[Digest], model: &Model) -> Markup {
    let fitting: Vec<&Digest> = digests.iter().filter(|digest| digest.spec.inputs == model.spec.inputs).collect();
    let thinned = |digest: &&'_ Digest| digest.readings.rows.len().div_ceil(MAX_POINTS / fitting.len()).max(1);
    let mut samples: Vec<_> = Vec::new();
    for digest in &fitting {
        samples.extend(
            digest
                .readings
                .rows
                .iter()
                .step_by(thinned(digest))
                .map(|(reading, phase)| (digest, &reading.sample, phase)),
        );
    }
    if samples.len() < embedding::MIN_SAMPLES {
        return html! { p { "There is too little flight to show the features." } };
    }
    let (mut deep, mut values) = (Deep::new(model), vec![0.0; samples.len() * model.features()]);
    values
        .chunks_mut(model.features())
        .zip(&samples)
        .for_each(|(out, (_, sample, _))| deep.evaluate(&sample.inputs, out));
    let values = DMatrix::from_row_slice(samples.len(), model.features(), &values);
    let (principal, shares) = embedding::principal(values.clone());
    let near = embedding::neighbourhoods(&values, &principal);

    // A regime is a phase, and within the mission a third of the samples by the size of the residual.
    let size = |sample: &dmrac_control::adaptation::label::Sample| {
        sample.label.iter().take(model.spec.channels[0].outputs).map(|x| x * x).sum::<f64>()
    };
    let mut sizes: Vec<f64> = samples.iter().map(|(_, sample, _)| size(sample)).collect();
    sizes.sort_by(f64::total_cmp);
    let regime = |(_, sample, phase): &(_, &_, &_)| match (
        word(phase),
        3 * sizes.partition_point(|other| *other < size(sample)) / sizes.len(),
    ) {
        (phase, third) if phase == "mission" => format!("{} residual", ["small", "medium", "large"][third]),
        (phase, _) => phase.replace('_', " "),
    };
    let mut groupings = vec![("regime", samples.iter().map(regime).collect::<Vec<String>>())];
    if fitting.len() > 1 {
        groupings.insert(0, ("flight", samples.iter().map(|(digest, ..)| digest.summary.flight.clone()).collect()));
    }
    let [first, second] =
        [0, 1].map(|axis| format!("component {} ({:.0}% of the variance)", axis + 1, 100.0 * shares[axis]));
    let views = [("PCA", &principal, &*first, &*second), ("t-SNE", &near, "no unit", "no unit")];
    let figures = groupings.iter().flat_map(|(by, names)| {
        views.map(|(method, points, x, y)| {
            let group = |(index, name): (usize, &String)| {
                dots(
                    name,
                    colour(index),
                    points.iter().zip(names).filter(|(_, own)| *own == name).map(|(point, _)| *point),
                )
            };
            let data = distinct(names.iter()).into_iter().enumerate().map(group).collect();
            ("half", figure(&format!("{method} of the features, by {by}"), x, y, data))
        })
    });
    html! {
        p { "The " (model.features()) " features of model " (model.version) ", on " (samples.len()) " samples." }
        (charts(figures))
    }
}

/// The features are those of `model`, or else of the last that was flown.
pub fn recorded(digests: &[Digest], model: Option<&Model>) -> Result<String> {
    let fits = |model: &Model| digests.iter().any(|digest| digest.spec.inputs == model.spec.inputs);
    ensure!(model.is_none_or(fits), "the model takes other inputs than these flights have");
    let model = model.or(digests.iter().rev().find_map(|digest| digest.model.as_ref()));
    let body = html! {
        .scroll { table {
            caption {
                "Errors are from the measured state, while the vehicle flew. Times are from each log's first tick. "
                "Drag to zoom, and click a legend to hide a line. A long flight is thinned, and keeps its peaks of error and timing."
            }
            thead { tr { @for head in ["", "vehicle", "law", "seconds", "RMS error", "peak error", "models", "ticks missing"] { th { (head) } } } }
            @for Digest { summary, units, .. } in digests {
                @let (factor, unit) = units.error();
                tr {
                    th { (summary.flight) } td { (summary.vehicle) } td { (summary.law) } td { (format!("{:.1}", summary.seconds)) }
                    @for error in [summary.rms_error, summary.peak_error] { td { (format!("{:.2} {unit}", factor * error)) } }
                    td { (summary.models_installed) } td { (summary.ticks_missing) }
                }
            }
        } }
        @for digest in digests { (flight(digest)) }
        section {
            h2 { "Features" }
            @match model {
                Some(model) => (features(digests, model)),
                None => p { "No model was flown. With --model, this shows what one makes of these flights." },
            }
        }
    };
    Ok(page("dmrac report", &body))
}
