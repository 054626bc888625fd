//! Whom the learner listens to. A fleet that sends more than the buffer could hold is heard in turns, so that the
//! learner's work does not grow with the fleet.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use dmrac_learn::features::Settings;

/// A place for every so many samples of the buffer, which is about what a vehicle adds in one turn.
const SAMPLES_PER_PLACE: usize = 300;
const FEWEST_PLACES: usize = 8;
/// A vehicle that has sent no samples for this many seconds gives way.
const SILENCE: f64 = 2.0;

/// Vehicles are known by their connections, and times are in seconds.
pub struct Turns {
    places: usize,
    length: f64,
    /// When each turn began, and when its vehicle last sent samples.
    heard: BTreeMap<u64, (f64, f64)>,
    queue: VecDeque<u64>,
    queued: BTreeSet<u64>,
}

impl Turns {
    pub fn new(settings: &Settings) -> Self {
        Self {
            places: FEWEST_PLACES.max(settings.buffer / SAMPLES_PER_PLACE),
            length: settings.segment,
            heard: BTreeMap::new(),
            queue: VecDeque::new(),
            queued: BTreeSet::new(),
        }
    }

    /// A vehicle has sent samples. Returns whether to learn from them.
    pub fn hears(&mut self, connection: u64, now: f64) -> bool {
        let admitted =
            self.heard.contains_key(&connection) || (self.heard.len() < self.places && self.queue.is_empty());
        if admitted {
            self.heard.entry(connection).or_insert((now, now)).1 = now;
        } else if self.queued.insert(connection) {
            self.queue.push_back(connection);
        }
        admitted
    }

    pub fn leave(&mut self, connection: u64) {
        self.heard.remove(&connection);
        self.queued.remove(&connection);
    }

    /// Gives the places that are free or overdue to those who have waited longest. Returns whose turns ended.
    pub fn rotate(&mut self, now: f64) -> Vec<u64> {
        let wanted = (self.queued.len() + self.heard.len()).saturating_sub(self.places);
        let over = |_: &u64, (began, last): &mut (f64, f64)| now - *began > self.length || now - *last > SILENCE;
        let ended = self.heard.extract_if(.., over).take(wanted).map(|(connection, _)| connection).collect();
        while self.heard.len() < self.places
            && let Some(next) = self.queue.pop_front()
        {
            if self.queued.remove(&next) {
                self.heard.insert(next, (now, now));
            }
        }
        ended
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The seconds for which each vehicle is heard, in 1,000 s.
    fn shares(vehicles: usize, sends: impl Fn(usize, usize) -> bool) -> Vec<usize> {
        let (mut turns, mut heard) = (Turns::new(&Settings::default()), vec![0; vehicles]);
        for second in 0..1000 {
            turns.rotate(second as f64);
            for vehicle in (0..vehicles).filter(|vehicle| sends(*vehicle, second)) {
                heard[vehicle] += usize::from(turns.hears(vehicle as u64, second as f64));
            }
        }
        heard
    }

    #[test]
    fn a_small_fleet_is_always_heard_and_a_large_one_evenly() {
        assert_eq!(shares(33, |_, _| true), [1000; 33]);
        assert!(shares(330, |_, _| true).iter().all(|seconds| (80..=110).contains(seconds)));
    }

    #[test]
    fn vehicles_that_have_landed_give_way() {
        assert!(shares(100, |vehicle, second| vehicle == 99 || second < 5)[99] > 980);
    }
}
