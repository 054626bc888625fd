//! The replay buffer: samples that add something new, grouped into segments of flight.
//!
//! A sample is admitted if `min ‖φ - φₚ‖² / ‖φ‖ ≥ ζ` (thesis, 7.18) over the samples of its own vehicle's open
//! segment. Older segments do not count, so a new wind at a familiar state gets in. A full buffer gives up the sample
//! that its smallest singular value misses least.

mod eviction;

use std::collections::{BTreeMap, VecDeque};

use dmrac_control::label::{PERIOD, Sample};
use nalgebra::{DMatrix, DVector};

use super::Settings;

/// Each sample is paired with the one this many before it.
const PAIR_LAG: usize = 2;
/// Flight is cut into blocks of this many seconds, and one block in `HOLD_OUT` is never trained on.
const BLOCK: f64 = 0.35;
const HOLD_OUT: i64 = 6;
/// A segment with fewer samples cannot tell its head from the features.
pub const MIN_SEGMENT: usize = 12;

/// One stream of samples: a vehicle's connection.
pub type Source = u64;

/// A sample and one from a moment before, each as its inputs and then its label.
pub struct Point {
    pub now: Box<[f64]>,
    pub earlier: Box<[f64]>,
    pub held_out: bool,
    phi: DVector<f64>,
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
    segments: BTreeMap<u64, Vec<Point>>,
    streams: BTreeMap<Source, Stream>,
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

    pub fn points(&self) -> impl Iterator<Item = &Point> + Clone {
        self.segments.values().flatten()
    }

    pub fn segments(&self) -> impl Iterator<Item = &[Point]> {
        self.segments.values().map(Vec::as_slice)
    }

    pub fn size(&self) -> usize {
        self.len
    }

    /// `phi` is the sample's feature vector, which begins with a constant and so is never zero. Returns whether the
    /// sample was admitted.
    pub fn offer(&mut self, source: Source, sample: &Sample, phi: DVector<f64>) -> bool {
        let open = self.streams.get(&source).map(|stream| stream.start..stream.start + self.settings.segment);
        if !open.is_some_and(|open| open.contains(&sample.t)) {
            self.close_segment(source);
            self.opened += 1;
            let stream = self.streams.entry(source).or_default();
            (stream.segment, stream.start) = (self.opened, sample.t);
        }
        let stream = self.streams.entry(source).or_default();
        let now: Box<[f64]> = sample.inputs.iter().chain(&sample.label).copied().collect();
        stream.recent.push_back((sample.t, now.clone()));
        let earlier = if stream.recent.len() > PAIR_LAG { stream.recent.pop_front() } else { None };
        let follows = |(t, _): &(f64, _)| (0.0..3.0 * PAIR_LAG as f64 * PERIOD).contains(&(sample.t - t));
        let Some((_, earlier)) = earlier.filter(follows) else { return false };

        let segment = self.segments.entry(stream.segment).or_default();
        let least = self.settings.independence * phi.norm();
        if segment
            .iter()
            .rev()
            .any(|point| point.phi.iter().zip(&phi).map(|(a, b)| (a - b).powi(2)).sum::<f64>() < least)
        {
            return false;
        }
        self.gram.ger(1.0, &phi, &phi, 1.0);
        let held_out = ((sample.t / BLOCK) as i64).rem_euclid(HOLD_OUT) == HOLD_OUT - 1;
        segment.push(Point { now, earlier, held_out, phi });
        self.len += 1;
        if self.len > self.settings.buffer {
            self.evict();
        }
        true
    }

    /// The source will send no more.
    pub fn end(&mut self, source: Source) {
        self.close_segment(source);
        self.streams.remove(&source);
    }

    /// Computes every point's features anew, from its inputs.
    pub fn refresh(&mut self, mut features: impl FnMut(&[f64], &mut [f64])) {
        self.gram.fill(0.0);
        for point in self.segments.values_mut().flatten() {
            features(&point.now, point.phi.as_mut_slice());
            self.gram.ger(1.0, &point.phi, &point.phi, 1.0);
        }
    }

    fn close_segment(&mut self, source: Source) {
        if let Some(segment) = self.streams.get(&source).map(|stream| stream.segment) {
            self.discard_if_small(segment);
        }
    }

    fn discard_if_small(&mut self, segment: u64) {
        if self.segments.get(&segment).is_some_and(|points| points.len() < MIN_SEGMENT) {
            self.segments.remove(&segment).into_iter().flatten().for_each(|point| self.forget(&point));
        }
    }

    fn forget(&mut self, point: &Point) {
        self.gram.ger(-1.0, &point.phi, &point.phi, 1.0);
        self.len -= 1;
    }

    fn evict(&mut self) {
        let rows = self
            .segments
            .iter()
            .flat_map(|(id, points)| points.iter().enumerate().map(move |(at, point)| ((*id, at), &point.phi)));
        let Some((segment, at)) = eviction::least_missed(&self.gram, rows) else { return };
        if let Some(point) = self.segments.get_mut(&segment).map(|points| points.swap_remove(at)) {
            self.forget(&point);
        }
        if !self.streams.values().any(|stream| stream.segment == segment) {
            self.discard_if_small(segment);
        }
    }
}

#[cfg(test)]
mod tests {
    use nalgebra::dvector;

    use super::*;

    /// Offers `count` samples from `first` on, and returns how many got in.
    fn feed(buffer: &mut Buffer, source: Source, first: usize, count: usize, state: impl Fn(f64) -> f64) -> usize {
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
        assert!(buffer.size() >= 98 && buffer.size() == buffer.points().count());
    }
}
