//! The replay buffer: samples that add something new, grouped into segments of flight.
//!
//! A sample is admitted if `min ‖φ - φₚ‖² / ‖φ‖ ≥ ζ` (thesis, 7.18) over the samples of its own vehicle's open
//! segment. Older segments do not count, so a new wind at a familiar state gets in. In a full buffer the vehicle that
//! holds the most gives up the sample that the smallest singular value misses least.

mod eviction;

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use dmrac_control::adaptation::label::{PERIOD, Sample};
use nalgebra::{DMatrix, DVector};
use serde::{Deserialize, Serialize};

use super::Settings;
use super::screening::Standing;

/// Each sample is paired with the one this many before it.
pub const PAIR_LAG: usize = 2;
/// Flight is cut into blocks of this many seconds, and one block in `HOLD_OUT` is never trained on.
const BLOCK: f64 = 0.35;
const HOLD_OUT: i64 = 6;
/// A segment with fewer samples cannot tell its head from the features.
pub const MIN_SEGMENT: usize = 12;
/// A full buffer keeps a segment for every so many samples, and may always keep this many. With more, a large fleet
/// would wear each down to too few samples to learn from.
const TYPICAL_SEGMENT: usize = 100;
const FEW_SEGMENTS: usize = 32;

/// One stream of samples. Those of one name share their room in the buffer, and nothing else.
#[derive(Clone, Debug)]
pub struct Source {
    pub vehicle: Arc<str>,
    pub connection: u64,
}

/// A sample and one from a moment before, each as its inputs and then its label.
#[derive(Clone, Serialize, Deserialize)]
pub struct Point {
    pub now: Box<[f64]>,
    pub earlier: Box<[f64]>,
    pub held_out: bool,
    #[serde(skip)]
    phi: DVector<f64>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Segment {
    pub vehicle: Arc<str>,
    pub points: Vec<Point>,
    #[serde(skip)]
    pub standing: Standing,
    #[serde(skip)]
    open: bool,
}

#[derive(Default)]
struct Stream {
    recent: VecDeque<(f64, Box<[f64]>)>,
    /// The open segment, and when it began.
    segment: u64,
    start: f64,
}

pub struct Buffer {
    settings: Settings,
    /// From the oldest to the newest.
    segments: BTreeMap<u64, Segment>,
    /// By connection.
    streams: BTreeMap<u64, Stream>,
    opened: u64,
    len: usize,
    /// `Σ φφ'` over all points.
    gram: DMatrix<f64>,
}

impl Buffer {
    pub fn new(settings: &Settings, terms: usize) -> Self {
        let gram = DMatrix::zeros(terms, terms);
        Self {
            settings: settings.clone(),
            segments: BTreeMap::new(),
            streams: BTreeMap::new(),
            opened: 0,
            len: 0,
            gram,
        }
    }

    /// Adds stored segments, as closed ones. [`Self::refresh`] must follow.
    pub fn restore(&mut self, segments: Vec<Segment>) {
        for mut segment in segments.into_iter().filter(|segment| segment.points.len() >= MIN_SEGMENT) {
            segment.points.iter_mut().for_each(|point| point.phi = DVector::zeros(self.gram.nrows()));
            self.len += segment.points.len();
            self.opened += 1;
            self.segments.insert(self.opened, segment);
        }
    }

    /// From the oldest to the newest.
    pub fn segments(&self) -> impl Iterator<Item = &Segment> {
        self.segments.values()
    }

    /// `standings` has one for each of [`Self::segments`].
    pub fn rate(&mut self, standings: Vec<Standing>) {
        self.segments.values_mut().zip(standings).for_each(|(segment, standing)| segment.standing = standing);
    }

    pub fn size(&self) -> usize {
        self.len
    }

    /// `phi` is the sample's feature vector, which begins with a constant and so is never zero. Returns whether the
    /// sample was admitted.
    pub fn offer(&mut self, source: &Source, sample: &Sample, phi: DVector<f64>) -> bool {
        let open =
            self.streams.get(&source.connection).map(|stream| stream.start..stream.start + self.settings.segment);
        if !open.is_some_and(|open| open.contains(&sample.t)) {
            self.close_segment(source.connection);
            self.opened += 1;
            let stream = self.streams.entry(source.connection).or_default();
            (stream.segment, stream.start) = (self.opened, sample.t);
        }
        let stream = self.streams.entry(source.connection).or_default();
        let now: Box<[f64]> = sample.inputs.iter().chain(&sample.label).copied().collect();
        stream.recent.push_back((sample.t, now.clone()));
        let earlier = if stream.recent.len() > PAIR_LAG { stream.recent.pop_front() } else { None };
        let follows = |(t, _): &(f64, _)| (0.0..3.0 * PAIR_LAG as f64 * PERIOD).contains(&(sample.t - t));
        let Some((_, earlier)) = earlier.filter(follows) else { return false };

        let new = || Segment {
            vehicle: source.vehicle.clone(),
            points: Vec::new(),
            standing: Standing::default(),
            open: true,
        };
        let segment = &mut self.segments.entry(stream.segment).or_insert_with(new).points;
        let least = self.settings.independence * phi.norm();
        // Most points are far already in their first terms.
        let near = |point: &Point| {
            let mut sum = 0.0;
            point.phi.as_slice().iter().zip(phi.as_slice()).all(|(a, b)| {
                sum += (a - b).powi(2);
                sum < least
            })
        };
        if segment.iter().rev().any(near) {
            return false;
        }
        self.gram.ger(1.0, &phi, &phi, 1.0);
        let held_out = ((sample.t / BLOCK) as i64).rem_euclid(HOLD_OUT) == HOLD_OUT - 1;
        segment.push(Point { now, earlier, held_out, phi });
        self.len += 1;
        while self.len > self.settings.buffer && self.evict().is_some() {}
        true
    }

    /// Whatever else comes on this connection does not follow on.
    pub fn end(&mut self, connection: u64) {
        self.close_segment(connection);
        self.streams.remove(&connection);
    }

    /// Computes every point's features anew, from its inputs.
    pub fn refresh(&mut self, mut features: impl FnMut(&[f64], &mut [f64])) {
        self.gram.fill(0.0);
        for point in self.segments.values_mut().flat_map(|segment| &mut segment.points) {
            features(&point.now, point.phi.as_mut_slice());
            self.gram.ger(1.0, &point.phi, &point.phi, 1.0);
        }
    }

    fn close_segment(&mut self, connection: u64) {
        let Some(id) = self.streams.get(&connection).map(|stream| stream.segment) else { return };
        self.segments.entry(id).and_modify(|segment| segment.open = false);
        self.discard_if_small(id);
    }

    fn discard_if_small(&mut self, id: u64) {
        if self.segments.get(&id).is_some_and(|segment| !segment.open && segment.points.len() < MIN_SEGMENT) {
            self.discard(id);
        }
    }

    fn discard(&mut self, id: u64) {
        self.segments.remove(&id).iter().flat_map(|segment| &segment.points).for_each(|point| self.forget(point));
    }

    fn forget(&mut self, point: &Point) {
        self.gram.ger(-1.0, &point.phi, &point.phi, 1.0);
        self.len -= 1;
    }

    /// The closed segment that should go whole: one that was set aside, or the smallest of too many.
    fn spare_segment(&self) -> Option<u64> {
        let closed = || self.segments.iter().filter(|(_, segment)| !segment.open);
        let crowded = self.segments.len() > FEW_SEGMENTS.max(self.settings.buffer / TYPICAL_SEGMENT);
        let smallest = || closed().filter(|_| crowded).min_by_key(|(_, segment)| segment.points.len());
        closed().find(|(_, segment)| segment.standing.is_set_aside()).or_else(smallest).map(|(id, _)| *id)
    }

    /// How many samples each vehicle has here.
    pub fn holdings(&self) -> BTreeMap<&Arc<str>, usize> {
        let mut holdings = BTreeMap::new();
        for segment in self.segments.values() {
            *holdings.entry(&segment.vehicle).or_default() += segment.points.len();
        }
        holdings
    }

    fn evict(&mut self) -> Option<()> {
        if let Some(id) = self.spare_segment() {
            self.discard(id);
            return Some(());
        }
        let (richest, _) = self.holdings().into_iter().max_by_key(|(_, held)| *held)?;
        let rows =
            (self.segments.iter().filter(|(_, segment)| segment.vehicle == *richest)).flat_map(|(id, segment)| {
                segment.points.iter().enumerate().map(move |(at, point)| ((*id, at), &point.phi))
            });
        let (id, at) = eviction::least_missed(&self.gram, rows)?;
        let point = self.segments.get_mut(&id)?.points.remove(at);
        self.forget(&point);
        self.discard_if_small(id);
        Some(())
    }
}

#[cfg(test)]
mod tests {
    use nalgebra::dvector;

    use super::*;

    /// Offers `count` samples from `first` on, and returns how many got in.
    fn feed(buffer: &mut Buffer, connection: u64, first: usize, count: usize, state: impl Fn(f64) -> f64) -> usize {
        let source = &Source { vehicle: connection.to_string().into(), connection };
        let admitted = (first..first + count).filter(|step| {
            let t = *step as f64 * PERIOD;
            let sample = Sample { t, inputs: [state(t)].into_iter().collect(), label: [0.0].into_iter().collect() };
            buffer.offer(source, &sample, dvector![1.0, state(t)])
        });
        admitted.count()
    }

    #[test]
    fn a_familiar_state_gets_in_only_from_another_vehicle_or_a_later_segment() {
        let mut buffer = Buffer::new(&Settings { segment: 10.0, ..Settings::default() }, 2);
        let lap = |t: f64| (t / PERIOD).round() % 50.0;
        assert_eq!(feed(&mut buffer, 1, 0, 100, lap), 50);
        assert_eq!(feed(&mut buffer, 1, 100, 100, lap), 0);
        assert_eq!(feed(&mut buffer, 2, 100, 100, lap), 50);
        assert_eq!(feed(&mut buffer, 1, 200, 100, lap), 50);
    }

    #[test]
    fn it_stays_within_its_size_and_a_hover_displaces_nothing() {
        let mut buffer = Buffer::new(&Settings { buffer: 100, ..Settings::default() }, 2);
        assert!(feed(&mut buffer, 1, 0, 190, |t| 3.0 * t - 15.0) > 150);
        assert_eq!(buffer.size(), 100);
        feed(&mut buffer, 1, 200, 20_000, |_| 0.0);
        assert!(buffer.size() >= 98 && buffer.size() == buffer.holdings().values().sum::<usize>());
    }

    #[test]
    fn a_talkative_vehicle_crowds_nobody_out() {
        let mut buffer = Buffer::new(&Settings { buffer: 300, ..Settings::default() }, 2);
        for quiet in 1..=3 {
            assert_eq!(feed(&mut buffer, quiet, 0, 52, |t| 4.0 * t), 50);
        }
        feed(&mut buffer, 4, 0, 5000, |t| 100.0 * t.sin());
        assert!(buffer.holdings().into_values().take(3).eq([50; 3]));
    }

    #[test]
    fn a_large_fleet_leaves_segments_that_can_be_learned_from() {
        let mut buffer = Buffer::new(&Settings { buffer: 3200, ..Settings::default() }, 2);
        for vehicle in 0..300 {
            feed(&mut buffer, vehicle, 0, 150, |t| 3.0 * t);
            buffer.end(vehicle);
        }
        assert!(buffer.size() > 3000 && buffer.segments().all(|segment| segment.points.len() > 80));
        assert!(buffer.segments().all(|segment| segment.vehicle.parse::<u32>().unwrap() > 100));
    }
}
