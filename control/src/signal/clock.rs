//! Converts the plant's time stamps to flight time, and rejects states whose stamps do not increase.
//!
//! Flight time starts at zero with the first state. A single wrong stamp in the future would make all later states look
//! old. So after an unusually long step the clock remembers where it was, and goes back there if the next stamp
//! continues from that point.

use super::Dropped;

/// Stamps that are closer than this many seconds are the same instant. It is far below any loop's period, and above the
/// rounding of a Unix time in double precision.
const RESOLUTION: f64 = 1e-5;
/// A state that comes more than this many seconds after the previous one does not continue from it: nothing is
/// integrated or differentiated across the gap. It is two and a half times the longest period that can be configured.
pub(crate) const MAX_STEP: f64 = 0.25;
/// A step of more than this many seconds is taken to mean that the plant's clock was set, and adds no flight time.
const CLOCK_RESET_STEP: f64 = 2.0;
/// A step that is this many times the typical one may end at a wrong stamp. A wrong stamp that is nearer costs at most
/// three rejected states, which is harmless.
const SUSPECT_STEP_RATIO: f64 = 3.5;
/// The weight of each step in the typical step, which therefore averages about ten of them.
const TYPICAL_STEP_WEIGHT: f64 = 0.1;
/// The second state may be up to this many seconds older than the first and still count as reordered in transit. If it
/// is older still, the first stamp is taken to be wrong.
const MAX_INITIAL_REORDERING: f64 = 0.05;
/// The largest magnitude of a stamp, in seconds. A Unix time in seconds is below it, and one in milliseconds is not.
const MAX_STAMP: f64 = 1e11;

/// The time of one tick.
#[derive(Clone, Copy, Debug)]
pub struct Instant {
    /// The flight time, in seconds.
    pub t: f64,
    /// The seconds since the previous state. It is zero for the first state, and for one that follows a gap.
    pub dt: f64,
}

/// A stamp of the plant and the flight time that it was converted to, both in seconds.
#[derive(Clone, Copy)]
struct Reading {
    stamp: f64,
    flight_time: f64,
}

/// Keeps the flight time.
#[derive(Clone, Copy, Default)]
pub(crate) struct Clock {
    last: Option<Reading>,
    /// The reading before the last step, if that step was long enough for its stamp to be suspect.
    before_suspect_step: Option<Reading>,
    /// The running mean of the steps, in seconds. It is zero until there has been one.
    typical_step: f64,
}

impl Clock {
    /// Returns the time of the state that has this `stamp`, or the reason why the state must be dropped.
    pub fn advance(&mut self, stamp: f64) -> Result<Instant, Dropped> {
        if !(-MAX_STAMP..=MAX_STAMP).contains(&stamp) {
            return Err(Dropped::NonFinite);
        }
        // Nothing has confirmed the first stamp yet, so a much earlier second one replaces it.
        let is_credible = |last: &Reading| last.flight_time > 0.0 || last.stamp - stamp < MAX_INITIAL_REORDERING;
        let Some(last) = self.last.filter(is_credible) else {
            return Ok(self.accept(stamp, 0.0, 0.0));
        };
        let step = stamp - last.stamp;
        if step < RESOLUTION {
            let continues_from = |before: &mut Reading| (RESOLUTION..MAX_STEP).contains(&(stamp - before.stamp));
            return match self.before_suspect_step.take_if(|before| step < -RESOLUTION && continues_from(before)) {
                Some(before) => Ok(self.accept(stamp, before.flight_time + (stamp - before.stamp), 0.0)),
                None if step > -RESOLUTION => Err(Dropped::Repeated),
                None => Err(Dropped::OutOfOrder),
            };
        }
        let has_typical_step = self.typical_step > 0.0;
        let is_suspect = step > MAX_STEP || (has_typical_step && step > SUSPECT_STEP_RATIO * self.typical_step);
        self.before_suspect_step = is_suspect.then_some(last);
        let weight = if has_typical_step { TYPICAL_STEP_WEIGHT } else { 1.0 };
        self.typical_step += (step.min(MAX_STEP) - self.typical_step) * weight;
        let flight_time = last.flight_time + if step > CLOCK_RESET_STEP { RESOLUTION } else { step };
        Ok(self.accept(stamp, flight_time, if step > MAX_STEP { 0.0 } else { step }))
    }

    fn accept(&mut self, stamp: f64, flight_time: f64, dt: f64) -> Instant {
        self.last = Some(Reading { stamp, flight_time });
        Instant { t: flight_time, dt }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_increasing_stamps_are_accepted() {
        let mut clock = Clock::default();
        assert_eq!(clock.advance(1.7e9).unwrap().t, 0.0);
        assert_eq!(clock.advance(1.7e9).unwrap_err(), Dropped::Repeated);
        assert_eq!(clock.advance(1.7e9 - 0.01).unwrap_err(), Dropped::OutOfOrder);
        assert_eq!(clock.advance(f64::NAN).unwrap_err(), Dropped::NonFinite);
        assert!((clock.advance(1.7e9 + 0.01).unwrap().dt - 0.01).abs() < 1e-6);
    }

    #[test]
    fn the_state_after_a_gap_has_a_step_of_zero() {
        let mut clock = Clock::default();
        clock.advance(0.0).unwrap();
        let after = clock.advance(1.0).unwrap();
        assert_eq!((after.t, after.dt), (1.0, 0.0));
    }

    #[test]
    fn one_stamp_in_the_future_does_not_block_the_later_states() {
        for wrong in [0.1, 0.25, 1.5, 5e6] {
            let mut clock = Clock::default();
            for stamp in [0.0, 0.01, wrong, 0.03] {
                clock.advance(stamp).unwrap();
            }
            let next = clock.advance(0.04).unwrap();
            assert!((next.t - 0.04).abs() < 1e-9 && (next.dt - 0.01).abs() < 1e-9);
        }
    }
}
