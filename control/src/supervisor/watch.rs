//! Watches a flight for an error beyond its bound, and for an oscillation that does not die down.

use super::Cause;
use crate::blend;

/// After a jump of the reference, the bound is wider by the jump, and narrows again at this speed, m/s.
const NARROWING: f64 = 0.7;
/// An error of the tilt rate with this RMS, in rad/s, is violent. It may stay so for this many seconds.
const VIOLENT: f64 = 1.5;
const VIOLENT_SECONDS: f64 = 1.0;
/// The filters on that error's square, rad/s. While the fast one is above most of the slow one, it is not dying down.
const BANDWIDTHS: [f64; 2] = [4.0, 1.0];
/// Seconds that each step down the ladder gets to work, before the next.
const GRACE: f64 = 1.0;

#[derive(Clone, Copy, Default)]
pub(crate) struct Watch {
    allowance: f64,
    last_error: f64,
    energies: [f64; 2],
    violent_for: f64,
    grace: f64,
}

impl Watch {
    pub fn allow(&mut self, jump: f64) {
        self.allowance += jump;
    }

    /// The fence is holding the vehicle back, so its error is no fault.
    pub fn excuse(&mut self) {
        self.allowance = self.allowance.max(self.last_error).max(NARROWING);
    }

    /// `error` is the distance from the reference, and `rate_error` that of the tilt rate.
    pub fn update(&mut self, error: f64, rate_error: f64, max_error: f64, dt: f64) -> Option<Cause> {
        // One wild position is a glitch, and two in a row are an error.
        let error = error.min(std::mem::replace(&mut self.last_error, error));
        self.allowance = (self.allowance - NARROWING * dt).max(0.0);
        self.grace -= dt;
        for (energy, bandwidth) in self.energies.iter_mut().zip(BANDWIDTHS) {
            *energy += blend(bandwidth, dt) * (rate_error.min(10.0 * VIOLENT).powi(2) - *energy);
        }
        let [fast, slow] = self.energies;
        let violent = self.allowance == 0.0 && fast > VIOLENT * VIOLENT && fast > 0.7 * slow;
        self.violent_for = if violent { self.violent_for + dt } else { 0.0 };
        let cause = match () {
            () if self.grace > 0.0 => return None,
            () if error > max_error + self.allowance => Cause::LargeError,
            () if self.violent_for > VIOLENT_SECONDS => Cause::Oscillation,
            () => return None,
        };
        (self.grace, self.violent_for) = (GRACE, 0.0);
        Some(cause)
    }
}
