//! The section of a report that shows which flight conditions a model's features tell apart.

use dmrac_control::Model;
use dmrac_control::adaptation::features::{Basis, Deep};
use dmrac_control::adaptation::label::Sample;
use dmrac_control::status::Phase;
use dmrac_proto::status::word;
use maud::{Markup, html};
use nalgebra::DMatrix;

use super::digest::Digest;
use super::figure::{colour, dots, figure};
use super::{charts, embedding};
use crate::compare::distinct;

/// At most this many samples are plotted, from all the flights together. More would make t-SNE and the page slow.
const MAX_POINTS: usize = 1200;

/// One dot of the plots.
struct Point<'a> {
    flight: &'a str,
    sample: &'a Sample,
    phase: Phase,
}

/// An equal number of points from each flight, evenly spread through it.
fn points<'a>(digests: &[&'a Digest]) -> Vec<Point<'a>> {
    let of_flight = |digest: &&'a Digest| {
        let (rows, flight) = (&digest.readings.rows, digest.summary.flight.as_str());
        let stride = rows.len().div_ceil(MAX_POINTS / digests.len()).max(1);
        rows.iter().step_by(stride).map(move |(reading, phase)| Point {
            flight,
            sample: &reading.sample,
            phase: *phase,
        })
    };
    digests.iter().flat_map(of_flight).collect()
}

/// The name of each point's regime, which is its phase of flight. The mission is split further, into three equal groups
/// by the size of the residual.
fn regimes(points: &[Point], model: &Model) -> Vec<String> {
    let outputs = model.spec.channels[0].outputs;
    let size = |point: &Point| point.sample.label.iter().take(outputs).map(|x| x * x).sum::<f64>();
    let mut sizes: Vec<f64> = points.iter().map(size).collect();
    sizes.sort_by(f64::total_cmp);
    let regime = |point: &Point| match point.phase {
        Phase::Mission => {
            let third = 3 * sizes.partition_point(|other| *other < size(point)) / sizes.len();
            format!("{} residual", ["small", "medium", "large"][third])
        }
        phase => word(phase).replace('_', " "),
    };
    points.iter().map(regime).collect()
}

/// Passes samples through the network of `model`, and plots its features in two dimensions. Flights whose inputs differ
/// from the model's are left out.
pub fn section(digests: &[Digest], model: &Model) -> Markup {
    let matching: Vec<&Digest> = digests.iter().filter(|digest| digest.spec.inputs == model.spec.inputs).collect();
    let points = points(&matching);
    if points.len() < embedding::MIN_SAMPLES {
        return html! { p { "The flights are too short to show the features." } };
    }
    let (mut network, mut values) = (Deep::new(model), vec![0.0; points.len() * model.features()]);
    for (features, point) in values.chunks_mut(model.features()).zip(&points) {
        network.evaluate(&point.sample.inputs, features);
    }
    let values = DMatrix::from_row_slice(points.len(), model.features(), &values);
    let (pca, explained) = embedding::pca(values.clone());
    let t_sne = embedding::t_sne(&values, &pca);

    let mut groupings = vec![("regime", regimes(&points, model))];
    if matching.len() > 1 {
        groupings.insert(0, ("flight", points.iter().map(|point| point.flight.into()).collect()));
    }
    let [first, second] =
        [0, 1].map(|axis| format!("component {} ({:.0}% of the variance)", axis + 1, 100.0 * explained[axis]));
    let views = [("PCA", &pca, &*first, &*second), ("t-SNE", &t_sne, "no unit", "no unit")];
    let figures = groupings.iter().flat_map(|(grouping, names)| {
        views.map(|(method, positions, x, y)| {
            let group = |(index, name): (usize, &String)| {
                let members = positions.iter().zip(names).filter(|(_, own)| *own == name);
                dots(name, colour(index), members.map(|(position, _)| *position))
            };
            let data = distinct(names.iter()).into_iter().enumerate().map(group).collect();
            ("half", figure(&format!("{method} of the features, by {grouping}"), x, y, data))
        })
    });
    html! {
        p {
            "Each dot is one of " (points.len()) " samples, placed by the " (model.features()) " features that model "
            (model.version) " computes for it. Groups that lie apart are conditions that the features can tell apart."
        }
        (charts(figures))
    }
}
