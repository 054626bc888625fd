//! Maps another computer's time stamps onto this computer's clock, without assuming that the two clocks agree.
//!
//! The offset between the clocks is estimated from the message that had the least delay. So bursts and late messages do
//! not disturb it, and the source may count from its boot or from 1970.
//!
//! The *steady time* is the source's time with any jumps of its clock removed. An implausible stamp is replaced by an
//! estimate from its time of arrival. The next stamps then show whether it was one wrong value, or the clock was set.

use std::sync::LazyLock;
use std::time::Instant;

/// How much slower than this computer's clock the source's may run, s/s. Crystals differ by 1e-4, but PX4's simulator
/// runs 1% slow. The price is that a delay which grows more slowly than this goes unnoticed.
const MAX_RATE_ERROR: f64 = 0.02;
/// A stamp that implies this many seconds of extra delay is taken for a fault of the clock, and not for a late message.
const MAX_LATE: f64 = 1.0;
/// The same for a stamp that implies this many seconds less delay than any before it. One wrong stamp can make the next
/// ones seem older by up to this much, so it is well below the age at which a state is stale.
const MAX_EARLY: f64 = 0.02;
/// The steady time starts at the first stamp, unless that is beyond this many seconds, which is the year 2286.
const MAX_FIRST_STAMP: f64 = 1e10;

/// Seconds on this process's monotonic clock.
pub fn now() -> f64 {
    static START: LazyLock<Instant> = LazyLock::new(Instant::now);
    START.elapsed().as_secs_f64()
}

#[derive(Default)]
pub struct SourceClock {
    /// The time of the last arrival, and the offset: the local time minus the steady time.
    offset: Option<(f64, f64)>,
    /// The correction for jumps: the steady time minus the source's time.
    correction: f64,
    /// The earlier correction, if the last stamp changed it.
    before: Option<f64>,
    /// The largest steady time so far.
    latest: f64,
    /// The last stamp, if it was earlier than that.
    behind: Option<f64>,
}

impl SourceClock {
    /// Returns the steady time of a message. One that arrived out of order keeps its earlier time.
    pub fn steady(&mut self, stamp: f64, arrival: f64) -> f64 {
        let Some((last, offset)) = self.offset else {
            let steady = if stamp.abs() < MAX_FIRST_STAMP { stamp } else { 0.0 };
            (self.offset, self.latest, self.correction) = (Some((arrival, arrival - steady)), steady, steady - stamp);
            return steady;
        };
        let offset = offset + MAX_RATE_ERROR * (arrival - last);
        let lateness = |correction: f64| arrival - (stamp + correction) - offset;
        if let Some(before) =
            self.before.take().filter(|before| lateness(*before).abs() < lateness(self.correction).abs())
        {
            self.correction = before;
        }
        let late = lateness(self.correction);
        // If two stamps in a row advance but are both earlier than the latest one, the source's clock was set back.
        let is_behind = stamp + self.correction < self.latest;
        let set_back = is_behind && self.behind.is_some_and(|behind| stamp > behind);
        self.behind = (is_behind && !set_back).then_some(stamp);
        let steady = if (-MAX_EARLY..MAX_LATE).contains(&late) && !set_back {
            self.offset = Some((arrival, offset + late.min(0.0)));
            stamp + self.correction
        } else {
            self.before = Some(self.correction);
            (self.correction, self.offset) = (arrival - offset - stamp, Some((arrival, offset)));
            arrival - offset
        };
        self.latest = self.latest.max(steady);
        steady
    }

    /// Converts a steady time to this computer's clock.
    pub fn local(&self, steady: f64) -> f64 {
        steady + self.offset.map_or(0.0, |(_, offset)| offset)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn bursts_and_a_clock_that_is_set_from_boot_time_to_epoch_time_and_back_keep_the_steps_even() {
        let mut clock = SourceClock::default();
        let mut last = None;
        for frame in 0..600 {
            let t = f64::from(frame) * 0.01;
            let arrival = if (100..200).contains(&frame) { f64::from(frame / 5 * 5 + 5) * 0.01 } else { t } + 7.0;
            let steady = clock.steady(t + if (300..400).contains(&frame) { 1.8e9 } else { 0.0 }, arrival);
            assert!(last.replace(steady).is_none_or(|last| (steady - last - 0.01).abs() < 1e-3), "frame {frame}");
            // During the second of bursts, even the least delayed message is 10 ms late, which looks like a slow clock.
            let tolerance = if (100..200).contains(&frame) { 0.012 } else { 1e-3 };
            assert!((clock.local(steady) - t - 7.0).abs() < tolerance, "frame {frame}");
        }
    }

    /// The apparent age of each message, when they arrive every 10 ms for a minute with these stamps.
    fn ages(stamp: impl Fn(u32, f64) -> f64) -> Vec<f64> {
        let mut clock = SourceClock::default();
        let age = |frame: u32| {
            let t = f64::from(frame) * 0.01;
            let steady = clock.steady(stamp(frame, t), t);
            t - clock.local(steady)
        };
        (0..6000).map(age).collect()
    }

    #[test]
    fn a_source_that_runs_one_percent_slow_or_fast_stays_fresh() {
        for rate in [0.99, 1.01] {
            assert!(ages(|_, t| 50.0 + rate * t).iter().all(|age| age.abs() < 1e-3));
        }
    }

    #[test]
    fn one_wrong_stamp_or_a_clock_that_is_set_by_any_amount_leaves_the_later_stamps_fresh() {
        for error in [0.015, 0.05, 0.2, 0.7, 3.0, 1e6, 1.8e13].into_iter().flat_map(|error| [error, -error]) {
            for wrong in [500..501, 500..6000] {
                let ages = ages(|frame, t| 50.0 + t + if wrong.contains(&frame) { error } else { 0.0 });
                assert!(ages[501..].iter().all(|age| age.abs() < 0.021), "{error} s in {wrong:?}");
            }
        }
    }

    #[test]
    fn a_wild_first_stamp_does_not_become_the_time_base() {
        let mut clock = SourceClock::default();
        let steady = [(1.8e13, 0.0), (50.01, 0.01), (50.02, 0.02)].map(|(stamp, arrival)| clock.steady(stamp, arrival));
        assert!((steady[2] - 0.02).abs() < 1e-3, "{steady:?}");
    }

    #[test]
    fn a_queue_that_fills_shows_as_age() {
        let ages = ages(|frame, t| if frame < 500 { t } else { 5.0 + 0.8 * (t - 5.0) });
        assert!(ages[600] > 0.15);
    }
}
