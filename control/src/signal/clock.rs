//! Turns the plant's time stamps into flight time, and refuses those that do not move forward.

use super::Dropped;

/// Stamps closer than this, in seconds, are the same instant.
const RESOLUTION: f64 = 1e-5;
/// After a longer silence, in seconds, a state no longer follows on from the one before.
pub(crate) const MAX_STEP: f64 = 0.25;
/// A step forward of more seconds than this is a clock that was set, and adds no flight time.
const LEAP: f64 = 2.0;
/// A step of this many usual ones may end at a wrong stamp. A shorter one that does costs only as many states.
const LONG_STEP: f64 = 3.5;
/// The first two states may arrive in the wrong order, but not by more than this many seconds.
const FIRST_LEEWAY: f64 = 0.05;
/// Seconds since 1970 stay below this; milliseconds do not.
const MAX_STAMP: f64 = 1e11;

#[derive(Clone, Copy, Debug)]
pub struct Instant {
    /// Seconds of flight.
    pub t: f64,
    /// Seconds since the previous state, or zero if there is none to follow on from.
    pub dt: f64,
}

#[derive(Clone, Copy, Default)]
pub(crate) struct Clock {
    last: Option<f64>,
    flown: f64,
    /// The stamp and the flight time before the last step, if that was so long that its stamp may have been wrong.
    before_long_step: Option<(f64, f64)>,
    usual_step: f64,
}

impl Clock {
    pub fn advance(&mut self, stamp: f64) -> Result<Instant, Dropped> {
        if !(-MAX_STAMP..=MAX_STAMP).contains(&stamp) {
            return Err(Dropped::NonFinite);
        }
        // A first stamp has nothing to vouch for it, so a much earlier second one replaces it.
        let Some(last) = self.last.filter(|last| self.flown > 0.0 || last - stamp < FIRST_LEEWAY) else {
            self.last = Some(stamp);
            return Ok(Instant { t: 0.0, dt: 0.0 });
        };
        let step = stamp - last;
        if step < RESOLUTION {
            // One stamp in the future must not make every later one look old.
            let resumes = |(before, _): &mut (f64, f64)| (RESOLUTION..MAX_STEP).contains(&(stamp - *before));
            let (before, flown) = match self.before_long_step.take_if(|before| step < -RESOLUTION && resumes(before)) {
                Some(before) => before,
                None if step > -RESOLUTION => return Err(Dropped::Repeated),
                None => return Err(Dropped::OutOfOrder),
            };
            (self.last, self.flown) = (Some(stamp), flown + (stamp - before));
            return Ok(Instant { t: self.flown, dt: 0.0 });
        }
        let long = step > MAX_STEP || (self.usual_step > 0.0 && step > LONG_STEP * self.usual_step);
        self.before_long_step = long.then_some((last, self.flown));
        self.usual_step += (step.min(MAX_STEP) - self.usual_step) * if self.usual_step > 0.0 { 0.1 } else { 1.0 };
        self.last = Some(stamp);
        self.flown += if step > LEAP { RESOLUTION } else { step };
        Ok(Instant { t: self.flown, dt: if step > MAX_STEP { 0.0 } else { step } })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_later_stamps_pass() {
        let mut clock = Clock::default();
        assert_eq!(clock.advance(1.7e9).unwrap().t, 0.0);
        assert_eq!(clock.advance(1.7e9).unwrap_err(), Dropped::Repeated);
        assert_eq!(clock.advance(1.7e9 - 0.01).unwrap_err(), Dropped::OutOfOrder);
        assert_eq!(clock.advance(f64::NAN).unwrap_err(), Dropped::NonFinite);
        assert!((clock.advance(1.7e9 + 0.01).unwrap().dt - 0.01).abs() < 1e-6);
    }

    #[test]
    fn a_gap_breaks_the_chain() {
        let mut clock = Clock::default();
        clock.advance(0.0).unwrap();
        let after = clock.advance(1.0).unwrap();
        assert_eq!((after.t, after.dt), (1.0, 0.0));
    }

    #[test]
    fn one_wild_stamp_does_not_end_the_flight() {
        for wild in [0.1, 0.25, 1.5, 5e6] {
            let mut clock = Clock::default();
            for stamp in [0.0, 0.01, wild, 0.03] {
                clock.advance(stamp).unwrap();
            }
            let next = clock.advance(0.04).unwrap();
            assert!((next.t - 0.04).abs() < 1e-9 && (next.dt - 0.01).abs() < 1e-9);
        }
    }
}
