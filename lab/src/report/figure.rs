//! Builds figures in the JSON form of plotly.js, and draws the two that both kinds of report have.

use dmrac_sim_bridge::score::Truth;
use serde_json::{Value, json};

use crate::units::Units;

/// Okabe and Ito's colours, which colour-blind readers can tell apart.
const COLOURS: [&str; 7] = ["#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#999933"];
/// A figure shows at most this many flights at first, so that it stays legible. Its legend switches the others on.
const MAX_SHOWN: usize = 3;
const AXES: [&str; 3] = ["x", "y", "z"];
pub const TIME: &str = "time (s)";

pub fn colour(index: usize) -> &'static str {
    COLOURS[index % COLOURS.len()]
}

/// Rounds to this many digits after the first. Short numbers keep the page small.
fn rounded(value: f64, digits: usize) -> f64 {
    format!("{value:.digits$e}").parse().unwrap_or(value)
}

/// A line through the points. plotly would interpret HTML in the name, so the name is escaped.
pub fn line(name: &str, colour: &str, points: impl Iterator<Item = [f64; 2]>) -> Value {
    let (x, y): (Vec<f64>, Vec<f64>) = points.map(|[x, y]| (rounded(x, 5), rounded(y, 3))).unzip();
    let name = maud::html!((name)).into_string().replace("&quot;", "\"");
    json!({"name": name, "x": x, "y": y, "mode": "lines", "line": {"color": colour, "width": 1.4}})
}

pub fn dots(name: &str, colour: &str, points: impl Iterator<Item = [f64; 2]>) -> Value {
    let mut dots = line(name, colour, points);
    (dots["mode"], dots["marker"]) = (json!("markers"), json!({"color": colour, "size": 4, "opacity": 0.7}));
    dots
}

/// A figure of these lines and dots. `x` and `y` are the titles of its axes.
pub fn figure(title: &str, x: &str, y: &str, data: Vec<Value>) -> Value {
    let layout = json!({
        "title": {"text": title, "font": {"size": 15}, "x": 0, "xref": "paper"},
        "xaxis": {"title": {"text": x}, "zeroline": false},
        "yaxis": {"title": {"text": y}, "zeroline": false, "automargin": true},
        "legend": {"orientation": "h", "y": -0.2, "yanchor": "top"},
        "showlegend": true,
        "modebar": {"orientation": "v", "remove": ["select", "lasso", "zoomin", "zoomout", "autoscale"]},
        "margin": {"l": 60, "r": 35, "t": 40, "b": 40},
    });
    json!({"data": data, "layout": layout})
}

/// Several flights of one vehicle, each with the name that the legend shows.
pub type Tracks<'a> = &'a [(&'a str, &'a [Truth])];

fn lines(tracks: Tracks, point: impl Fn(&Truth) -> [f64; 2] + Copy) -> Vec<Value> {
    let one = |(index, (name, rows)): (usize, &(&str, &[Truth]))| {
        let mut line = line(name, colour(index), rows.iter().map(point));
        line["visible"] = if index < MAX_SHOWN { json!(true) } else { json!("legendonly") };
        line["zorder"] = json!(-(index as i64));
        line
    };
    tracks.iter().enumerate().map(one).collect()
}

/// The two axes along which the reference moves most, in the order x, y, z.
fn widest_axes(truth: &[Truth]) -> [usize; 2] {
    let span = |axis: usize| {
        let values = truth.iter().map(|row| row.reference[axis]);
        values.clone().fold(f64::MIN, f64::max) - values.fold(f64::MAX, f64::min)
    };
    let flattest = (0..3).rev().min_by(|a, b| span(*a).total_cmp(&span(*b))).unwrap_or(2);
    [usize::from(flattest == 0), if flattest == 2 { 1 } else { 2 }]
}

/// The flown path and its reference: in the plane where a multirotor moves most, or else the first output over time.
pub fn path(tracks: Tracks, units: Units) -> Value {
    let longest = tracks.iter().map(|(_, rows)| *rows).max_by_key(|rows| rows.len()).unwrap_or_default();
    let axes = units.is_spatial().then(|| widest_axes(longest));
    let point = |t: f64, values: &[f64]| axes.map_or([t, values[0]], |axes| axes.map(|axis| values[axis]));
    let mut data = lines(tracks, |row| point(row.t, &row.output));
    let mut reference = line("reference", "#222", longest.iter().map(|row| point(row.t, &row.reference)));
    reference["line"]["dash"] = json!("dot");
    data.push(reference);
    let Some(axes) = axes else {
        return figure("Response and reference", TIME, &format!("first tracked state ({})", units.error), data);
    };
    let [x, y] = axes.map(|axis| format!("{} (m)", AXES[axis]));
    let mut figure = figure("Path and reference", &x, &y, data);
    figure["layout"]["yaxis"]["scaleanchor"] = json!("x");
    figure
}

/// The tracking error over time, with a mark at each of the model `swaps`.
pub fn error(tracks: Tracks, swaps: &[f64], units: Units) -> Value {
    let (factor, unit) = units.displayed_error();
    let mut data = lines(tracks, |row| [row.t, factor * row.error()]);
    if !swaps.is_empty() {
        let mut marks = dots("model swap", "#222", swaps.iter().map(|t| [*t, 0.0]));
        marks["marker"] = json!({"symbol": "triangle-up", "size": 9, "color": "#222"});
        data.push(marks);
    }
    figure("Tracking error", TIME, &format!("error ({unit})"), data)
}
