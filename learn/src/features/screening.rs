//! Finds the segments whose samples are nonsense, before they are trained on.
//!
//! Each segment is described by a regression on the linear terms alone, so a force that the network has yet to learn
//! is not held against it. It is compared with the median vehicle. Each vehicle has one vote however much it sends, so
//! this takes three vehicles, most of them sound. Wind, payload and path may differ freely.

use std::collections::BTreeMap;
use std::sync::Arc;

use dmrac_control::Spec;
use dmrac_control::adaptation::spec::Labels;
use nalgebra::{DMatrix, DVector};

use super::buffer::{MIN_SEGMENT, Point, Segment};
use super::design::Design;

/// The fewest vehicles that can outvote one.
const JURY: usize = 3;
/// The rows are whitened by this much, whatever the learner's are.
const CORRELATION: f64 = 0.9;
/// A typical label beyond this many scales is more than a vehicle could fly with.
const MAX_LABEL: f64 = 20.0;
/// Noise beyond the first of these multiples of the fleet's is down-weighted, and beyond the second set aside.
const NOISY: [f64; 2] = [2.0, 5.0];
/// The least noise that a fleet is taken to have, in scales of the residual.
const LEAST_NOISE: f64 = 0.002;
/// Inputs may lie this many times further out than the fleet's.
const MAX_RATIO: f64 = 20.0;
/// Labels that vary less than this share of the fleet's, and respond as little, are in too large a unit.
const FAINT: f64 = 0.3;
/// A segment's response to the linear terms is within this range of the fleet's, unless its sign or unit is wrong.
const RESPONSE: [f64; 2] = [-0.4, 5.0];
/// By how many standard errors it must be outside, allowing for misses that are not independent.
const CERTAINTY: f64 = 5.0;
/// A segment with fewer points is too short to clear a vehicle whose last one was set aside.
const PROBATION: usize = 100;
const MAX_SUSPECTS: usize = 8192;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Suspicion {
    Stuck,
    Noisy,
    Units,
    Sign,
}

impl std::fmt::Display for Suspicion {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        out.write_str(match self {
            Self::Stuck => "a sensor seems stuck",
            Self::Noisy => "its samples are far noisier than the fleet's",
            Self::Units => "its samples are of the wrong size; check the units",
            Self::Sign => "its residual opposes the fleet's; check the signs",
        })
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Standing {
    /// From 0 to 1.
    pub weight: f64,
    pub suspicion: Option<Suspicion>,
    pub(super) judged: bool,
}

impl Default for Standing {
    fn default() -> Self {
        Self { weight: 1.0, suspicion: None, judged: false }
    }
}

impl Standing {
    const SOUND: Self = Self { weight: 1.0, suspicion: None, judged: true };

    fn aside(suspicion: Suspicion) -> Self {
        Self { weight: 0.0, suspicion: Some(suspicion), judged: true }
    }

    pub fn is_set_aside(&self) -> bool {
        self.weight == 0.0
    }
}

fn median(mut values: Vec<f64>) -> f64 {
    let middle = values.len() / 2;
    *values.select_nth_unstable_by(middle, f64::total_cmp).1
}

/// What is compared between segments.
struct Traits {
    /// The head on the linear terms.
    head: DMatrix<f64>,
    /// For each channel: the median miss of that head, and the RMS of the rows' labels.
    noise: DMatrix<f64>,
    variation: DMatrix<f64>,
    /// For each input: its RMS in scales, and the share of the points at which it moves.
    reach: DMatrix<f64>,
    motion: DMatrix<f64>,
}

impl Traits {
    fn median(all: &[&Self]) -> Self {
        let of = |part: fn(&Self) -> &DMatrix<f64>| {
            let at = |row, column| median(all.iter().map(|traits| part(traits)[(row, column)]).collect());
            DMatrix::from_fn(part(all[0]).nrows(), part(all[0]).ncols(), at)
        };
        Self {
            head: of(|traits| &traits.head),
            noise: of(|traits| &traits.noise),
            variation: of(|traits| &traits.variation),
            reach: of(|traits| &traits.reach),
            motion: of(|traits| &traits.motion),
        }
    }
}

struct Profile {
    traits: Traits,
    /// The normal equations.
    gram: DMatrix<f64>,
    moments: DMatrix<f64>,
    /// The mean squared miss of each output.
    variance: DVector<f64>,
    /// What is wrong with it, whatever the others send.
    plain_fault: Option<Suspicion>,
}

impl Profile {
    fn of(points: &[Point], spec: &Spec, design: &Design) -> Self {
        let count = points.len() as f64;
        let mut rows = design.table(&points.iter().collect::<Vec<_>>()).rows(&[], 0);
        for mut term in rows.phi.row_iter_mut().chain(rows.labels.row_iter_mut()) {
            term.add_scalar_mut(-term.mean());
        }
        let normal = rows.normal();
        let head = normal.solve(&DMatrix::zeros(rows.phi.nrows(), spec.outputs()), 0.0);
        let (misses, head) = (rows.misses(&head).cast::<f64>(), head.cast());

        let column = |values: Vec<f64>| DMatrix::from_vec(values.len(), 1, values);
        let motion =
            |at: usize| points.iter().filter(|point| point.now[at] != point.earlier[at]).count() as f64 / count;
        let rms = |at: usize| (points.iter().map(|point| point.now[at].powi(2)).sum::<f64>() / count).sqrt();
        let noise = |outputs| median(misses.rows_range(outputs).iter().map(|miss| miss.abs()).collect());
        let variation = |outputs| f64::from(rows.labels.rows_range(outputs).norm()) / count.sqrt();
        let labels = || (spec.inputs.len()..).zip(spec.output_scales());
        Self {
            traits: Traits {
                noise: column(spec.ranges().map(noise).collect()),
                variation: column(spec.ranges().map(variation).collect()),
                reach: column(spec.inputs.iter().enumerate().map(|(at, input)| rms(at) / input.scale).collect()),
                motion: column((0..spec.inputs.len()).map(motion).collect()),
                head,
            },
            gram: normal.gram.cast(),
            moments: normal.moments.cast(),
            variance: DVector::from_iterator(
                spec.outputs(),
                misses.row_iter().map(|misses| misses.norm_squared() / count),
            ),
            plain_fault: if spec.labels == Labels::Measured && labels().all(|(at, _)| motion(at) < 0.1) {
                Some(Suspicion::Stuck)
            } else {
                labels().any(|(at, scale)| rms(at) > MAX_LABEL * scale).then_some(Suspicion::Units)
            },
        }
    }

    /// The least and the greatest factor on the `fleet`'s head that could explain these outputs.
    fn response(&self, fleet: &Traits, outputs: std::ops::Range<usize>) -> [f64; 2] {
        let head = fleet.head.columns_range(outputs.clone());
        let energy = head.dot(&(&self.gram * head)) + 1e-30;
        let factor = head.dot(&self.moments.columns_range(outputs.clone())) / energy;
        let doubt = CERTAINTY * ((self.variance.rows_range(outputs).max() + LEAST_NOISE.powi(2)) / energy).sqrt();
        [factor - doubt, factor + doubt]
    }

    fn against(&self, fleet: &Traits, spec: &Spec) -> Standing {
        let own = &self.traits;
        let responses: Vec<[f64; 2]> = spec.ranges().map(|outputs| self.response(fleet, outputs)).collect();
        let noise = own.noise.zip_map(&fleet.noise, |own, fleet| own / fleet.max(LEAST_NOISE)).max();
        let far = own.reach.iter().zip(&fleet.reach).any(|(own, fleet)| *own > MAX_RATIO * fleet.max(1.0));
        let faint = own.variation.iter().zip(&fleet.variation).all(|(own, fleet)| *own < FAINT * fleet)
            && responses.iter().any(|[_, greatest]| *greatest < FAINT);
        if own.motion.iter().zip(&fleet.motion).any(|(own, fleet)| *own < 0.1 && *fleet > 0.9) {
            Standing::aside(Suspicion::Stuck)
        } else if far || faint || responses.iter().any(|[least, _]| *least > RESPONSE[1]) {
            Standing::aside(Suspicion::Units)
        } else if responses.iter().any(|[_, greatest]| *greatest < RESPONSE[0]) {
            Standing::aside(Suspicion::Sign)
        } else if noise > NOISY[1] {
            Standing::aside(Suspicion::Noisy)
        } else if noise > NOISY[0] {
            Standing { weight: (NOISY[0] / noise).powi(2), ..Standing::aside(Suspicion::Noisy) }
        } else {
            Standing::SOUND
        }
    }
}

/// One for each of `segments`, which are in order of age. `suspects` are the vehicles whose latest samples were set
/// aside. They stay so when those have left the buffer.
pub fn standings(segments: &[&Segment], spec: &Spec, suspects: &mut BTreeMap<Arc<str>, Standing>) -> Vec<Standing> {
    let design = Design::new(&Spec { labels: Labels::Measured, ..spec.clone() }, CORRELATION);
    let profile =
        |segment: &&Segment| (segment.points.len() >= MIN_SEGMENT).then(|| Profile::of(&segment.points, spec, &design));
    let profiles: Vec<Option<Profile>> = segments.iter().map(profile).collect();

    let mut by_vehicle = BTreeMap::<&str, Vec<&Traits>>::new();
    for (segment, profile) in segments.iter().zip(&profiles) {
        if let Some(profile) = profile.as_ref().filter(|profile| profile.plain_fault.is_none()) {
            by_vehicle.entry(&segment.vehicle).or_default().push(&profile.traits);
        }
    }
    let votes: Vec<Traits> = by_vehicle.values().map(|traits| Traits::median(traits)).collect();
    let fleet = (votes.len() >= JURY).then(|| Traits::median(&votes.iter().collect::<Vec<_>>()));

    let judge = |(segment, profile): (&&Segment, &Option<Profile>)| {
        let Some(profile) = profile else { return Standing::default() };
        let own = match (profile.plain_fault, &fleet) {
            (Some(fault), _) => Standing::aside(fault),
            (None, Some(fleet)) => profile.against(fleet, spec),
            (None, None) => Standing::SOUND,
        };
        let before = suspects.remove(&segment.vehicle).filter(|_| segment.points.len() < PROBATION);
        let standing = before.unwrap_or(own);
        if standing.is_set_aside() && suspects.len() < MAX_SUSPECTS {
            suspects.insert(segment.vehicle.clone(), standing);
        }
        standing
    };
    segments.iter().zip(&profiles).map(judge).collect()
}
