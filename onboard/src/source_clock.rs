//! Places another computer's time stamps on this one's clock, without trusting either to agree.
//!
//! The offset is that of the message that came soonest. So bursts and late frames change nothing, and it does not
//! matter whether the source counts from its boot or from 1970. A stamp that cannot be right is replaced by its time of
//! arrival, and the stamps after it show whether it was one wrong value or the source's clock was set.

use std::sync::LazyLock;
use std::time::Instant;

/// How much slower than this computer's clock the source's may run, s/s. Crystals differ by 1e-4, but PX4's simulator
/// runs 1% slow. A delay that grows more slowly than this is not noticed.
const DRIFT: f64 = 0.02;
/// A stamp that seems this many seconds later than all before it is not from a delayed message.
const LATE: f64 = 1.0;
/// A stamp that seems this many seconds sooner is not from a faster message. One wrong stamp can add up to this much
/// to the ages of the next ones, so it is well below the age at which a state is stale.
const EARLY: f64 = 0.02;
/// Steady time counts from the first stamp, unless that is beyond this many seconds, which is the year 2286.
const LARGEST: f64 = 1e10;

/// Seconds on this process's steady clock.
pub fn now() -> f64 {
    static START: LazyLock<Instant> = LazyLock::new(Instant::now);
    START.elapsed().as_secs_f64()
}

#[derive(Default)]
pub struct SourceClock {
    /// The last arrival, and the local time less the steady one.
    link: Option<(f64, f64)>,
    /// The steady time less the source's, and what that was before the last stamp if the last stamp changed it.
    repair: f64,
    before: Option<f64>,
    /// The latest steady time, and the last stamp if it lay before that.
    latest: f64,
    behind: Option<f64>,
}

impl SourceClock {
    /// Returns the stamp with any setting of the source's clock taken out. A message that was overtaken keeps its
    /// earlier time.
    pub fn steady(&mut self, stamp: f64, arrival: f64) -> f64 {
        let Some((last, offset)) = self.link else {
            let steady = if stamp.abs() < LARGEST { stamp } else { 0.0 };
            (self.link, self.latest, self.repair) = (Some((arrival, arrival - steady)), steady, steady - stamp);
            return steady;
        };
        let offset = offset + DRIFT * (arrival - last);
        let lateness = |repair: f64| arrival - (stamp + repair) - offset;
        if let Some(before) = self.before.take().filter(|before| lateness(*before).abs() < lateness(self.repair).abs())
        {
            self.repair = before;
        }
        let late = lateness(self.repair);
        // Two stamps in a row that advance, but lie before the latest, are from a clock that was set back.
        let is_behind = stamp + self.repair < self.latest;
        let set_back = is_behind && self.behind.is_some_and(|behind| stamp > behind);
        self.behind = (is_behind && !set_back).then_some(stamp);
        let steady = if (-EARLY..LATE).contains(&late) && !set_back {
            self.link = Some((arrival, offset + late.min(0.0)));
            stamp + self.repair
        } else {
            self.before = Some(self.repair);
            (self.repair, self.link) = (arrival - offset - stamp, Some((arrival, offset)));
            arrival - offset
        };
        self.latest = self.latest.max(steady);
        steady
    }

    /// When, on this computer's clock, that steady time was.
    pub fn local(&self, steady: f64) -> f64 {
        steady + self.link.map_or(0.0, |(_, offset)| offset)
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
            // In a second of bursts even the soonest message is 10 ms late, which looks like a slow clock.
            let tolerance = if (100..200).contains(&frame) { 0.012 } else { 1e-3 };
            assert!((clock.local(steady) - t - 7.0).abs() < tolerance, "frame {frame}");
        }
    }

    /// The age that each of a minute's messages seems to have, when they come every 10 ms with these stamps.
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
