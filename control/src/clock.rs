//! Turns the plant's time stamps into flight time, and refuses those that do not move forward.

use crate::Dropped;

/// Stamps closer than this, in seconds, are the same instant.
const RESOLUTION: f64 = 1e-5;
/// After a longer silence, in seconds, a state no longer follows on from the one before.
pub(crate) const MAX_STEP: f64 = 0.25;
/// A step forward of more seconds than this may be one wrong stamp.
const LEAP: f64 = 2.0;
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
    /// The stamp before the last one, if the last one leapt.
    before_leap: Option<f64>,
}

impl Clock {
    pub fn advance(&mut self, stamp: f64) -> Result<Instant, Dropped> {
        if !(-MAX_STAMP..=MAX_STAMP).contains(&stamp) {
            return Err(Dropped::NonFinite);
        }
        let Some(last) = self.last else {
            self.last = Some(stamp);
            return Ok(Instant { t: 0.0, dt: 0.0 });
        };
        let step = stamp - last;
        // One stamp far in the future must not make every later one look old.
        let resumes = self.before_leap.is_some_and(|before| (RESOLUTION..MAX_STEP).contains(&(stamp - before)));
        if step < RESOLUTION && !resumes {
            return Err(if step > -RESOLUTION { Dropped::Repeated } else { Dropped::OutOfOrder });
        }
        self.before_leap = (step > LEAP).then_some(last);
        self.last = Some(stamp);
        self.flown += if resumes || step > LEAP { RESOLUTION } else { step };
        Ok(Instant { t: self.flown, dt: if resumes || step > MAX_STEP { 0.0 } else { step } })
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
        let mut clock = Clock::default();
        for stamp in [0.0, 0.01, 5e6, 0.03] {
            clock.advance(stamp).unwrap();
        }
        let next = clock.advance(0.04).unwrap();
        assert!(next.t < 0.05 && (next.dt - 0.01).abs() < 1e-9);
    }
}
