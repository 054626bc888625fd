//! Chooses the vehicles whose samples the learner uses. When a fleet sends more than the buffer could hold, its
//! vehicles take turns in a fixed number of slots, so that the learner's work does not grow with the fleet.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use dmrac_learn::features::Settings;

/// There is one slot for this many samples of the buffer's capacity, which is about what a vehicle adds in one turn.
const SAMPLES_PER_SLOT: usize = 300;
/// Even a small buffer has this many slots, so that screening has several vehicles to compare.
const MIN_SLOTS: usize = 8;
/// A vehicle that has sent no samples for this many seconds, ten of its usual batches, gives up its slot to one that
/// waits.
const SILENCE: f64 = 2.0;

/// The times of one vehicle's turn, in seconds.
struct Turn {
    began: f64,
    last_samples: f64,
}

impl Turn {
    fn starting(now: f64) -> Self {
        Self { began: now, last_samples: now }
    }
}

/// Vehicles are identified by their connections.
pub struct Rotation {
    slots: usize,
    /// The length of a turn, which is one segment, s.
    turn_length: f64,
    active: BTreeMap<u64, Turn>,
    /// The vehicles that wait for a slot, in order. One that has left stays in `queue`, but not in `waiting`.
    queue: VecDeque<u64>,
    waiting: BTreeSet<u64>,
}

impl Rotation {
    pub fn new(settings: &Settings) -> Self {
        Self {
            slots: MIN_SLOTS.max(settings.buffer / SAMPLES_PER_SLOT),
            turn_length: settings.segment,
            active: BTreeMap::new(),
            queue: VecDeque::new(),
            waiting: BTreeSet::new(),
        }
    }

    /// Notes that a vehicle has sent samples, and returns whether to learn from them. If not, the vehicle joins the
    /// queue.
    pub fn accepts(&mut self, connection: u64, now: f64) -> bool {
        let accepted =
            self.active.contains_key(&connection) || (self.active.len() < self.slots && self.queue.is_empty());
        if accepted {
            self.active.entry(connection).or_insert(Turn::starting(now)).last_samples = now;
        } else if self.waiting.insert(connection) {
            self.queue.push_back(connection);
        }
        accepted
    }

    pub fn leave(&mut self, connection: u64) {
        self.active.remove(&connection);
        self.waiting.remove(&connection);
    }

    /// Gives each slot that is free, or whose turn is over, to the vehicle that has waited longest. Returns the
    /// vehicles whose turns ended.
    pub fn advance(&mut self, now: f64) -> Vec<u64> {
        let wanted = (self.waiting.len() + self.active.len()).saturating_sub(self.slots);
        let over = |_: &u64, turn: &mut Turn| now - turn.began > self.turn_length || now - turn.last_samples > SILENCE;
        let ended = self.active.extract_if(.., over).take(wanted).map(|(connection, _)| connection).collect();
        while self.active.len() < self.slots
            && let Some(next) = self.queue.pop_front()
        {
            if self.waiting.remove(&next) {
                self.active.insert(next, Turn::starting(now));
            }
        }
        ended
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The seconds for which each vehicle is learned from, in 1,000 s.
    fn shares(vehicles: usize, sends: impl Fn(usize, usize) -> bool) -> Vec<usize> {
        let (mut rotation, mut seconds) = (Rotation::new(&Settings::default()), vec![0; vehicles]);
        for second in 0..1000 {
            rotation.advance(second as f64);
            for vehicle in (0..vehicles).filter(|vehicle| sends(*vehicle, second)) {
                seconds[vehicle] += usize::from(rotation.accepts(vehicle as u64, second as f64));
            }
        }
        seconds
    }

    #[test]
    fn a_small_fleet_is_always_active_and_a_large_one_shares_the_slots_evenly() {
        assert_eq!(shares(33, |_, _| true), [1000; 33]);
        assert!(shares(330, |_, _| true).iter().all(|seconds| (80..=110).contains(seconds)));
    }

    #[test]
    fn vehicles_that_have_landed_give_up_their_slots() {
        assert!(shares(100, |vehicle, second| vehicle == 99 || second < 5)[99] > 980);
    }
}
