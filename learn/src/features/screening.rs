//! Finds the segments whose samples are faulty, before they are trained on.
//!
//! Each segment is summarised by a regression on the linear terms alone, so that a force which the network has yet to
//! learn does not count against it. The summary is compared with that of the median vehicle. Each vehicle counts once,
//! however much it sends, so the comparison needs three vehicles, most of them healthy.
//!
//! The limits are wide, because wind, payload and path may differ freely between healthy vehicles. They are meant to
//! catch a wrong unit, a wrong sign or a dead sensor, and tighter ones would exclude vehicles that are only unusual.

use std::collections::BTreeMap;
use std::sync::Arc;

use dmrac_control::Spec;
use dmrac_control::adaptation::spec::Labels;
use dmrac_control::math::ridge::NormalEquations;
use nalgebra::{DMatrix, DVector};

use super::design::Design;
use super::segment::{MIN_SEGMENT, Point, Segment, Suspicion, Trust};

/// The fewest vehicles whose median can outvote a faulty one.
const MIN_VEHICLES: usize = 3;
/// The correlation by which the rows are whitened. It is the learner's default, and fixed so that the limits below do
/// not depend on the learner's settings.
const CORRELATION: f64 = 0.9;
/// The largest RMS of a label, in scales of the residual. For a multirotor it is 6 g, which no vehicle could fly
/// against.
const MAX_LABEL: f64 = 20.0;
/// A segment with more than this multiple of the fleet's noise is weighted by the inverse of its noise variance.
const DOWN_WEIGHTED_NOISE: f64 = 2.0;
/// Beyond this multiple it is excluded. Its weight would be below 0.16 there.
const EXCLUDED_NOISE: f64 = 5.0;
/// The least noise that a fleet is assumed to have, in scales of the residual. Beside simulated vehicles without noise,
/// any other would seem faulty.
const MIN_NOISE: f64 = 0.002;
/// The RMS of an input may be this many times the fleet's. Centimetres in place of metres give 100 times.
const MAX_INPUT_RATIO: f64 = 20.0;
/// Labels that vary by less than this fraction of the fleet's, and respond as weakly to the linear terms, are in too
/// large a unit. Labels in g in place of m/s² give 0.1.
const MIN_LABEL_RATIO: f64 = 0.3;
/// A segment's gain is the factor on the fleet's linear fit that explains its labels best. It is 1 for a vehicle like
/// the others, and -1 for a wrong sign. Below the first limit the sign is taken to be wrong, and above the second the
/// unit.
const MIN_GAIN: f64 = -0.4;
const MAX_GAIN: f64 = 5.0;
/// The gain must be outside its limits by this many standard errors. It is large because the errors of neighbouring
/// samples are correlated, which makes the computed standard error too small.
const STANDARD_ERRORS: f64 = 5.0;
/// A signal is stuck if it changes in less than the first fraction of the samples. An input must also change in more
/// than the second fraction of the fleet's, since some inputs are rightly constant.
const STUCK_FRACTION: f64 = 0.1;
const LIVE_FRACTION: f64 = 0.9;
/// An excluded vehicle is trusted again only on a segment with this many samples, which is 5 s of flight. A shorter one
/// could pass merely because it has too little evidence.
const PROBATION: usize = 100;
/// The most excluded vehicles that are remembered, which bounds the memory. It is twice what a service can connect.
const MAX_EXCLUDED: usize = 8192;

fn median(mut values: Vec<f64>) -> f64 {
    let middle = values.len() / 2;
    *values.select_nth_unstable_by(middle, f64::total_cmp).1
}

/// The statistics that are compared between segments. All but the weights have one column.
struct Statistics {
    /// The weights of the linear fit.
    weights: DMatrix<f64>,
    /// For each channel, the median size of that fit's errors.
    noise: DMatrix<f64>,
    /// For each channel, the RMS of the whitened labels about their mean.
    variation: DMatrix<f64>,
    /// For each input, its RMS in scales.
    input_size: DMatrix<f64>,
    /// For each input, the fraction of the samples in which it changes.
    changing: DMatrix<f64>,
}

impl Statistics {
    /// The median of each number on its own.
    fn median(all: &[&Self]) -> Self {
        let of = |part: fn(&Self) -> &DMatrix<f64>| {
            let at = |row, column| median(all.iter().map(|one| part(one)[(row, column)]).collect());
            DMatrix::from_fn(part(all[0]).nrows(), part(all[0]).ncols(), at)
        };
        Self {
            weights: of(|one| &one.weights),
            noise: of(|one| &one.noise),
            variation: of(|one| &one.variation),
            input_size: of(|one| &one.input_size),
            changing: of(|one| &one.changing),
        }
    }
}

/// One segment's linear fit.
struct Summary {
    statistics: Statistics,
    equations: NormalEquations<f64>,
    /// The mean squared error of each output.
    variance: DVector<f64>,
    /// A fault that shows without any comparison with the fleet.
    obvious_fault: Option<Suspicion>,
}

/// The least and the greatest value that a segment's gain could have.
struct GainInterval {
    least: f64,
    greatest: f64,
}

impl Summary {
    fn of(points: &[Point], spec: &Spec, design: &Design) -> Self {
        let count = points.len() as f64;
        let mut regression = design.table(&points.iter().collect::<Vec<_>>()).regression(&[], 0);
        // Removing the means removes what a steady wind or a payload adds.
        for mut term in regression.phi.row_iter_mut().chain(regression.labels.row_iter_mut()) {
            term.add_scalar_mut(-term.mean());
        }
        let equations = regression.normal_equations();
        let weights = equations.solve().unwrap_or_else(|| DMatrix::zeros(regression.phi.nrows(), spec.outputs()));
        let errors = regression.errors(&weights).cast::<f64>();

        let column = |values: Vec<f64>| DMatrix::from_vec(values.len(), 1, values);
        let changing =
            |at: usize| points.iter().filter(|point| point.now[at] != point.earlier[at]).count() as f64 / count;
        let rms = |at: usize| (points.iter().map(|point| point.now[at].powi(2)).sum::<f64>() / count).sqrt();
        let noise = |outputs| median(errors.rows_range(outputs).iter().map(|error| error.abs()).collect());
        let variation = |outputs| f64::from(regression.labels.rows_range(outputs).norm()) / count.sqrt();
        let labels = || (spec.inputs.len()..).zip(spec.output_scales());
        let stuck = spec.labels == Labels::Measured && labels().all(|(at, _)| changing(at) < STUCK_FRACTION);
        let huge = labels().any(|(at, scale)| rms(at) > MAX_LABEL * scale);
        Self {
            statistics: Statistics {
                weights: weights.cast(),
                noise: column(spec.channel_ranges().map(noise).collect()),
                variation: column(spec.channel_ranges().map(variation).collect()),
                input_size: column(spec.inputs.iter().enumerate().map(|(at, input)| rms(at) / input.scale).collect()),
                changing: column((0..spec.inputs.len()).map(changing).collect()),
            },
            equations: equations.to_f64(),
            variance: DVector::from_vec(errors.row_iter().map(|errors| errors.norm_squared() / count).collect()),
            obvious_fault: if stuck { Some(Suspicion::Stuck) } else { huge.then_some(Suspicion::Units) },
        }
    }

    /// Regresses the labels of these outputs on what the `fleet`'s weights predict for them.
    fn gain(&self, fleet: &Statistics, outputs: std::ops::Range<usize>) -> GainInterval {
        let weights = fleet.weights.columns_range(outputs.clone());
        let squared_predictions = weights.dot(&(&self.equations.gram * weights)) + 1e-30;
        let gain = weights.dot(&self.equations.moments.columns_range(outputs.clone())) / squared_predictions;
        let variance = self.variance.rows_range(outputs).max() + MIN_NOISE.powi(2);
        let margin = STANDARD_ERRORS * (variance / squared_predictions).sqrt();
        GainInterval { least: gain - margin, greatest: gain + margin }
    }

    fn compare(&self, fleet: &Statistics, spec: &Spec) -> Trust {
        let own = &self.statistics;
        let gains: Vec<GainInterval> = spec.channel_ranges().map(|outputs| self.gain(fleet, outputs)).collect();
        let noise = own.noise.zip_map(&fleet.noise, |own, fleet| own / fleet.max(MIN_NOISE)).max();
        let stuck = own
            .changing
            .iter()
            .zip(&fleet.changing)
            .any(|(own, fleet)| *own < STUCK_FRACTION && *fleet > LIVE_FRACTION);
        let large_inputs =
            own.input_size.iter().zip(&fleet.input_size).any(|(own, fleet)| *own > MAX_INPUT_RATIO * fleet.max(1.0));
        let small_labels =
            own.variation.iter().zip(&fleet.variation).all(|(own, fleet)| *own < MIN_LABEL_RATIO * fleet)
                && gains.iter().any(|gain| gain.greatest < MIN_LABEL_RATIO);
        if stuck {
            Trust::excluded(Suspicion::Stuck)
        } else if large_inputs || small_labels || gains.iter().any(|gain| gain.least > MAX_GAIN) {
            Trust::excluded(Suspicion::Units)
        } else if gains.iter().any(|gain| gain.greatest < MIN_GAIN) {
            Trust::excluded(Suspicion::Sign)
        } else if noise > EXCLUDED_NOISE {
            Trust::excluded(Suspicion::Noisy)
        } else if noise > DOWN_WEIGHTED_NOISE {
            Trust { weight: (DOWN_WEIGHTED_NOISE / noise).powi(2), suspicion: Some(Suspicion::Noisy) }
        } else {
            Trust::default()
        }
    }
}

/// Returns the trust in each of `segments`, which are given from the oldest to the newest. A segment that is too short
/// to judge gets `None`.
///
/// `excluded` holds the vehicles whose latest segment was excluded. They stay in it when that segment leaves the
/// buffer.
pub fn screen(segments: &[&Segment], spec: &Spec, excluded: &mut BTreeMap<Arc<str>, Trust>) -> Vec<Option<Trust>> {
    let design = Design::new(&Spec { labels: Labels::Measured, ..spec.clone() }, CORRELATION);
    let summary =
        |segment: &&Segment| (segment.points.len() >= MIN_SEGMENT).then(|| Summary::of(&segment.points, spec, &design));
    let summaries: Vec<Option<Summary>> = segments.iter().map(summary).collect();

    let mut by_vehicle = BTreeMap::<&str, Vec<&Statistics>>::new();
    for (segment, summary) in segments.iter().zip(&summaries) {
        if let Some(summary) = summary.as_ref().filter(|summary| summary.obvious_fault.is_none()) {
            by_vehicle.entry(&segment.vehicle).or_default().push(&summary.statistics);
        }
    }
    let vehicles: Vec<Statistics> = by_vehicle.values().map(|segments| Statistics::median(segments)).collect();
    let fleet = (vehicles.len() >= MIN_VEHICLES).then(|| Statistics::median(&vehicles.iter().collect::<Vec<_>>()));

    let judge = |(segment, summary): (&&Segment, &Option<Summary>)| {
        let summary = summary.as_ref()?;
        let own = match (summary.obvious_fault, &fleet) {
            (Some(fault), _) => Trust::excluded(fault),
            (None, Some(fleet)) => summary.compare(fleet, spec),
            (None, None) => Trust::default(),
        };
        let on_probation = excluded.remove(&segment.vehicle).filter(|_| segment.points.len() < PROBATION);
        let trust = on_probation.unwrap_or(own);
        if trust.is_excluded() && excluded.len() < MAX_EXCLUDED {
            excluded.insert(segment.vehicle.clone(), trust);
        }
        Some(trust)
    };
    segments.iter().zip(&summaries).map(judge).collect()
}
