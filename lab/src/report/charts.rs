//! The charts of one vehicle's flights, as plotly.js figures. They hold no text of the user's.

use dmrac_sim_bridge::score::Truth;
use serde_json::{Value, json};

use crate::Flight;
use crate::compare::Row;

/// Okabe and Ito's colours, which stay apart for colour-blind readers.
const COLOURS: [&str; 7] = ["#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#999933"];
/// Laws beyond this many start hidden.
const SHOWN: usize = 3;
const AXES: [&str; 3] = ["x", "y", "z"];

fn rounded(values: impl Iterator<Item = f64>) -> Vec<f64> {
    values.map(|value| format!("{value:.4e}").parse().unwrap_or(value)).collect()
}

fn line(name: &str, colour: &str, points: impl Iterator<Item = [f64; 2]> + Clone) -> Value {
    let (x, y) = (rounded(points.clone().map(|point| point[0])), rounded(points.map(|point| point[1])));
    json!({"name": name, "x": x, "y": y, "mode": "lines", "line": {"color": colour, "width": 1.4}})
}

/// One line for each law.
fn by_law(flights: &[&Flight], point: impl Fn(&Truth) -> [f64; 2] + Copy) -> Vec<Value> {
    let one = |(index, flight): (usize, &&Flight)| {
        let mut line = line(&flight.outcome.law, COLOURS[index % COLOURS.len()], flight.trace.truth.iter().map(point));
        line["visible"] = if index < SHOWN { json!(true) } else { json!("legendonly") };
        line["zorder"] = json!(-(index as i64));
        line
    };
    flights.iter().enumerate().map(one).collect()
}

fn figure(title: &str, x: &str, y: &str, data: Vec<Value>) -> Value {
    let layout = json!({
        "title": {"text": title, "font": {"size": 15}, "x": 0, "xref": "paper"},
        "xaxis": {"title": {"text": x}, "zeroline": false},
        "yaxis": {"title": {"text": y}, "zeroline": false},
        "legend": {"orientation": "h", "y": -0.2, "yanchor": "top"},
        "showlegend": true,
        "modebar": {"orientation": "v", "remove": ["select", "lasso", "zoomin", "zoomout", "autoscale"]},
        "margin": {"l": 60, "r": 35, "t": 40, "b": 40},
    });
    json!({"data": data, "layout": layout})
}

/// The two axes along which the reference moves most, in their order.
fn widest_axes(truth: &[Truth]) -> [usize; 2] {
    let span = |axis: usize| {
        let values = truth.iter().map(|row| row.reference[axis]);
        values.clone().fold(f64::MIN, f64::max) - values.fold(f64::MAX, f64::min)
    };
    let flattest = (0..3).rev().min_by(|a, b| span(*a).total_cmp(&span(*b))).unwrap_or(2);
    [usize::from(flattest == 0), if flattest == 2 { 1 } else { 2 }]
}

fn path(flights: &[&Flight], spatial: bool) -> Value {
    let longest =
        flights.iter().map(|flight| &flight.trace.truth).max_by_key(|truth| truth.len()).map_or(&[][..], Vec::as_slice);
    let axes = spatial.then(|| widest_axes(longest));
    let point = |t: f64, values: &[f64]| axes.map_or([t, values[0]], |axes| axes.map(|axis| values[axis]));
    let mut data = by_law(flights, |row| point(row.t, &row.output));
    let mut reference = line("reference", "#222", longest.iter().map(|row| point(row.t, &row.reference)));
    reference["line"]["dash"] = json!("dot");
    data.push(reference);
    let Some(axes) = axes else {
        return figure("Response against the reference model", "time (s)", "first tracked state (rad)", data);
    };
    let [x, y] = axes.map(|axis| format!("{} (m)", AXES[axis]));
    let mut figure = figure("Path against reference", &x, &y, data);
    figure["layout"]["yaxis"]["scaleanchor"] = json!("x");
    figure
}

fn error(flights: &[&Flight], row: &Row) -> Value {
    let (factor, unit) = row.display_unit();
    let mut data = by_law(flights, |row| [row.t, factor * row.error()]);
    let swaps = &flights[0].trace.swaps;
    if !swaps.is_empty() {
        let marker = json!({"symbol": "triangle-up", "size": 9, "color": "#222"});
        data.push(
            json!({"name": "model swap", "x": swaps, "y": vec![0; swaps.len()], "mode": "markers", "marker": marker}),
        );
    }
    figure("Error over time", "time (s)", &format!("error ({unit})"), data)
}

fn uncertainty(flight: &Flight, spatial: bool) -> Value {
    let Flight { outcome, trace, .. } = flight;
    let mut data = Vec::new();
    for (output, colour) in (0..trace.truth[0].residual.len()).zip(COLOURS.iter().cycle()) {
        let name = if spatial { AXES[output].into() } else { format!("f{output}") };
        let mut truth =
            line(&format!("true {name}"), colour, trace.truth.iter().map(|row| [row.t, row.residual[output]]));
        (truth["line"]["width"], truth["opacity"]) = (json!(4), json!(0.3));
        data.push(truth);
        data.push(line(
            &format!("estimated {name}"),
            colour,
            trace.estimates.iter().map(|(t, estimate)| [*t, estimate[output]]),
        ));
    }
    let unit = if spatial { "force over mass (m/s²)" } else { "uncertainty (unit of u)" };
    figure(&format!("True and estimated uncertainty: {}", outcome.law), "time (s)", unit, data)
}

/// `flights` are of one vehicle under different laws, and all have traces.
pub(super) fn all(flights: &[&Flight], row: &Row) -> [String; 3] {
    let spatial = row.unit == "m";
    [path(flights, spatial), error(flights, row), uncertainty(flights[0], spatial)].map(|figure| figure.to_string())
}
