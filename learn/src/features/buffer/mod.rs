//! The replay buffer. It holds the samples that add information, grouped into segments of flight.
//!
//! A sample is admitted if its features differ enough from those of every sample `p` in its own vehicle's open segment:
//! `min ‖φ - φₚ‖² / ‖φ‖ ≥ ζ` (thesis, 7.18). Older segments are not compared, so a new wind at a familiar state is
//! admitted. When the buffer is full, the vehicle with the most samples loses the one that adds least to the smallest
//! singular value of the feature matrix.

mod eviction;

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use dmrac_control::adaptation::label::{PERIOD, Sample};
use nalgebra::{DMatrix, DVector};

use super::segment::{MIN_SEGMENT, PAIR_LAG, Point, Segment, Trust};
use super::settings::Settings;

/// Samples are held out in blocks of this many seconds. That is about twice a label's averaging window, so most
/// held-out labels share no measurement with one that is trained on.
const BLOCK: f64 = 0.35;
/// One block in this many is held out. More would judge a model better, and leave less to train it on.
const HOLD_OUT: i64 = 6;
/// Two samples are paired only within this many seconds, three times the usual interval. Beyond it the flight has a
/// gap.
const MAX_PAIR_INTERVAL: f64 = 3.0 * PAIR_LAG as f64 * PERIOD;
/// A full buffer keeps at most one segment for this many samples of its capacity. Without that limit, a large fleet
/// would thin every segment until none had enough samples to train on.
const SAMPLES_PER_SEGMENT: usize = 100;
/// A small buffer may still keep this many segments, so that it has room for several vehicles and winds.
const MIN_SEGMENT_LIMIT: usize = 32;

/// Where a stream of samples comes from. Streams with the same vehicle name count as one vehicle when the buffer is
/// shared out, but each has its own segments.
#[derive(Clone, Debug)]
pub struct Source {
    pub vehicle: Arc<str>,
    pub connection: u64,
}

#[derive(Default)]
struct Stream {
    /// The last few samples with their times, whether they were admitted or not.
    recent: VecDeque<(f64, Box<[f64]>)>,
    /// The key of the open segment, and the flight time at which it began.
    segment: u64,
    start: f64,
}

pub struct Buffer {
    settings: Settings,
    /// From the oldest to the newest.
    segments: BTreeMap<u64, Segment>,
    /// By connection.
    streams: BTreeMap<u64, Stream>,
    /// The key of the newest segment.
    last_key: u64,
    len: usize,
    /// The Gram matrix `Σ φφ'` of all points.
    gram: DMatrix<f64>,
}

impl Buffer {
    pub fn new(settings: &Settings, terms: usize) -> Self {
        let gram = DMatrix::zeros(terms, terms);
        Self {
            settings: settings.clone(),
            segments: BTreeMap::new(),
            streams: BTreeMap::new(),
            last_key: 0,
            len: 0,
            gram,
        }
    }

    /// Adds stored segments, which count as closed. Call [`Self::refresh`] next, to compute their features.
    pub fn restore(&mut self, segments: Vec<Segment>) {
        for mut segment in segments.into_iter().filter(|segment| segment.points.len() >= MIN_SEGMENT) {
            segment.points.iter_mut().for_each(|point| point.phi = DVector::zeros(self.gram.nrows()));
            self.len += segment.points.len();
            self.last_key += 1;
            self.segments.insert(self.last_key, segment);
        }
    }

    /// From the oldest to the newest.
    pub fn segments(&self) -> impl Iterator<Item = &Segment> {
        self.segments.values()
    }

    /// `trusts` has one entry for each of [`Self::segments`].
    pub fn set_trust(&mut self, trusts: Vec<Option<Trust>>) {
        self.segments.values_mut().zip(trusts).for_each(|(segment, trust)| segment.trust = trust);
    }

    pub fn size(&self) -> usize {
        self.len
    }

    /// Admits the sample if it is unlike those in its open segment, and returns whether it did. `phi` is the sample's
    /// feature vector, which begins with a constant and so is never zero.
    pub fn offer(&mut self, source: &Source, sample: &Sample, phi: DVector<f64>) -> bool {
        let open =
            self.streams.get(&source.connection).map(|stream| stream.start..stream.start + self.settings.segment);
        if !open.is_some_and(|open| open.contains(&sample.t)) {
            self.close_segment(source.connection);
            self.last_key += 1;
            let stream = self.streams.entry(source.connection).or_default();
            (stream.segment, stream.start) = (self.last_key, sample.t);
        }
        let stream = self.streams.entry(source.connection).or_default();
        let now: Box<[f64]> = sample.inputs.iter().chain(&sample.label).copied().collect();
        stream.recent.push_back((sample.t, now.clone()));
        let earlier = if stream.recent.len() > PAIR_LAG { stream.recent.pop_front() } else { None };
        let follows = |(t, _): &(f64, _)| (0.0..MAX_PAIR_INTERVAL).contains(&(sample.t - t));
        let Some((_, earlier)) = earlier.filter(follows) else { return false };

        let new = || Segment { vehicle: source.vehicle.clone(), points: Vec::new(), trust: None, open: true };
        let segment = &mut self.segments.entry(stream.segment).or_insert_with(new).points;
        let threshold = self.settings.independence * phi.norm();
        // The sum stops at the threshold, which most points pass within their first few terms.
        let near = |point: &Point| {
            let mut sum = 0.0;
            point.phi.as_slice().iter().zip(phi.as_slice()).all(|(a, b)| {
                sum += (a - b).powi(2);
                sum < threshold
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

    /// Ends a connection's stream. Any later sample on that connection starts a new segment.
    pub fn end(&mut self, connection: u64) {
        self.close_segment(connection);
        self.streams.remove(&connection);
    }

    /// Computes every point's features again, after the network has changed.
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
        self.segments.remove(&id).iter().flat_map(|segment| &segment.points).for_each(|point| self.subtract(point));
    }

    fn subtract(&mut self, point: &Point) {
        self.gram.ger(-1.0, &point.phi, &point.phi, 1.0);
        self.len -= 1;
    }

    /// A closed segment to drop as a whole: one that was excluded, or the smallest if there are too many segments.
    fn segment_to_drop(&self) -> Option<u64> {
        let closed = || self.segments.iter().filter(|(_, segment)| !segment.open);
        let crowded = self.segments.len() > MIN_SEGMENT_LIMIT.max(self.settings.buffer / SAMPLES_PER_SEGMENT);
        let smallest = || closed().filter(|_| crowded).min_by_key(|(_, segment)| segment.points.len());
        closed().find(|(_, segment)| segment.is_excluded()).or_else(smallest).map(|(id, _)| *id)
    }

    /// The number of samples of each vehicle.
    fn counts(&self) -> BTreeMap<&Arc<str>, usize> {
        let mut counts = BTreeMap::new();
        for segment in self.segments.values() {
            *counts.entry(&segment.vehicle).or_default() += segment.points.len();
        }
        counts
    }

    /// Drops a segment or a sample. Returns `None` if there is nothing to drop.
    fn evict(&mut self) -> Option<()> {
        if let Some(id) = self.segment_to_drop() {
            self.discard(id);
            return Some(());
        }
        let (largest, _) = self.counts().into_iter().max_by_key(|(_, count)| *count)?;
        let rows =
            (self.segments.iter().filter(|(_, segment)| segment.vehicle == *largest)).flat_map(|(id, segment)| {
                segment.points.iter().enumerate().map(move |(at, point)| ((*id, at), &point.phi))
            });
        let (id, at) = eviction::most_redundant(&self.gram, rows)?;
        let point = self.segments.get_mut(&id)?.points.remove(at);
        self.subtract(&point);
        self.discard_if_small(id);
        Some(())
    }
}

#[cfg(test)]
mod tests {
    use nalgebra::dvector;

    use super::*;

    /// Offers `count` samples from `first` on, and returns how many were admitted.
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
    fn a_familiar_state_is_admitted_only_from_another_vehicle_or_a_later_segment() {
        let mut buffer = Buffer::new(&Settings { segment: 10.0, ..Settings::default() }, 2);
        let lap = |t: f64| (t / PERIOD).round() % 50.0;
        assert_eq!(feed(&mut buffer, 1, 0, 100, lap), 50);
        assert_eq!(feed(&mut buffer, 1, 100, 100, lap), 0);
        assert_eq!(feed(&mut buffer, 2, 100, 100, lap), 50);
        assert_eq!(feed(&mut buffer, 1, 200, 100, lap), 50);
    }

    #[test]
    fn the_buffer_stays_within_its_size_and_a_hover_displaces_nothing() {
        let mut buffer = Buffer::new(&Settings { buffer: 100, ..Settings::default() }, 2);
        assert!(feed(&mut buffer, 1, 0, 190, |t| 3.0 * t - 15.0) > 150);
        assert_eq!(buffer.size(), 100);
        feed(&mut buffer, 1, 200, 20_000, |_| 0.0);
        assert!(buffer.size() >= 98 && buffer.size() == buffer.counts().values().sum::<usize>());
    }

    #[test]
    fn a_vehicle_that_sends_more_displaces_no_samples_of_the_others() {
        let mut buffer = Buffer::new(&Settings { buffer: 300, ..Settings::default() }, 2);
        for quiet in 1..=3 {
            assert_eq!(feed(&mut buffer, quiet, 0, 52, |t| 4.0 * t), 50);
        }
        feed(&mut buffer, 4, 0, 5000, |t| 100.0 * t.sin());
        assert!(buffer.counts().into_values().take(3).eq([50; 3]));
    }

    #[test]
    fn a_large_fleet_leaves_segments_that_are_large_enough_to_train_on() {
        let mut buffer = Buffer::new(&Settings { buffer: 3200, ..Settings::default() }, 2);
        for vehicle in 0..300 {
            feed(&mut buffer, vehicle, 0, 150, |t| 3.0 * t);
            buffer.end(vehicle);
        }
        assert!(buffer.size() > 3000 && buffer.segments().all(|segment| segment.points.len() > 80));
        assert!(buffer.segments().all(|segment| segment.vehicle.parse::<u32>().unwrap() > 100));
    }
}
