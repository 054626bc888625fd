//! Places another computer's time stamps on this one's clock, without trusting either to agree.
//!
//! The offset is that of the message that came soonest. So bursts and late frames change nothing, and it does not
//! matter whether the source counts from its boot or from 1970.

use std::sync::LazyLock;
use std::time::Instant;

/// How fast the clocks may drift apart, s/s.
const DRIFT: f64 = 2e-3;
/// A stamp that seems this many seconds later or sooner than all before it is from a clock that was set.
const LATE: f64 = 1.0;
const EARLY: f64 = 0.25;

/// Seconds on this process's steady clock.
pub fn now() -> f64 {
    static START: LazyLock<Instant> = LazyLock::new(Instant::now);
    START.elapsed().as_secs_f64()
}

#[derive(Default)]
pub struct SourceClock {
    /// The last arrival, and the local time less the steady one.
    link: Option<(f64, f64)>,
    /// The steady time less the source's.
    repair: f64,
}

impl SourceClock {
    /// Returns the stamp with any setting of the source's clock taken out.
    pub fn steady(&mut self, stamp: f64, arrival: f64) -> f64 {
        let lag = arrival - (stamp + self.repair);
        let offset = self.link.map_or(lag, |(last, offset)| offset + DRIFT * (arrival - last));
        if (-EARLY..LATE).contains(&(lag - offset)) {
            self.link = Some((arrival, offset.min(lag)));
        } else {
            (self.repair, self.link) = (self.repair + lag - offset, Some((arrival, offset)));
        }
        stamp + self.repair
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
            assert!((clock.local(steady) - t - 7.0).abs() < 3e-3);
        }
    }
}
